"""Draws a diagnostic's headline metric against the training step, for a run or for a study."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from evaluation.analysis import colours
from evaluation.analysis.configurations import Configuration
from evaluation.analysis.results_table import MetricKey, Result, ResultsTable
from evaluation.analysis.views import leading_metrics
from evaluation.kinds import ORACLE, STEP, Diagnostic
from evaluation.registry import metric_info
from evaluation.results import Figure, Metric, Series
from simulators.worlds import World

FIGURE_NAME = "over training"
"""The name of the figure among those of its diagnostic."""

_LOG_RATIO = 20
Estimate = Metric | Result


def of_run(diagnostic: Diagnostic, world: World, metrics: Sequence[Metric]) -> Figure | None:
    """Returns the curve on each split, with the controls, or None if no step has a value."""
    at_steps = [m for m in metrics if m.labels.keys() == {STEP} and m.value is not None]
    if not at_steps:
        return None
    names = [metric.name for metric in at_steps]
    name = next((n for n in diagnostic.metric_names(world) if n in names), names[0])
    headline = [metric for metric in metrics if metric.name == name]
    splits = list(dict.fromkeys(metric.split for metric in at_steps if metric.name == name))
    series = [
        _line(world.split_title(split), [m for m in at_steps if (m.name, m.split) == (name, split)])
        for split in splits
    ]
    first_split = [metric for metric in headline if metric.split == splits[0]]
    controls = defaultdict(list)
    for metric in first_split:
        if metric.labels.keys() == {STEP, "control"} and metric.value is not None:
            controls[str(metric.labels["control"])].append(metric)
    series += [_line(control, points) for control, points in controls.items()]
    constant = [m for m in first_split if m.labels.get("control") not in controls]
    series += _references(diagnostic, world, constant, series)
    caption = (
        "The weights after each step, with 95% intervals. The run's result is that of the "
        "checkpoint with the lowest dev loss."
    )
    if splits[1:] and series[len(splits) :]:
        caption += f" The controls are for the split “{world.split_title(splits[0])}”."
    return _figure(MetricKey(diagnostic.kind, name), series, caption)


def has_log_axis(steps: Sequence[int]) -> bool:
    """Returns whether curves through these steps, and the loss beside them, get a log axis."""
    return bool(steps) and max(steps) >= _LOG_RATIO * min(steps)


def has_curves(configuration: Configuration) -> bool:
    method = configuration.specs[-1]["method"]
    return configuration.is_finished and bool(method.get("evaluate_at"))


def headlines(
    configurations: Iterable[Configuration], offered: Mapping[str, MetricKey]
) -> list[MetricKey]:
    """Returns the headline metric of each diagnostic, in each world of these configurations."""
    examples = {(c.run.world_key, *c.diagnostics): c for c in configurations}
    metrics: dict[MetricKey, None] = {}
    for configuration in examples.values():
        first: dict[str, MetricKey] = {}
        for metric in leading_metrics([configuration], offered):
            first.setdefault(metric.diagnostic, metric)
        metrics |= dict.fromkeys(first.values())
    return list(metrics)


def of_study(
    table: ResultsTable, configurations: Iterable[Configuration], metrics: Sequence[MetricKey]
) -> list[Figure]:
    """Returns a figure for each world and metric, with a line for each configuration.

    Lines share a figure only if they were measured with the same settings and the same scorer.
    """
    groups: dict[tuple[str, MetricKey, str], dict[Configuration, list[Result]]] = defaultdict(dict)
    for configuration in filter(has_curves, configurations):
        for metric in metrics:
            points = [
                result
                for place, result in table.results[configuration].by_place.items()
                if place[:2] == metric and result.labels.keys() == {STEP}
                if result.value is not None
            ]
            if points:
                kind, run = metric.diagnostic, configuration.run
                splits = [point.split for point in points]
                split = "id" if "id" in splits else splits[0]
                test = repr((configuration.diagnostics[kind], run.scorer_versions[kind], split))
                on_split = [point for point in points if point.split == split]
                groups[run.world_key, metric, test][configuration] = on_split
    return [_pooled_figure(table, metric, lines) for (_, metric, _), lines in groups.items()]


def _pooled_figure(
    table: ResultsTable, metric: MetricKey, lines: Mapping[Configuration, Sequence[Result]]
) -> Figure:
    first, labels = next(iter(lines)), {member.run.model_label for member in lines}
    split = lines[first][0].split
    series = [
        _line(member.run.model_label if len(labels) == len(lines) else table.title(member), points)
        | colours.of([member])
        for member, points in lines.items()
    ]
    baselines = {table.baselines_of(member) for member in lines}
    diagnostic = first.diagnostic(metric.diagnostic)
    if len(baselines) == 1 and (shared := baselines.pop()) and diagnostic and first.world:
        results = (r for place, r in shared.by_place.items() if place[:3] == (*metric, split))
        series += _references(diagnostic, first.world, results, series)
    counts = sorted({len(point.runs) for points in lines.values() for point in points})
    seeds = " to ".join(map(str, dict.fromkeys((counts[0], counts[-1]))))
    pooling = "One seed" if counts == [1] else f"Pooled over {seeds} seeds"
    caption = (
        f"{first.run.world_label} · {first.split_title(split)}. {pooling}, with 95% intervals."
    )
    return _figure(metric, series, caption)


def _line(name: str, points: Iterable[Estimate]) -> Series:
    ordered = sorted(points, key=lambda point: int(point.labels[STEP]))
    return {
        "name": name,
        "x": [point.labels[STEP] for point in ordered],
        "y": [point.value for point in ordered],
        "low": [point.low for point in ordered],
        "high": [point.high for point in ordered],
        "style": "path",
    }


def _references(
    diagnostic: Diagnostic, world: World, estimates: Iterable[Estimate], lines: Sequence[Series]
) -> list[Series]:
    """Returns level lines for the oracle, and for the best control that ignores the world."""
    values, best = {}, ""
    for estimate in estimates:
        if estimate.labels.keys() == {"control"} and estimate.value is not None:
            values[str(estimate.labels["control"])] = estimate.value
            best = metric_info(estimate.name, diagnostic.kind).best
    trivial = {*world.baselines} - {*world.informed_baselines} | {*diagnostic.trivial_controls}
    ranked = sorted((name for name in values if name in trivial), key=values.__getitem__)
    chosen = [ORACLE, *(ranked[:1] if best == "low" else ranked[-1:])]
    steps = _steps(lines)
    return [
        {"name": name, "x": [steps[0], steps[-1]], "y": [values[name]] * 2, "style": "reference"}
        for name in chosen
        if name in values
    ]


def _steps(lines: Iterable[Series]) -> list[int]:
    return sorted({step for line in lines for step in line["x"]})


def _figure(metric: MetricKey, series: list[Series], caption: str) -> Figure:
    info, steps = metric_info(metric.name, metric.diagnostic), _steps(series)
    return {
        "title": f"{info.title} over training",
        "caption": caption,
        "x_title": "training step",
        "y_title": info.title,
        "x_log": has_log_axis(steps),
        "y_percent": info.percent,
        "series": series,
    }
