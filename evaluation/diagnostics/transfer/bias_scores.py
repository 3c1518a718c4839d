"""How far predictions follow the state: R-IB and D-IB, and their form for real numbers."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array
from evaluation.results import Metric

NAMES = ("r_ib", "d_ib", "d_ib_same_next", "d_ib_diff_next")

_BINS = 20
_PAIRS_AT_ONCE = 2**16
_NO_PAIRS = (
    "no two points share a state",
    "all points share one state",
    "no two states have the same next tokens",
    "all states have the same next tokens",
)


def numbered(keys: Iterable[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def disagreements(bits: Array, groups: Array) -> Array:
    """Within groups: the pairs, and then those on which each task's predictions differ.

    No pair is built, as a group of n with u ones has u(n − u) of them.
    """
    sizes = np.bincount(groups)
    ones = np.array([np.bincount(groups, row, len(sizes)) for row in bits])
    return np.hstack(((sizes * (sizes - 1) // 2).sum(), (ones * (sizes - ones)).sum(axis=1)))


def twice_the_share(counts: Array) -> Array:
    """Of `disagreements`, by task. It is NaN where there is no pair."""
    return np.asarray(2 * counts[1:] / (counts[0] or np.nan))


def scores(bits: Array, states: Array, moves: Array, split: str) -> list[Metric]:
    """`bits` is indexed by task and point. `moves` numbers each point's set of next tokens."""
    both = numbered(zip(states.tolist(), moves.tolist(), strict=True))
    every, same, alike, joint = (disagreements(bits, g) for g in (0 * states, states, moves, both))
    values = [
        1 - twice_the_share(same),
        *map(twice_the_share, (every - same, alike - joint, every - same - alike + joint)),
    ]
    return [
        statistics.with_standard_error(name, split, own, why)
        for name, own, why in zip(NAMES, values, _NO_PAIRS, strict=True)
    ]


def hamming_correlation(bits: Array, states: Array, cells: Array) -> float | None:
    """Over pairs of different states: between their disagreement and their differing cells."""
    from scipy.spatial.distance import pdist  # slow to import

    different = pdist(states[:, None], "hamming") > 0
    return statistics.correlation(*(pdist(own, "hamming")[different] for own in (bits.T, cells)))


def distances(values: Array) -> Array:
    """For each pair of points, the sum over tasks of |difference|. Rows are tasks."""
    from scipy.spatial.distance import pdist

    return np.asarray(pdist(values.T, "cityblock"))


def distance_blocks(values: Array) -> Iterator[Array]:
    """Yields `distances` in pieces, for there are millions of pairs. Their order differs."""
    from scipy.spatial.distance import cdist

    points = np.ascontiguousarray(values.T)
    size = max(2, _PAIRS_AT_ONCE // len(points))
    for start in range(0, len(points) - 1, size):
        block, later = points[start : start + size], points[start + size :]
        yield np.r_[distances(block.T), cdist(block, later, "cityblock").ravel()]


@dataclass(frozen=True)
class Curve:
    """Mean distances, in bins of equal width of the oracle's. Empty bins are left out."""

    oracle: Array
    model: Array
    pairs: Array

    @classmethod
    def of(cls, oracle: Array, model: Array) -> "Curve":
        return cls.of_blocks(lambda: [("only", oracle, model)])["only"]

    @classmethod
    def of_blocks(
        cls, blocks: Callable[[], Iterable[tuple[Hashable, Array, Array]]]
    ) -> dict[Hashable, "Curve"]:
        """Builds several curves from pieces: a curve's key, and the oracle's and model's distances.

        It reads the pieces twice, because the bins depend on the range of the oracle's distances.
        """
        ranges: dict[Hashable, tuple[float, float]] = {}
        for key, oracle, _ in blocks():
            low, high = ranges.get(key, (np.inf, -np.inf))
            ranges[key] = min(low, oracle.min()), max(high, oracle.max())
        sums = {key: np.zeros((3, _BINS)) for key in ranges}
        for key, oracle, model in blocks():
            low, high = ranges[key]
            scaled = (oracle - low) * (_BINS / (high - low or 1))
            bins = np.minimum(scaled.astype(np.intp), _BINS - 1)
            sums[key] += [np.bincount(bins, weights, _BINS) for weights in (oracle, model, None)]
        curves = {}
        for key, totals in sums.items():
            oracle, model, pairs = totals[:, totals[2] > 0]
            curves[key] = cls(oracle / pairs, model / pairs, pairs.astype(int))
        return curves

    @property
    def gap(self) -> float:
        return float(abs(self.model - self.oracle).mean())
