"""Pools a metric over seeds, and recomputes metrics at another tolerance."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evaluation import statistics
from evaluation.diagnostics.questions.sample_scores import ATTEMPTS, pass_metric
from evaluation.results import Metric, MetricInfo

OVER_SEEDS = "interval over seeds"
"""The note on a mean of exact values, whose only uncertainty comes from the seeds."""


@dataclass(frozen=True)
class Spread:
    """The range and standard deviation of a metric over seeds. It is not a confidence interval."""

    minimum: float
    maximum: float
    deviation: float


def spread(values: Sequence[float]) -> Spread | None:
    """Returns the spread of the values, or None if there are fewer than two."""
    if len(values) < 2:
        return None
    lowest, highest, mean = min(values), max(values), fmean(values)
    deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
    return Spread(lowest, highest, deviation if lowest < highest else 0.0)


def pool(metrics: Sequence[Metric], measure: MetricInfo) -> Metric:
    """Returns the mean over seeds that were tested on the same items, with a 95% interval.

    More seeds bring no new items, so n stays that of one seed, and the items' interval does not
    narrow. Student's interval over the seeds is added to it in quadrature, as in Zou and Donner's
    method of variance estimates recovery.
    """
    defined = [metric for metric in metrics if metric.value is not None]
    values = [metric.value for metric in defined if metric.value is not None]
    first = (defined or metrics)[0]
    is_exact = all(metric.note == statistics.EXACT for metric in defined)
    if 0 < len(defined) < len(metrics):
        missing = len(metrics) - len(defined)
        first = replace(first, note=f"undefined for {missing} of {len(metrics)} seeds")
    elif any(metric.note != first.note for metric in defined):
        first = replace(first, note="see each seed's own note")
    if not (seeds := spread(values)):
        return first
    if measure.of_runs:
        labels = first.labels
        return statistics.proportion(first.name, first.split, sum(values), len(values), labels)
    value = fmean(values) if seeds.deviation else values[0]
    n, note = min(metric.n for metric in defined), first.note
    ends = [(m.low, m.high) for m in defined if m.low is not None and m.high is not None]
    if is_exact and seeds.deviation:
        low, high, note = value, value, OVER_SEEDS if note == statistics.EXACT else note
    elif len(ends) < len(defined):  # the seeds alone say nothing of the items' uncertainty
        return replace(first, value=value, low=None, high=None, n=n)
    elif not seeds.deviation and len(set(ends)) == 1:
        return replace(first, n=n)
    elif measure.proportion and n:
        low, high = statistics.wilson(value, n)
    else:
        low, high = (fmean(end) for end in zip(*ends, strict=True))
    margin = statistics.t_critical(len(values) - 1) * seeds.deviation / math.sqrt(len(values))
    low, high = value - math.hypot(value - low, margin), value + math.hypot(high - value, margin)
    if measure.percent:
        low, high = min(value, max(0.0, low)), max(value, min(1.0, high))
    if measure.lowest is not None:
        low = min(value, max(measure.lowest, low))
    return replace(first, value=value, low=low, high=high, n=n, note=note)


def share_of_runs(name: str, split: str, outcomes: Sequence[tuple[str, float]]) -> Metric:
    """Returns the share of successes among runs of several configurations, given as (seed, 0 or 1).

    Runs with one seed draw their samples from one random stream, even in different worlds, so they
    may succeed together. A few seeds cannot show how much they do, so Wilson's interval counts each
    seed as one trial. Seeds with unequal numbers of runs count as fewer, by Kish's formula.
    """
    sizes = Counter(seed for seed, _ in outcomes).values()
    share = statistics.proportion(name, split, sum(o for _, o in outcomes), len(outcomes))
    if share.value is None:
        return share
    low, high = statistics.wilson(share.value, share.n**2 / sum(size**2 for size in sizes))
    note = f"interval over {len(sizes)} seed{'s' * (len(sizes) > 1)}"
    return replace(share, low=low, high=high, note=note)


def is_within(error: float | None, tolerance: float) -> bool:
    return error is not None and error <= tolerance


def at_tolerance(metric: Metric, tolerance: float, kept: tuple[int, int] = (0, 0)) -> Metric:
    """Recomputes a `by_tolerance` metric from its stored errors, or else from counts of its items.

    `kept` holds the number of stored items within the tolerance, and the number of stored items.
    """
    if metric.name in ATTEMPTS:
        if metric.errors:
            recounted = pass_metric(metric.name, metric.split, metric.errors, metric.n, tolerance)
            return replace(recounted, labels=metric.labels)
        kept = 0, 0  # an item's error is that of its majority vote, not those of all its samples
    elif metric.errors is not None:
        kept = sum(is_within(error, tolerance) for error in metric.errors), len(metric.errors)
    if kept[1] != metric.n:
        note = "not stored for this tolerance"
        return Metric(metric.name, metric.split, None, None, None, metric.n, metric.labels, note)
    return statistics.proportion(metric.name, metric.split, *kept, metric.labels)
