"""Decides which of the values in a reply is its final answer."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from simulators.reading.marks import CONCLUSION, MARK, NEGATED, SENTENCE_END
from simulators.reading.notation import BOX, plain
from simulators.reading.quantities import UNIT, Unreadable, WrongShape, as_vector, conversion
from simulators.reading.subjects import Asked
from simulators.reading.values import Value, values_in

_WINDOW = 200
"""The number of characters on each side of a value that are searched for context."""
_ROUNDING = 0.01
"""Two values that differ by more than this fraction are not restatements of one answer."""

_ONLY_A_NAME = re.compile(r"[\s(]*(?:[\w,]{1,20} ?[=≈] ?)?")
_CLAUSE_END = re.compile(
    r"[\n,;]|[.!?] |\((?=\w+ ?=)|\d (?=\w+ ?=)"
    r"|\b(?:and|so|then|when|where|if|since|because|given|using|with)\b"
)
_VERB = r"[=≈:→⇒~]|->|\b(?:is|are|was|be|equals?|gets?|gives?|becomes?|yields?)\b"
_SUBJECT = re.compile(rf"""(\w+)["']? ?(?:{_VERB})""")
_STATED = re.compile(
    rf"(?:\A|[\n{BOX}]|[.!?*>] |{_VERB}|\b(?:ends at|it's|I mean|rather|actually|no),?)"
    r"[ (\"']*(?:(?:about|approximately|around|roughly|exactly|equal to|just|thus|therefore) )?\Z",
    re.IGNORECASE,
)
_ENUMERATOR = re.compile(r"\n\d{1,2}[.)] [^\W\d]")
_UNCLOSED = re.compile(r"[\[{][^\[\]{}]*\Z")
_ALTERNATIVE = re.compile(rf"[\s,;({BOX}]*(?:(?:or|and|to|or maybe|or perhaps)[\s({BOX}]+)?")
_HEDGE = re.compile(rf"[\s,(]*or(?: maybe| perhaps)?[\s{BOX}]*")
_ASIDE = re.compile(
    r"\(|\b(?:or|and|not|than|when|while|whereas|since|because|for|with|at|after|over|from|given|"
    r"using|assuming|where|if|on|in|to)\b"
)
_BACKWARDS = re.compile(r"\b(?:left|negative|backward|opposite|downward|west)|\s-[xy]\b", re.I)
_DIRECTION = re.compile(r"\b(?:acts|points|directed|(?:is|it's) in the|direction is)\b|Direction")
_UNIT_NOTE = re.compile(rf"""(?:\b[Ii]n |//|/\*|#|[(\["'_]|units?\W{{1,5}}) ?({UNIT})""")


@dataclass(frozen=True)
class _Ending:
    """A reply in plain notation, with the values that no later mark or correction supersedes."""

    text: str
    values: Sequence[Value]
    marked: Sequence[Value]
    """The values of the statement that the reply marks as its answer, if there is one."""

    def before(self, value: Value) -> str:
        return self.text[max(0, value.start - _WINDOW) : value.start]

    def after(self, value: Value) -> str:
        return self.text[value.end : value.end + _WINDOW]

    def between(self, first: Value, second: Value) -> str:
        return self.text[first.end : second.start]


def _ending(reply: str, keys: Sequence[str]) -> _Ending:
    """Finds the values after the reply's last answer mark or correction. Raises Unreadable."""
    text = plain(reply)
    values = list(values_in(text))
    if not values:
        raise Unreadable
    start, gives = 0, False
    gaps = zip([0, *(v.end for v in values)], [*(v.start for v in values), len(text)], strict=True)
    for gap_start, gap_end in gaps:
        for mark in MARK.finditer(text, gap_start, gap_end):
            if not mark["maybe"] or gap_end < len(text):
                start, gives = mark.end(), bool(mark["gives"] or mark["says"])
    # JSON in the form that was asked for marks itself, even where it is broken.
    has_key = re.compile(rf"""(?<!\w)(?:{"|".join(keys)})["']? ?:""", re.IGNORECASE).search
    keyed = [v for v in values if v.start >= start and v.is_json and has_key(v.text)]
    start = keyed[-1].start if keyed else start
    superseded = [value for value in values if value.start < start]
    if not (values := values[len(superseded) :]):
        raise Unreadable
    if superseded and _HEDGE.fullmatch(text, superseded[-1].end, values[0].start):
        raise Unreadable
    marked = values[:1]
    if not keyed:
        sentence_end = SENTENCE_END.search(text, values[0].end)
        end = sentence_end.start() if sentence_end else len(text)
        is_direct = gives and _ONLY_A_NAME.fullmatch(text, start, values[0].start)
        marked = list(takewhile(lambda value: value.start < end, values)) if is_direct else []
    return _Ending(text, values, marked)


