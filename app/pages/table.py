"""The results table: which runs fill each cell, and what they show."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlalchemy.orm import Session

from app import formats
from app.seeds import across_seeds
from evaluation import statistics
from evaluation.diagnostics.accuracy import Accuracy
from evaluation.diagnostics.length import STATE_BLIND
from evaluation.kinds import BEFORE_SIZE, Diagnostic
from evaluation.registry import KINDS
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.worlds import World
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
    seeds: dict[Key, list[Metric]] = field(default_factory=dict)

    @cached_property
    def metrics(self) -> dict[Key, Metric]:
        return {
            key: statistics.pool(seeds, formats.measure(key[0]))
            for key, seeds in self.seeds.items()
        }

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
    world: World
    metrics: dict[str, str]
    """Titles of the metrics that it could show."""
    metric: str
    diagnostic: str
    tolerance: float | None
    rows: dict[str, Any]
    """By model label, a run that stands for the row."""
    columns: dict[str, Any]
    cells: dict[tuple[str, str], Cell]
    splits: list[str]
    yardsticks: dict[str, dict[Key, Metric]]
    settings: Mapping[str, Diagnostic]
    """Of the diagnostic, by the id of each run that is shown."""

    @property
    def lines(self) -> list[tuple[str, str, str]]:
        """Title, metric and split of what each cell shows, the headline first."""
        first, *others = self.splits
        beside = self.world.measures[:1] if formats.measure(self.metric).by_tolerance else ()
        return [
            (self.world.split_title(first), self.metric, first),
            *((formats.measure(name).title, name, first) for name in beside),
            *((self.world.split_title(split), self.metric, split) for split in others),
        ]

    @property
    def architectures(self) -> dict[str, dict[str, str]]:
        """The rows of models that come in named sizes, by architecture and size."""
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self.rows:
            family, size = architecture(row)
            if size:
                found[family][size] = row
        return dict(sorted(found.items(), key=lambda family: (-len(family[1]), family[0])))

    @property
    def sizes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (architecture(row)[1] for row in self.rows))))


def architecture(model_label: str) -> tuple[str, str]:
    """The label without the name of its size, and that name if it has one."""
    family, _, size = model_label.partition(BEFORE_SIZE)
    return family, size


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
        run.id: KINDS["diagnostics"][kind].model_validate(values)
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
    # Every run stores the yardsticks, which are most of its rows. One run's will do for a split.
    controls = [{"control": name} for name in ("oracle", STATE_BLIND, *world.baselines)]
    stored = queries.metric_rows(session, settings.keys(), kind, controls, wanted=False)
    finished = [run.id for run in shown if run.status == SUCCEEDED and run.id not in rescored]
    sources = {split: _largest(world, settings, finished, split) for split in splits}
    rows = queries.metric_rows(session, set(sources.values()), kind, controls, wanted=True)
    yardsticks = _yardsticks(world, settings, tolerance, sources, rows)
    for cell in cells.values():
        own = (row for run in cell.shown for row in stored[run.id])
        cell.seeds = by_seed(_rescored(row, hits) if row.run_id in rescored else row for row in own)
    if formats.measure(metric).across_seeds:
        yardsticks, pooled = {}, [cell for cell in cells.values() if len(cell.shown) > 1]
        groups = [(world, settings[c.shown[0].id], [run.id for run in c.shown]) for c in pooled]
        for cell, found in zip(pooled, across_seeds(session, groups), strict=True):
            cell.seeds = {(m.name, m.split, _control(m)): [m] for m in found}
    titles = {name: formats.measure(name).title for name in offered}
    return Table(
        world, titles, metric, kind, tolerance, _rows(shown), _columns(shown), cells,
        splits, yardsticks, settings,
    )  # fmt: skip


def _control(metric: Any) -> str:
    return str(metric.labels.get("control", ""))


def _largest(
    world: World, settings: Mapping[str, Diagnostic], runs: Iterable[str], split: str
) -> str:
    """The run that met the most items of the split. Empty if none met it."""
    tested = (run for run in runs if split in settings[run].tested_splits(world))
    return max(tested, key=lambda run: vars(settings[run])["n"] or 0, default="")


def _yardsticks(
    world: World,
    settings: Mapping[str, Diagnostic],
    tolerance: float | None,
    sources: Mapping[str, str],
    stored: Mapping[str, Sequence[Any]],
) -> dict[str, dict[Key, Metric]]:
    """As each split's source stored them. Where a cell met more items, or none has finished,
    accuracy's are quick enough to work out."""
    found: dict[str, dict[Key, Metric]] = defaultdict(dict)
    for split, source in sources.items():
        rows = [row for row in stored[source] if row.split == split]
        largest = settings[_largest(world, settings, settings, split)]
        if isinstance(largest, Accuracy) and not (rows and rows[0].n == largest.n):
            changes = {"splits": (split,), "n": min(largest.n, _MOST_YARDSTICK_ITEMS)}
            scorer = {} if tolerance is None else {"tolerance": tolerance}
            with suppress(UserError):  # scenes too rare to find, which the runs report themselves
                rows = largest.model_copy(update=changes | scorer).controls(world)
        for row in rows:
            found[_control(row)][row.name, split, ""] = row
    return found


def _offered_metrics(world: World, runs: Sequence[Any]) -> dict[str, str]:
    """The diagnostic of each metric that a table can show, as the newest run orders them."""
    present = dict.fromkeys(kind for run in runs for kind in run.diagnostics.split())
    return {
        name: kind for kind in present for name in KINDS["diagnostics"][kind].metric_names(world)
    }


def cell_of(runs: Sequence[Any]) -> Cell:
    """Of runs that are listed newest first, those of the newest recipe, never of the best.

    Runs without a result yield to others, and imported ones to the lab's own.
    """
    members = sorted(runs, key=lambda run: (run.status in (FAILED, CANCELLED), run.imported))
    newest: dict[str, Any] = {}
    for run in members:
        if run.recipe == members[0].recipe:
            newest.setdefault(run.seeds, run)
    first, *others = newest.values()
    usable = [run for run in others if run.status not in (FAILED, CANCELLED)]
    return Cell([first, *usable], [run for run in others if run.status == FAILED])


def _cells(runs: Sequence[Any]) -> dict[tuple[str, str], Cell]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.model_label, run.method_label].append(run)
    return {place: cell_of(members) for place, members in grouped.items()}


def _rescored(row: Any, hits: Mapping[tuple[str, str, str], tuple[int, int]]) -> Any:
    if not formats.measure(row.name).by_tolerance:
        return row
    within, kept = hits.get((row.run_id, row.split, row.labels_key), (0, 0))
    if kept < row.n:
        note = "too few of its items were kept for another tolerance"
        return Metric(row.name, row.split, None, None, None, row.n, row.labels, note)
    return statistics.proportion(row.name, row.split, within, kept, row.labels)


def by_seed(stored: Iterable[Any]) -> dict[Key, list[Metric]]:
    grouped = defaultdict(list)
    for row in stored:
        if row.labels.keys() <= {"control"}:
            metric = Metric(row.name, row.split, row.value, row.low, row.high, row.n, note=row.note)
            grouped[row.name, row.split, _control(row)].append(metric)
    return grouped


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
