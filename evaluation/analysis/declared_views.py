"""Fills a study's declared views from the one table of results, and checks them at launch."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple

from evaluation.analysis.configurations import (
    Configuration,
    describe_settings,
    differing,
    setting_text,
    setting_title,
    spec_settings,
)
from evaluation.analysis.pooling import share_of_runs
from evaluation.analysis.results_table import MetricKey, Result, ResultsTable
from evaluation.declarations.views import ANY, MAX_LINES, ReportedValue, Selection, View
from evaluation.lineage import Lineage
from evaluation.registry import metric_info
from simulators.kinds import UserError, digest
from simulators.worlds import Json

_LABELS = {"world": "world_label", "model": "model_label", "method": "method_label"}


class Entry(NamedTuple):
    """One result in a cell. Results that may not be pooled are separate entries."""

    result: Result
    variant: str = ""
    """What tells it from the cell's other entries."""
    against: Result | None = None
    """The same configuration's result for the view's `against`."""


@dataclass
class Cell:
    metric: MetricKey
    entries: list[Entry] = field(default_factory=list)
    unfinished: list[Configuration] = field(default_factory=list)
    """The configurations that belong here, but have no finished run."""
    reported: ReportedValue | None = None


@dataclass
class Line:
    """A row or a column, with the configurations that it admits."""

    title: str
    selection: Selection
    members: Collection[Configuration]
    value: Json = None
    """If a setting gave the line, its value of that setting."""
    is_baseline: bool = False
    is_only_reported: bool = False


@dataclass
class FilledView:
    view: View
    rows: list[Line]
    columns: list[Line]
    cells: list[list[Cell]]
    """The cells as `[row, column]`."""
    is_cut: bool
    """Whether a setting had more values than a view has room for."""
    table: ResultsTable


def _is_named(metric: MetricKey, name: str | None) -> bool:
    return name in (metric.name, f"{metric.diagnostic}.{metric.name}")


def metrics_of(views: Iterable[View], offered: Iterable[MetricKey]) -> set[MetricKey]:
    """Returns the offered metrics that the views show, which their table must hold."""
    names = {name for view in views for name in view.metrics()}
    return {metric for metric in offered if any(_is_named(metric, name) for name in names)}


def fill(view: View, table: ResultsTable, offered: Collection[MetricKey]) -> FilledView:
    """Returns the view's cells. A listed row or column stays, even if no run belongs to it."""
    kinds = {metric.diagnostic for metric in metrics_of([view], offered)}
    members = [
        member
        for member in table.configurations
        if view.admits(member.settings) and any(_measures(member, kind) for kind in kinds)
    ]
    rows, columns = lines_of(view.rows, members), lines_of(view.columns, members)
    return fill_lines(view, rows, columns, table, offered)


def fill_lines(
    view: View,
    rows: list[Line],
    columns: list[Line],
    table: ResultsTable,
    offered: Collection[MetricKey],
) -> FilledView:
    """Returns the cells of these rows and columns, and adds the view's further rows."""
    members = table.configurations
    is_cut = max(len(rows), len(columns)) > MAX_LINES
    rows, columns = rows[:MAX_LINES], columns[:MAX_LINES]
    for name in view.baselines:
        title = "Oracle" if name == "oracle" else f"Baseline: {name}"
        shown = {member for row in rows for member in row.members}
        rows.append(Line(title, Selection(labels={"control": name}), shown, is_baseline=True))
    reported = view.reported.figures if view.reported else {}
    titles = {row.title for row in rows}
    rows += [Line(t, Selection(), (), is_only_reported=True) for t in reported if t not in titles]
    cells = []
    for row in rows:
        cells.append([_cell(view, row, column, members, table, offered) for column in columns])
        for cell, figure in zip(cells[-1], reported.get(row.title, ()), strict=False):
            cell.reported = figure
    return FilledView(view, rows, columns, cells, is_cut, table)


def _measures(configuration: Configuration, kind: str) -> bool:
    """A method may report metrics too, and they are stored under its kind."""
    return kind in configuration.diagnostics or kind == configuration.settings["method.kind"]


