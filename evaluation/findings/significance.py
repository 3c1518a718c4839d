"""Tests the difference between two results. docs/statistics.md describes each test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, product
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from evaluation import statistics
from evaluation.analysis import pairing
from evaluation.analysis.pooling import is_within
from evaluation.analysis.results_table import Result
from evaluation.protocols import Array
from evaluation.registry import metric_info

LEVEL = 0.05
FEWEST_SEEDS = 3
"""With fewer seeds, a test speaks of the runs that were made, and not of other seeds."""
_POWER = 0.8
_LEVELS = np.geomspace(1, 1e-12, 1000)
_MOST_GROWTH = 200
"""A gap that needs more than this many times the items or seeds is called too small to settle."""

Errors = Mapping[tuple[str, ...], Sequence[float | None]]
"""Each question's error in the order of the questions, by a run's id and a result's `place`."""


class Noise(NamedTuple):
    """One source of variance in a difference, with the degrees of freedom of its estimate."""

    variance: float
    degrees: float


class Needed(NamedTuple):
    """The totals that would settle a comparison. None means that no more are needed."""

    items: int | None
    seeds: int | None


@dataclass(frozen=True)
class Evidence:
    """The first result's value minus the second's, and how far chance could explain that."""

    gap: float
    p: float
    test: Literal["paired", "unpaired", "exact"]
    items: tuple[Noise, ...] = ()
    seeds: tuple[Noise, ...] = ()
    item_count: int = 0
    seed_count: int = 0

    def needed(self, level: float) -> Needed | None:
        """Returns what would show this gap at the level with 80% power, if anything in reach."""
        for step in count(1):
            if not self.gap or (growth := 1.1**step) > _MOST_GROWTH:
                break
            items = math.ceil(self.item_count * growth) if _total(self.items) else None
            seeds = math.ceil(self.seed_count * growth) if _total(self.seeds) else None
            for needed in (Needed(items, None), Needed(None, seeds), Needed(items, seeds)):
                if any(needed) and self._is_enough(needed, level):
                    return needed
        return None

    def _is_enough(self, needed: Needed, level: float) -> bool:
        from scipy.special import stdtrit  # slow to import

        def grown(sources: Sequence[Noise], total: int | None, now: int) -> list[Noise]:
            growth = total / now if total else 1
            return [Noise(v / growth, (degrees + 1) * growth - 1) for v, degrees in sources]

        sources = grown(self.items, needed.items, self.item_count)
        sources += grown(self.seeds, needed.seeds, self.seed_count)
        variances, degrees = np.array(sources).T
        degrees = np.minimum(degrees, 1e6)
        reach = stdtrit(degrees, 1 - level / 2) + stdtrit(degrees, _POWER)
        return bool(self.gap**2 >= reach**2 @ variances)


def _total(sources: Sequence[Noise]) -> float:
    return sum(source.variance for source in sources)


@lru_cache(maxsize=256)
def _squared_quantiles(degrees: float) -> Array:
    from scipy.special import stdtrit  # slow to import

    return np.asarray(stdtrit(min(degrees, 1e6), _LEVELS / 2) ** 2)


def _banerjee(gap: float, sources: Sequence[Noise]) -> float:
    """Returns the level at which the gap equals Student's margins, added in quadrature.

    Welch's test would reject too often where a few seeds happen to agree. This one cannot.
    """
    if not (gap and _total(sources)):
        return float(not gap)
    margins = np.sqrt(sum(v * _squared_quantiles(degrees) for v, degrees in sources))
    return math.exp(np.interp(abs(gap), margins, np.log(_LEVELS)))


def why_not_comparable(first: Result, second: Result) -> str:
    """Returns why the difference between two results of one metric has no test, if it has none."""
    kind, both = first.diagnostic, (first, second)
    if len({result.configuration.scorer_versions.get(kind) for result in both}) > 1:
        return "were scored by different versions of the scorer"
    if first.tolerance != second.tolerance:
        return "were counted at different tolerances"
    if any(None in result.values for result in both):
        return "are undefined for some seeds"
    if not metric_info(first.name, kind).of_runs and not all(map(_has_intervals, both)):
        return "have no interval"
    settings = [result.configuration.diagnostics.get(kind) for result in both]
    if _share_items(first, second) and settings[0] == settings[1] and first.n != second.n:
        # A mean over the readable answers flatters a model that skips the hard items.
        return "cover only some of the items"
    return ""


def _has_intervals(result: Result) -> bool:
    return bool(result.by_run) and all(
        metric.low is not None or metric.note == statistics.EXACT for metric in result.by_run
    )


def _share_items(first: Result, second: Result) -> bool:
    places = {(r.configuration.run.world_key, r.split, r.breakdown) for r in (first, second)}
    return len(places) == 1


def can_be_paired(result: Result) -> bool:
    """Returns whether the result counts the questions whose errors its runs may have stored."""
    measure = metric_info(result.name, result.diagnostic)
    return measure.by_tolerance and measure.proportion


