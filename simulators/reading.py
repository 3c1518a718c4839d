"""Reads numbers and JSON out of free text, in time proportional to its length."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

_TIMES_TEN = re.compile(r"(?<=\d) ?(?:[×x*·]|\\times|\\cdot) ?10\^(?:\{([-+]?\d+)\}|([-+]?\d+))")
_SUPERSCRIPT_POWER = re.compile("(?<=10)[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_PLAIN_DIGITS = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
# The look-behind keeps out the digits of names and units, such as "o0" and "m/s^2".
_NUMBER = re.compile(
    r"(?<![\w.^])(?<!\^-)[-+]?"
    r"(?:(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)
# What makes a number only part of one: 6,5 or 12 340 or - 4.5 or 1/2 or 10^3.
_PART_BEFORE = re.compile(r"(\d,|\d[ \u00a0\u202f](?=\d{3})|- |\d ?/ ?)(?=[\d.+-])")
_BRACKET = re.compile(r"[\[\]{}]")


def _plain_notation(text: str) -> str:
    text = text.replace("−", "-").replace("–", "-")
    text = _SUPERSCRIPT_POWER.sub(lambda power: "^" + power[0].translate(_PLAIN_DIGITS), text)
    return _TIMES_TEN.sub(lambda power: f"e{power[1] or power[2]}", text)


def last_number(text: str) -> float | None:
    """The last number in prose. None if there is none, or if it is infinite or ambiguous."""
    text = _plain_notation(text)
    matches = list(_NUMBER.finditer(text))
    if not matches or text.startswith("^", matches[-1].end()):
        return None
    start = matches[-1].start()
    if any(part.end() == start for part in _PART_BEFORE.finditer(text, max(0, start - 4))):
        return None
    return as_number(float(matches[-1][0].replace(",", "")))


def as_number(value: Any) -> float | None:
    """A JSON value as a finite number. Quoted numbers count; booleans do not."""
    if isinstance(value, str):
        return last_number(value) if _NUMBER.fullmatch(value.strip()) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if math.isfinite(value) else None


def json_values(text: str) -> Iterator[Any]:
    """The outermost JSON objects and arrays in a text, last first."""
    text = _plain_notation(text)
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    for bracket in _BRACKET.finditer(text):
        if bracket[0] in "[{":
            opened.append(bracket.start())
        elif opened:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, bracket.end()))
    for start, end in reversed(spans):
        try:
            yield json.loads(text[start:end], parse_int=float)
        except (ValueError, RecursionError):
            continue
