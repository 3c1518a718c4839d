"""Estimates with their 95% intervals. docs/statistics.md gives the measured coverage of each."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from evaluation.protocols import Array
from evaluation.results import Labels, Metric, Series
from simulators.worlds import Json

Z = 1.959963984540054
_RESAMPLES = 1000
_MAX_UNITS = 1000
_MIN_ERROR_RATIO = 0.2
_RELATIVE_STEP = 1e-6
_ROUNDING_NOISE = 1e-7
_ONE_UNIT = "one item gives no interval"

EXACT = "exact, over all inputs"
"""The note on a value that was computed exactly, so that more items would not change it."""


def wilson(share: float, n: float) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share observed in n trials."""
    centre = share + Z**2 / (2 * n)
    spread = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    low, high = ((centre + sign * spread) / (1 + Z**2 / n) for sign in (-1, 1))
    return (0.0 if share == 0 else low), (1.0 if share == 1 else high)


def t_critical(degrees: int) -> float:
    """Returns the 97.5% quantile of Student's t, which replaces `Z` when the error is estimated."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees, 0.975))


def proportion(name: str, split: str, hits: float, n: int, labels: Labels | None = None) -> Metric:
    """Returns the share of n trials that were hits, with Wilson's interval."""
    if not n:
        return Metric(name, split, None, None, None, 0, labels or {}, "no items")
    return Metric(name, split, hits / n, *wilson(hits / n, n), n, labels or {})


def mean(
    name: str, split: str, values: Sequence[float], if_empty: str, labels: Labels | None = None
) -> Metric:
    """Returns the mean of independent values, which may be skewed, as errors are."""
    rows = np.c_[values, np.ones(len(values))]
    why = "a value is not finite" if len(values) else if_empty
    return replace(of_totals(name, split, rows, if_undefined=why), labels=labels or {})


