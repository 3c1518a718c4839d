"""Generates a city: a tilted grid of uneven blocks, mostly one-way, with gaps and a diagonal."""

from functools import lru_cache

import numpy as np

from simulators.taxi.city import EARTH_MILES, City, moves_by_bearing

_BLOCK_MILES = 0.12, 0.26
_JITTER_MILES = 0.014
_TILT = np.radians(13)  # enough that some streets of one row get different directions
_TWO_WAY_EVERY = 3
_GAPS = 0.1
_MOST_EXITS = 4


@lru_cache(maxsize=16)
def generated_city(size: int, seed: int) -> City:
    """Returns a city of about `size` × `size` crossings, all reachable from each other."""
    import networkx  # slow to import

    random = np.random.default_rng([size, seed])
    columns, rows = random.uniform(*_BLOCK_MILES, (2, size)).cumsum(axis=1)
    east, north = np.array(np.meshgrid(1.25 * columns, rows)).reshape(2, -1)
    east, north = random.normal([east, north], _JITTER_MILES)
    turned = (east + 1j * north) * np.exp(-1j * _TILT)
    places = np.degrees(np.c_[turned.imag, turned.real] / EARTH_MILES)

    streets = set(map(tuple, _pairs(moves_by_bearing(places, np.array(_grid(size)))).tolist()))
    graph = networkx.DiGraph(sorted(streets))
    candidates = random.permutation(sorted({tuple(sorted(street)) for street in streets}))
    for first, second in candidates[: round(_GAPS * len(candidates))].tolist():
        closed = [ends for ends in ((first, second), (second, first)) if ends in streets]
        graph.remove_edges_from(closed)
        if not all(networkx.has_path(graph, *ends) for ends in closed):
            graph.add_edges_from(closed)
    for step in range(1, size - 2):
        start = step * size + size - 1 - step
        if graph.out_degree(start) < _MOST_EXITS:
            graph.add_edge(start, start + size - 1)

    graph = networkx.DiGraph(_pairs(moves_by_bearing(places, np.array(graph.edges))).tolist())
    kept = sorted(max(networkx.strongly_connected_components(graph), key=len))
    renumbered = np.searchsorted(kept, list(graph.subgraph(kept).edges))
    names = tuple(str(number + 1) for number in range(len(kept)))
    return City(names, places[kept], moves_by_bearing(places[kept], renumbered))


def _grid(size: int) -> list[tuple[int, int]]:
    """Returns a grid's streets. One-way streets alternate, and the outer ones are two-way."""
    streets = []
    for line in range(size):
        for along, across in ((1, size), (size, 1)):
            for step in range(size - 1):
                start = line * across + step * along
                ways = [(start, start + along), (start + along, start)]
                is_two_way = line % _TWO_WAY_EVERY == 0 or line == size - 1
                streets += ways if is_two_way else [ways[line % _TWO_WAY_EVERY - 1]]
    return streets


def _pairs(moves: np.ndarray) -> np.ndarray:
    return np.column_stack((np.nonzero(moves >= 0)[0], moves[moves >= 0]))
