"""The inductive-bias scores of Vafa et al. (2025), and their form for real-valued labels.

R-IB measures whether points with the same state get the same prediction. D-IB measures whether
points with different states get different predictions.
"""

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
    """Replaces each key by an integer, numbering distinct keys in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def disagreements(bits: Array, groups: Array) -> Array:
    """Returns the number of pairs within groups, then the number that disagree in each task.

    `bits` is `[task, point]`, and `groups` gives each point's group. The pairs are never listed,
    because a group of n points with u ones has u(n − u) disagreeing pairs.
    """
    sizes = np.bincount(groups)
    ones = np.array([np.bincount(groups, row, len(sizes)) for row in bits])
    return np.hstack(((sizes * (sizes - 1) // 2).sum(), (ones * (sizes - ones)).sum(axis=1)))


def twice_the_share(counts: Array) -> Array:
    """Returns twice the share of disagreeing pairs in each task, from what `disagreements` counts.

    The result is NaN if there are no pairs.
    """
    return np.asarray(2 * counts[1:] / (counts[0] or np.nan))


def scores(bits: Array, states: Array, moves: Array, split: str) -> list[Metric]:
    """Returns the metrics in `NAMES`, averaged over the tasks.

    `bits` holds the predicted labels as `[task, point]`. `states` numbers each point's state, and
    `moves` numbers its set of legal next tokens.
    """
    both = numbered(zip(states.tolist(), moves.tolist(), strict=True))
    all_pairs, same_state, same_moves, same_both = (
        disagreements(bits, g) for g in (0 * states, states, moves, both)
    )
    values = [
        1 - twice_the_share(same_state),
        *map(
            twice_the_share,
            (
                all_pairs - same_state,
                same_moves - same_both,
                all_pairs - same_state - same_moves + same_both,
            ),
        ),
    ]
    return [
        statistics.with_standard_error(name, split, by_task, reason)
        for name, by_task, reason in zip(NAMES, values, _NO_PAIRS, strict=True)
    ]


def hamming_correlation(bits: Array, states: Array, cells: Array) -> float | None:
    """Correlates the disagreement between two points with the Hamming distance of their states.

    Only pairs with different states count. `cells` holds each state's parts, as `[point, part]`.
    """
    from scipy.spatial.distance import pdist  # slow to import

    different = pdist(states[:, None], "hamming") > 0
    return statistics.correlation(*(pdist(rows, "hamming")[different] for rows in (bits.T, cells)))


def distances(values: Array) -> Array:
    """Returns the L1 distance over tasks for each pair of points, given `[task, point]` values."""
    from scipy.spatial.distance import pdist

    return np.asarray(pdist(values.T, "cityblock"))


def distance_blocks(values: Array) -> Iterator[Array]:
    """Yields `distances` in blocks and in a different order, as there can be millions of pairs."""
    from scipy.spatial.distance import cdist

    points = np.ascontiguousarray(values.T)
    size = max(2, _PAIRS_AT_ONCE // len(points))
    for start in range(0, len(points) - 1, size):
        block, later = points[start : start + size], points[start + size :]
        yield np.r_[distances(block.T), cdist(block, later, "cityblock").ravel()]


@dataclass(frozen=True)
class Curve:
    """The model's mean distance between points against the oracle's.

    Pairs of points are grouped into equal-width bins of the oracle's distance. Empty bins are left
    out.
    """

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
        """Builds several curves from blocks of (curve's key, oracle's distances, model's
        distances).

        It reads the blocks twice, because the bins depend on the range of the oracle's distances.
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
        """The mean over bins of the absolute difference between the model and the oracle."""
        return float(abs(self.model - self.oracle).mean())
