"""The difference between two models, on the same items or on different ones."""

import math
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array

_POWER_Z = 0.8416  # for a chance of 80% to find a difference of the size that was seen
_LEAST_CHANGES = 6  # fewer could all go one way by chance, however alike they are


@dataclass(frozen=True)
class Difference:
    """The second's mean score less the first's."""

    n: int
    better: int
    worse: int
    value: float
    low: float
    high: float
    p: float | None
    """Of McNemar's exact test, where every score is 0 or 1."""
    needed: int | None
    """Items in all that would probably settle a difference of this size. None if there is none."""

    @property
    def is_settled(self) -> bool:
        if self.p is not None:
            return self.p < 0.05
        return self.better + self.worse >= _LEAST_CHANGES and not self.low <= 0 <= self.high


def mcnemar(better: int, worse: int) -> float:
    """Two-sided and exact."""
    from scipy.special import bdtr  # slow to import

    return (
        min(1.0, 2 * float(bdtr(min(better, worse), better + worse, 0.5)))
        if better + worse
        else 1.0
    )


def difference(first: Array, second: Array) -> Difference:
    """Scores lie from 0 to 1. The interval is Student's or, for 0 and 1, Agresti and Min's."""
    changes, n = second - first, len(first)
    better, worse, value = int((changes > 0).sum()), int((changes < 0).sum()), float(changes.mean())
    if np.isin([first, second], (0, 1)).all():
        centre, p = (better - worse) / (n + 2), mcnemar(better, worse)
        spread = statistics.Z * math.sqrt(((better + worse + 1) / (n + 2) - centre**2) / (n + 2))
    else:
        centre, p = value, None
        spread = (
            statistics.t_critical(n - 1) * float(changes.std(ddof=1)) / math.sqrt(n) if n > 1 else 2
        )
    needed = None
    if value:
        needed = math.ceil(
            max(
                (statistics.Z + _POWER_Z) ** 2 * changes.var() / value**2,
                _LEAST_CHANGES * n / (better + worse),
                n + 1,
            )
        )
    return Difference(
        n, better, worse, value, max(-1, centre - spread), min(1, centre + spread), p, needed
    )


@dataclass(frozen=True)
class UnpairedDifference:
    """The second's mean score less the first's, where they were tested on different items."""

    sizes: tuple[int, int]
    value: float
    low: float
    high: float
    p: float | None
    """None where the scores show too little spread to estimate their variance."""
    test: str

    @property
    def is_settled(self) -> bool:
        return self.p is not None and self.p < 0.05


def unpaired_difference(first: Array, second: Array) -> UnpairedDifference:
    """Compares two independent samples of scores from 0 to 1.

    Scores of 0 and 1 get Fisher's exact test and Newcombe's score interval, and others Welch's.
    """
    from scipy import stats  # slow to import

    sizes, means = (len(first), len(second)), (float(first.mean()), float(second.mean()))
    value = means[1] - means[0]
    if np.isin(np.concatenate((first, second)), (0, 1)).all():
        (first_low, first_high), (second_low, second_high) = map(statistics.wilson, means, sizes)
        low = value - math.hypot(means[1] - second_low, first_high - means[0])
        high = value + math.hypot(second_high - means[1], means[0] - first_low)
        table = [[int((side == score).sum()) for score in (0, 1)] for side in (first, second)]
        p = float(stats.fisher_exact(table).pvalue)
        return UnpairedDifference(sizes, value, low, high, p, "Fisher's exact test")
    if min(sizes) < 2 or not (np.ptp(first) or np.ptp(second)):
        return UnpairedDifference(sizes, value, -1, 1, None, "Welch's test")
    variances = [float(side.var(ddof=1)) / len(side) for side in (first, second)]
    degrees = sum(variances) ** 2 / sum(
        v**2 / (n - 1) for v, n in zip(variances, sizes, strict=True)
    )
    error = math.sqrt(sum(variances))
    spread, p = (
        float(stats.t.ppf(0.975, degrees)) * error,
        2 * stats.t.sf(abs(value) / error, degrees),
    )
    low, high = max(-1, value - spread), min(1, value + spread)
    return UnpairedDifference(sizes, value, low, high, float(p), "Welch's test")
