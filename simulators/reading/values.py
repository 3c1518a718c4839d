"""Finds the values in a text in plain notation: JSON, and numbers in prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyjson5

from simulators.reading.notation import BOX
from simulators.reading.quantities import LISTED_QUANTITY, QUANTITY, UNIT, Unreadable

# A bracket inside a string of JSON opens or closes nothing.
_BRACKET = re.compile(r'[\[\]{}]|(?P<string>": ?"(?:[^"\\\n]|\\.){0,2000}"(?=\s?[,}]))')
# The digits of a name, such as `o0`, `v_1` or `2D`, are no number.
_NAME_OR_NUMBER = re.compile(
    rf"(?P<name>[a-zA-Z][a-zA-Z0-9_]*|\b[123]-?D\b)|{QUANTITY.pattern}|[\d¼-¾⅐-⅞∞]+", re.ASCII
)
_HAS_NUMBER = re.compile(r"(?<![\w])\d")
_UNIT_AFTER = re.compile(rf" ?({UNIT})")
_DETACHED_UNIT = re.compile(rf"[ )]{{0,9}}{UNIT}|\s{{1,9}}{UNIT}\.?(?:\n|\Z)")
_STRING = r'"(?:[^"\\\n]|\\.){0,2000}"' + r"|'(?:[^'\\\n]|\\.){0,2000}'"
_LOOSE_TOKEN = re.compile(
    rf"(?P<kept>{_STRING}|//.*|[a-zA-Z_]\w*)|(?P<comment>#.*)|(?P<quantity>{LISTED_QUANTITY})"
)
# What makes a number a piece of a longer number, of a formula, of a range or of a bound.
_JOINED_BEFORE = re.compile(
    rf"(?:[-+*/^×·÷±∓√<≤≥≠|]|(?<![-=])>|\\[a-zA-Z]+|\d ?x)[ ({BOX}]*\Z"
    rf"|(?:\d[ ,.:'_]|[\d)\]]|[a-zA-Z_.—]|[\w)]\(+){BOX}?\Z"
)
_JOINED_AFTER = re.compile(
    r"[ )]*(?:[+*/^×·÷±∓√\\=π°¼-¾⅐-⅞]|-(?! [a-zA-Z]{3}))(?<!/(?=/))|[,.:' ]?\d|\(|\.\.|[\w…]"
)
_BULLET = re.compile(r"(?:\A|\n) ?[*>] \Z")
# After a number without a unit, any other word may be a unit or a multiplier that is not known.
_UNKNOWN_WORD = re.compile(
    r" (?!(?:after|along|and|approximately|as|at|because|but|exactly|for|if|in|is|on|or|roughly|"
    r"since|so|to|units?|when|which|with)\b)[^\W\d]",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Value:
    """A number or a bracketed JSON value, with its position in the reply."""

    start: int
    end: int
    text: str
    is_json: bool
    unit: str
    """The unit that follows the number or the closing bracket, if there is one."""

    def is_whole(self, text: str) -> bool:
        """Returns whether the value stands alone, and is not part of a formula or a range."""
        before = text[max(0, self.start - 24) : self.start]
        if self.text.startswith("{"):
            return True
        if self.is_json:
            before = before.rstrip(".")
        if _JOINED_BEFORE.search(before) and not _BULLET.search(before):
            return False
        if _JOINED_AFTER.match(text[self.end : self.end + 24]):
            return False
        return bool(self.unit) or not (
            _UNKNOWN_WORD.match(text, self.end) or _DETACHED_UNIT.match(text, self.end)
        )

    def content(self) -> Any:
        """Returns the parsed JSON or the number's text. Raises Unreadable for broken JSON."""
        if not self.is_json:
            return self.text
        text = self.text[1:-1] if self.text.startswith("{{") else self.text
        try:
            return pyjson5.decode(_LOOSE_TOKEN.sub(_as_json5, text))
        except (pyjson5.Json5Exception, ValueError):
            raise Unreadable from None


def _as_json5(token: re.Match[str]) -> str:
    """Rewrites one token as JSON5. Numbers are quoted, so that they can keep their units."""
    return token["kept"] or ("" if token["comment"] else f'"{token["quantity"]}"')


def _outermost_brackets(text: str) -> list[tuple[int, int]]:
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    for bracket in _BRACKET.finditer(text):
        if bracket[0] in "[{":
            opened.append(bracket.start())
        elif opened and not bracket["string"]:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, bracket.end()))
    return spans


def values_in(text: str) -> Iterator[Value]:
    """Yields every value in order, even an unreadable one, as it still supersedes earlier ones."""
    position = 0
    for start, end in [*_outermost_brackets(text), (len(text), len(text))]:
        for token in _NAME_OR_NUMBER.finditer(text, min(position, start), start):
            if not token["name"]:
                yield Value(*token.span(), token[0], is_json=False, unit=token["unit"] or "")
        unit = _UNIT_AFTER.match(text, end)
        position = unit.end() if unit else end
        value = Value(start, position, text[start:end], is_json=True, unit=unit[1] if unit else "")
        if _HAS_NUMBER.search(value.text) or _is_json(value):
            yield value


def _is_json(value: Value) -> bool:
    """Returns whether the value parses, as `{"value": null}` does and `[N]` does not."""
    try:
        value.content()
    except Unreadable:
        return False
    return True
