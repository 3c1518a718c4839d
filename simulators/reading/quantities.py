"""Parses a number with its unit, written in plain notation, and converts it to SI units."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

# Finite, yet far enough from overflow that errors can be squared and summed.
LARGEST = 1e100


class Unreadable(Exception):
    """The reply gives no answer that can be read with certainty."""

    verdict = "unreadable"


class WrongShape(Unreadable):
    """The reply's answer has other fields or another length than the question asks for."""

    verdict = "wrong_shape"


class Unit(NamedTuple):
    in_si: float
    dimension: tuple[int, ...]
    """The powers of mass, length and time."""


_MASS, _LENGTH, _TIME, _SPEED = (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, -1)
_FORCE, _ENERGY, _MOMENTUM = (1, 1, -2), (1, 2, -2), (1, 1, -1)
_PREFIXES = [
    ("", "", 1.0), ("G", "giga", 1e9), ("M", "mega", 1e6), ("k", "kilo", 1e3),
    ("c", "centi", 1e-2), ("m", "milli", 1e-3), ("µ", "micro", 1e-6),
]  # fmt: skip
_BASES = [
    ("g", "gram", 1e-3, _MASS), ("m", "meter", 1.0, _LENGTH), ("m", "metre", 1.0, _LENGTH),
    ("s", "second", 1.0, _TIME), ("N", "newton", 1.0, _FORCE), ("J", "joule", 1.0, _ENERGY),
]  # fmt: skip
_SYMBOLS = {
    prefix + symbol: Unit(scale * size, dimension)
    for prefix, _, scale in _PREFIXES
    for symbol, _, size, dimension in _BASES
} | {
    "h": Unit(3600, _TIME), "min": Unit(60, _TIME), "sec": Unit(1, _TIME), "Kg": Unit(1, _MASS),
    "kph": Unit(1 / 3.6, _SPEED), "kgm": Unit(1, (1, 1, 0)), "Ns": Unit(1, _MOMENTUM),
    "Nm": Unit(1, _ENERGY), "KN": Unit(1e3, _FORCE), "%": Unit(0.01, (0, 0, 0)),
}  # fmt: skip
_WORDS = {
    prefix + word: Unit(scale * size, dimension)
    for _, prefix, scale in _PREFIXES
    for _, word, size, dimension in _BASES
} | {"hour": _SYMBOLS["h"], "minute": _SYMBOLS["min"], "percent": _SYMBOLS["%"]}

_NAME = (
    f"(?:(?i:{'|'.join(_WORDS)})s?|{'|'.join(sorted(_SYMBOLS, key=len, reverse=True))})"
    "(?![a-zA-Z_'])(?! ?=)"
)
_POWER = r"\^\(-?\d\)|\^?-?\d(?!\d|\.\d)| squared"
_FACTOR = re.compile(rf"(/|per )? ?(\()?({_NAME})({_POWER})?")
_TERM = rf"{_NAME}(?:{_POWER})?"
UNIT = rf"{_TERM}(?:(?: ?[·*×/] ?| per |[-. ]){_TERM}){{0,5}}"

_EXPONENT = r"(?:[eE][-+]?\d{1,4}| ?[×x*·] ?10\^(?:\( ?[-+]? ?\d{1,4} ?\)|[-+]?\d{1,4}))"
_UNGROUPED = r"(?:0|[1-9]\d{0,199})(?:\.\d{1,400})?|\.\d{1,400}"
LISTED_QUANTITY = rf"[-+]?(?:{_UNGROUPED}){_EXPONENT}?(?: ?{UNIT})?"
"""A quantity as it may stand in a list, where a comma separates items and never digits."""
QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?:"
    r"(?P<grouped>[1-9]\d{0,2}(?:,\d{3}){1,20}(?:\.\d{1,400})?(?!\d))"
    # A comma is a decimal one only where it can be neither a separator of groups nor of items.
    r"|(?P<continental>[1-9]\d{0,2}(?:\.\d{3}){1,20},\d{1,40}"
    rf"|(?:0|[1-9]\d{{0,40}}),\d{{1,40}}(?={_EXPONENT}| ?{_NAME}))"
    rf"|(?P<digits>{_UNGROUPED}))"
    rf"(?P<exponent>{_EXPONENT})?(?: ?(?P<unit>{UNIT}))?",
    re.ASCII,
)
_WHOLE_UNIT = re.compile(UNIT)


@lru_cache(maxsize=1024)
def _unit(text: str) -> Unit:
    if text and not _WHOLE_UNIT.fullmatch(text):
        raise Unreadable
    in_si, dimension = 1.0, (0, 0, 0)
    for divides, _, name, power in _FACTOR.findall(re.sub(r"\bms(?=\^?\(?-)", "m s", text)):
        factor = _SYMBOLS.get(name) or _WORDS[name.lower().removesuffix("s")]
        exponent = int(power.replace(" squared", "2").strip("^()") or 1) * (-1 if divides else 1)
        in_si *= factor.in_si**exponent
        mass, length, time = (
            total + exponent * part for total, part in zip(dimension, factor.dimension, strict=True)
        )
        dimension = (mass, length, time)
    return Unit(in_si, dimension)


def conversion(written: str, si_unit: str) -> float:
    """Returns the factor from the written unit to SI. Raises Unreadable for a wrong dimension."""
    if not written:
        return 1.0
    if _unit(written).dimension != _unit(si_unit).dimension:
        raise Unreadable
    return _unit(written).in_si


def as_number(value: Any, si_unit: str = "", written_unit: str = "") -> float:
    """Returns a JSON number, or a text that holds exactly one quantity, in SI units.

    `written_unit` is a unit that the reply gives elsewhere for this number. Raises Unreadable.
    """
    if isinstance(value, str):
        if not (quantity := QUANTITY.fullmatch(value.strip())):
            raise Unreadable
        digits = (
            quantity["digits"]
            or (quantity["grouped"] or "").replace(",", "")
            or quantity["continental"].replace(".", "").replace(",", ".")
        )
        exponent = re.sub(r"^.*\^|[eE() ]", "", quantity["exponent"] or "0")
        value = float(f"{quantity['sign']}{digits}e{exponent}")
        written_unit = quantity["unit"] or written_unit
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= LARGEST:
        raise Unreadable
    factor = conversion(written_unit, si_unit)
    return float(value) if factor == 1 else float(f"{value * factor:.15g}")


def as_vector(value: Any, size: int, si_unit: str = "", written_unit: str = "") -> list[float]:
    """Returns a JSON list of `size` numbers in SI units. A lone number counts as a list of one."""
    components = value if isinstance(value, list) else [value]
    if value is None or len(components) != size:
        raise WrongShape
    # In `[1, 2 cm]` the unit may be meant for both numbers or for one.
    quantities = [QUANTITY.fullmatch(str(component).strip()) for component in components]
    units = [(quantity and quantity["unit"]) or written_unit for quantity in quantities]
    if si_unit and not all(units) and any(conversion(unit, si_unit) != 1 for unit in units):
        raise Unreadable
    return [as_number(component, si_unit, written_unit) for component in components]
