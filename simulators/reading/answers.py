"""Decides which of the values or words in a reply is its final answer."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from simulators.reading.notation import BOX, plain
from simulators.reading.quantities import UNIT, Unreadable, WrongShape, as_vector, conversion
from simulators.reading.values import Value, values_in

_WINDOW = 200
"""How far from a value the words that bear on it are looked for."""
_ROUNDING = 0.01

_ANSWER_MARK = rf"""answer["']? ?[:=]|{BOX}"""
_ANSWER_IS = r"\banswer (?:is|would be)\b:?"
# It begins JSON that was never closed, unless it echoes the prompt's `[x]` or `[F1,F2]`.
_KEY_OUTSIDE_JSON = r"""["'](?:value|objects)["'] ?:(?!.{0,40}?\[[a-z]\d?[\],])"""
# Whatever stands before a mark is superseded. A `maybe` mark counts only if a value follows it.
_MARK = re.compile(
    rf"""(?P<gives>{_ANSWER_MARK}|\bfinal ?:|{_KEY_OUTSIDE_JSON})"""
    r"|\b(?:that|this|which|it)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|\bI (?:do not|don't) know|\b(?:cannot|can't) (?:be )?determine"
    rf"|(?P<maybe>(?P<says>{_ANSWER_IS})|\b(?:wait|actually|correct(?:ion|ed)|oops|sorry|mistake"
    r"|I mean|no,|should be|(?:rather|instead)(?! than| of))(?!\w))",
    re.IGNORECASE,
)
_NAMED_ANSWER = re.compile(f"{_ANSWER_MARK}|{_ANSWER_IS}", re.IGNORECASE)
_ONLY_A_NAME = re.compile(r"[\s(]*(?:[\w,]{1,20} ?[=≈] ?)?")
_SENTENCE_END = re.compile(r"\n|[.!?](?!\S)")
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
_NEGATED = re.compile(
    r"(?:\bnot|n't|\bnever|\bnor|\bneither|\bthan|\binstead of|\bat least|\bat most)"
    r"(?: (?:be|a|an|the|to|tip|equal)){0,3} \W?\Z",
    re.I,
)
_ALTERNATIVE = re.compile(rf"[\s,;({BOX}]*(?:(?:or|and|to|or maybe|or perhaps)[\s({BOX}]+)?")
_HEDGE = re.compile(rf"[\s,(]*or(?: maybe| perhaps)?[\s{BOX}]*")
_ASIDE = re.compile(
    r"\(|\b(?:or|and|not|than|when|while|whereas|since|because|for|with|at|after|over|from|given|"
    r"using|assuming|where|if|on|in|to)\b"
)
_CONCLUSION = re.compile(r"⇒|\b(?:so|thus|therefore|hence|giv(?:es|ing)|total)\b")
_BACKWARDS = re.compile(r"\b(?:left|negative|backward|opposite|downward|west)|\s-[xy]\b", re.I)
_UNIT_NOTE = re.compile(rf"""(?:\b[Ii]n |//|/\*|#|[(\["'_]|units?\W{{1,5}}) ?({UNIT})""")


@dataclass(frozen=True)
class Asked:
    """What the question asks for. It holds nothing of the gold but its length."""

    size: int = 1
    si_unit: str = ""
    other_names: frozenset[str] = frozenset()
    """Lower-case names of quantities that are not asked for, so that `dt = 0.1` is no answer."""

    def is_other(self, name: str) -> bool:
        return not self.other_names.isdisjoint(re.split(r"[_\d ]", name.lower()))


@dataclass(frozen=True)
class _Ending:
    """The part of a reply that nothing later supersedes."""

    text: str
    values: Sequence[Value]
    marked: Sequence[Value]
    """The values of the statement that the reply marks as its answer, if there is one."""

    def before(self, value: Value) -> str:
        return self.text[max(0, value.start - _WINDOW) : value.start]

    def between(self, first: Value, second: Value) -> str:
        return self.text[first.end : second.start]


def _ending(reply: str, keys: Sequence[str]) -> _Ending:
    text = plain(reply)
    values = list(values_in(text))
    if not values:
        raise Unreadable
    start, gives = 0, False
    gaps = zip([0, *(v.end for v in values)], [*(v.start for v in values), len(text)], strict=True)
    for gap_start, gap_end in gaps:
        for mark in _MARK.finditer(text, gap_start, gap_end):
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
        sentence_end = _SENTENCE_END.search(text, values[0].end)
        end = sentence_end.start() if sentence_end else len(text)
        is_direct = gives and _ONLY_A_NAME.fullmatch(text, start, values[0].start)
        marked = list(takewhile(lambda value: value.start < end, values)) if is_direct else []
    return _Ending(text, values, marked)


def final_json(reply: str, keys: Sequence[str], si_units: Sequence[str] = ()) -> Any:
    """The reply's final JSON. JSON with one of `keys` is preferred. Raises Unreadable.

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
    """The reply's final number or vector, in SI units. Raises Unreadable."""
    ending = _ending(reply, ["value"])
    if not ending.marked:
        values = [v for v in ending.values if v.is_json or v.unit or asked.size == 1]
        answer = _conclusion(ending, values, asked)
        # A bare number after one with the right unit may be anything, such as a check.
        if not values[-1].unit and not values[-1].is_json:
            _confirm(answer, [value for value in values if value.unit], ending, asked)
        return answer
    answer = _conclusion(ending, ending.marked, asked)
    # An explanation may follow the marked answer, but it must not end on another answer.
    later = [value for value in ending.values if value.start > ending.marked[-1].start]
    _confirm(answer, later, ending, asked)
    return answer


def _confirm(answer: list[float], values: Sequence[Value], ending: _Ending, asked: Asked) -> None:
    """Raises Unreadable if the last of the values that may be an answer is not this answer."""
    for value in reversed(values):
        if _may_be_answer(value, ending, asked):
            if value.is_json or asked.size == 1:
                confirms = _agree(answer, _numbers(ending, value, asked))
            else:
                component = _numbers(ending, value, replace(asked, size=1))
                confirms = any(_agree([number], component) for number in answer)
            if not confirms:
                raise Unreadable
            return


def _may_be_answer(value: Value, ending: _Ending, asked: Asked) -> bool:
    """Whether the reply offers the value as the quantity that was asked for, readably or not."""
    before = ending.before(value)
    if _is_aside(value, ending, asked) or _NEGATED.search(before):
        return False
    if _ENUMERATOR.match(ending.text, value.start - 1):
        return False
    is_stated = _STATED.search(before.rstrip("-+*_ [(") + " ") or before.endswith("\n")
    return bool(value.unit or (is_stated and (value.is_json or asked.size == 1)))


def _agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=_ROUNDING) for a, b in zip(first, second, strict=True))


