"""The results table: which runs fill each cell, and what they show."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy.orm import Session

from app import formats
from evaluation import statistics
from evaluation.diagnostics.split_based import SplitDiagnostic
from evaluation.kinds import require
from evaluation.registry import KINDS
from evaluation.results import Figure, Metric, Series
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.worlds import QuestionWorld
from store import queries
from store.tables import ACTIVE, CANCELLED, FAILED, SUCCEEDED

# Yardsticks are worked out while the page waits.
_MOST_YARDSTICK_ITEMS = 500

Key = tuple[str, str, str]
"""A metric's name, split and control; the subject itself is the empty control."""


@dataclass
class Cell:
    runs: list[Any]
    """Of one recipe, one for each seed, the newest first."""
    failed: list[Any]
    """Seeds of that recipe which a mean leaves out."""
    metrics: dict[Key, Metric] = field(default_factory=dict)

    @property
    def shown(self) -> list[Any]:
        """The finished runs, or else the one that has come furthest."""
        finished = [run for run in self.runs if run.status == SUCCEEDED]
        return finished or [max(self.runs, key=lambda run: (run.done, run.stage is not None))]

    @property
    def working(self) -> Any:
        active = [run for run in self.runs if run.status in ACTIVE]
        return max(active, key=lambda run: run.stage is not None, default=None)

    def controls(self, name: str, split: str) -> dict[str, Metric]:
        return {key[2]: m for key, m in self.metrics.items() if key[:2] == (name, split) and key[2]}


@dataclass
class Table:
    world: QuestionWorld
    metrics: dict[str, str]
    """Titles of the metrics that it could show."""
    metric: str
    tolerance: float | None
    rows: dict[str, Any]
    """By model label, a run that stands for the row."""
    columns: dict[str, Any]
    cells: dict[tuple[str, str], Cell]
    splits: list[str]
    yardsticks: dict[str, dict[Key, Metric]]

    @property
    def lines(self) -> list[tuple[str, str, str]]:
        """Title, metric and split of what each cell shows, the headline first."""
        first, *others = self.splits
        beside = self.world.measures[:1] if formats.measure(self.metric).by_tolerance else ()
        return [
            (self.split_title(first), self.metric, first),
            *((formats.measure(name).title, name, first) for name in beside),
            *((self.split_title(split), self.metric, split) for split in others),
        ]

    def split_title(self, split: str) -> str:
        shift = self.world.shifts.get(split)
        return shift.title if shift else "In distribution" if split == "id" else split


def build(session: Session, runs: Sequence[Any], metric: str, tolerance: float | None) -> Table:
    """`runs` are of one world, the newest first."""
    world = RunSpec.model_validate(queries.specs(session, [runs[0].id])[runs[0].id]).world
    offered = _offered_metrics(world, runs)
    metric = metric if metric in offered else next(iter(offered))
    kind = offered[metric]
    runs = [run for run in runs if kind in run.diagnostics.split()]
    cells = _cells(runs)
    in_view = {run.id for cell in cells.values() for run in cell.shown}
    shown = [run for run in runs if run.id in in_view]
    specs = queries.specs(session, [run.id for run in shown])
    settings = {
        run.id: require(KINDS["diagnostics"][kind].model_validate(values), SplitDiagnostic)
        for run in shown
        for values in specs[run.id]["diagnostics"]
        if values["kind"] == kind
    }
    tested = {split for each in settings.values() for split in each.tested_splits(world)}
    splits = [split for split in (*world.test_splits(), "dev", "train") if split in tested]
    if not formats.measure(metric).by_tolerance:
        tolerance = None
    elif tolerance is None:
        tolerance = dict(settings[shown[0].id])["tolerance"]
    rescored = [
        key for key, own in settings.items() if tolerance not in (None, dict(own).get("tolerance"))
    ]
    hits = queries.hits_within(session, rescored, kind, tolerance or 0) if rescored else {}
    stored = queries.metrics(session, shown)
    controls = {"oracle", *world.baselines}
    usable = [
        row
        for run_id in settings.keys() - rescored
        for row in stored[run_id]
        if row.diagnostic == kind and row.labels.get("control") in controls
    ]
    yardsticks = _yardsticks(world, list(settings.values()), splits, tolerance, usable)
    for cell in cells.values():
        own = (m for run in cell.shown for m in stored[run.id] if m.diagnostic == kind)
        cell.metrics = _pooled(own, hits, controls)
    titles = {name: formats.measure(name).title for name in offered}
    return Table(
        world, titles, metric, tolerance, _rows(shown), _columns(shown), cells,
        splits, yardsticks,
    )  # fmt: skip


