"""Runs that live in the lab's store."""

import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy.orm import Session

from app import formats, spec_files
from app.api.shapes import ItemShape, MetricShape
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.wrapped import Wrapped
from evaluation.results import Figure
from evaluation.specs import RunSpec, StudySpec
from evaluation.stored_specs import stored_lineage
from simulators.kinds import UserError
from store import queries, saving, uploads
from store.database import OUTAGES, Database
from store.runs import launching, lifecycle
from store.runs.preparing import Options
from store.settings import Settings
from store.tables import ACTIVE, SUCCEEDED, Run
from workers import runner, subjects
from worldlab import _arguments as arguments
from worldlab._guest import InputError, as_guest, library_call, opened_lab
from worldlab._progress import progress_bar
from worldlab._result import Estimate, Result

if TYPE_CHECKING:
    from torch import nn

_POLL_SECONDS = 0.25
_ALL_ITEMS = 2**31 - 1


def run(
    spec: Mapping[str, Any] | str | os.PathLike[str],
    *,
    smoke: bool = False,
    skip_missing: bool = False,
) -> Any:
    """Executes a run or a study in this process, and stores it in the lab.

    `spec` is a dictionary, the path of a YAML or JSON file, or a bundled study's name. Returns a
    result, or a list of them for a study. If a run fails, the study's other runs are finished
    before its error is raised. `smoke` tries the spec with tiny networks, few steps and few items.
    `skip_missing` leaves out a study's runs for which the lab lacks a file or an endpoint.
    """
    with library_call() as settings, as_guest():
        loaded = _loaded(settings, spec)
        with opened_lab(settings, create=True) as database:
            loaded, notices = spec_files.ready(database, loaded, Options(smoke, skip_missing))
            for notice in notices:
                warnings.warn(notice, stacklevel=2)
            run_ids = [launched.id for launched in launching.launch(database, loaded)]
            errors = _execute(database, run_ids)
            with database.read() as session:
                ancestries = [launching.ancestry(session, run_id) for run_id in run_ids]
                _raise_first_failure(dict(zip(run_ids, ancestries, strict=True)), errors)
                results = [_result(settings, session, ancestry) for ancestry in ancestries]
    return results if isinstance(loaded, StudySpec) else results[0]


def load_model(run_id: str) -> "nn.Module":
    """Returns the network that a stored run trained, as a torch module in evaluation mode."""
    with library_call() as settings, as_guest():
        with opened_lab(settings) as database, database.read() as session:
            runs = launching.ancestry(session, run_id) if isinstance(run_id, str) else []
        if not runs or runs[-1].status != SUCCEEDED:
            raise UserError(f"run_id: this lab has no run {run_id!r:.80} that has succeeded")
        if runs[0].spec["model"]["kind"] == Wrapped.key():
            raise UserError(
                f"run_id: run {run_id} tested a wrapped module, which the lab cannot rebuild. "
                f"Any weights that it trained are among the run's files."
            )
        ancestors = subjects.with_files(settings, runs)
        specs = [spec for spec, _ in ancestors]
        if not any(spec.method.trains for spec in specs):
            raise UserError(f"run_id: run {run_id} trained no network")
        from workers.models.exporting import as_module

        with tempfile.TemporaryDirectory() as folder:
            workspace = _UploadReader(Path(folder), settings)
            model = subjects.root_model(settings, specs, workspace, runs[0].provenance)
            for spec, files in ancestors:
                model = spec.method.restore(model, files)
            return as_module(model)


class _UploadReader(MemoryWorkspace):
    def __init__(self, root: Path, settings: Settings) -> None:
        super().__init__(root)
        self._settings = settings

    def upload(self, upload_id: str) -> bytes:
        return uploads.read(self._settings, upload_id)


def _loaded(settings: Settings, spec: object) -> RunSpec | StudySpec:
    if isinstance(spec, str | os.PathLike):
        return spec_files.load(os.fspath(spec), settings)
    if not isinstance(spec, Mapping):
        raise UserError(
            "spec: give a dictionary, a file's path or a bundled study's name, "
            f"not {type(spec).__name__}"
        )
    with arguments.naming():
        loaded = arguments.with_files(spec_files.validate(arguments.plain(spec)), "spec")
    named = set()
    for entry in loaded.all_runs() if isinstance(loaded, StudySpec) else [loaded]:
        if isinstance(entry.model, Wrapped):
            raise UserError(
                "model: a stored spec cannot hold a wrapped module. "
                "Call worldlab.evaluate on it, and save the result."
            )
        named |= set(uploads.named_in(entry.model_dump(mode="json")))
    for upload_id in named & arguments.FILES.keys():
        uploads.save(settings, arguments.FILES[upload_id])
    return loaded