def _conclusion(ending: _Ending, values: Sequence[Value], asked: Asked) -> list[float]:
    """The last value, unless its sentence has only added it to the answer as an aside."""
    if not values:
        raise Unreadable
    last = values[-1]
    for earlier in reversed(values[-8:-1]):
        gap = ending.between(earlier, last)
        if _SENTENCE_END.search(gap):
            break
        if _ALTERNATIVE.fullmatch(gap):
            if _agree(_numbers(ending, earlier, asked), answer := _numbers(ending, last, asked)):
                return answer
            raise Unreadable
        if not _ASIDE.search(gap) or _CONCLUSION.search(gap):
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
    """Whether the value is plainly of another quantity, as in `after 3 steps` or `dt = 0.1`."""
    try:
        conversion(value.unit, asked.si_unit)
    except Unreadable:
        return True
    after = ending.text[value.end : value.end + _WINDOW].partition("\n")[0]
    words = [*ending.before(value).rpartition("\n")[2].split()[-1:], *after.split()[:1]]
    names = [_subject(ending.before(value)), *(word.rstrip(".,)") for word in words)]
    return not value.unit and any(map(asked.is_other, names))


def _subject(before: str) -> str:
    subject = _SUBJECT.search(_CLAUSE_END.split(before)[-1])
    return subject[1] if subject else ""


def _numbers(ending: _Ending, value: Value, asked: Asked) -> list[float]:
    """The value as an answer to the question, if the words around it leave it one."""
    before = ending.before(value)
    after = _SENTENCE_END.split(ending.text[value.end : value.end + _WINDOW], maxsplit=1)[0]
    content, unit = value.content(), value.unit
    if not value.is_whole(ending.text) or _NEGATED.search(before):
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
        _refuse_noted_unit(_SENTENCE_END.split(before)[-1] + value.text + after, asked.si_unit)
    numbers = as_vector(content, asked.size, asked.si_unit, unit)
    if asked.si_unit and min(numbers) > 0 and _BACKWARDS.search(after) and not value.is_json:
        raise Unreadable  # The sign is given in words.
    return numbers


def _field(fields: dict[str, Any], asked: Asked, unit: str) -> tuple[Any, str]:
    """The answer in a JSON object, and its unit: under `value`, or else the only candidate."""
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
    """A note such as `in kN` or `// cm` rescales some number, and it is not certain which."""
    for note in _UNIT_NOTE.finditer(text):
        factor = 1.0
        with suppress(Unreadable):
            factor = conversion(note[1], si_unit)
        if factor != 1 and si_unit:
            raise Unreadable


def after_answer_mark(reply: str) -> str | None:
    """In plain notation, what follows the last `ANSWER:`, `the answer is` or box, if any."""
    *earlier, last = _NAMED_ANSWER.split(plain(reply))
    return last if earlier else None


def final_choice(reply: str, choices: Mapping[str, str], *, marked: bool = False) -> str | None:
    """The one choice that the reply ends on. `choices` gives a pattern for each choice's name.

    With `marked`, the choice must follow an answer mark directly. A hedge gives None.
    """
    text = plain(reply)
    names = list(choices)
    named = re.compile("|".join(rf"(?<![\w.-])({choices[name]})(?!\w)" for name in names))
    start, gives = 0, False
    last_choice = max((choice.start() for choice in named.finditer(text)), default=-1)
    for mark in _MARK.finditer(text):
        if marked and mark["maybe"] and mark[0].lower() == "no,":
            continue  # It may be the choice itself.
        if mark.end() <= last_choice or not mark["maybe"]:
            if start and re.search(r"\bor\W{0,4}\Z", text[max(0, mark.start() - 9) : mark.start()]):
                return None
            start, gives = mark.end(), bool(mark["gives"] or mark["says"])
    passage = text[start:]
    first = named.search(passage)
    if first and gives and not re.search(r"\w", passage[: first.start()]):
        # What follows the marked choice explains it, unless it offers another one right away.
        rest = passage[first.end() :]
        hedge = re.match(r"\W{0,4}(?:(?:or|and)(?: maybe| perhaps)?\b\W{0,4})?", rest)
        is_hedged = hedge and "\n" not in hedge[0] and named.match(rest[hedge.end() :])
        if is_hedged or re.match(r"\W{1,3}or\b|[/.,:-]\d|/", rest):
            return None
        return names[(first.lastindex or 1) - 1]
    affirmed = {
        names[(choice.lastindex or 1) - 1]
        for choice in named.finditer(passage)
        if not _NEGATED.search(passage[max(0, choice.start() - 30) : choice.start()])
    }
    return affirmed.pop() if len(affirmed) == 1 and not marked else None