def of_totals(
    name: str,
    split: str,
    rows: Array,
    statistic: Callable[..., Array] = np.divide,
    *,
    if_undefined: str,
    share: bool = False,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Metric:
    """Returns a smooth function of the columns' totals, by default the ratio of two.

    `rows` is `[unit, column]`. Each row is an independent unit, such as a sequence whose positions
    depend on each other. `statistic` takes one total for each column, and must not change when all
    are doubled. `share` says that the value lies from 0 to 1; `bounds` gives the limits of any
    other value. A plain ratio of values that are never negative is taken to have the lower limit 0.
    """
    n = len(rows)
    rows = np.asarray(rows, np.float64)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        value = float(statistic(*rows.sum(axis=0))) if n else math.nan
        if not math.isfinite(value):
            return Metric(name, split, None, None, None, n, note=if_undefined)
        if n == 1:
            return Metric(name, split, value, None, None, n, note=_ONE_UNIT)
        low, high = (_share_interval if share else _bootstrap)(rows, statistic, value)
    if not math.isfinite(high - low):
        return Metric(name, split, value, None, None, n, note="too extreme for an interval")
    if statistic is np.divide and rows.min() >= 0:
        low = max(low, 0.0)
    low, high = min(max(low, bounds[0]), value), max(min(high, bounds[1]), value)
    return Metric(name, split, value, low, high, n)


def _gradient(statistic: Callable[..., Array], totals: Array, rows: Array) -> Array:
    """Differentiates by central differences. The last axis of `totals` has the columns."""
    sizes = abs(rows).sum(axis=0)
    steps = _RELATIVE_STEP * np.where(sizes > 0, sizes, 1)
    rises = [
        statistic(*(totals + shift).T) - statistic(*(totals - shift).T) for shift in np.diag(steps)
    ]
    return np.asarray(np.stack(rises, axis=-1) / (2 * steps))


def _standard_error(rows: Array, statistic: Callable[..., Array]) -> float:
    """Returns the statistic's standard error by the delta method."""
    influence = rows @ _gradient(statistic, rows.sum(axis=0), rows)
    return float(influence.std(ddof=1)) * math.sqrt(len(rows))


def _share_interval(
    rows: Array, statistic: Callable[..., Array], value: float
) -> tuple[float, float]:
    """Returns the bootstrap interval, clamped between two Wilson intervals.

    The narrower one uses the number of trials that would be equally precise, which matters near 0
    and 1. The wider one counts each unit as one trial, as if a unit were all right or all wrong.
    """
    n, share, error = len(rows), min(max(value, 0.0), 1.0), _standard_error(rows, statistic)
    variance, widest = share * (1 - share), wilson(share, n)
    if not error > _ROUNDING_NOISE * variance > 0:  # Units that all agree do not prove certainty.
        return widest
    narrowest = wilson(share, variance * (Z / (t_critical(n - 1) * error)) ** 2)
    low, high = _bootstrap(rows, statistic, value)
    return max(min(low, narrowest[0]), widest[0]), min(max(high, narrowest[1]), widest[1])


def _bootstrap(rows: Array, statistic: Callable[..., Array], value: float) -> tuple[float, float]:
    """Returns the studentised bootstrap interval, widened to at least Student's t interval."""
    rows = _grouped(rows)
    n, error = len(rows), _standard_error(rows, statistic)
    if error <= _ROUNDING_NOISE * abs(value):
        return value, value
    counts, centred = _resample_counts(n), rows - rows.mean(axis=0)
    totals, shifts = counts @ rows, counts @ centred
    gradients = _gradient(statistic, totals, rows)
    variances = -((gradients * shifts).sum(axis=1) ** 2) / n
    for gradient, column in zip(gradients.T, centred.T, strict=True):
        variances += gradient * (gradients * (counts @ (centred * column[:, None]))).sum(axis=1)
    # Without a floor, a resample that misses every one of a few rare values would have no finite t.
    errors = np.sqrt(np.maximum(variances * n / (n - 1), (_MIN_ERROR_RATIO * error) ** 2))
    t = (statistic(*totals.T) - value) / errors
    least = t_critical(n - 1)
    lower, upper = np.quantile(np.r_[t[np.isfinite(t)], 0], [0.025, 0.975]).tolist()
    return value - max(upper, least) * error, value + max(-lower, least) * error


def _grouped(rows: Array) -> Array:
    """Adds up random groups of rows, so that resampling costs the same for any larger n.

    The groups are independent too, and their total has the same distribution as that of the rows.
    """
    rows = rows[np.lexsort(rows.T)]  # The order in which units finished must not matter.
    if len(rows) <= _MAX_UNITS:
        return rows
    groups = np.random.default_rng(0).permutation(len(rows)) % _MAX_UNITS
    return np.column_stack([np.bincount(groups, column) for column in rows.T])


@lru_cache(maxsize=2)
def _resample_counts(n: int) -> Array:
    """Returns how often each unit is drawn by the bootstrap, as `[resample, unit]`."""
    random = np.random.default_rng(0)
    counts = np.empty((_RESAMPLES, n))
    for row in counts:
        row[:] = np.bincount(random.integers(n, size=n), minlength=n)
    return counts


def standardiser(reference: Array) -> Callable[[Array], Array]:
    """Returns a function that z-scores columns by the reference. Constant columns become zero."""
    centre = reference.mean(axis=0)
    varies = np.ptp(reference, axis=0) > 1e-12 * abs(centre)
    spread = np.where(varies, reference.std(axis=0), np.inf)
    return lambda values: (values - centre) / spread


def squared_errors(predicted: Array, targets: Array) -> Array:
    """Returns the two terms of R² as `[item, target, term]`, for `[item, target]` arrays.

    The terms are the squared error of the prediction, and that of the target's mean over these
    items.
    """
    varies = np.ptp(targets, axis=-2, keepdims=True) > 0
    spread = varies * (targets - targets.mean(axis=-2, keepdims=True)) ** 2
    return np.stack(np.broadcast_arrays((predicted - targets) ** 2, spread), axis=-1)


def _explained(error: Array, spread: Array) -> Array:
    return np.asarray(1 - error / np.where(spread > 0, spread, np.nan))


def r_squared(predicted: Array, targets: Array) -> Array:
    """Returns each target's R², or NaN for a constant. Items lie along the second last axis."""
    totals = squared_errors(predicted, targets).sum(axis=-3)
    return _explained(totals[..., 0], totals[..., 1])


def r_squared_metric(name: str, split: str, rows: Array, if_undefined: str) -> Metric:
    """Returns R² with its interval, from each independent unit's totals of `squared_errors`.

    If `rows` is `[unit, target, term]`, the value is the mean of the targets' R².
    """

    def statistic(*totals: Array) -> Array:
        return np.asarray(_explained(np.array(totals[::2]), np.array(totals[1::2])).mean(axis=0))

    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return of_totals(name, split, rows, statistic, if_undefined=if_undefined, bounds=(-math.inf, 1))


def with_standard_error(name: str, split: str, values: Array, if_undefined: str) -> Metric:
    """Returns the mean of a few independent values, such as tasks, with Student's t interval."""
    n = len(values)
    if not n or not np.isfinite(values).all():
        return Metric(name, split, None, None, None, n, note=if_undefined)
    value = float(values.mean())
    if n == 1:
        return Metric(name, split, value, None, None, n, note=_ONE_UNIT)
    error = float(values.std(ddof=1)) / math.sqrt(n)
    margin = t_critical(n - 1) * error
    return Metric(name, split, value, value - margin, value + margin, n, note=f"SE {error:.2g}")


def correlation(first: Sequence[float] | Array, second: Sequence[float] | Array) -> float | None:
    """Returns Pearson's correlation, or None for fewer than three pairs or a constant input."""
    if len(first) < 3 or not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(first, second)[0, 1])


def mean_share(name: str, scores: Sequence[float]) -> Metric:
    """Returns the mean score of in-distribution trials, each scored from 0 to 1."""
    rows = np.c_[scores, np.ones(len(scores))]
    return of_totals(name, "id", rows, if_undefined="no trials", share=True)


def series(name: str, x: Iterable[Json], metrics: Sequence[Metric]) -> Series:
    """Returns a plot series that joins the metrics' values by a line, each with its interval."""
    return {
        "name": name,
        "x": list(x),
        "y": [metric.value for metric in metrics],
        "low": [metric.low for metric in metrics],
        "high": [metric.high for metric in metrics],
        "style": "path",
    }


def labelled(metrics: Iterable[Metric], **labels: str | float) -> list[Metric]:
    """Returns copies of the metrics with these labels added."""
    return [replace(metric, labels=metric.labels | labels) for metric in metrics]
