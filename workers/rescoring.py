"""Carries out a run that scores another run's stored replies. It loads no model."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from sqlalchemy import select

from evaluation import results
from evaluation.experiment import final_report, restore
from evaluation.kinds import Diagnostic, PlainModelKind, require
from evaluation.rescoring import replaying
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError
from simulators.worlds import Json
from store import queries, scorers
from store.database import Database
from store.files import RunFiles
from store.runs import recording, rescoring
from store.tables import Item, Run
from workers.workspace import StoredWorkspace, retry_during_outage

T = TypeVar("T")

_UNSCORED_METRICS = ("batch_disagreement",)
"""Metrics that compare replies with each other. No scorer affects them, so they are copied."""


@dataclass(frozen=True)
class _Original:
    """What the original run stored. `figures` is keyed by name, and the rest by diagnostic."""

    run: Run
    obstacles: dict[str, str | None]
    unit_results: dict[str, results.UnitResult]
    metrics: dict[str, list[results.Metric]]
    figures: dict[str, results.Figure]


def rescore(database: Database, run: Run, workspace: StoredWorkspace) -> None:
    """Scores the stored replies again where that is possible.

    The other diagnostics' results are copied, and keep their original scorer versions.
    """
    original = retry_during_outage(lambda: _read(database, run), workspace.heartbeat)
    spec = runnable_spec(run.spec)
    spec = spec.model_copy(update={"world": spec.world.opened(workspace.upload)})
    versions = spec.scorer_versions() | {
        kind: scorers.stored_version(original.run.provenance, kind)
        for kind, obstacle in original.obstacles.items()
        if obstacle
    }
    for kind in original.unit_results:  # an earlier attempt may have stored a part
        workspace.forget(kind)
    workspace.note({scorers.PROVENANCE_KEY: versions})
    workspace.log(f"Scoring the replies of run {original.run.id}; its model is not run")
    units = {
        d.kind: list(original.unit_results[d.kind].units)
        if original.obstacles[d.kind]
        else d.units(spec.world, replaying(original.unit_results[d.kind].items))
        for d in spec.diagnostics
    }
    workspace.plan({kind: (0, len(names)) for kind, names in units.items()})
    rescored = [kind for kind, obstacle in original.obstacles.items() if not obstacle]
    for diagnostic in spec.diagnostics:
        if obstacle := original.obstacles[diagnostic.kind]:
            workspace.log(f"{diagnostic.title} is copied as it was, because {obstacle}")
            workspace.record(diagnostic.kind, original.unit_results[diagnostic.kind])
        else:
            _replay(diagnostic, spec, original, units[diagnostic.kind], workspace)
    for kind, metrics in original.metrics.items():  # including the method's metrics
        if kind not in rescored:
            workspace.report(kind, results.Report(metrics))
    for name, figure in original.figures.items():
        if name.partition("/")[0] not in rescored:
            workspace.show(name, figure)
    _copy_files(database, original.run, workspace)


def _replay(
    diagnostic: Diagnostic,
    spec: RunSpec,
    original: _Original,
    units: list[str],
    workspace: StoredWorkspace,
) -> None:
    kind, done = diagnostic.key(), dict[str, Json]()
    subject = replaying(original.unit_results[kind].items)
    if spec.model.recorded:  # the file holds the replies, which may have been misread
        model = require(spec.model, PlainModelKind).build(spec.world, spec.seed, workspace)
        subject = restore(model, spec.world, [])
    for unit_result in diagnostic.measure(spec.world, subject, units, spec.seed):
        workspace.record(kind, unit_result)
        done |= unit_result.units
    report = final_report(diagnostic, spec, done, [], workspace)
    kept = [metric for metric in original.metrics[kind] if metric.name in _UNSCORED_METRICS]
    workspace.report(kind, results.Report([*report.metrics, *kept], report.figures))


def _copy_files(database: Database, original: Run, workspace: StoredWorkspace) -> None:
    """Copies what was trained, so that later runs can build on this one as on the original."""
    files = RunFiles(database.settings, original.id, original.files)
    for name in original.files:
        if not name.startswith("checkpoint") and (folder := files.kept(name)):
            with workspace.keep(name) as copy:
                shutil.copytree(folder, copy, dirs_exist_ok=True)


def _read(database: Database, run: Run) -> _Original:
    original_id = run.provenance[rescoring.PROVENANCE_KEY]
    with database.read() as session:
        if not (original := queries.find_run(session, original_id)):
            raise UserError(f"Run {original_id}, whose replies this run was to score, is deleted.")
        obstacles = rescoring.obstacles(session, original)
        unit_results = {}
        for kind in obstacles:
            query = select(Item).filter_by(run_id=original_id, diagnostic=kind)
            items = [
                _row_as(results.Item, row) for row in session.scalars(query.order_by(Item.number))
            ]
            units = recording.finished_units(session, original_id, kind)
            unit_results[kind] = results.UnitResult(units, items)
        metrics = defaultdict(list)
        for row in queries.metrics(session, [original])[original_id]:
            metrics[row.diagnostic].append(_row_as(results.Metric, row))
        figures = {
            figure.name: cast(results.Figure, figure.data)
            for figure in queries.figures(session, original_id)
        }
    return _Original(original, obstacles, unit_results, metrics, figures)


def _row_as(shape: type[T], row: object) -> T:
    """Turns a stored row into the dataclass from which it was written."""
    return shape(**{field.name: getattr(row, field.name) for field in fields(cast(Any, shape))})
