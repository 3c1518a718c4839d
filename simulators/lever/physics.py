"""A lever's variables, and the exact probability that it tips left.

Arrays called `inputs` have the axes `[sample, visible variable]` and hold integers. A density is
given in tenths, and a side as +1 for left or −1 for right.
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
    """Returns a variable's name without its object number, such as `mass` for `mass2`."""
    return variable.rstrip("0123456789")


@dataclass(frozen=True)
class Layout:
    """Everything a learner may know: the variables, but not the hidden distance's distribution.

    `dense` numbers the objects that have a density and a volume in place of a mass. `concealed`
    names the variables that the user chose to hide.
    """

    objects: int
    dense: tuple[int, ...]
    concealed: frozenset[str]
    is_normal: bool

    @cached_property
    def variables(self) -> list[str]:
        """The variables that are drawn uniformly, which are all but the last object's distance."""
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
        """The hidden variables. A concealed mass also hides the density, which would reveal it."""
        revealing = {f"density{n}" for n in self.dense if f"mass{n}" in self.concealed}
        return [name for name in self.variables if name in self.concealed | revealing]

    @cached_property
    def visible(self) -> list[str]:
        return [name for name in self.variables if name not in self.hidden]

    def combinations(self, variables: Sequence[str]) -> int:
        """Returns the number of ways to assign values to these variables."""
        return prod(len(VALUES[quantity(name)]) for name in variables)

    def draw(self, variables: Sequence[str], count: int, random: np.random.Generator) -> Array:
        """Returns uniformly drawn values as `[sample, variable]`."""
        draws = random.random((count, len(variables)))
        for column, name in zip(draws.T, variables, strict=True):
            values = np.array(VALUES[quantity(name)])
            column[:] = values[(column * len(values)).astype(int)]
        return draws.astype(int)

    def shown(self, inputs: Array) -> dict[str, Array]:
        """Returns the printed values by name, with real densities and the masses they give."""
        columns, printed = dict(zip(self.visible, inputs.T, strict=True)), {}
        for name, values in columns.items():
            printed[name] = values / 10 if quantity(name) == "density" else values
            number = name.removeprefix("volume")
            if f"density{number}" in columns:
                printed[f"mass{number}"] = columns[f"density{number}"] * values / 10
        return printed

    def balance(self, values: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """Returns the other objects' total torque, and the last object's mass and side.

        The torque and the mass are in tenths, so that they are integers.
        """

        def mass(n: int) -> Any:
            if n in self.dense:
                return values[f"density{n}"] * values[f"volume{n}"]
            return 10 * values[f"mass{n}"]

        others = (
            values[f"side{n}"] * mass(n) * values[f"distance{n}"] for n in range(1, self.objects)
        )
        return sum(others), mass(self.objects), values[f"side{self.objects}"]

    def _cases(self, inputs: Array) -> Array:
        """Returns the values of `balance` as `[value, sample, assignment of hidden variables]`."""
        assignments = np.array(list(product(*(VALUES[quantity(name)] for name in self.hidden))))
        values = dict(zip(self.visible, inputs.T[..., None], strict=True))
        values |= zip(self.hidden, assignments.T, strict=True)
        return np.array(
            [
                np.broadcast_to(value, (len(inputs), len(assignments)))
                for value in self.balance(values)
            ]
        )

    def normal_probabilities(self, inputs: Array, mean: float, outcome: Any = 1) -> Array:
        """Returns the probability of the outcome if the hidden distance is Normal(mean, 1).

        The outcome is +1 for left or −1 for right.
        """
        from scipy.special import ndtr  # slow to import

        torque, mass, side = self._cases(inputs)
        return np.asarray(
            ndtr(np.reshape(outcome, (-1, 1)) * (side * mean + torque / mass)).mean(axis=1)
        )

    def probabilities_by_distance(self, inputs: Array) -> Array:
        """Returns the probability of tipping left as `[sample, distance]`. A tie counts as 0.5."""
        torque, mass, side = self._cases(inputs)
        signs = [np.sign(torque + side * mass * distance).mean(axis=1) for distance in DISTANCES]
        return np.asarray((np.array(signs).T + 1) / 2)

    def partners(self, inputs: Array, random: np.random.Generator) -> tuple[Array, Array] | None:
        """Pairs each input with a copy in which one value differs by one.

        In each pair, the input that is less likely to tip left is in the first array. Returns None
        if no object shows both its side and a value that can change.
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
        highest = np.array([max(VALUES[quantity(name)]) for name in self.visible])
        change = np.where(inputs[rows, columns] < highest[columns], 1, -1)
        changed = inputs.copy()
        changed[rows, columns] += change
        rises = (change * inputs[rows, side_columns] > 0)[:, None]
        return np.where(rises, inputs, changed), np.where(rises, changed, inputs)
