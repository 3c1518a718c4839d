"""The ways in which `stepwise` writes one Euler step for a model, and reads its reply."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Protocol

from simulators.extras import Track
from simulators.reading import plain

MAX_LENGTH, MAX_MASS = 25, 5
"""The harness chooses units in which no length, velocity, force or mass exceeds these."""
Working = Literal["plain", "columns", "logarithms"]


class Notation(Protocol):
    def rounded(self, track: Track) -> Track:
        """Returns the track with only the digits that `query` prints."""

    def query(self, track: Track) -> str:
        """Returns the prompt that asks for one step of a track."""

    def worked_step(self, track: Track) -> str:
        """Returns the correct reply to `query`, with its arithmetic written out."""

    def read(self, reply: str, dt: float) -> tuple[float, float] | None:
        """Returns the position and velocity that a reply states, or None if it lacks one."""


def _rounded(track: Track, mass: int, force: int, state: int) -> Track:
    return replace(
        track,
        mass=round(track.mass, mass),
        force=round(track.force, force) + 0.0,
        position=round(track.position, state) + 0.0,
        velocity=round(track.velocity, state) + 0.0,
    )


class Plain:
    """Ordinary signed decimals, which a pretrained model already knows."""

    _RESULT = re.compile(r"\b([vx])=([-+])\([^()]*=(\d{1,6}(?:\.\d{1,9})?)\)")

    def rounded(self, track: Track) -> Track:
        return _rounded(track, mass=2, force=1, state=2)

    def query(self, track: Track) -> str:
        return (
            f"dt={track.dt:g} x={track.position:+.2f} v={track.velocity:+.2f} "
            f"F={track.force:+.1f} m={track.mass:.2f}"
        )

    def worked_step(self, track: Track) -> str:
        acceleration = round(track.force / track.mass, 1) + 0.0
        velocity = self._sum(track.velocity, round(acceleration * track.dt, 2))
        position = self._sum(track.position, round(track.velocity * track.dt, 2))
        return f"{track.force:+.1f}/{track.mass:.2f}={acceleration:+.1f} v={velocity} x={position}"

    def read(self, reply: str, dt: float) -> tuple[float, float] | None:
        results = self._RESULT.findall(plain(reply))
        state = {name: float(sign + size) for name, sign, size in results}
        return (state["x"], state["v"]) if len(state) == 2 else None

    @staticmethod
    def _sum(first: float, second: float) -> str:
        """Writes a sum as a sign and then a sum or difference of magnitudes, as people do."""
        large, small = sorted((first, second), key=abs, reverse=True)
        sign, operation = "-" if large < 0 else "+", "-" if large * small < 0 else "+"
        return f"{sign}({abs(large):.2f}{operation}{abs(small):.2f}={abs(large + small):.2f})"


class Columns:
    """Thousandths in ten's complement, lowest digit first, so that every sum is an addition.

    The reply gives the acceleration `a`, the change of velocity `d`, and then the new state.
    """

    def rounded(self, track: Track) -> Track:
        return _rounded(track, mass=3, force=2, state=3)

    def query(self, track: Track) -> str:
        x, v = (self._write(round(1000 * n), track.dt) for n in (track.position, track.velocity))
        return f"dt{track.dt:g} x{x} v{v} F{track.force:+06.2f} m{track.mass:.3f}"

    def worked_step(self, track: Track) -> str:
        division, quotient = self._divide(abs(track.force), track.mass)
        # Further digits of the quotient could only be guessed.
        acceleration = round(float(f"{quotient:.3g}"), 2)
        change = int(round(1000 * acceleration * track.dt, 6))
        # Taking each digit from nine negates without a carry, and errs by one last digit.
        sign, change = ("-", -change - 1) if track.force < 0 else ("+", change)
        x, v = round(1000 * track.position), round(1000 * track.velocity)
        drift = int(round(v * track.dt, 6) // 1)
        d, v_after, x_after = (self._write(n, track.dt) for n in (change, v + change, x + drift))
        return f"{division}a{sign}{acceleration:05.2f} d{d} v{v_after} x{x_after}"

    def read(self, reply: str, dt: float) -> tuple[float, float] | None:
        columns = self._columns(dt)
        if not (match := re.search(rf"\bv([0-9]{{{columns}}}) x([0-9]{{{columns}}})\s*$", reply)):
            return None
        half = 10**columns // 2
        v, x = ((int(digits[::-1]) + half) % (2 * half) - half for digits in match.groups())
        return x / 1000, v / 1000

    def _divide(self, force: float, mass: float) -> tuple[str, float]:
        """Returns the working of a division, and its result."""
        return "", force / mass

    def _write(self, number: int, dt: float) -> str:
        columns = self._columns(dt)
        return f"{number % 10**columns:0{columns}d}"[::-1]

    @staticmethod
    def _columns(dt: float) -> int:
        """Returns enough columns for both signs of the largest velocity that a step can give."""
        largest = MAX_LENGTH + 10 * MAX_LENGTH / MAX_MASS * dt
        return len(str(int(2000 * largest) + 100))


class Logarithms(Columns):
    """Columns that divide by adding logarithms.

    A network learns three tables of one number more exactly than one table of two.
    """

    def _divide(self, force: float, mass: float) -> tuple[str, float]:
        first, second = (round(100 * math.log10(n)) for n in (max(1, 100 * force), 10 / mass))
        one, other, total = (f"{n:03d}" for n in (first, second, first + second))
        working = f"l{one} {one[::-1]} {other} {other[::-1]}   s{total[::-1]} "
        return working, 10 ** ((first + second) / 100 - 3) if force else 0.0


NOTATIONS: Mapping[Working, Notation] = {
    "plain": Plain(),
    "columns": Columns(),
    "logarithms": Logarithms(),
}
