"""Tests the difference between two models' scores, on the same items or on different ones."""

import math
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array

_POWER_Z = 0.8416  # The normal quantile for 80% power.
_MIN_CHANGES = 6  # With fewer, a sign test is not significant even if all agree.


@dataclass(frozen=True)
class Difference:
    """The second model's mean score minus the first's, on `n` paired items.

    `better` and `worse` count the items on which the second model scores higher or lower.
    """

    n: int
    better: int
    worse: int
    value: float
    low: float
    high: float
    p: float | None
    """The p-value of McNemar's exact test if every score is 0 or 1, and otherwise None."""
    needed: int | None
    """The total number of items needed to detect this difference, or None if it is zero."""

    @property
    def is_settled(self) -> bool:
        """Whether the difference is significant at the 5% level."""
        if self.p is not None:
            return self.p < 0.05
        return self.better + self.worse >= _MIN_CHANGES and not self.low <= 0 <= self.high


def mcnemar(better: int, worse: int) -> float:
    """Returns the two-sided p-value of McNemar's exact test, given the discordant counts."""
    from scipy.special import bdtr  # slow to import

    return (
        min(1.0, 2 * float(bdtr(min(better, worse), better + worse, 0.5)))
        if better + worse
        else 1.0
    )


def fisher(hits: tuple[int, int], sizes: tuple[int, int]) -> float:
    """Returns the two-sided p-value of Fisher's exact test for two counts of successes.

    SciPy's own takes a millisecond, and a study's finding may need thousands.
    """
    from scipy.special import gammaln  # slow to import

    total = sum(hits)
    first = np.arange(max(0, total - sizes[1]), min(total, sizes[0]) + 1)
    cells = first, total - first, sizes[0] - first, sizes[1] - total + first
    logarithms = -gammaln(np.array(cells) + 1).sum(axis=0)
    weights = np.exp(logarithms - logarithms.max())
    is_as_rare = logarithms <= logarithms[hits[0] - first[0]] + 1e-7
    return float(weights[is_as_rare].sum() / weights.sum())


def difference(first: Array, second: Array) -> Difference:
    """Compares paired scores from 0 to 1.

    The 95% interval is Agresti and Min's if every score is 0 or 1, and Student's otherwise.
    """
    changes, n = second - first, len(first)
    better, worse, value = int((changes > 0).sum()), int((changes < 0).sum()), float(changes.mean())
    if np.isin([first, second], (0, 1)).all():
        centre, p = (better - worse) / (n + 2), mcnemar(better, worse)
        margin = statistics.Z * math.sqrt(((better + worse + 1) / (n + 2) - centre**2) / (n + 2))
    else:
        centre, p = value, None
        margin = (
            statistics.t_critical(n - 1) * float(changes.std(ddof=1)) / math.sqrt(n) if n > 1 else 2
        )
    needed = None
    if value:
        needed = math.ceil(
            max(
                (statistics.Z + _POWER_Z) ** 2 * changes.var() / value**2,
                _MIN_CHANGES * n / (better + worse),
                n + 1,
            )
        )
    return Difference(
        n, better, worse, value, max(-1, centre - margin), min(1, centre + margin), p, needed
    )


@dataclass(frozen=True)
class UnpairedDifference:
    """The second model's mean score minus the first's, when their items differ."""

    sizes: tuple[int, int]
    value: float
    low: float
    high: float
    p: float | None
    """The p-value, or None if the scores vary too little to estimate their variance."""
    test: str

    @property
    def is_settled(self) -> bool:
        """Whether the difference is significant at the 5% level."""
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
        p = fisher((int(first.sum()), int(second.sum())), sizes)
        return UnpairedDifference(sizes, value, low, high, p, "Fisher's exact test")
    if min(sizes) < 2 or not (np.ptp(first) or np.ptp(second)):
        return UnpairedDifference(sizes, value, -1, 1, None, "Welch's test")
    variances = [float(side.var(ddof=1)) / len(side) for side in (first, second)]
    degrees = sum(variances) ** 2 / sum(
        v**2 / (n - 1) for v, n in zip(variances, sizes, strict=True)
    )
    error = math.sqrt(sum(variances))
    margin, p = (
        float(stats.t.ppf(0.975, degrees)) * error,
        2 * stats.t.sf(abs(value) / error, degrees),
    )
    low, high = max(-1, value - margin), min(1, value + margin)
    return UnpairedDifference(sizes, value, low, high, float(p), "Welch's test")
