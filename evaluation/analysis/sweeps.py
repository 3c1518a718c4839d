"""Finds the parameters that a study sweeps, and arranges its results as curves along them."""

from collections import defaultdict

from evaluation.analysis.configurations import Configuration, describe_settings, differing
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.analysis.views import Section
from evaluation.stored_specs import installed

Points = list[tuple[float, Result]]


def numbers(configuration: Configuration) -> dict[str, float]:
    """Returns the numeric parameters of its world and its method, such as `method.samples`."""
    return {
        f"{part}.{name}": value
        for part in ("world", "method")
        for name, value in configuration.specs[-1][part].items()
        if type(value) in (int, float)
    }


def _labels(configuration: Configuration, parameter: str) -> tuple[str, str, str]:
    """Returns the labels of its world, model and method, without the swept parameter's value."""
    part, _, name = parameter.partition(".")
    run, world = configuration.run, configuration.world
    world_label, method_label = run.world_label, run.method_label
    if part == "world" and world:
        default = type(world).model_fields[name].default
        world_label = world.model_copy(update={name: default}).label()
    if part == "method" and (method := installed("methods", configuration.specs[-1]["method"])):
        method_label = "".join(method_label.rpartition(" → ")[:2]) + method.title
    return world_label.partition(" · ")[2], run.model_label, method_label


def lines(section: Section, parameter: str = "") -> dict[str, list[Configuration]]:
    """Groups configurations into the lines of a plot along the parameter, keyed by legend text."""
    grouped: dict[tuple[str, ...], list[Configuration]] = defaultdict(list)
    for configuration in section.configurations:
        if not parameter or parameter in numbers(configuration):
            grouped[_labels(configuration, parameter)].append(configuration)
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
    for member in members:
        legend = describe_settings({name: member.settings.get(name) for name in sorted(names)})
        separated[legend].append(member)
    return separated


def swept(section: Section) -> list[str]:
    """Returns the parameters that vary along some line, the one with the most values first."""
    values = defaultdict(set)
    for configuration in section.configurations:
        for name, value in numbers(configuration).items():
            values[name].add(value)
    counts = {
        name: max(len({c.settings[name] for c in line}) for line in lines(section, name).values())
        for name in values
        if len(values[name]) > 1
    }
    return sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])


def curves(section: Section, metric: MetricKey, parameter: str) -> dict[str, Points]:
    """Returns each line's (parameter value, result) points for the metric, in rising order."""
    by_name = {}
    for name, members in lines(section, parameter).items():
        points = {c.settings[parameter]: r for c in members if (r := section.result(c, metric))}
        if any(point.value is not None for point in points.values()):
            by_name[name] = sorted(points.items())
    return by_name
