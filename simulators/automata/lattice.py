"""The lattice world: a random walk on a line of states."""

from functools import cache
from typing import Literal

from pydantic import Field

from simulators.automata.dfa import DEAD, Dfa
from simulators.automata.finite import FiniteWorld
from simulators.kinds import advanced


class Lattice(FiniteWorld):
    """A walker on a line of states moves left, stays or moves right, and never leaves the line."""

    kind: Literal["lattice"] = "lattice"
    title = "Lattice"
    version = 1

    states: int = Field(5, ge=2, le=100)
    """States on the line. The walker starts in the first."""
    length: int = advanced(100, ge=2, le=1000)
    """Tokens in a sequence."""

    def label(self) -> str:
        """Returns a label that always names the states, since studies compare lattice sizes."""
        title, *rest = super().label().split(" · ")
        return " · ".join(dict.fromkeys([title, f"states {self.states}", *rest]))

    def language(self) -> Dfa:
        return _line(self.states)

    def stop_chance(self) -> float:
        return 0

    def training_length(self) -> int:
        return self.length

    def state_name(self, state: int) -> str:
        return str(state + 1)


@cache
def _line(size: int) -> Dfa:
    moves = tuple(
        tuple(to if 0 <= to < size else DEAD for to in (state - 1, state, state + 1))
        for state in range(size)
    )
    return Dfa(("L", "stay", "R"), moves, (True,) * size)
