"""Quantities as a prompt prints them: four significant digits, not always in SI units."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

IN_SI = {
    "kg": 1.0, "g": 1e-3,
    "m": 1.0, "cm": 1e-2,
    "m/s": 1.0, "cm/s": 1e-2, "km/h": 1 / 3.6,
    "N": 1.0, "kN": 1e3,
}  # fmt: skip
UNITS = {
    "mass": ("kg", "g"),
    "position": ("m", "cm"),
    "velocity": ("m/s", "cm/s", "km/h"),
    "force": ("N", "kN"),
}
"""The units of each quantity, with the SI unit first."""
_CONVERSIONS = {"g": "/1000", "cm": "/100", "cm/s": "/100", "km/h": "/3.6", "kN": "*1000"}


def four_digits(value: float) -> str:
    """Rounds to four significant digits, written without an exponent."""
    return f"{Decimal(f'{value + 0.0:.3e}'):f}"


@dataclass(frozen=True)
class Printed:
    """A scalar or vector as a prompt prints it, with its unit."""

    numbers: tuple[str, ...]
    unit: str

    @classmethod
    def from_si(cls, values: Iterable[float], unit: str) -> "Printed":
        return cls(tuple(four_digits(value / IN_SI[unit]) for value in values), unit)

    def in_si(self) -> tuple[float, ...]:
        """Returns the printed digits in SI units, so that the gold follows from the prompt."""
        return tuple(float(f"{float(number) * IN_SI[self.unit]:.15g}") for number in self.numbers)

    def as_arithmetic(self) -> str:
        """Returns the digits with the conversion to SI in place of the unit, as in `412.0/100`."""
        return self._digits() + ("" if IN_SI[self.unit] == 1 else _CONVERSIONS[self.unit])

    def __str__(self) -> str:
        return f"{self._digits()} {self.unit}"

    def _digits(self) -> str:
        numbers = ", ".join(self.numbers)
        return f"({numbers})" if len(self.numbers) > 1 else numbers