def _yardsticks(
    world: QuestionWorld,
    settings: Sequence[SplitDiagnostic],
    splits: Sequence[str],
    tolerance: float | None,
    stored: Sequence[Any],
) -> dict[str, dict[Key, Metric]]:
    """On the most items that a cell met: as a finished run stored them, or else worked out."""
    found: dict[str, dict[Key, Metric]] = defaultdict(dict)
    for split in splits:
        most = max(each.n for each in settings if split in each.tested_splits(world))
        source = next((r.run_id for r in stored if (r.split, r.n) == (split, most)), None)
        rows = [row for row in stored if (row.run_id, row.split) == (source, split)]
        if not rows:
            changes = {"splits": (split,), "n": min(most, _MOST_YARDSTICK_ITEMS)}
            scorer = {} if tolerance is None else {"tolerance": tolerance}
            with suppress(UserError):  # scenes too rare to find, which the runs report themselves
                rows = settings[0].model_copy(update=changes | scorer).controls(world)
        for row in rows:
            found[str(row.labels["control"])][row.name, split, ""] = row
    return found


def _offered_metrics(world: QuestionWorld, runs: Sequence[Any]) -> dict[str, str]:
    """The diagnostic of each metric that a table can show."""
    present = {kind for run in runs for kind in run.diagnostics.split()}
    return {
        name: kind
        for kind, diagnostic in KINDS["diagnostics"].items()
        for index, name in enumerate(diagnostic.measures)
        if kind in present and (index == 0 or name in world.measures)
    }


def _cells(runs: Sequence[Any]) -> dict[tuple[str, str], Cell]:
    """The newest recipe fills a cell, never the best. Runs without a result yield to others."""
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.model_label, run.method_label].append(run)
    cells = {}
    for place, members in grouped.items():
        members.sort(key=lambda run: run.status in (FAILED, CANCELLED))
        by_seed: dict[str, Any] = {}
        for run in members:
            if run.recipe == members[0].recipe:
                by_seed.setdefault(run.seeds, run)
        first, *others = by_seed.values()
        usable = [run for run in others if run.status not in (FAILED, CANCELLED)]
        cells[place] = Cell([first, *usable], [run for run in others if run.status == FAILED])
    return cells


def _pooled(
    stored: Iterable[Any],
    hits: dict[tuple[str, str, str], tuple[int, int]],
    yardsticks: Iterable[str],
) -> dict[Key, Metric]:
    grouped = defaultdict(list)
    for row in stored:
        control = row.labels.get("control", "")
        if row.labels.keys() - {"control"} or control in yardsticks:
            continue
        metric = Metric(row.name, row.split, row.value, row.low, row.high, row.n, note=row.note)
        counted = hits.get((row.run_id, row.split, row.labels_key))
        if counted is not None and formats.measure(row.name).by_tolerance:
            metric = statistics.proportion(row.name, row.split, *counted)
        grouped[row.name, row.split, control].append(metric)
    return {
        key: statistics.pool(seeds, is_proportion=formats.measure(key[0]).proportion)
        for key, seeds in grouped.items()
    }


def _rows(runs: Sequence[Any]) -> dict[str, Any]:
    """By size; models of unknown size follow in the order of launching."""
    rows: dict[str, Any] = {}
    for run in reversed(runs):
        if run.model_label not in rows or run.model_size:
            rows[run.model_label] = run
    return dict(sorted(rows.items(), key=lambda row: row[1].model_size or float("inf")))


def _columns(runs: Sequence[Any]) -> dict[str, Any]:
    """In the order of the registry, with a chain after its first method."""
    titles = [method.title for method in KINDS["methods"].values()]
    columns = {run.method_label: run for run in reversed(runs)}

    def rank(label: str) -> list[int]:
        return [[*map(part.startswith, titles), True].index(True) for part in label.split(" → ")]

    return {label: columns[label] for label in sorted(columns, key=rank)}


def size_figure(table: Table) -> Figure | None:
    key = table.metric, table.splits[0], ""
    series: list[Series] = []
    for column in table.columns:
        points = [
            (row.model_size, cell.metrics[key])
            for label, row in table.rows.items()
            if row.model_size and (cell := table.cells.get((label, column))) and key in cell.metrics
        ]
        if points:
            series.append(
                {
                    "name": column,
                    "x": [size for size, _ in points],
                    "y": [metric.value for _, metric in points],
                    "low": [metric.low for _, metric in points],
                    "high": [metric.high for _, metric in points],
                    "style": "path",
                }
            )
    if not series:
        return None
    sizes = sorted({size for each in series for size in each["x"]})
    ends = [sizes[0] / 1.5, sizes[-1] * 1.5]
    for name, metrics in table.yardsticks.items():
        series.append(
            {"name": name, "x": ends, "y": [metrics[key].value] * 2, "style": "reference"}
        )
    measure = formats.measure(table.metric)
    return {
        "title": f"{measure.title} against model size",
        "caption": f"{table.split_title(key[1])}, with 95% intervals.",
        "x_title": "parameters",
        "x_log": True,
        "x_ticks": [(size, formats.size(size)) for size in sizes],
        "y_percent": measure.proportion,
        "series": series,
    }
