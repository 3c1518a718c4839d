"""A lever's variables, and the exact chance that it tips left.

A row of `inputs` has a whole number for each visible variable: a density in tenths, and a side
as +1 for left and −1 for right.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DISTANCES = np.arange(1, 6)
VALUES = {
    "density": range(1, 11),
    "volume": range(1, 11),
    "mass": range(1, 6),
    "distance": range(1, 6),
    "side": (1, -1),
}


def quantity(variable: str) -> str:
    """Of `mass2`, `mass`."""
    return variable.rstrip("0123456789")


@dataclass(frozen=True)
class Layout:
    """All that a learner may know: which variables there are, but not the latent distribution."""

    objects: int
    dense: tuple[int, ...]
    concealed: frozenset[str]
    is_normal: bool

    @cached_property
    def variables(self) -> list[str]:
        """Those that are drawn uniformly: all but the last object's distance."""
        return [
            f"{name}{number}"
            for number in range(1, self.objects + 1)
            for name in (
                *(("density", "volume") if number in self.dense else ("mass",)),
                "distance",
                "side",
            )
            if (name, number) != ("distance", self.objects)
        ]

    @cached_property
    def hidden(self) -> list[str]:
        """Density and volume together would reveal a concealed mass, so the density goes too."""
        revealing = {f"density{n}" for n in self.dense if f"mass{n}" in self.concealed}
        return [name for name in self.variables if name in self.concealed | revealing]

    @cached_property
    def visible(self) -> list[str]:
        return [name for name in self.variables if name not in self.hidden]

    def combinations(self, variables: Sequence[str]) -> int:
        return prod(len(VALUES[quantity(name)]) for name in variables)

    def draw(self, variables: Sequence[str], count: int, random: np.random.Generator) -> Array:
        draws = random.random((count, len(variables)))
        for column, name in zip(draws.T, variables, strict=True):
            values = np.array(VALUES[quantity(name)])
            column[:] = values[(column * len(values)).astype(int)]
        return draws.astype(int)

    def shown(self, inputs: Array) -> dict[str, Array]:
        """The printed numbers, by name: with true densities, and the masses that follow."""
        own, found = dict(zip(self.visible, inputs.T, strict=True)), {}
        for name, values in own.items():
            found[name] = values / 10 if quantity(name) == "density" else values
            number = name.removeprefix("volume")
            if f"density{number}" in own:
                found[f"mass{number}"] = own[f"density{number}"] * values / 10
        return found

    def balance(self, values: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """In whole tenths: the other objects' torque, and the last one's mass; and its side."""

        def mass(n: int) -> Any:
            if n in self.dense:
                return values[f"density{n}"] * values[f"volume{n}"]
            return 10 * values[f"mass{n}"]

        others = (
            values[f"side{n}"] * mass(n) * values[f"distance{n}"] for n in range(1, self.objects)
        )
        return sum(others), mass(self.objects), values[f"side{self.objects}"]

    def _cases(self, inputs: Array) -> Array:
        """`balance`, indexed by its part, the input and each way that the hidden could be."""
        ways = np.array(list(product(*(VALUES[quantity(name)] for name in self.hidden))))
        values = dict(zip(self.visible, inputs.T[..., None], strict=True))
        values |= zip(self.hidden, ways.T, strict=True)
        return np.array(
            [np.broadcast_to(own, (len(inputs), len(ways))) for own in self.balance(values)]
        )

    def normal_probabilities(self, inputs: Array, mean: float, outcome: Any = 1) -> Array:
        """Of the outcome, +1 for left or −1 for right, where the distance is Normal(mean, 1)."""
        from scipy.special import ndtr  # slow to import

        torque, mass, side = self._cases(inputs)
        return np.asarray(
            ndtr(np.reshape(outcome, (-1, 1)) * (side * mean + torque / mass)).mean(axis=1)
        )

    def probabilities_by_distance(self, inputs: Array) -> Array:
        """Of tipping left, indexed by input and whole distance. A tie is a fair coin."""
        torque, mass, side = self._cases(inputs)
        signs = [np.sign(torque + side * mass * distance).mean(axis=1) for distance in DISTANCES]
        return np.asarray((np.array(signs).T + 1) / 2)

    def partners(self, inputs: Array, random: np.random.Generator) -> tuple[Array, Array] | None:
        """Each input with one value changed by one: first that which should tip left the less.

        None if no object shows both its side and a value that can change.
        """
        sides = {
            column: self.visible.index(side)
            for column, name in enumerate(self.visible)
            if quantity(name) in ("mass", "distance", "volume")
            and (side := name.replace(quantity(name), "side")) in self.visible
        }
        if not sides:
            return None
        rows, chosen = np.arange(len(inputs)), random.integers(len(sides), size=len(inputs))
        columns, side_columns = np.array(list(sides.items()))[chosen].T
        most = np.array([max(VALUES[quantity(name)]) for name in self.visible])
        change = np.where(inputs[rows, columns] < most[columns], 1, -1)
        changed = inputs.copy()
        changed[rows, columns] += change
        rises = (change * inputs[rows, side_columns] > 0)[:, None]
        return np.where(rises, inputs, changed), np.where(rises, changed, inputs)
