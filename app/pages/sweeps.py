"""A study's figures: a metric against a parameter that it sweeps, or against another metric."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from app import formats
from app.pages.recipes import Recipe, Section, differing, in_words, parameter_title
from evaluation import statistics
from evaluation.results import Figure, Metric, Series

_LOGARITHMIC_FROM = 20
"""The ratio of the largest value to the smallest."""
_MOST_TICKS = 12

Points = list[tuple[float, Metric]]


def lines(section: Section, parameter: str = "") -> dict[str, list[Recipe]]:
    """By name, recipes that differ in the parameter. A name says only what parts the lines."""
    part, _, field = parameter.partition(".")

    def labels(recipe: Recipe) -> tuple[str, str, str]:
        world, earlier = recipe.spec.world, recipe.run.method_label.rpartition(" → ")
        if part == "world":
            world = world.model_copy(update={field: type(world).model_fields[field].default})
        method = recipe.run.method_label
        if part == "method":
            method = "".join(earlier[:2]) + recipe.spec.method.title
        return world.label().partition(" · ")[2], recipe.run.model_label, method

    grouped: dict[tuple[str, ...], list[Recipe]] = defaultdict(list)
    for recipe in section.recipes:
        if not parameter or parameter in recipe.numbers:
            grouped[labels(recipe)].append(recipe)
    if parameter:
        grouped = {
            (*key, extra): own
            for key, members in grouped.items()
            for extra, own in _parted(members, parameter).items()
        }
    differs = [len(set(column)) > 1 for column in zip(*grouped, strict=True)]
    return {
        ", ".join(text for text, wanted in zip(key, differs, strict=True) if text and wanted)
        or key[1]: members
        for key, members in grouped.items()
    }


def _parted(members: list[Recipe], parameter: str) -> dict[str, list[Recipe]]:
    """Settings may change along a line, as steps do with samples. It parts where two recipes
    would fall on one value, and where they are scored in different ways."""
    by_value, parted = defaultdict(list), defaultdict(list)
    for recipe in members:
        by_value[recipe.numbers[parameter]].append(recipe)
    scorers = {f"{d.kind}.{name}" for d in members[0].spec.diagnostics for name in d.scorer()}
    names = {name for alike in by_value.values() for name in differing(alike)}
    names |= scorers.intersection(differing(members))
    for recipe in members:
        parted[in_words(recipe, sorted(names))].append(recipe)
    return parted


def swept(section: Section) -> list[str]:
    """The parameters that vary along some line, the one with the most values first."""
    values = defaultdict(set)
    for recipe in section.recipes:
        for name, value in recipe.numbers.items():
            values[name].add(value)
    counts = {
        name: max(len({r.numbers[name] for r in own}) for own in lines(section, name).values())
        for name in values
        if len(values[name]) > 1
    }
    return sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])


def curves(section: Section, metric: str, parameter: str) -> dict[str, Points]:
    found = {}
    for name, members in lines(section, parameter).items():
        points = {r.numbers[parameter]: m for r in members if (m := r.result(metric))}
        if any(point.value is not None for point in points.values()):
            found[name] = sorted(points.items())
    return found


def _is_wide(values: Iterable[float | None]) -> bool:
    low, *_, high = sorted([value for value in values if value is not None] * 2)
    return low > 0 and high >= _LOGARITHMIC_FROM * low


def against_parameter(section: Section, metric: str, parameter: str) -> Figure | None:
    if not (found := curves(section, metric, parameter)):
        return None
    series: list[Series] = [
        statistics.series(name, *zip(*points, strict=True)) for name, points in found.items()
    ]
    for each in series:
        if len(each["x"]) > 2 and None not in each["low"]:
            each["style"] = "line"
    values = sorted({value for each in series for value in each["x"]})
    if len(section.worlds) == 1:
        world = section.recipes[0].spec.world
        series += section.metrics[metric].bounds(world, metric, parameter, values)
    measure, title = formats.measure(metric), parameter_title(parameter)
    figure: Figure = {
        "title": f"{measure.title} against {title}",
        "caption": "Means over seeds. A band or bar is the 95% interval, widened to every seed.",
        "x_title": title,
        "x_log": _is_wide(values),
        "y_log": not measure.percent and _is_wide(y for each in series for y in each["y"]),
        "y_percent": measure.percent,
        "series": series,
    }
    if not figure["x_log"] and len(values) <= _MOST_TICKS:
        figure["x_ticks"] = [(value, formats.number(value)) for value in values]
    return figure


def against_metric(section: Section, metric: str, other: str) -> Figure | None:
    series: list[Series] = []
    for name, members in lines(section, next(iter(swept(section)), "")).items():
        pairs = [(x, y) for r in members if (x := r.result(other)) and (y := r.result(metric))]
        if pairs := [(x, y) for x, y in pairs if None not in (x.value, y.value)]:
            own = statistics.series(name, (x.value for x, _ in pairs), [y for _, y in pairs])
            series.append({"name": name, "x": own["x"], "y": own["y"], "style": "points"})
    if not series:
        return None
    r = statistics.correlation(*np.hstack([[each["x"], each["y"]] for each in series]))
    across, up = formats.measure(other), formats.measure(metric)
    return {
        "title": f"{up.title} against {across.title}",
        "caption": "A point for each recipe, at the means over its seeds."
        + ("" if r is None else f" Their correlation is {_signed(r)}."),
        "x_title": across.title,
        "y_title": up.title,
        "x_log": not across.percent and _is_wide(x for each in series for x in each["x"]),
        "y_percent": up.percent,
        "series": series,
    }


def goals(section: Section, metric: str, parameter: str) -> Figure | None:
    measure, found = formats.measure(metric), curves(section, metric, parameter)
    if not (measure.goals and found):
        return None

    def first(points: Points, goal: float) -> str:
        reached = [x for x, point in points if point.value is not None and point.value <= goal]
        return formats.number(reached[0]) if reached else f"over {formats.number(points[-1][0])}"

    rows = [
        [name, *(first(points, goal) for goal in measure.goals)] for name, points in found.items()
    ]
    return {
        "title": f"{parameter_title(parameter).capitalize()} needed",
        "caption": "The first of the values tried at which the mean over seeds reaches the goal.",
        "rows": [["", *(f"{measure.title} {goal:g}" for goal in measure.goals)], *rows],
    }


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")


def correlations(section: Section) -> Figure | None:
    rows = []
    for name in section.metrics:
        measure = formats.measure(name)
        both = ((r.result(name), r.result(measure.against)) for r in section.recipes)
        pairs = [(a.value, b.value) for a, b in both if a and b and None not in (a.value, b.value)]
        if pairs and (r := statistics.correlation(*np.array(pairs).T)) is not None:
            other = formats.measure(measure.against).title
            rows.append([measure.title, other, _signed(r), str(len(pairs))])
    header = ["Metric", "Against", "Pearson's r", "Recipes"]
    return (
        {"title": "Signed correlations across recipes", "rows": [header, *rows]} if rows else None
    )


def figures(section: Section, y: str, x: str) -> list[Figure]:
    """The one that was asked for or, by default, those of the first two metrics."""
    parameters, first_two = swept(section), section.leading[:2]
    if y in section.metrics and x in parameters:
        found = [against_parameter(section, y, x), goals(section, y, x)]
    elif y in section.metrics and x in section.metrics:
        found = [against_metric(section, y, x)]
    else:
        found = [against_parameter(section, m, p) for p in parameters[:1] for m in first_two]
        if parameters and first_two[1:]:
            found.append(against_metric(section, first_two[1], first_two[0]))
        found += [goals(section, first_two[0], p) for p in parameters[:1]]
        found.append(correlations(section))
    return list(filter(None, found))
