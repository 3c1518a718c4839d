"""Reads values as people type them: in any letter case, and with commas in numbers."""

import json
import re
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from bs4 import UnicodeDammit

NO_ENTRIES = "none"
"""Stands for an empty list in a form, where an empty field stands for the default."""

_GROUPED = re.compile(r"[1-9]\d{0,2}([, \u00a0\u202f']\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d*,\d+([eE][-+]?\d+)?")
_RANGE_SIGN = re.compile(r"(?<=\d)\s*(?:-|–|\.\.|to)\s*(?=\d)")


def decode_text(data: bytes) -> str:
    """Returns a file's text, whether it is UTF-8, Windows-1252 or has a byte order mark."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def as_sequence(value: Any) -> Any:
    """Converts typed text or a single number to a list. Other values are returned unchanged."""
    if isinstance(value, str):
        entries = value.strip("[]() ").replace(",", " ").replace(";", " ").split()
        return [] if as_key(value) == NO_ENTRIES else entries
    return [value] if isinstance(value, int | float) else value


def as_span(value: Any) -> Any:
    """Converts a range such as "2-5", or a single value, to its lowest and highest value."""
    ends = as_sequence(_RANGE_SIGN.sub(" ", value) if isinstance(value, str) else value)
    return [*ends, *ends] if isinstance(ends, list | tuple) and len(ends) == 1 else ends


def as_key(text: str) -> str:
    """Normalises a typed name, so that "Zero-shot" becomes `zero_shot`."""
    return text.strip().lower().replace("-", "_").replace(" ", "_")


def as_text(value: Any) -> str:
    """Returns a parameter's value as a person would type it."""
    if isinstance(value, list | tuple):
        if None in value:  # as in a vocabulary, where each entry's place matters
            return json.dumps(value, ensure_ascii=False)
        return ", ".join(dict.fromkeys(map(as_text, value))) or NO_ENTRIES
    if isinstance(value, bool):
        return str(value).lower()
    return (
        "" if value is None else str(value).removesuffix(".0" if isinstance(value, float) else "")
    )


def respell(name: str, value: Any, annotation: Any) -> Any:
    """Converts a typed value to the form that the field's annotation expects.

    A value that is not recognised is returned unchanged, for validation to reject.
    """
    choices, types = _accepted(annotation)
    if choices and tuple in types and isinstance(entries := as_sequence(value), list | tuple):
        return [choices.get(as_key(e), e) if isinstance(e, str) else e for e in entries]
    if list in types and isinstance(value, str):
        return as_sequence(value)
    if not isinstance(value, str) or types & {str, tuple}:
        return value
    if types & {int, float}:
        return _plain_number(name, value.strip().replace("−", "-"), whole=int in types)
    return choices.get(as_key(value), value)


def _plain_number(name: str, text: str, *, whole: bool) -> str | float:
    grouped, decimal = _GROUPED.fullmatch(text), _DECIMAL_COMMA.fullmatch(text)
    if grouped and decimal and not whole:
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"{name}: {text} could mean {readings}; write one of these")
    if whole and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{name}: write the whole number {text} without a point")
    if grouped:
        return re.sub(r"[^\d.]", "", text)
    if re.fullmatch(r"\d+(\.\d+)?(e\d| ?%)", text):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    return text.replace(",", ".") if decimal else text


@cache
def _accepted(annotation: Any) -> tuple[dict[str, str], frozenset[Any]]:
    """Returns the literal choices and the plain types that occur anywhere in an annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {as_key(str(choice)): choice for choice in arguments}, frozenset()
    choices: dict[str, str] = {}
    types = frozenset({origin or annotation})
    for argument in arguments[:1] if origin is Annotated else arguments:
        inner_choices, inner_types = _accepted(argument)
        choices |= inner_choices
        types |= inner_types
    return choices, types
