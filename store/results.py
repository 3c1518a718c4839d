"""Loads the table of results pooled over seeds, using bulk queries on stored metrics."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, func, null, or_, select
from sqlalchemy.orm import Session

from evaluation.analysis import (
    additions,
    colours,
    configurations,
    pooling,
    ranking,
    results_table,
    views,
)
from evaluation.analysis.configurations import Configuration, LeftOut, RunRecord
from evaluation.analysis.results_table import MetricKey, ResultsTable
from evaluation.analysis.selection import choose
from evaluation.analysis.sweeps import varied
from evaluation.registry import metric_info
from evaluation.results import TASK
from evaluation.results import Metric as Estimate
from evaluation.stored_specs import recall_metrics
from simulators.kinds import UserError
from simulators.worlds import Json
from store import items, queries
from store.queries import RunFilter
from store.runs.recording import labels_key
from store.scorers import stored_version
from store.tables import SUCCEEDED, Metric, Run

MAX_TABLE_RUNS = 20_000
"""The most runs in one table. It keeps a list of ids within both databases' statement limits."""
_NEWEST_RUNS_SEARCHED = 2000

_RUN_COLUMNS = [getattr(Run, name) for name in RunRecord._fields[:-3]]


@dataclass
class Selection:
    """The selected runs, grouped into configurations, before any metric value is read."""

    runs: list[RunRecord]
    configurations: list[Configuration]
    left_out: list[LeftOut]
    offered: dict[str, MetricKey]


def select_runs(session: Session, where: RunFilter, newest: int | None = None) -> Selection:
    """Selects the runs that match the filter, and groups them into configurations.

    If `newest` is given, only that many configurations are taken, each with all of its seeds.
    """
    conditions = where.conditions()
    if newest:
        recent = select(Run.configuration_key).where(*conditions).order_by(Run.number.desc())
        recent = recent.limit(_NEWEST_RUNS_SEARCHED)
        keys = list(dict.fromkeys(session.connection().scalars(recent).all()))
        # The key implies the world. Dropping that condition lets the database use the key's index.
        conditions = [Run.configuration_key.in_(keys[:newest]), Run.archived.is_not(True)]
        conditions += [Run.study_id == where.study] * bool(where.study)
    query = select(*_RUN_COLUMNS, Run.diagnostics, Run.parent_id, Run.provenance)
    rows = session.execute(query.where(*conditions).limit(MAX_TABLE_RUNS + 1)).all()
    if len(rows) > MAX_TABLE_RUNS:
        raise UserError(f"study: a table holds at most {MAX_TABLE_RUNS:,} runs. Choose a study.")
    ancestors = _ancestors(session, {row.parent_id for row in rows if row.parent_id})
    runs, chains = [], {}
    for row in rows:
        chains[row.id] = chain = _chain(row.parent_id, ancestors)
        model = configurations.resolved_model((chain[0] if chain else row).provenance)
        versions = {kind: stored_version(row.provenance, kind) for kind in row.diagnostics.split()}
        original = str(row.provenance.get("rescored_from", ""))
        runs.append(RunRecord._make((*row[: len(_RUN_COLUMNS)], model, versions, original)))
    grouped, left_out = configurations.group(runs)
    specs = queries.specs(session, [config.run.id for config in grouped])
    provenances = {row.id: row.provenance for row in rows}
    for config in grouped:
        config.provenance = provenances[config.run.id]
        recall_metrics(list(config.run.scorer_versions), config.provenance)
        chain = [*(earlier.spec for earlier in chains[config.run.id]), specs[config.run.id]]
        config.specs = list(map(configurations.as_declared, chain))
    grouped, not_chosen = choose(grouped, provenances)
    by_id = {run.id: run for run in runs}
    added = (r for r in rows if additions.PROVENANCE_KEY in r.provenance and r.parent_id in by_id)
    grouped = additions.fold(grouped, {row.id: by_id[row.parent_id] for row in added})
    colours.assign(grouped, _model_labels(session, where.study, runs))
    names = select(Metric.diagnostic, Metric.name).where(Metric.run_id.in_(specs))
    names = names.group_by(Metric.diagnostic, Metric.name)
    stored = session.execute(names.order_by(func.min(Metric.number), Metric.diagnostic))
    offered = results_table.offered_metrics(grouped, map(MetricKey._make, stored))
    return Selection(runs, grouped, not_chosen + left_out, offered)