def compare(first: Result, second: Result, errors: Errors) -> Evidence:
    """Tests two results for which `why_not_comparable` gives no reason.

    Two seeds cannot show how much seeds vary, so each of them must show the gap by itself.
    """
    pooled = _compare(first, second, errors)
    pairs = list(product(_runs_to_test(first), _runs_to_test(second)))
    if len(pairs) == 1:
        return pooled
    each = [_compare(*pair, errors) for pair in pairs]
    if any(evidence.gap * pooled.gap <= 0 for evidence in each):
        return replace(pooled, p=1.0)
    return max(each, key=lambda evidence: (evidence.p, -abs(evidence.gap)))


def _runs_to_test(result: Result) -> list[Result]:
    if len(result.runs) >= FEWEST_SEEDS or metric_info(result.name, result.diagnostic).of_runs:
        return [result]
    return [
        replace(result, value=metric.value, values=(metric.value,), runs=(run,), by_run=(metric,))
        for run, metric in zip(result.runs, result.by_run, strict=True)
    ]


def _compare(first: Result, second: Result, errors: Errors) -> Evidence:
    measure, gap = metric_info(first.name, first.diagnostic), _value(first) - _value(second)
    gap = 0 if abs(gap) < 1e-12 * abs(_value(first)) else gap
    if measure.of_runs:
        sizes = [_seed_count(result) for result in (first, second)]
        p, noise = _fisher(first, second, sizes)
        return Evidence(gap, p, "unpaired", (), (noise,), 0, min(sizes))
    seeds = tuple(
        Noise(spread.deviation**2 / len(result.values), len(result.values) - 1)
        for result in (first, second)
        if (spread := result.spread) and spread.deviation
    )
    test: Literal["paired", "unpaired", "exact"] = "unpaired"
    items: tuple[Noise, ...]
    n = min(first.n, second.n)
    if (changes := _changes(first, second, errors)) is not None:
        test, p = "paired", pairing.mcnemar(int((changes > 0).sum()), int((changes < 0).sum()))
        items = (Noise(float((changes**2).mean()) / n, math.inf),)
    elif measure.proportion and not all(map(_is_exact, (first, second))):
        p, noise = _fisher(first, second, (first.n, second.n))
        items = (noise,)
    else:
        items = (*_item_noise(first, -gap), *_item_noise(second, gap))
        p, test = _banerjee(gap, items), "unpaired" if items or seeds else "exact"
    if seeds or (changes is not None and (changes % 1).any()):
        # Disagreeing seeds may only weaken what the items show.
        p = max(p, _banerjee(gap, (*items, *seeds)))
    seed_count = min((int(source.degrees) + 1 for source in seeds), default=0)
    return Evidence(gap, p, test, items, seeds, n, seed_count)


def _value(result: Result) -> float:
    return result.value or 0.0


def _seed_count(result: Result) -> int:
    """Runs that a view pools over worlds share their seeds, so they are no independent trials."""
    return len({run.seeds for run in result.configuration.source(result.diagnostic).runs})


def _is_exact(result: Result) -> bool:
    return all(metric.note == statistics.EXACT for metric in result.by_run)


def _changes(first: Result, second: Result, errors: Errors) -> Array | None:
    """Returns each question's share of right answers in the first result minus the second's."""
    if not (can_be_paired(first) and _share_items(first, second) and first.n == second.n):
        return None
    shares = []
    for result in (first, second):
        stored = [errors.get((run, *result.place), ()) for run in result.runs]
        if any(len(of_run) != result.n for of_run in stored):
            return None
        tolerance = result.tolerance or 0
        shares.append(np.mean([[is_within(e, tolerance) for e in row] for row in stored], axis=0))
    return np.asarray(shares[0] - shares[1])


def _fisher(first: Result, second: Result, sizes: Sequence[int]) -> tuple[float, Noise]:
    """Tests two shares of this many trials. A mean over seeds is rounded towards the other."""
    (lower, few), (upper, many) = sorted(zip(map(_value, (first, second)), sizes, strict=True))
    hits = math.ceil(lower * few - 1e-9), math.floor(upper * many + 1e-9)
    p = pairing.fisher(hits, (few, many)) if hits[0] / few < hits[1] / many else 1.0
    share = (lower * few + upper * many) / (few + many)
    return p, Noise(share * (1 - share) * (1 / few + 1 / many), math.inf)


def _item_noise(result: Result, towards: float) -> list[Noise]:
    """Recovers the variance over items from the side of the intervals that faces the other result.

    All seeds answer the same items, so their mean is taken to vary as much as one of them.
    """
    if _is_exact(result):
        return []
    ends = ((m.high if towards > 0 else m.low, m.value) for m in result.by_run)
    reach = fmean(abs((end or 0) - (value or 0)) for end, value in ends if end is not None)
    degrees = max(1, result.n - 1)
    return [Noise((reach / statistics.t_critical(degrees)) ** 2, degrees)]


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns Holm's adjusted p-values, which keep the chance of any false claim at the level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[position]))
        adjusted[position] = highest
    return adjusted