def final_json(reply: str, keys: Sequence[str], si_units: Sequence[str] = ()) -> Any:
    """Returns the reply's final JSON, preferring JSON with one of `keys`. Raises Unreadable.

    Its numbers are left as text, for `as_vector`. `si_units` are the units that they should have.
    """
    ending = _ending(reply, keys)
    candidates = [v for v in ending.marked if v.is_json] or [v for v in ending.values if v.is_json]
    if not candidates:
        raise Unreadable
    for si_unit in si_units:
        _refuse_noted_unit(candidates[-1].text, si_unit)
    return candidates[-1].content()


def final_numbers(reply: str, asked: Asked) -> list[float]:
    """Returns the reply's final number or vector, in SI units. Raises Unreadable."""
    ending = _ending(reply, ["value"])
    if ending.marked:
        # An explanation may follow the marked answer, but it must not end on another answer.
        later = [value for value in ending.values if value.start > ending.marked[-1].start]
        return _confirmed(_conclusion(ending, ending.marked, asked), later, ending, asked)
    values = [
        value
        for value in ending.values
        if (value.is_json or value.unit or asked.size == 1)
        and not _is_magnitude(value, ending, asked)
    ]
    answer = _conclusion(ending, values, asked)
    last, before = values[-1], ending.before(values[-1])
    if not last.unit and not last.is_json:
        # A bare number after one with the right unit may be anything, such as a check.
        with_unit = [v for v in values if v.unit and _may_be_answer(v, ending, asked)]
        for rival in with_unit[-1:]:
            answer = _reconciled(_numbers(ending, rival, asked), answer, last)
    if not asked.concludes(before, ending.after(last)):
        for rival in values[-8:-1]:
            if (rival.unit or not last.unit) and _may_be_answer(rival, ending, asked):
                _reconciled(_numbers(ending, rival, asked), answer, last)
    return answer


def _confirmed(
    answer: list[float], later: Sequence[Value], ending: _Ending, asked: Asked
) -> list[float]:
    """Returns the marked answer. Raises Unreadable if the last later candidate contradicts it."""
    for value in reversed(later):
        if not _may_be_answer(value, ending, asked) or _is_magnitude(value, ending, asked):
            continue
        if asked.is_about_something_else(ending.before(value), ending.after(value)):
            continue
        if value.is_json:
            return _reconciled(answer, _numbers(ending, value, asked), value)
        [number] = _numbers(ending, value, replace(asked, size=1), signed=False)
        if number > 0 and _has_sign_in_words(value, ending):
            number = -number
        axis = min(range(asked.size), key=lambda axis: abs(answer[axis] - number))
        return [*answer[:axis], *_reconciled([answer[axis]], [number], value), *answer[axis + 1 :]]
    return answer


def _reconciled(earlier: list[float], later: list[float], written: Value) -> list[float]:
    """Returns the more precise of two statements of an answer. Raises Unreadable if they differ.

    `written` is the later statement. So `7` followed by `7.01` gives 7.01, and so does `7.01, or
    about 7`.
    """
    if not _agree(earlier, later):
        raise Unreadable
    if _is_rounding(later, earlier, _significant_digits(written.text)):
        return earlier
    if _is_rounding(earlier, later, _significant_digits(re.sub(r"\.0\b", "", str(earlier)))):
        return later
    raise Unreadable


def _significant_digits(text: str) -> int:
    """Returns the largest number of significant digits of any number in the text."""
    mantissas = re.findall(r"\d[\d.]*", text.replace(",", "") if text[0] not in "[{" else text)
    return max((len(digits.replace(".", "").lstrip("0")) for digits in mantissas), default=0)


def _is_rounding(rounded: Sequence[float], exact: Sequence[float], digits: int) -> bool:
    def last_place(number: float) -> float:
        return 10.0 ** (math.floor(math.log10(abs(number))) + 1 - digits) if number else 0.0

    return all(abs(a - b) <= 0.5001 * last_place(a) for a, b in zip(rounded, exact, strict=True))


def _is_magnitude(value: Value, ending: _Ending, asked: Asked) -> bool:
    """Returns whether the value is the magnitude of the vector that was asked for."""
    sentence = SENTENCE_END.split(ending.before(value))[-1]
    return asked.size > 1 and not value.is_json and "magnitude" in sentence.lower()


def _has_sign_in_words(value: Value, ending: _Ending) -> bool:
    """Returns whether words such as "to the left" after the value say that it is negative."""
    sentence, *later = SENTENCE_END.split(ending.after(value))
    return any(map(_BACKWARDS.search, [sentence, *filter(_DIRECTION.search, later)]))


