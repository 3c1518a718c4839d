"""Samples routes in separately seeded blocks, so that a smaller set is the start of a larger."""

import zlib
from collections.abc import Iterator
from itertools import count as endless
from itertools import islice

import numpy as np

from simulators.kinds import UserError
from simulators.taxi.city import DIRECTIONS, METRES_PER_MILE, NOWHERE, City, Floats, Indices
from simulators.token_worlds import TokenSequence

END_TOKEN = len(DIRECTIONS)
FIRST_NODE = END_TOKEN + 1
OVERHEAD = 3
"""The number of tokens in a route that are not directions: origin, destination and `end`."""
ANYWHERE = "anywhere"
"""Stands for all splits together."""

_BLOCK = 256
_ORIGINS_PER_SEARCH = 16  # training routes that share one search for shortest paths
_SEARCHES_AT_ONCE = 64
_REWEIGHTINGS = 50
_SHORTEST_WALK = 3
_MAX_EMPTY_BLOCKS = 3


def held_out_share(city: City) -> float:
    """Returns the share of origin-destination pairs held out for each of `id` and `dev`.

    The share is 1% in a large city, and up to 10% in a small one so that there is enough to test.
    """
    return float(np.clip(1000 / len(city.names) ** 2, 0.01, 0.1))


def in_split(city: City, split: str, origins: Indices, destinations: Indices) -> Indices:
    """Returns whether each pair is in the split. A hash (SplitMix64) decides, not a table."""
    mixed = (origins * len(city.names) + destinations + 1).astype(np.uint64) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * factor
    rank = np.minimum(mixed / 2.0**64 // held_out_share(city), 2)
    whole = split.partition("/")[0]  # a part of `train` has the pairs of `train`
    wanted = True if split == ANYWHERE else rank == ("id", "dev", "train").index(whole)
    return np.asarray(wanted & (origins != destinations))


def routes(city: City, kind: str, split: str, count: int, length: int) -> list[TokenSequence]:
    return list(islice(route_stream(city, kind, split, length), count))


def route_stream(city: City, kind: str, split: str, length: int) -> Iterator[TokenSequence]:
    """Yields the split's routes. Held-out routes never repeat a pair, so they can run out."""
    is_held_out = split in ("id", "dev")
    seen: set[TokenSequence] = set()
    count = empty_blocks = 0
    # A part of `train` has too few blocks to go through all reweightings, so each starts elsewhere.
    first_traffic = zlib.crc32(split.encode()) if "/" in split else 0
    for block in endless():
        if empty_blocks == _MAX_EMPTY_BLOCKS:
            break
        random = np.random.default_rng([zlib.crc32(split.encode()), block])
        size = round(_BLOCK / held_out_share(city)) if is_held_out else _BLOCK
        if kind == "random_walks":
            drawn = _walks(city, split, size, length - OVERHEAD, random)
        else:
            traffic = (first_traffic + block) % _REWEIGHTINGS
            lengths = _noisy(city, traffic) if kind == "noisy" else city.link_miles
            drawn = _shortest(city, split, size, length - OVERHEAD, lengths, random)
        before = count
        for route in drawn:
            if route[:2] not in seen:
                count += 1
                yield route
            if is_held_out:
                seen.add(route[:2])
        empty_blocks = 0 if count > before else empty_blocks + 1
    if not count:
        raise UserError(f"length: this map has no route of {length} tokens or fewer for {split}")


def _noisy(city: City, number: int) -> Floats:
    metres = city.link_miles * METRES_PER_MILE
    return np.asarray(metres + np.random.default_rng(number).gamma(metres))


def _as_tokens(origins: Indices, destinations: Indices, directions: Indices) -> list[TokenSequence]:
    ends = (np.c_[origins, destinations] + FIRST_NODE).tolist()
    steps = (directions != NOWHERE).sum(axis=1).tolist()
    return [
        (*pair, *row[:taken], END_TOKEN)
        for pair, row, taken in zip(ends, directions.tolist(), steps, strict=True)
    ]


def _shortest(
    city: City, split: str, size: int, most: int, lengths: Floats, random: np.random.Generator
) -> list[TokenSequence]:
    origins, destinations = random.integers(len(city.names), size=(2, size))
    if split.startswith("train"):
        destinations = random.permutation(
            np.repeat(destinations[::_ORIGINS_PER_SEARCH], _ORIGINS_PER_SEARCH)
        )
    is_in_split = in_split(city, split, origins, destinations)
    origins, destinations = origins[is_in_split], destinations[is_in_split]
    if not is_in_split.any():
        return []
    distinct, table = np.unique(destinations, return_inverse=True)
    parts = np.array_split(distinct, len(distinct) // _SEARCHES_AT_ONCE + 1)
    onward = np.concatenate([city.towards(part, lengths)[1] for part in parts])
    nodes, directions = origins, np.full((len(origins), most), NOWHERE)
    for step in range(most):
        taken = directions[:, step] = onward[table, nodes]
        if (taken == NOWHERE).all():
            break
        nodes = np.where(taken == NOWHERE, nodes, city.moves[nodes, taken])
    arrived = nodes == destinations
    return _as_tokens(origins[arrived], destinations[arrived], directions[arrived])


def _walks(
    city: City, split: str, size: int, most: int, random: np.random.Generator
) -> list[TokenSequence]:
    is_exit = city.moves != NOWHERE
    exits, degrees = np.argsort(~is_exit, axis=1, kind="stable"), is_exit.sum(axis=1)
    nodes = origins = random.integers(len(city.names), size=size)
    lengths = random.integers(_SHORTEST_WALK, most + 1, size=size)
    directions = np.full((size, most), NOWHERE, np.int8)
    for step in range(most):
        taken = exits[nodes, (random.random(size) * degrees[nodes]).astype(int)]
        going = (step < lengths) & (degrees[nodes] > 0)
        directions[going, step] = taken[going]
        nodes = np.where(going, city.moves[nodes, taken], nodes)
    is_in_split = in_split(city, split, origins, nodes)
    return _as_tokens(origins[is_in_split], nodes[is_in_split], directions[is_in_split])