def _model_labels(session: Session, study_id: str | None, runs: Sequence[RunRecord]) -> list[str]:
    """Returns the models in launch order. A study's include those of its other worlds, and those
    that were archived, so that neither changes a model's colour.
    """
    if not study_id:
        return [run.model_label for run in sorted(runs, key=lambda run: run.number)]
    query = select(Run.model_label).where(Run.study_id == study_id).group_by(Run.model_label)
    return list(session.scalars(query.order_by(func.min(Run.number))))


def _ancestors(session: Session, parent_ids: Collection[str]) -> dict[str, Any]:
    """Loads these runs and their ancestors by id, with one query for each generation.

    Postgres would answer a single recursive query by reading every run.
    """
    ancestors: dict[str, Any] = {}
    query = select(Run.id, Run.parent_id, Run.spec, Run.provenance)
    while parent_ids:
        generation = session.execute(query.where(Run.id.in_(parent_ids))).all()
        ancestors |= {row.id: row for row in generation}
        parent_ids = {row.parent_id for row in generation if row.parent_id} - ancestors.keys()
    return ancestors


def _chain(parent_id: str | None, ancestors: Mapping[str, Any]) -> list[Any]:
    """Returns the runs that a run builds on, the oldest first."""
    if parent_id is None or not (parent := ancestors.get(parent_id)):
        return []
    return [*_chain(parent.parent_id, ancestors), parent]


def load(
    session: Session,
    chosen: Sequence[Configuration],
    metrics: Collection[MetricKey],
    tolerance: float | None = None,
    *,
    breakdowns: bool = True,
) -> ResultsTable:
    """Returns a table of these metrics at the tolerance, or else at each configuration's.

    Without `breakdowns`, it leaves out the results that have labels other than `control`.
    """
    sources = {members[0] for members in results_table.baseline_sources(chosen)}
    kinds = {metric.diagnostic for metric in metrics}
    per_world = {(c.run.world_key, kind): c for c in chosen for kind in kinds & set(c.diagnostics)}
    baselines = defaultdict(list)
    for (_, kind), configuration in per_world.items():
        baselines[kind].append(set(configuration.baseline_names(kind)))
    is_baseline = or_(
        False,
        *(
            and_(Metric.diagnostic == kind, _is_control(set.intersection(*names)))
            for kind, names in baselines.items()
        ),
    )
    has_name = Metric.name.in_({metric.name for metric in metrics})
    wanted: list[ColumnElement[bool]] = [Metric.diagnostic.in_(kinds), has_name]
    if not breakdowns:
        one_control = Metric.labels_key.like('{"control": "%"}') & ~Metric.labels_key.like('%", "%')
        wanted.append((Metric.labels_key == "") | one_control)
    owners = {run.id: config for config in chosen for run in config.measuring_runs}
    with_baselines = {run.id for config in sources for run in config.measuring_runs}
    run_tolerances = {(run, kind): c.tolerance(kind) for run, c in owners.items() for kind in kinds}
    counts_again = tolerance is not None and not set(run_tolerances.values()) <= {None, tolerance}
    rows = [
        row
        for run_ids, conditions in (
            (with_baselines, wanted),
            (owners.keys() - with_baselines, [*wanted, ~is_baseline]),
        )
        for row in _metric_rows(session, run_ids, conditions, with_errors=counts_again)
        if (row.diagnostic, row.name) in metrics
    ]
    stored = defaultdict(list)
    for row, estimate in zip(
        rows, _estimates_at_tolerance(session, rows, run_tolerances, tolerance), strict=True
    ):
        stored[row.run_id].append((row.diagnostic, estimate))
    compared = {
        metric.diagnostic
        for metric in metrics
        if metric_info(metric.name, metric.diagnostic).across_seeds
    }
    between_seeds = {
        configuration: [(kind, m) for kind, m in pairs if (kind, m.name) in metrics]
        for configuration, pairs in across_seeds(session, chosen, compared).items()
    }
    return results_table.build(chosen, stored, tolerance, between_seeds)


