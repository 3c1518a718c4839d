"""A street map: where its crossings lie, and where each compass direction leads from them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[Any]

DIRECTIONS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
NOWHERE = -1
EARTH_MILES = 3958.8
METRES_PER_MILE = 1609.344

_SHORTEST_STREET = 1e-12  # scipy may take a length of zero for no street
_KEPT_DESTINATIONS = 1024


def miles(start: Floats, end: Floats) -> Floats:
    """Returns haversine distances. The last axis holds latitude and longitude in degrees."""
    start, end = np.radians(start), np.radians(end)
    across = np.sin((end - start) / 2) ** 2
    chord = across[..., 0] + np.cos(start[..., 0]) * np.cos(end[..., 0]) * across[..., 1]
    return np.asarray(2 * EARTH_MILES * np.arcsin(np.sqrt(chord)))


def bearing(start: Floats, end: Floats) -> Floats:
    """Returns the bearing clockwise from north, in eighths of a turn."""
    north, east = np.moveaxis(end - start, -1, 0)
    return np.asarray(np.arctan2(east * np.cos(np.radians(start[..., 0])), north) * 4 / np.pi)


def sector(start: Floats, end: Floats) -> Indices:
    """Returns the index in `DIRECTIONS` of the compass direction nearest to the bearing."""
    return np.asarray(np.floor(bearing(start, end) + 0.5) % len(DIRECTIONS), int)


def moves_by_bearing(places: Floats, streets: Indices) -> Indices:
    """Builds `City.moves` from streets, given as `[street, 2]` start and end nodes.

    Where streets from one node share a compass direction, the one nearest to that direction is
    kept.
    """
    start, end = places[streets.T]
    directions, angles = sector(start, end), bearing(start, end)
    is_loop = (start == end).all(axis=1)  # A loop has no bearing, so other streets win.
    order = np.argsort(abs(angles - angles.round()) + is_loop, kind="stable")
    _, first = np.unique(np.c_[streets[:, 0], directions][order], axis=0, return_index=True)
    kept, moves = order[first], np.full((len(places), len(DIRECTIONS)), NOWHERE)
    moves[streets[kept, 0], directions[kept]] = streets[kept, 1]
    return moves


@dataclass(frozen=True, eq=False)
class City:
    """A street map, as a directed graph whose edges are labelled with compass directions."""

    names: tuple[str, ...]
    """The name of each node. Names that are numbers are in numeric order."""
    places: Floats
    """The coordinates as `[node, 2]`: latitude and longitude."""
    moves: Indices
    """The node that is reached from each `[node, direction]`, or NOWHERE."""
    credit: str = ""
    note: str = ""

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Maps each node's name, in lower case, to its index."""
        return {name.lower(): number for number, name in enumerate(self.names)}

    @cached_property
    def exits(self) -> list[dict[str, int]]:
        """For each node, maps its directions to their targets. Single steps are faster this way."""
        rows = (zip(DIRECTIONS, row, strict=True) for row in self.moves.tolist())
        return [{direction: to for direction, to in row if to != NOWHERE} for row in rows]

    @cached_property
    def streets(self) -> Indices:
        """A row for each one-way street: its start, its direction and its end."""
        is_street = self.moves != NOWHERE
        return np.column_stack((np.argwhere(is_street), self.moves[is_street]))

    @cached_property
    def entries(self) -> list[list[tuple[int, int]]]:
        """For each node, the start and the direction of every street that ends there."""
        incoming: list[list[tuple[int, int]]] = [[] for _ in self.names]
        for start, direction, end in self.streets.tolist():
            incoming[end].append((start, direction))
        return incoming

    @cached_property
    def links(self) -> Indices:
        """The pairs of different nodes that a street joins."""
        pairs = np.unique(self.streets[:, ::2], axis=0)
        return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])

    @cached_property
    def link_miles(self) -> Floats:
        return np.maximum(miles(*self.places[self.links.T]), _SHORTEST_STREET)

    def towards(self, destinations: Indices, lengths: Floats) -> tuple[Floats, Indices]:
        """Returns shortest distances and the first direction to take, as `[destination, node]`.

        `lengths` holds the length of each of `links`. The direction is NOWHERE at the destination
        itself, and where the destination cannot be reached.
        """
        from scipy.sparse import csr_array  # slow to import
        from scipy.sparse.csgraph import dijkstra

        backwards = csr_array((lengths, self.links.T[::-1]), (len(self.names),) * 2)
        totals, onward = dijkstra(backwards, indices=destinations, return_predecessors=True)
        directions = (self.moves == onward[..., None]).argmax(axis=-1).astype(np.int8)
        return totals, np.where(onward < 0, NOWHERE, directions)

    def shortest(self, destination: int) -> tuple[Floats, Indices]:
        """Returns the result of `towards` for one destination, with distances in miles."""
        return _towards_one(self, destination, False)

    def hops(self, destination: int) -> Floats:
        """Returns, for each node, the least number of streets that lead to the destination."""
        return _towards_one(self, destination, True)[0]


@lru_cache(maxsize=_KEPT_DESTINATIONS)
def _towards_one(city: City, destination: int, in_hops: bool) -> tuple[Floats, Indices]:
    lengths = np.ones(len(city.links)) if in_hops else city.link_miles
    totals, directions = city.towards(np.array([destination]), lengths)
    return totals[0], directions[0]
