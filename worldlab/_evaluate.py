"""Runs that live in the caller's memory."""

import os
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from app.spec_files import read_world
from evaluation.analysis import report_card
from evaluation.lineage import Lineage
from evaluation.models.wrapped import Wrapped
from evaluation.plugins.world_keys import world_key
from evaluation.results import Figure
from evaluation.specs import RunSpec, WorldSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError, is_plugin
from store import saving
from store.columns import clean
from store.runs import launching, recording
from store.settings import Settings
from store.tables import SUCCEEDED, Run
from workers import subjects
from worldlab import _arguments as arguments
from worldlab._arguments import Choice
from worldlab._guest import as_guest, library_call, opened_lab
from worldlab._progress import Show, progress_bar
from worldlab._result import Estimate, Result


def evaluate(
    model: Choice,
    world: Choice,
    diagnostics: Choice | Sequence[Choice] | None = None,
    *,
    method: Choice | None = None,
    seed: int = 0,
) -> Result:
    """Tests a model on a world in this process, and stores nothing until the result is saved.

    Each argument is a spec, a kind's name or an object. Without `diagnostics`, those of the
    report card are run. A `method` trains a copy of the model.
    """
    optional = {"diagnostics": diagnostics, "method": method}
    values: dict[str, Any] = {"model": model, "world": world, "seed": seed}
    values |= {name: value for name, value in optional.items() if value is not None}
    with library_call() as settings, as_guest():
        spec = _run_spec(values)
        earlier = _earlier_runs(settings, spec)
        ancestors = subjects.with_files(settings, earlier)
        specs = [ancestor for ancestor, _ in ancestors]
        opened = arguments.opened(settings, spec.world)
        if diagnostics is None:
            spec = report_card.planned(Lineage([*specs, spec]))
        lineage = Lineage([*specs, spec])
        lineage.check()
        spec = lineage.specs[-1]  # with the defaults that an earlier run implies
        with progress_bar() as show:
            workspace = _Workspace(settings, show)
            try:
                notices = spec.model.check_uploads(opened, spec.diagnostics, workspace.upload)
            except UserError as error:
                raise UserError(f"model.{error}") from None
            for notice in notices or ():
                warnings.warn(notice, stacklevel=2)
            workspace.note({"world": world_key(spec.world)})
            provenance = earlier[0].provenance if earlier else None
            subjects.load_and_run(settings, spec, workspace, ancestors, provenance)
        workspace.finished_at = time.time()
    return Result(lineage, _metrics(spec, workspace), _InMemory(lineage, workspace))


def world(spec: Choice | os.PathLike[str]) -> Any:
    """Returns the world itself, with its sequences, questions and true states."""
    with library_call() as settings:
        if isinstance(spec, str | os.PathLike):
            return arguments.opened(settings, read_world(os.fspath(spec), arguments.keep_file))
        with arguments.naming("world"):
            chosen = TypeAdapter(WorldSpec).validate_python(arguments.plain(spec, ("world",)))
        return arguments.opened(settings, arguments.with_files(chosen, "world"))


def _run_spec(values: dict[str, Any]) -> RunSpec:
    with arguments.naming():
        spec = RunSpec.model_validate(arguments.plain(values))
    model = arguments.with_files(spec.model.snapshot(), "model")
    return spec.model_copy(
        update={"model": model, "world": arguments.with_files(spec.world, "world")}
    )


def _earlier_runs(settings: Settings, spec: RunSpec) -> list[Run]:
    """Returns the stored runs that the spec builds on. Only for those is the lab opened."""
    if not (parent_id := spec.model.parent_id()):
        return []
    with opened_lab(settings) as database, database.read() as session:
        runs = launching.ancestry(session, parent_id)
    if not runs or runs[-1].status != SUCCEEDED:
        raise UserError(f"model.id: this lab has no run {parent_id!r} that has succeeded")
    for run in runs:
        its_world = runnable_spec(run.spec).world
        if is_plugin(its_world.kind) and world_key(its_world) != run.world_key:
            raise UserError(f"model.id: the world of run {run.id} has changed since it was trained")
    return runs


class _Workspace(saving.Transcript):
    """Keeps trained weights in a temporary folder, for as long as the result lives."""

    checkpoint_seconds = float("inf")  # nothing could resume from a checkpoint

    def __init__(self, settings: Settings, show: Show) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="worldlab-")))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        self._settings, self._show_progress = settings, show

    def upload(self, upload_id: str) -> bytes:
        return arguments.read_upload(self._settings, upload_id)

    def begin(self, stage: str) -> None:
        self._show_progress(stage, *self.totals())

    def advance(self, stage: str, done: int) -> None:
        super().advance(stage, done)
        self.begin(stage)


def _metrics(spec: RunSpec, workspace: _Workspace) -> list[Estimate]:
    """Returns the values that the store would hold, in the order that the API gives them."""
    kinds = dict.fromkeys(
        [*(diagnostic.kind for diagnostic in spec.diagnostics), *workspace.reports]
    )
    return [
        Estimate(
            **clean(vars(recording.finite_or_undefined(metric)) | {"errors": None}), diagnostic=kind
        )
        for kind in kinds
        for metric in workspace.reports[kind].metrics
    ]


@dataclass(frozen=True)
class _InMemory:
    lineage: Lineage
    workspace: _Workspace

    def items(self) -> list[dict[str, Any]]:
        rows: dict[tuple[str, ...], dict[str, Any]] = {}
        for diagnostic, unit_result in self.workspace.unit_results:
            for item in unit_result.items:  # the store, too, keeps the first of an id
                key = diagnostic, recording.labels_key(item.labels), item.id
                rows.setdefault(key, clean(vars(item)) | {"diagnostic": diagnostic})
        return list(rows.values())

    def figures(self) -> dict[str, Figure]:
        reported = {
            f"{diagnostic}/{name}": figure
            for diagnostic, report in self.workspace.reports.items()
            for name, figure in report.figures.items()
        }
        figures: dict[str, Figure] = clean(self.workspace.figures | reported)
        return figures

    def save(self, name: str) -> str:
        *earlier, spec = self.lineage.specs
        if isinstance(spec.model, Wrapped):  # whose own name is only that of its class
            spec = spec.model_copy(update={"model": spec.model.model_copy(update={"name": name})})
        with library_call() as settings, opened_lab(settings, create=True) as database:
            return saving.save(database, name, Lineage([*earlier, spec]), self.workspace)