def lines_of(declared: str | Sequence[Selection], members: Sequence[Configuration]) -> list[Line]:
    """Returns the rows or columns that a view lists, or one for each value of what it names."""
    if not isinstance(declared, str):
        return [
            Line(_title(line), line, {m for m in members if line.admits(m.settings)})
            for line in declared
        ]
    by_value: dict[str, tuple[Json, set[Configuration]]] = {}
    for member in members:
        if declared in _LABELS or declared in member.settings:
            label = _LABELS.get(declared)
            value = getattr(member.run, label) if label else member.settings[declared]
            by_value.setdefault(digest(value), (value, set()))[1].add(member)
    lines = [
        Line(
            value if declared in _LABELS else setting_text(declared, value),
            Selection(),
            alike,
            value,
        )
        for value, alike in by_value.values()
    ]
    are_numbers = all(type(line.value) in (int, float) for line in lines)
    return sorted(lines, key=lambda line: line.value) if are_numbers else lines


def _title(line: Selection) -> str:
    parts = [
        line.metric and metric_info(line.metric.rpartition(".")[2], "").title,
        line.split,
        describe_settings(line.where).replace("kind ", ""),
        *(f"{name} {value}" for name, value in line.labels.items() if value != ANY),
    ]
    return line.title or ", ".join(filter(None, parts))


def _cell(
    view: View,
    row: Line,
    column: Line,
    members: Sequence[Configuration],
    table: ResultsTable,
    offered: Collection[MetricKey],
) -> Cell:
    wanted = view.narrowed(row.selection).narrowed(column.selection)
    metrics = [metric for metric in offered if _is_named(metric, wanted.metric)]
    cell = Cell(metric=metrics[0] if metrics else MetricKey("", wanted.metric or ""))
    baselines = set()
    for member in (m for m in members if m in row.members and m in column.members):
        if not member.is_finished:
            if not row.is_baseline and any(_measures(member, m.diagnostic) for m in metrics):
                cell.unfinished.append(member)
            continue
        across = _results(table, member, wanted, view.against) if view.against else []
        for result in _results(table, member, wanted, wanted.metric):
            figures = result.value, result.low, result.high, result.n, result.breakdown
            if result.role == "baseline":  # many configurations share one
                if figures in baselines:
                    continue
                baselines.add(figures)
            alike = (r for r in across if r.labels == result.labels)
            cell.entries.append(Entry(result, against=next(alike, None)))
    cell.entries = _told_apart(_pooled(cell.entries, view.pool), view.pool)
    if row.is_baseline and all(entry.result.role == "baseline" for entry in cell.entries):
        cell.entries = _by_world(cell.entries)
    return cell


def _results(
    table: ResultsTable, member: Configuration, wanted: Selection, metric: str | None
) -> list[Result]:
    parts = filter(None, (table.results[member], table.baselines_of(member)))
    return [
        result
        for part in parts
        for place, result in part.by_place.items()
        if result.split == (wanted.split or "id")
        and result.labels.keys() == wanted.labels.keys()
        and _is_named(MetricKey(*place[:2]), metric)
        and _measures(member, result.diagnostic)
        and all(value in (ANY, result.labels[name]) for name, value in wanted.labels.items())
    ]


def _is_pooled(setting: str, pool: Collection[str]) -> bool:
    return setting in pool or setting.partition(".")[0] in pool


