"""How far predictions follow the state: R-IB and D-IB, and their form for real numbers."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array
from evaluation.results import Metric

NAMES = ("r_ib", "d_ib", "d_ib_same_next", "d_ib_diff_next")

_BINS = 20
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


@dataclass(frozen=True)
class Curve:
    """Mean distances, in bins of equal width of the oracle's. Empty bins are left out."""

    oracle: Array
    model: Array
    pairs: Array

    @classmethod
    def of(cls, oracle: Array, model: Array) -> "Curve":
        scaled = (oracle - oracle.min()) * (_BINS / (np.ptp(oracle) or 1))
        bins = np.minimum(scaled.astype(np.uint8), _BINS - 1)
        pairs = np.bincount(bins)
        means = (np.bincount(bins, own)[pairs > 0] / pairs[pairs > 0] for own in (oracle, model))
        return cls(next(means), next(means), pairs[pairs > 0])

    @property
    def gap(self) -> float:
        return float(abs(self.model - self.oracle).mean())