def _is_control(controls: Collection[str]) -> ColumnElement[bool]:
    """Matches the overall metrics of these controls, and their metrics by task."""
    keys = [labels_key({"control": name}) for name in sorted(controls)]
    starts = [f'{key[:-1]}, "{TASK}": ' for key in keys]
    # LIKE would ignore the case of a control's name in SQLite.
    by_task = (func.substr(Metric.labels_key, 1, len(start)) == start for start in starts)
    return or_(Metric.labels_key.in_(keys), *by_task)


class _MetricRow(NamedTuple):
    """A row of the metrics table. Its fields are quicker to read than an SQLAlchemy row's."""

    run_id: str
    diagnostic: str
    labels_key: str
    name: str
    split: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    note: str | None
    errors: tuple[float | None, ...] | None


def _metric_rows(
    session: Session,
    run_ids: Collection[str],
    conditions: Sequence[ColumnElement[bool]],
    *,
    with_errors: bool,
) -> list[_MetricRow]:
    columns = [getattr(Metric, name) for name in _MetricRow._fields[:-1]]
    columns.append(Metric.errors if with_errors else null())
    query = select(*columns).where(Metric.run_id.in_(run_ids), *conditions)
    query = query.order_by(Metric.run_id, Metric.diagnostic, Metric.number)
    return list(map(_MetricRow._make, session.connection().execute(query).all()))


def _estimates_at_tolerance(
    session: Session,
    rows: Sequence[_MetricRow],
    run_tolerances: Mapping[tuple[str, str], float | None],
    tolerance: float | None,
) -> list[Estimate]:
    """Returns the rows' metrics, recounted at the tolerance where they depend on one.

    `run_tolerances` maps (run id, diagnostic) to the tolerance that the run used.
    """
    labels = {key: json.loads(key or "{}") for key in {row.labels_key for row in rows}}
    estimates = [
        Estimate(name, split, value, low, high, n, labels[key], note, errors)
        for _, _, key, name, split, value, low, high, n, note, errors in rows
    ]
    if tolerance is None:
        return estimates
    changed = [
        (position, row)
        for position, row in enumerate(rows)
        if metric_info(row.name, row.diagnostic).by_tolerance
        and run_tolerances.get((row.run_id, row.diagnostic)) not in (None, tolerance)
    ]
    # The first release stored errors only with the items.
    runs = {row.run_id for _, row in changed if row.errors is None and not row.labels_key}
    hits = queries.hits_within(session, runs, tolerance) if runs else {}
    for position, row in changed:
        kept = hits.get((row.run_id, row.diagnostic, row.split, row.labels_key), (0, 0))
        estimates[position] = pooling.at_tolerance(estimates[position], tolerance, kept)
    return estimates


def of_run(session: Session, run: Run, tolerance: float | None) -> list[tuple[str, Estimate]]:
    """Returns one run's unpooled metrics as (diagnostic, estimate), in diagnostic order."""
    run_tolerances = {
        (run.id, entry["kind"]): entry.get("tolerance") for entry in run.spec["diagnostics"]
    }
    order = run.diagnostics.split()
    rows = sorted(
        _metric_rows(session, [run.id], (), with_errors=tolerance is not None),
        key=lambda row: [*order, row.diagnostic].index(row.diagnostic),
    )
    estimates = _estimates_at_tolerance(session, rows, run_tolerances, tolerance)
    return [(row.diagnostic, estimate) for row, estimate in zip(rows, estimates, strict=True)]


