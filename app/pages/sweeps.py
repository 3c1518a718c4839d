"""Plots a study's metrics against a swept parameter or against each other."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from app import formats
from evaluation import statistics
from evaluation.analysis import colours
from evaluation.analysis.configurations import Configuration, setting_title
from evaluation.analysis.results_table import MetricKey
from evaluation.analysis.sweeps import Points, categories, curves, lines, swept
from evaluation.analysis.views import Section
from evaluation.results import Figure, Series

_LOGARITHMIC_FROM = 20
"""An axis is logarithmic once its largest value is this many times its smallest."""
_MAX_TICKS, _MAX_TICK_LENGTH = 12, 24


def series_of(name: str, points: Points) -> Series:
    """Returns points joined by a line, each with its interval, in the colour of their model."""
    models = (result.configuration for _, result in points if result.role != "baseline")
    return colours.of(models) | {
        "name": name,
        "x": [x for x, _ in points],
        "y": [result.value for _, result in points],
        "low": [result.low for _, result in points],
        "high": [result.high for _, result in points],
        "style": "path",
    }


def is_wide(values: Iterable[float | None]) -> bool:
    low, *_, high = sorted([value for value in values if value is not None] * 2)
    return low > 0 and high >= _LOGARITHMIC_FROM * low


def against_parameter(section: Section, metric: MetricKey, parameter: str) -> Figure | None:
    """Plots a metric against a swept parameter, or returns None if there is nothing to plot."""
    if not (by_name := curves(section, metric, parameter)):
        return None
    series = [series_of(name, points) for name, points in by_name.items()]
    texts = categories(section, parameter)
    for line in () if texts else series:
        if len(line["x"]) > 2 and None not in line["low"]:
            line["style"] = "line"
    values = sorted({value for line in series for value in line["x"]})
    example = next(iter(by_name.values()))[0][1].configuration
    diagnostic = example.diagnostic(metric.diagnostic)
    if len(section.worlds) == 1 and diagnostic and example.world:
        series += diagnostic.bounds(example.world, metric.name, parameter, values)
    measure, title = formats.measure(metric), setting_title(parameter)
    heights = [y for line in series for y in line["y"] if y is not None]
    figure: Figure = {
        "title": f"{measure.title} against {title}",
        "caption": "Means over seeds. A band or bar is the 95% interval.",
        "x_title": title,
        "x_log": is_wide(values),
        "y_log": not measure.percent and is_wide(heights),
        "y_percent": measure.percent,
        "series": series,
    }
    if texts:
        figure["x_log"] = False
        figure["x_ticks"] = [(at, _tick(text)) for at, text in enumerate(texts)]
    elif not figure["x_log"] and len(values) <= _MAX_TICKS:
        figure["x_ticks"] = [(value, formats.number(value)) for value in values]
    return figure


def _tick(text: str) -> str:
    line = " ".join(text.split()) or "(empty)"
    return line if len(line) <= _MAX_TICK_LENGTH else f"{line[: _MAX_TICK_LENGTH - 1]}…"


def _pairs(
    section: Section, members: Iterable[Configuration], x: MetricKey, y: MetricKey
) -> list[tuple[float, float]]:
    both = ((section.result(config, x), section.result(config, y)) for config in members)
    return [
        (a.value, b.value)
        for a, b in both
        if a and b and a.value is not None and b.value is not None
    ]


def against_metric(section: Section, metric: MetricKey, other: MetricKey) -> Figure | None:
    """Plots `metric` against `other`, with a point for each configuration."""
    series: list[Series] = [
        colours.of(members)
        | {"name": name, "x": [x for x, _ in pairs], "y": [y for _, y in pairs], "style": "points"}
        for name, members in lines(section, next(iter(swept(section)), "")).items()
        if (pairs := _pairs(section, members, other, metric))
    ]
    if not series:
        return None
    r = statistics.correlation(*np.hstack([[line["x"], line["y"]] for line in series]))
    across, up = formats.measure(other), formats.measure(metric)
    return {
        "title": f"{up.title} against {across.title}",
        "caption": "A point for each configuration, at the means over its seeds."
        + ("" if r is None else f" Their correlation is {_signed(r)}."),
        "x_title": across.title,
        "y_title": up.title,
        "x_log": not across.percent and is_wide(x for line in series for x in line["x"]),
        "y_percent": up.percent,
        "series": series,
    }


def goals(section: Section, metric: MetricKey, parameter: str) -> Figure | None:
    """Tabulates the first parameter value at which the metric falls to each of its goals."""
    measure = formats.measure(metric)
    if categories(section, parameter):
        return None
    if not (measure.goals and (by_name := curves(section, metric, parameter))):
        return None

    def first(points: Points, goal: float) -> str:
        reached = [x for x, point in points if point.value is not None and point.value <= goal]
        return formats.number(reached[0]) if reached else f"over {formats.number(points[-1][0])}"

    rows = [
        [name, *(first(line, goal) for goal in measure.goals)] for name, line in by_name.items()
    ]
    return {
        "title": f"{setting_title(parameter).capitalize()} needed",
        "caption": "The first of the values tried at which the mean over seeds reaches the goal.",
        "rows": [["", *(f"{measure.title} {goal:g}" for goal in measure.goals)], *rows],
    }


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")


def correlated(offered: Mapping[str, MetricKey]) -> list[tuple[MetricKey, MetricKey]]:
    """Returns the pairs of metrics to correlate, as each metric's `against` declares them."""
    pairs = ((metric, formats.measure(metric).against) for metric in offered.values())
    return [(metric, offered[other]) for metric, other in pairs if other in offered]


