"""Reconstructs the map that a model's routes imply, as in Vafa et al. 2024.

A street that is not on the true map, called a false street, is added only where no true street lets
a route continue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simulators.taxi.city import DIRECTIONS, EARTH_MILES, City, miles, sector
from simulators.taxi.files import END
from simulators.taxi.routes import Route

Street = tuple[int, str, int]
"""A street, as start node, direction and end node."""


@dataclass(frozen=True)
class FalseStreet:
    start: int
    direction: str
    end: int
    route: int
    """The index of the route that forced this street to be added."""
    step: int
    """The index of the direction within that route."""


def is_usable(route: Route) -> bool:
    """Returns whether the route has a direction and finishes with the end token."""
    return any(token in DIRECTIONS for token in route.tokens) and route.tokens[-1] == END


class Reconstruction:
    """A map that grows route by route, with limits on exits per node and on street length."""

    def __init__(self, city: City, most_exits: int, reach_miles: float) -> None:
        self._city, self._most_exits, self._reach = city, most_exits, reach_miles
        self._nearby: dict[int, list[int]] = {}
        self.exits: list[dict[str, int]] = [{} for _ in city.names]
        self.false: list[FalseStreet] = []
        self.used = self.failed = 0

    def add(self, number: int, route: Route) -> list[int]:
        """Adds a route and returns the nodes that it passes. A failed route keeps its streets."""
        if not is_usable(route):
            return []
        self.used += 1
        directions, goal = route.tokens[:-1], route.destination
        path = [route.origin]
        self._commit(path, self._walk(route.origin, directions, 0, goal))
        while (at := len(path) - 1) < len(directions):
            node, direction = path[-1], directions[at]
            if not (jump := self._jump(node, directions, at, goal)):
                self.failed += 1
                break
            self.false.append(FalseStreet(node, direction, jump[0], number, at))
            self._commit(path, [(node, direction, jump[0]), *jump[1]])
        return path

    def _commit(self, path: list[int], streets: Sequence[Street]) -> None:
        for start, direction, end in streets:
            self.exits[start][direction] = end
            path.append(end)

    def _jump(
        self, node: int, directions: Sequence[str], at: int, goal: int
    ) -> tuple[int, list[Street]] | None:
        """Returns the best end for a false street from the node, and the streets that follow it."""
        exits = self.exits[node]
        if len(exits) >= self._most_exits or directions[at] in exits:
            return None
        if at == len(directions) - 1:
            return (goal, []) if goal in self._near(node) else None
        reserved = node, directions[at]
        walks = (
            (to, self._walk(to, directions, at + 1, goal, reserved)) for to in self._near(node)
        )
        best = max(walks, key=lambda walk: len(walk[1]))  # Ties go to the lowest node index.
        return best if best[1] else None

    def _walk(
        self,
        node: int,
        directions: Sequence[str],
        start: int,
        goal: int,
        reserved: tuple[int, str] | None = None,
    ) -> list[Street]:
        """Follows the directions, and returns the streets that are taken.

        If the walk does not reach the goal, it is cut at the last node that has room for a new
        exit. True streets that the map lacks are used tentatively, without being added.
        """
        on_trial: dict[int, dict[str, int | None]] = (
            {reserved[0]: {reserved[1]: None}} if reserved else {}
        )
        streets: list[Street] = []
        last_open = 0
        for at in range(start, len(directions)):
            direction, exits, tried = directions[at], self.exits[node], on_trial.get(node, {})
            if direction in exits or direction in tried:
                end = exits.get(direction, tried.get(direction))
            elif len(exits) + len(tried) < self._most_exits:
                last_open = len(streets)
                end = on_trial.setdefault(node, {})[direction] = self._city.exits[node].get(
                    direction
                )
            else:
                end = None
            if end is None:
                return streets[:last_open]
            streets.append((node, direction, end))
            node = end
        return streets if node == goal else streets[:last_open]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import

        latitude, longitude = np.radians(self._city.places).T
        flat = np.cos(latitude) * np.exp(1j * longitude)
        return KDTree(EARTH_MILES * np.c_[flat.real, flat.imag, np.sin(latitude)])

    def _near(self, node: int) -> list[int]:
        """Returns the nodes that a false street from this node may reach."""
        if node not in self._nearby:
            # A chord is shorter than its arc, so these hold all that are within reach.
            candidates = np.sort(
                self._tree.query_ball_point(self._tree.data[node], self._reach + 1e-6)
            )
            places = self._city.places
            self._nearby[node] = candidates[
                miles(places[node], places[candidates]) <= self._reach
            ].tolist()
        return self._nearby[node]

    def true_streets_used(self) -> list[int]:
        """Returns the indices in `City.streets` of the true streets on the reconstructed map."""
        false = {(street.start, street.direction) for street in self.false}
        return [
            number
            for number, (start, direction, _) in enumerate(self._city.streets.tolist())
            if DIRECTIONS[direction] in self.exits[start]
            and (start, DIRECTIONS[direction]) not in false
        ]

    def is_impossible(self, street: FalseStreet) -> bool:
        """Returns whether the street's actual bearing contradicts its compass direction."""
        actual = DIRECTIONS[sector(*self._city.places[[street.start, street.end]])]
        return street.start == street.end or actual != street.direction

    @cached_property
    def _segments(self) -> Any:
        return (self._city.places @ [1j, 1])[self._city.links.T]

    def is_flyover(self, street: FalseStreet) -> bool:
        """Returns whether the street crosses a true street. Touching one does not count."""

        def straddles(start: Any, end: Any, first: Any, second: Any) -> Any:
            along = end - start
            sides = [
                along.real * (point - start).imag - along.imag * (point - start).real
                for point in (first, second)
            ]
            return np.sign(sides[0]) * np.sign(sides[1]) < 0

        ends = self._city.places[[street.start, street.end]] @ [1j, 1]
        return bool((straddles(*ends, *self._segments) & straddles(*self._segments, *ends)).any())