def _execute(database: Database, run_ids: Sequence[str]) -> dict[str, Exception]:
    """Returns the errors by run. Ctrl-C cancels the runs that are left."""
    errors: dict[str, Exception] = {}
    try:
        with _watched(database, run_ids) as started:
            for run_id in run_ids:
                with database.read() as session:
                    needed = [ancestor.id for ancestor in launching.ancestry(session, run_id)]
                for needed_id in needed:
                    started.append(needed_id)
                    while claim := _wait_for_claim(database, needed_id):
                        try:
                            runner.execute_as_guest(database, claim)
                        except Exception as error:
                            errors = errors or {needed_id: error}  # a traceback can hold a model
    except BaseException:
        with database.write() as session:
            for run_id in reversed(run_ids):
                lifecycle.cancel(session, run_id)
        raise
    return errors


def _wait_for_claim(database: Database, run_id: str) -> lifecycle.Claim | None:
    """Returns None once the run has ended, as it may have in the hands of one of the workers."""
    lease, since = database.settings.lease_seconds, time.monotonic()
    while True:
        with database.write() as session:
            if time.monotonic() - since > lease:
                lifecycle.requeue_expired(session)
            claim = lifecycle.claim(session, f"python-{os.getpid()}", lease, run_id)
            stored = queries.find_run(session, run_id)
        if claim or not stored or stored.status not in ACTIVE:
            return claim
        time.sleep(_POLL_SECONDS)


@contextmanager
def _watched(database: Database, run_ids: Sequence[str]) -> Iterator[list[str]]:
    """Shows the progress of the last run whose id is in the list that it yields."""
    started, over = list[str](), threading.Event()

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            with suppress(*OUTAGES), database.read() as session:
                if started and (row := queries.find_run(session, started[-1])):
                    count = f"Run {len(set(started) & set(run_ids))} of {len(run_ids)}: "
                    text = f"{row.model_label} · {row.method_label}: {formats.activity(row)}"
                    show(count * (len(run_ids) > 1) + text, row.done, row.total)

    with progress_bar() as show:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield started
        finally:
            over.set()
            watcher.join()


def _raise_first_failure(
    ancestries: Mapping[str, Sequence[Run]], errors: Mapping[str, Exception]
) -> None:
    failed = [key for key, runs in ancestries.items() if not runs or runs[-1].status != SUCCEEDED]
    if not failed:
        return
    row = next(reversed(ancestries[failed[0]]), None)
    fate = f"{row.status}: {row.error}".removesuffix(": None") if row else "deleted"
    error = next(iter(errors.values()), InputError(f"Run {failed[0]} is {fate}"))
    if row and row.study_id:
        error.add_note(
            f"{len(failed)} of {len(ancestries)} runs did not succeed. "
            f"worldlab.results({row.study_id!r}) has the others."
        )
    raise error


def _result(settings: Settings, session: Session, ancestry: Sequence[Run]) -> Result:
    row = ancestry[-1]
    metrics = [
        Estimate(**MetricShape.model_validate(metric).model_dump())
        for metric in queries.metrics(session, [row])[row.id]
    ]
    return Result(stored_lineage(ancestry), metrics, _Stored(settings, row.id))


@dataclass(frozen=True)
class _Stored:
    """Reads items and figures only when they are asked for, as a study may have very many."""

    settings: Settings
    run_id: str

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with library_call(), opened_lab(self.settings) as database, database.read() as session:
            if not queries.find_run(session, self.run_id):
                raise UserError(f"Run {self.run_id} has been deleted from the lab.")
            yield session

    def items(self) -> list[dict[str, Any]]:
        with self._session() as session:
            rows = queries.items(session, self.run_id, {}, 0, _ALL_ITEMS)
            return [ItemShape.model_validate(row).model_dump() for row in rows]

    def figures(self) -> dict[str, Figure]:
        with self._session() as session:
            rows = queries.figures(session, self.run_id)
            return {row.name: cast(Figure, row.data) for row in rows}

    def save(self, name: str) -> str:
        with opened_lab(self.settings) as database:
            saving.adopt(database, name, self.run_id)
        return self.run_id