def correlations(section: Section) -> Figure | None:
    """Tabulates Pearson's r across configurations for each pair from `correlated`."""
    rows = []
    for both in correlated(section.offered):
        pairs = _pairs(section, section.configurations, *both)
        if pairs and (r := statistics.correlation(*np.array(pairs).T)) is not None:
            titles = (formats.measure(metric).title for metric in both)
            rows.append([*titles, _signed(r), str(len(pairs))])
    header = ["Metric", "Against", "Pearson's r", "Configurations"]
    title = "Signed correlations across configurations"
    return {"title": title, "rows": [header, *rows]} if rows else None


def _default_axis(section: Section, parameters: Sequence[str]) -> list[str]:
    """Returns the parameter against which a page opens, if there is one.

    Models that are listed by hand often differ in a text setting that was not swept, and that
    some of them ignore. Text is therefore an axis only if it varies along half of the lines.
    """
    for parameter in parameters:
        if not categories(section, parameter):
            return [parameter]
        has_several = [len(line) > 1 for line in lines(section, parameter).values()]
        if 2 * sum(has_several) >= len(has_several):
            return [parameter]
    return []


def plotted_curves(section: Section, y: str, x: str) -> list[tuple[str, str]]:
    """Returns the metric's name and the parameter of each curve that `figures` draws."""
    parameters, offered = swept(section), section.offered
    if y in offered and (x in parameters or x in offered):
        pairs = [(y, x)] if x in parameters else []
    else:
        names = {metric: name for name, metric in offered.items()}
        axis = _default_axis(section, parameters)
        pairs = [(names[m], p) for p in axis for m in section.leading[:2] if m in names]
    return [(name, p) for name, p in pairs if curves(section, offered[name], p)]


def figures(section: Section, y: str, x: str) -> list[Figure]:
    """Returns the figure that was asked for or, by default, those of the first two metrics."""
    parameters, first_two, offered = swept(section), section.leading[:2], section.offered
    if y in offered and x in parameters:
        drawn = [against_parameter(section, offered[y], x), goals(section, offered[y], x)]
    elif y in offered and x in offered:
        drawn = [against_metric(section, offered[y], offered[x])]
    else:
        axis = _default_axis(section, parameters)
        drawn = [against_parameter(section, m, p) for p in axis for m in first_two]
        if axis and first_two[1:]:
            drawn.append(against_metric(section, first_two[1], first_two[0]))
        drawn += [goals(section, m, p) for p in axis for m in first_two[:1]]
        drawn.append(correlations(section))
    return list(filter(None, drawn))
