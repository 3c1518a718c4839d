"""Formats numbers and statuses as text, in the same way for pages and for the terminal."""

import math
from datetime import UTC, datetime
from typing import Any

from evaluation.analysis.pooling import Spread
from evaluation.registry import metric_info
from evaluation.results import MetricInfo
from store.runs.estimating import Estimate
from store.tables import RUNNING


def measure(metric: Any) -> MetricInfo:
    """Returns how to show a metric, by its `name` and by its `diagnostic` if it has one."""
    return metric_info(metric.name, getattr(metric, "diagnostic", ""))


def number(value: float) -> str:
    """Formats a number to three significant digits, with an exponent only for extreme values."""
    if abs(value) < 1e9 and (value == round(value) or abs(value) >= 1000):
        text = f"{value:,.0f}"
    elif 1e-3 <= abs(value) < 1000:
        text = f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
    else:
        text = f"{value:.1e}"
    return text.replace("-", "−")


def _percent(share: float) -> str:
    # An extra digit keeps a share near 0 or 1 from being shown as 0 or 100.
    digits = 2 if 0 < min(share, 1 - share) < 0.001 else 1
    return f"{100 * share:.{digits}f}".removesuffix(".0")


def value(metric: Any) -> str:
    """Formats a metric's value, or returns a dash if it is undefined."""
    if metric.value is None:
        return "–"
    return amount(metric, metric.value)


def amount(metric: Any, figure: float) -> str:
    """Formats any number in the metric's unit, which may be percent."""
    return f"{_percent(figure)}%" if measure(metric).percent else number(figure)


def spread(metric: Any, seeds: Spread) -> str:
    """Returns a sentence on how a metric varies between seeds."""
    low, high = amount(metric, seeds.minimum), amount(metric, seeds.maximum)
    if not seeds.deviation:
        return "Every seed gave this value"
    return f"Seeds range from {low} to {high}, SD {amount(metric, seeds.deviation)}"


def interval(metric: Any) -> str:
    """Formats a metric's interval, or returns its note if it has none."""
    if metric.low is None or metric.high is None:
        return str(metric.note or "")
    if measure(metric).percent:
        return f"{_percent(max(0, metric.low))}–{_percent(min(1, metric.high))}%"
    return f"{number(metric.low)}{' to ' if metric.low < 0 else '–'}{number(metric.high)}"


def count(metric: Any) -> str:
    """Formats a proportion as "k/n", where k is a mean over any seeds, and others as "n = N"."""
    if metric.value is None or not measure(metric).proportion:
        return f"n = {metric.n:,}"
    return f"{round(metric.value * metric.n, 1):g}/{metric.n}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def run_count(runs: int) -> str:
    return "One run." if runs == 1 else f"A study of {runs} runs."


def rough_duration(seconds: float) -> str:
    """Formats a time with one significant digit."""
    seconds = max(seconds, 1)
    unit, length = ("s", 1) if seconds < 60 else ("min", 60) if seconds < 3600 else ("h", 3600)
    return f"{float(f'{seconds / length:.1g}'):,.0f} {unit}"


def rough_time(estimate: Estimate) -> str:
    """Describes an estimate of a launch's time with one digit, and says what it rests on."""
    like, declared, unknown = estimate.from_like_runs, estimate.from_declared_work, estimate.unknown
    if not like + declared:
        return "The time is unknown until a like run has finished in this lab."
    sources = [
        "like runs in this lab" + f" (for {like})" * bool(declared),
        "declared work and model size on a CPU, which can be ten times off",
    ]
    return (
        f"{'Roughly' if like else 'Very roughly'} {rough_duration(estimate.seconds)} "
        f"on one worker, from {' and '.join(sources[not like : 1 + bool(declared)])}."
        + f" That leaves out {unknown} of them, whose time is unknown."
        * bool(unknown)
    )


def size(parameters: float) -> str:
    """Formats a parameter count, such as "135M"."""
    scale, unit = next(((s, u) for s, u in ((1e9, "B"), (1e6, "M")) if parameters >= s), (1e3, "K"))
    return f"{parameters / scale:.3g}{unit}"


def moment(seconds: float) -> str:
    """Formats a Unix time in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def activity(run: Any) -> str:
    """Returns the run's status or, while it is running, its stage and the time left."""
    if run.status != RUNNING:
        return str(run.status)
    left = "" if run.seconds_left is None else f", {duration(run.seconds_left)} left"
    return f"{run.stage or 'starting'}{left}"
