"""Estimates with their 95% intervals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from evaluation.protocols import Array
from evaluation.results import Labels, Measure, Metric, Series
from simulators.worlds import Json

Z = 1.959963984540054
_RESAMPLES = 1000

EXACT, RANGE_OF_SEEDS = "exact, over all inputs", "range of seeds"
"""Notes of figures that more items would not change."""


def wilson(share: float, n: int) -> tuple[float, float]:
    centre = share + Z**2 / (2 * n)
    spread = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    low, high = ((centre + sign * spread) / (1 + Z**2 / n) for sign in (-1, 1))
    return (0.0 if share == 0 else low), (1.0 if share == 1 else high)


def student(degrees: int) -> float:
    """What stands for `Z` where an error is estimated from few values."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees, 0.975))


def proportion(name: str, split: str, hits: float, n: int, labels: Labels | None = None) -> Metric:
    if not n:
        return Metric(name, split, None, None, None, 0, labels or {}, "no items")
    return Metric(name, split, hits / n, *wilson(hits / n, n), n, labels or {})


def mean(
    name: str, split: str, values: Sequence[float], if_empty: str, labels: Labels | None = None
) -> Metric:
    """A mean with a percentile bootstrap interval, which suits skewed values such as errors."""
    n = len(values)
    if n < 2:
        note = "one item gives no interval" if n else if_empty
        return Metric(name, split, values[0] if n else None, None, None, n, labels or {}, note)
    ordered = np.sort(values)  # so that the order in which items finished does not matter
    random = np.random.default_rng(0)
    blocks = math.ceil(n / 1000)  # bounds the memory of the resamples
    means = [
        ordered[random.integers(n, size=(_RESAMPLES // blocks, n))].mean(axis=1)
        for _ in range(blocks)
    ]
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975]).tolist()
    return Metric(name, split, float(ordered.mean()), low, high, n, labels or {})


@lru_cache(maxsize=2)
def _resamples(n: int) -> Array:
    """How often each of n units is drawn, a row for each resample."""
    return np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES).astype(np.float32)


def of_totals(
    name: str,
    split: str,
    rows: Array,
    statistic: Callable[..., Array] = np.divide,
    *,
    if_undefined: str,
    share: bool = False,
) -> Metric:
    """A function of the totals of some columns, with a bootstrap over the rows.

    Each row is an independent unit, such as a sequence whose positions depend on each other.
    """
    n = len(rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*rows.sum(axis=0))) if n else math.nan
        if not math.isfinite(value):
            return Metric(name, split, None, None, None, n, note=if_undefined)
        if n == 1:
            return Metric(name, split, value, None, None, n, note="one item gives no interval")
        if share and value in (0, 1):  # every resample would agree, and claim certainty
            return Metric(name, split, value, *wilson(value, n), n)
        again = statistic(*(_resamples(n) @ rows.astype(np.float32)).T)
    low, high = np.quantile(again[np.isfinite(again)], [0.025, 0.975]).tolist()
    return Metric(name, split, value, min(low, value), max(high, value), n)


def standardiser(reference: Array) -> Callable[[Array], Array]:
    """Columns that are constant in the reference become zero."""
    centre = reference.mean(axis=0)
    varies = np.ptp(reference, axis=0) > 1e-12 * abs(centre)
    spread = np.where(varies, reference.std(axis=0), np.inf)
    return lambda values: (values - centre) / spread


def r_squared(count: Array, error: Array, total: Array, squares: Array) -> Array:
    """For `of_totals`: from the sums of 1, of squared errors, of targets and of their squares."""
    return np.asarray(1 - error / (squares - total**2 / count))


def with_standard_error(name: str, split: str, values: Array, if_undefined: str) -> Metric:
    """The mean of independent values, which may not be finite. The note has its error."""
    n = len(values)
    if not n or not np.isfinite(values).all():
        return Metric(name, split, None, None, None, n, note=if_undefined)
    value = float(values.mean())
    if n == 1:
        return Metric(name, split, value, None, None, n, note="one item gives no interval")
    error = float(values.std(ddof=1)) / math.sqrt(n)
    return Metric(
        name, split, value, value - Z * error, value + Z * error, n, note=f"SE {error:.2g}"
    )


def correlation(first: Sequence[float] | Array, second: Sequence[float] | Array) -> float | None:
    """Pearson's, with its sign. None for fewer than three pairs, or for a constant."""
    if len(first) < 3 or not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(first, second)[0, 1])


def mean_share(name: str, scores: Sequence[float]) -> Metric:
    """Of trials in distribution, each with a score from 0 to 1."""
    rows = np.c_[scores, np.ones(len(scores))]
    return of_totals(name, "id", rows, if_undefined="no trials", share=True)


def pool(metrics: Sequence[Metric], measure: Measure) -> Metric:
    """The mean over seeds that met the same items.

    More seeds bring no new items, so n stays that of one seed and the interval does not narrow.
    It widens to cover every seed's own value, where seeds disagree by more than items explain.
    """
    defined = [metric for metric in metrics if metric.value is not None]
    if 0 < len(defined) < len(metrics):
        note = f"undefined for {len(metrics) - len(defined)} of {len(metrics)} seeds"
        defined[0] = replace(defined[0], note=note)
    elif len({metric.note for metric in defined}) > 1:
        defined[0] = replace(defined[0], note="see each seed's own note")
    if len(defined) < 2:
        return (defined or metrics)[0]
    values = [metric.value for metric in defined if metric.value is not None]
    value, n = float(np.mean(values)), min(metric.n for metric in defined)
    if measure.of_runs:
        return proportion(defined[0].name, defined[0].split, sum(values), len(values))
    ends = [(m.low, m.high) for m in defined if m.low is not None and m.high is not None]
    if not ends:
        return replace(
            defined[0], value=value, low=min(values), high=max(values), n=n, note=RANGE_OF_SEEDS
        )
    low, high = wilson(value, n) if measure.proportion else np.mean(ends, axis=0).tolist()
    return replace(defined[0], value=value, low=min(low, *values), high=max(high, *values), n=n)


def series(name: str, x: Iterable[Json], metrics: Sequence[Metric]) -> Series:
    """Points joined by a line, each with its interval."""
    return {
        "name": name,
        "x": list(x),
        "y": [metric.value for metric in metrics],
        "low": [metric.low for metric in metrics],
        "high": [metric.high for metric in metrics],
        "style": "path",
    }


def labelled(metrics: Iterable[Metric], **labels: str | float) -> list[Metric]:
    return [replace(metric, labels=metric.labels | labels) for metric in metrics]
