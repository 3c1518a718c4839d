"""Chooses a view from what varies between a study's runs, for a study that declares none."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evaluation.analysis import sweeps
from evaluation.analysis.configurations import Configuration, setting_title
from evaluation.analysis.declared_views import FilledView, Line, fill_lines, lines_of
from evaluation.analysis.results_table import MetricKey
from evaluation.analysis.views import Section
from evaluation.declarations.views import Compared, Selection, View
from evaluation.kinds import ORACLE
from evaluation.registry import metric_info

_MOST_METRICS = 6
_MOST_BASELINES = 6


def choose(sections: Sequence[Section]) -> FilledView | None:
    """Returns a view of the kind of world with the most configurations, if there is any.

    The columns are the first of these that varies: a numeric setting, the world, the method if the
    model varies too, the split, and the metric. The rows are whatever else varies.
    """
    section = max(sections, key=lambda section: len(section.configurations), default=None)
    if not section or not section.leading:
        return None
    members, metric = section.configurations, _main_metric(section)
    name, title = ".".join(metric), metric_info(metric.name, metric.diagnostic).title
    members = [member for member in members if metric.diagnostic in member.diagnostics]
    section = Section(section.table, members, section.offered)
    swept = [
        setting for setting in sweeps.swept(section) if not sweeps.categories(section, setting)
    ]
    models, methods = lines_of("model", members), lines_of("method", members)
    metrics, across = [metric], ""
    compare: list[Compared] = ["baselines", "rows", "columns"]
    if swept:
        rows, columns = _named(sweeps.lines(section, swept[0])), lines_of(swept[0], members)
        across, title = swept[0], f"{title} against {setting_title(swept[0])}"
    elif len(section.worlds) > 1 and len(rows := _across_worlds(section)) < len(members):
        columns = _worlds(section)
        compare.remove("columns")  # that one world is harder than another is no finding
    elif models[1:] and methods[1:] and len(members) > max(len(models), len(methods)):
        rows, columns = methods, sorted(models, key=_size)
    else:
        rows = sorted(_named(_told_apart(section)), key=_size)
        ranked = [m for m in section.leading if metric_info(m.name, m.diagnostic).best]
        if not (columns := _splits(section, metric))[1:] and ranked[1:]:
            metrics, title = ranked[:_MOST_METRICS], "The main metrics"
            columns = [
                Line(
                    metric_info(m.name, m.diagnostic).title, Selection(metric=".".join(m)), members
                )
                for m in metrics
            ]
    view = View.model_construct(
        title=title,
        metric=None if metrics[1:] else name,
        columns=across or (Selection(),),
        show="plot" if across else "table",
        baselines=_baselines(section, metrics),
        compare=tuple(compare),
    )
    return fill_lines(view, rows, columns, section.table, metrics)


def _main_metric(section: Section) -> MetricKey:
    """Returns a leading metric that most configurations have, and by which tables rank."""
    kinds = Counter(kind for member in section.configurations for kind in member.diagnostics)
    return max(
        section.leading,
        key=lambda m: (kinds[m.diagnostic], bool(metric_info(m.name, m.diagnostic).best)),
    )


def _named(groups: dict[str, list[Configuration]]) -> list[Line]:
    return [Line(title, Selection(), set(members)) for title, members in groups.items()]


def _size(line: Line) -> float:
    return next(iter(line.members)).run.model_size or float("inf")


def _told_apart(section: Section) -> dict[str, list[Configuration]]:
    """Names each configuration of one world by what distinguishes it."""
    groups = defaultdict(list)
    for title, members in sweeps.lines(section).items():
        for member in members:
            groups[", ".join(filter(None, (title, section.table.describe(member))))].append(member)
    return groups


def _across_worlds(section: Section) -> list[Line]:
    runs = [member.run for member in section.configurations]
    has_methods = len({run.method_label for run in runs}) > 1
    has_models = len({run.model_label for run in runs}) > 1 or not has_methods
    groups = defaultdict(list)
    for member, run in zip(section.configurations, runs, strict=True):
        groups[", ".join([run.model_label] * has_models + [run.method_label] * has_methods)].append(
            member
        )
    return _named(groups)


def _worlds(section: Section) -> list[Line]:
    labels = ((members[0].run.world_label, members) for members in section.worlds.values())
    return [
        Line(label.partition(" · ")[2] or label, Selection(), set(members))
        for label, members in labels
    ]


def _splits(section: Section, metric: MetricKey) -> list[Line]:
    members = section.configurations
    places = (place for member in members for place in section.table.results[member].by_place)
    splits = dict.fromkeys(
        place[2] for place in places if place[:2] == metric and not any(place[3:])
    )
    return [
        Line(members[0].split_title(split), Selection(split=split), members)
        for split in sorted(splits or ["id"], key=lambda split: split != "id")
    ]


def _baselines(section: Section, metrics: Sequence[MetricKey]) -> tuple[str, ...]:
    """Returns the oracle, the baselines and the controls that were measured for the metrics."""
    if not all(metric_info(metric.name, metric.diagnostic).best for metric in metrics):
        return (ORACLE,)  # a trivial rule can be perfect on a metric that tables do not rank
    table, members = section.table, section.configurations
    parts = [*filter(None, map(table.baselines_of, members)), *map(table.results.get, members)]
    names = dict.fromkeys(
        name for part in dict.fromkeys(parts) if part for name in part.controls(metrics)
    )
    return tuple(sorted(names, key=lambda name: name != ORACLE))[:_MOST_BASELINES]