def across_seeds(
    session: Session, chosen: Sequence[Configuration], kinds: Collection[str]
) -> dict[Configuration, list[tuple[str, Estimate]]]:
    """Returns the metrics that compare each configuration's seeds, as (diagnostic, estimate)."""
    compared: dict[Configuration, list[tuple[str, Estimate]]] = defaultdict(list)
    for kind in kinds:
        groups = [
            (
                config,
                config.world,
                diagnostic,
                [run.id for run in results_table.seeds_to_compare(config.source(kind))],
            )
            for config in chosen
            if config.source(kind).runs[1:] and config.world
            if (diagnostic := config.diagnostic(kind)) and diagnostic.compared_keys
        ]
        if not groups:
            continue
        units: dict[str, dict[str, Json]] = defaultdict(dict)
        run_ids, keys = [run for *_, runs in groups for run in runs], groups[0][2].compared_keys
        for run_id, outcomes in queries.unit_results(session, run_ids, kind):
            for unit, outcome in outcomes.items():
                units[run_id][unit] = {key: outcome[key] for key in keys if key in outcome}
        for config, world, diagnostic, runs in groups:
            metrics = diagnostic.across_seeds(world, [units[run] for run in runs])
            compared[config] += [(kind, metric) for metric in metrics]
    return dict(compared)


def records(session: Session, study: str | None) -> list[dict[str, Json]]:
    """Returns every pooled result of a study, or of the whole lab, as plain values.

    A study is given by its id, or by its name for the newest so named.
    """
    study_id = None
    if study is not None:
        names = queries.study_names(session)
        study_id = next((key for key, name in names.items() if study in (key, name)), None)
        if study_id is None:
            known = ", ".join(map(repr, list(dict.fromkeys(names.values()))[:10])) or "none"
            raise UserError(f"study: this lab has no study {study[:80]!r}. Its newest: {known}.")
    selection = select_runs(session, RunFilter(study=study_id))
    table = load(session, selection.configurations, set(selection.offered.values()))
    swept, rows = varied(selection.configurations), []
    for row in table.rows():
        record: dict[str, Any] = table.record(row) | {"caveat": ""}
        if row.role != "baseline":
            record["caveat"] = "; ".join(row.configuration.notes)
            record["settings"] = swept[row.configuration] | record["settings"]
        rows.append(record)
    return rows


def check_offered(selection: Selection, metric: str) -> None:
    if metric and metric not in selection.offered:
        names = ", ".join(selection.offered)
        raise UserError(f"metric: these runs have no {metric[:80]!r}. Choose from {names}.")


def world_view(
    session: Session,
    selection: Selection,
    metric: str = "",
    tolerance: float | None = None,
    task: str = "",
) -> views.WorldView:
    """Returns the view of one metric for one world's runs.

    By default, the newest run decides both the metric and the tolerance. Every run is then counted
    at that tolerance. If the metric was stored for `task`, the view shows only that task.
    """
    check_offered(selection, metric)
    first_kind = next(iter(selection.configurations[-1].diagnostics))
    offered = selection.offered or {first_kind: MetricKey(first_kind, first_kind)}
    key = offered[metric := metric or next(iter(offered))]
    kind, all_configs = key.diagnostic, selection.configurations
    # A metric that a method reports belongs to none of a run's diagnostics.
    chosen = [config for config in all_configs if kind in config.diagnostics] or all_configs
    if not metric_info(key.name, key.diagnostic).by_tolerance:
        tolerance = None
    elif tolerance is None:
        newest = max(chosen, key=lambda c: (c.is_finished or bool(c.working), c.run.number))
        tolerance = newest.tolerance(kind)
    metrics = {*views.shown_with(key, chosen[0].world), *ranking.counted_metrics(offered, kind)}
    table = load(session, chosen, metrics, tolerance)
    table.left_out = selection.left_out + [
        LeftOut(run, f"it was not given the diagnostic {kind}")
        for config in all_configs
        if config not in table.results
        for run in config.runs
        if run.status == SUCCEEDED
    ]
    tasks = views.tasks_of(table, key)
    if task := task if task in tasks else "":
        views.keep_task(table, task)
    return views.WorldView(table, offered, metric, tolerance, tasks, task)


def rank(session: Session, view: views.WorldView) -> ranking.Ranking:
    return ranking.rank(view, partial(items.errors, session, task=view.task))