def _may_be_answer(value: Value, ending: _Ending, asked: Asked) -> bool:
    """Returns whether the reply offers the value, readable or not, as the requested quantity."""
    before = ending.before(value)
    if _is_aside(value, ending, asked) or NEGATED.search(before):
        return False
    if _ENUMERATOR.match(ending.text, value.start - 1):
        return False
    is_stated = _STATED.search(before.rstrip("-+*_ [(") + " ") or before.endswith("\n")
    return bool(value.unit or (is_stated and (value.is_json or asked.size == 1)))


def _agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=_ROUNDING) for a, b in zip(first, second, strict=True))


def _conclusion(ending: _Ending, values: Sequence[Value], asked: Asked) -> list[float]:
    """Returns the last value, or an earlier one if the last is only an aside in its sentence."""
    if not values:
        raise Unreadable
    last = values[-1]
    for earlier in reversed(values[-8:-1]):
        gap = ending.between(earlier, last)
        if SENTENCE_END.search(gap):
            break
        if _ALTERNATIVE.fullmatch(gap):
            return _reconciled(
                _numbers(ending, earlier, asked), _numbers(ending, last, asked), last
            )
        if not _ASIDE.search(gap) or CONCLUSION.search(gap):
            continue
        try:
            rival = _numbers(ending, earlier, asked)
        except Unreadable:
            continue
        try:
            answer = _numbers(ending, last, asked)
        except Unreadable:
            if _is_aside(last, ending, asked) and _STATED.search(ending.before(earlier)):
                return rival
            raise
        if not _agree(rival, answer) and (earlier.unit or not last.unit):
            raise Unreadable
        break
    return _numbers(ending, last, asked)


def _is_aside(value: Value, ending: _Ending, asked: Asked) -> bool:
    """Returns whether the value is clearly another quantity, as in `after 3 steps`."""
    try:
        conversion(value.unit, asked.si_unit)
    except Unreadable:
        return True
    after = ending.after(value).partition("\n")[0]
    words = [*ending.before(value).rpartition("\n")[2].split()[-1:], *after.split()[:1]]
    names = [_subject(ending.before(value)), *(word.rstrip(".,)") for word in words)]
    return not value.unit and any(map(asked.is_other, names))


def _subject(before: str) -> str:
    """Returns the name to which the text's last clause assigns a value, such as `v` in `v =`."""
    subject = _SUBJECT.search(_CLAUSE_END.split(before)[-1])
    return subject[1] if subject else ""


def _numbers(ending: _Ending, value: Value, asked: Asked, *, signed: bool = True) -> list[float]:
    """Returns the value in SI units. Raises Unreadable if its context rules it out as an answer.

    If `signed` is false, the caller handles a sign that is given in words.
    """
    before = ending.before(value)
    after = SENTENCE_END.split(ending.after(value), maxsplit=1)[0]
    content, unit = value.content(), value.unit
    if not value.is_whole(ending.text) or NEGATED.search(before):
        raise Unreadable
    if isinstance(content, dict):
        content, unit = _field(content, asked, unit)
    elif not value.is_json and (asked.size > 1 or _UNCLOSED.search(before)):
        raise Unreadable
    elif not unit:
        is_stated = _STATED.search(before) or (value.is_json and len(content) > 1)
        if not is_stated or asked.is_other(_subject(before)):
            raise Unreadable
    if not unit:
        _refuse_noted_unit(SENTENCE_END.split(before)[-1] + value.text + after, asked.si_unit)
    numbers = as_vector(content, asked.size, asked.si_unit, unit)
    is_positive = asked.si_unit and min(numbers) > 0 and not value.is_json
    if signed and is_positive and _has_sign_in_words(value, ending):
        raise Unreadable
    return numbers


def _field(fields: dict[str, Any], asked: Asked, unit: str) -> tuple[Any, str]:
    """Returns a JSON object's answer and unit, from `value`, `answer` or the only candidate."""
    fields = {name.lower(): content for name, content in fields.items()}
    unit = str(fields.pop("unit", None) or fields.pop("units", None) or unit)
    lists = [name for name, content in fields.items() if isinstance(content, list)]
    names = [name for name in ("value", "answer") if name in fields][:1] or lists or list(fields)
    if fields.keys() & {"direction", "sign"}:
        raise Unreadable
    if len(names) != 1 or asked.is_other(names[0]):
        raise WrongShape
    content = fields[names[0]]
    if isinstance(content, dict):
        return _field(content, asked, unit)
    return content, "" if unit.upper() == "SI" else unit


def _refuse_noted_unit(text: str, si_unit: str) -> None:
    """Raises Unreadable for a note such as `in kN` or `// cm`, which may rescale any number."""
    for note in _UNIT_NOTE.finditer(text):
        factor = 1.0
        with suppress(Unreadable):
            factor = conversion(note[1], si_unit)
        if factor != 1 and si_unit:
            raise Unreadable
