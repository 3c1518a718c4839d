"""Finds the parameters that a study sweeps, and arranges its results as curves along them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from evaluation.analysis.configurations import Configuration, describe_settings, differing
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.analysis.views import Section
from evaluation.kinds import SIZE_SEPARATOR
from evaluation.stored_specs import installed
from simulators.worlds import Json

Points = list[tuple[float, Result]]
"""A line's results, each with its parameter's value or, for text, its place among `categories`."""

_NAMES = re.compile(
    r"world\.|run\.|model\.(name|architecture|id|file|resolved_as)$|.*\.(kind|scorer_version)$"
)
"""Text settings that name what a line shows, and so are no axis."""


def _plottable(configuration: Configuration) -> dict[str, Json]:
    """Returns the parameters that can be an axis, such as `method.samples` or `model.size`."""
    return {
        name: value
        for name, value in configuration.settings.items()
        if not name.startswith("earlier ") and name not in configuration.selected
        if type(value) in (int, float) or (isinstance(value, str) and not _NAMES.match(name))
    }


def varied(configurations: Sequence[Configuration]) -> dict[Configuration, dict[str, Json]]:
    """Returns each configuration's values of the parameters that could be an axis and differ."""
    plottable = {configuration: _plottable(configuration) for configuration in configurations}
    values = defaultdict(set)
    for parameters in plottable.values():
        for name, value in parameters.items():
            values[name].add(value)
    return {
        configuration: {name: value for name, value in parameters.items() if len(values[name]) > 1}
        for configuration, parameters in plottable.items()
    }


def categories(section: Section, parameter: str) -> list[str]:
    """Returns a text parameter's values in launch order. A numeric parameter has none."""
    values = (configuration.settings.get(parameter) for configuration in section.configurations)
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def _labels(
    configuration: Configuration, parameter: str, values: Collection[Json]
) -> tuple[str, str, str]:
    """Returns the labels of its world, model and method, without what changes along a line.

    `values` are those of the swept parameter.
    """
    run, world = configuration.run, configuration.world
    world_label, model_label, method_label = run.world_label, run.model_label, run.method_label
    model = installed("models", configuration.specs[0]["model"])
    changing = {**configuration.specs[-1].get("select", {}), parameter: values}
    for path, alternatives in changing.items():
        part, _, name = path.partition(".")
        if part == "world" and world:
            default = type(world).model_fields[name].default
            default = world.presets.get(getattr(world, "preset", ""), {}).get(name, default)
            labels = world.model_copy(update={name: default}).label().split(SIZE_SEPARATOR)
            world_label = SIZE_SEPARATOR.join(t for t in labels if not t.startswith(f"{name} "))
        if part == "model" and model and name in dict(model):
            labels = [model.model_copy(update={name: v}).label() for v in alternatives]
            model_label = _common_parts(model_label, labels) or model.title
        if part == "method" and (method := installed("methods", configuration.specs[-1]["method"])):
            method_label = "".join(method_label.rpartition(" → ")[:2]) + method.title
    return world_label.partition(" · ")[2], model_label, method_label


def _common_parts(label: str, others: Sequence[str]) -> str:
    """Returns the label without the parts, such as ", 2 layers", that one of the others lacks."""
    first, *rest = (re.split(f"(?=, |{SIZE_SEPARATOR})", text) for text in (label, *others))
    return "".join(part for part in first if all(part in parts for parts in rest)).lstrip(", ·")


def lines(section: Section, parameter: str = "") -> dict[str, list[Configuration]]:
    """Groups configurations into the lines of a plot along the parameter, keyed by legend text."""
    grouped: dict[tuple[str, ...], list[Configuration]] = defaultdict(list)
    members = [c for c in section.configurations if not parameter or parameter in _plottable(c)]
    values = {member.settings.get(parameter) for member in members}
    for configuration in members:
        grouped[_labels(configuration, parameter, values)].append(configuration)
    if parameter:
        grouped = {
            (*key, settings): line
            for key, members in grouped.items()
            for settings, line in _separated(members, parameter).items()
        }
    differs = [len(set(column)) > 1 for column in zip(*grouped, strict=True)]
    return {
        ", ".join(text for text, wanted in zip(key, differs, strict=True) if text and wanted)
        or key[1]: members
        for key, members in grouped.items()
    }


def _separated(members: list[Configuration], parameter: str) -> dict[str, list[Configuration]]:
    """Splits the configurations of one line into separate lines where necessary.

    Other settings may change along a line, as steps do with samples. A line is split only where two
    configurations have the same value of the parameter, or are scored in different ways.
    """
    by_value, separated = defaultdict(list), defaultdict(list)
    for configuration in members:
        by_value[configuration.settings[parameter]].append(configuration)
    scoring = set()
    for kind, stored in members[0].diagnostics.items():
        diagnostic = members[0].diagnostic(kind)
        settings = diagnostic.scorer() if diagnostic else stored
        scoring |= {f"{kind}.{name}" for name in (*settings, "scorer_version")}
    names = {name for alike in by_value.values() for name in differing(alike)}
    finished = [member for member in members if member.is_finished]
    names |= scoring.intersection(differing(finished or members))
    names -= {parameter, *(name for member in members for name in member.selected)}
    for member in members:
        legend = describe_settings({name: member.settings.get(name) for name in sorted(names)})
        separated[legend].append(member)
    return separated


def swept(section: Section) -> list[str]:
    """Returns the parameters that vary along some line, numbers first, by their count of values."""
    values = defaultdict(set)
    for configuration in section.configurations:
        for name, value in _plottable(configuration).items():
            values[name].add(value)
    counts = {
        name: max(len({c.settings[name] for c in line}) for line in lines(section, name).values())
        for name in values
        if len(values[name]) > 1
    }
    varied = [name for name in counts if counts[name] > 1]
    return sorted(varied, key=lambda name: (bool(categories(section, name)), -counts[name]))


def curves(section: Section, metric: MetricKey, parameter: str) -> dict[str, Points]:
    """Returns each line's (parameter value, result) points for the metric, in rising order."""
    by_name, places = {}, {text: at for at, text in enumerate(categories(section, parameter))}
    for name, members in lines(section, parameter).items():
        results = {c.settings[parameter]: r for c in members if (r := section.result(c, metric))}
        points = {places.get(value, value): result for value, result in results.items()}
        if any(point.value is not None for point in points.values()):
            by_name[name] = sorted(points.items())
    return by_name