def _pooled(entries: Sequence[Entry], pool: Collection[str]) -> list[Entry]:
    """Counts together the runs of configurations that differ only in the pooled settings."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    for position, entry in enumerate(entries):
        result, key = entry.result, str(position)
        if pool and result.role == "model" and metric_info(result.name, result.diagnostic).of_runs:
            settings = result.configuration.settings.items()
            kept = {name: value for name, value in settings if not _is_pooled(name, pool)}
            key = digest(kept, result.labels)
        groups[key].append(entry)
    return [Entry(_share(group)) if group[1:] else group[0] for group in groups.values()]


def _share(entries: Sequence[Entry]) -> Result:
    outcomes: list[tuple[str, str, float]] = []
    for result, *_ in entries:
        seeds = {run.id: run.seeds for run in result.configuration.measuring_runs}
        pairs = zip(result.runs, result.values, strict=True)
        outcomes += [(run, seeds[run], value) for run, value in pairs if value is not None]
    first = entries[0].result
    share = share_of_runs(first.name, first.split, [outcome[1:] for outcome in outcomes])
    return replace(
        first, value=share.value, low=share.low, high=share.high, n=share.n, note=share.note,
        values=tuple(value for *_, value in outcomes), runs=tuple(run for run, *_ in outcomes),
    )  # fmt: skip


def _told_apart(entries: Sequence[Entry], pool: Collection[str]) -> list[Entry]:
    if not entries[1:]:
        return list(entries)
    members = [entry.result.configuration for entry in entries]
    labels = [
        label
        for part, label in _LABELS.items()
        if not any(name.partition(".")[0] == part for name in pool)
        and len({getattr(member.run, label) for member in members}) > 1
    ]
    texts = [[getattr(member.run, label) for label in labels] for member in members]
    if len({entry.result.breakdown for entry in entries}) > 1:
        texts = [[*text, e.result.breakdown] for text, e in zip(texts, entries, strict=True)]
    if len(set(map(tuple, texts))) < len(texts):
        names = [name for name in differing(members) if not _is_pooled(name, pool)]
        for text, member in zip(texts, members, strict=True):
            text.append(describe_settings({name: member.settings[name] for name in names}))
    return [
        entry._replace(variant=", ".join(filter(None, text)))
        for entry, text in zip(entries, texts, strict=True)
    ]


def _by_world(entries: Sequence[Entry]) -> list[Entry]:
    """Names a baseline's results by their worlds, because they depend on no model or method."""
    worlds = [entry.result.configuration.run.world_label for entry in entries]
    if len({entry.result.breakdown for entry in entries}) > 1:
        return list(entries)
    return [
        entry._replace(variant=world * (len(set(worlds)) > 1))
        for entry, world in zip(entries, worlds, strict=True)
    ]


def axis_title(declared: str | Sequence[Selection]) -> str:
    """Returns the name of what gives a view's rows or columns, if they are not listed."""
    return (setting_title(declared) or declared) if isinstance(declared, str) else ""


def check(views: Sequence[View], lineages: Iterable[Lineage]) -> None:
    """Raises UserError, naming the field, if a view names what none of the runs will have."""
    runs: list[Mapping[str, Json]] = []
    metrics: set[MetricKey] = set()
    splits: set[str] = set()
    for lineage in {chain.configuration_key(): chain for chain in lineages}.values():
        spec = lineage.specs[-1]
        runs.append(spec_settings([s.as_declared().model_dump(mode="json") for s in lineage.specs]))
        metrics |= {MetricKey(spec.method.kind, name) for name in spec.method.measures}
        splits |= {"weights"} if spec.method.measures else set()
        for diagnostic in spec.diagnostics:
            names = (*diagnostic.measures, *diagnostic.metric_names(spec.world))
            metrics |= {MetricKey(diagnostic.kind, name) for name in names}
            splits |= set(diagnostic.tested_splits(spec.world))
    for number, view in enumerate(views):
        try:
            _check_view(view, runs, metrics, splits | {"id"})
        except UserError as error:
            raise UserError(f"views.{number}.{error}") from None


def _check_view(
    view: View,
    runs: Sequence[Mapping[str, Json]],
    metrics: Collection[MetricKey],
    splits: Collection[str],
) -> None:
    def require(path: str, name: str | None, known: Collection[str], noun: str) -> None:
        if name and name not in known:
            advice = "".join(f"; did you mean {n}?" for n in get_close_matches(name, known, 1))
            raise UserError(f"{path}: no run of the study has the {noun} {name!r}{advice}")

    settings = {name for run in runs for name in run}
    names = {name for m in metrics for name in (m.name, f"{m.diagnostic}.{m.name}")}
    selections: dict[str, Selection] = {"": view}
    selections |= {
        f"{part}.{position}.": line
        for part in ("rows", "columns")
        if not isinstance(lines := getattr(view, part), str)
        for position, line in enumerate(lines)
    }
    for path, selection in selections.items():
        require(f"{path}metric", selection.metric, names, "metric")
        require(f"{path}split", selection.split, splits, "split")
        for name in selection.where:
            require(f"{path}where", name, settings, "setting")
        if not any(view.admits(run) and selection.admits(run) for run in runs):
            raise UserError(f"{path}where: no run of the study has these settings")
    require("against", view.against, names, "metric")
    for part in ("rows", "columns"):
        if isinstance(name := getattr(view, part), str):
            require(part, name, {*settings, *_LABELS}, "setting")
    for name in view.pool:
        require("pool", name, {*settings, "world"}, "setting")
    if view.pool and not any(
        metric_info(metric.name, metric.diagnostic).of_runs
        for metric in metrics_of([view], metrics)
    ):
        raise UserError("pool: only a metric that counts runs, such as tv_success, can be pooled")
