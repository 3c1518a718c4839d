"""The difference between two models on the same items."""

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
            statistics.student(n - 1) * float(changes.std(ddof=1)) / math.sqrt(n) if n > 1 else 2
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
