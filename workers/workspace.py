"""The workspace through which an attempt writes a run's progress and results to the database."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from evaluation.protocols import DOWNLOADING
from evaluation.results import Figure, Report, UnitResult
from simulators.worlds import Json
from store import uploads
from store.database import OUTAGES, Database
from store.files import RunFiles
from store.runs import lifecycle, recording
from store.runs.lifecycle import Claim
from store.tables import Run
from workers.watchdog import Watchdog

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PROGRESS_SECONDS = 0.5
_BUFFERING_SECONDS = 0.3


def retry_during_outage(action: Callable[[], T], heartbeat: Callable[[], None]) -> T:
    """Retries `action` until the database is back, or until `heartbeat` raises."""
    while True:
        try:
            return action()
        except OUTAGES as error:
            logger.warning("Waiting for the database: %s", error)
        heartbeat()
        time.sleep(1)


class StoredWorkspace:
    """Implements `Workspace`. Every write first checks that the attempt still holds the run."""

    def __init__(self, database: Database, run: Run, claim: Claim, watchdog: Watchdog) -> None:
        self._database, self._claim, self._watchdog = database, claim, watchdog
        self._files = RunFiles(database.settings, run.id, run.files)
        self.checkpoint_seconds = database.settings.checkpoint_seconds
        self._provenance = dict(run.provenance)
        self._stages: dict[str, tuple[int, int]] = {}
        self._stage_start = ("", 0, 0.0)
        self._progress_at = 0.0
        self._unwritten: list[tuple[Callable[[Session], object], dict[str, Any]]] = []
        self._writing, self._is_buffering = threading.RLock(), False

    @contextmanager
    def buffering_writes(self) -> Iterator[None]:
        """Buffers a run's first writes, so that a short run needs only one transaction."""

        def end() -> None:
            with suppress(Exception):  # the next write will raise the same error
                self._flush()

        self._is_buffering, timer = True, threading.Timer(_BUFFERING_SECONDS, end)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._flush()

    def _write(self, action: Callable[[Session], object] = lambda _: None, **changes: Any) -> None:
        with self._writing:
            self._unwritten.append((action, changes))
            if not self._is_buffering:
                self._flush()

    def _flush(self) -> None:
        def transaction() -> None:
            merged = {
                name: value for _, changes in self._unwritten for name, value in changes.items()
            }
            with self._database.write() as session:
                lifecycle.fence(session, self._claim, **merged)
                for action, _ in self._unwritten:
                    action(session)

        with self._writing:
            self._is_buffering = False
            if self._unwritten:
                retry_during_outage(transaction, self.heartbeat)
                self._unwritten.clear()

    def heartbeat(self) -> None:
        self._watchdog.heartbeat()

    def log(self, message: str) -> None:
        self._write(lambda session: lifecycle.log(session, self._claim.run_id, message))

    def note(self, facts: Mapping[str, Json]) -> None:
        self._provenance = self._provenance | dict(facts)
        self._write(provenance=self._provenance, model_size=self._provenance.get("parameters"))

    def store_memory_estimates(self, cpu_gb: float, gpu_gb: float) -> None:
        """Stores the run's memory estimates, so that only a large enough worker takes it."""
        self._write(cpu_gb=cpu_gb, gpu_gb=gpu_gb)

    def show(self, name: str, figure: Figure) -> None:
        self._write(lambda session: recording.set_figure(session, self._claim.run_id, name, figure))

    def begin(self, stage: str) -> None:
        self.heartbeat()
        self._watchdog.ignores_stalls = stage == DOWNLOADING
        self._write(stage=stage, seconds_left=None)

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        self._stages = dict(stages)
        self._write(**self._totals())

    def advance(self, stage: str, done: int) -> None:
        self.heartbeat()
        is_new = stage != self._stage_start[0]
        progress = self._progress(stage, done)
        if is_new or time.monotonic() - self._progress_at > _PROGRESS_SECONDS:
            self._write(**progress)
            self._progress_at = time.monotonic()

    def _progress(self, stage: str, done: int) -> dict[str, Any]:
        total = self._stages[stage][1]
        self._stages[stage] = done, total
        if stage != self._stage_start[0]:
            self._stage_start = stage, done, time.monotonic()
        _, first, since = self._stage_start
        left = (
            (time.monotonic() - since) / (done - first) * (total - done) if done > first else None
        )
        return self._totals() | {"stage": stage, "seconds_left": left}

    def _totals(self) -> dict[str, Any]:
        stages = self._stages.values()
        return {"done": sum(done for done, _ in stages), "total": sum(total for _, total in stages)}

    def finished_units(self, diagnostic: str) -> dict[str, Json]:
        def read() -> dict[str, Json]:
            with self._database.read() as session:
                return recording.finished_units(session, self._claim.run_id, diagnostic)

        return retry_during_outage(read, self.heartbeat)

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        run_id = self._claim.run_id
        self._write(
            lambda session: recording.add_unit_result(
                self._database, session, run_id, diagnostic, unit_result
            ),
            **self._progress(diagnostic, self._stages[diagnostic][0] + len(unit_result.units)),
        )
        self.heartbeat()

    def forget(self, diagnostic: str) -> None:
        """Drops what earlier attempts measured, so that the diagnostic starts again."""
        self._write(lambda session: recording.forget(session, self._claim.run_id, diagnostic))
        self._flush()

    def remember(self, name: str, units: dict[str, Json]) -> None:
        database, run_id, unit_result = self._database, self._claim.run_id, UnitResult(units, [])
        self._write(
            lambda session: recording.add_unit_result(database, session, run_id, name, unit_result)
        )
        self._flush()

    def report(self, diagnostic: str, report: Report) -> None:
        self._write(
            lambda session: recording.set_report(session, self._claim.run_id, diagnostic, report)
        )

    def upload(self, upload_id: str) -> bytes:
        return uploads.read(self._database.settings, upload_id)

    def kept(self, name: str) -> Path | None:
        return self._files.kept(name)

    @contextmanager
    def keep(self, name: str) -> Iterator[Path]:
        with self._files.new_folder(name, self._claim.attempt) as folder:
            yield folder
        self._set_folder_names({**self._files.names, name: folder.name})

    def discard(self, name: str) -> None:
        if name in self._files.names:
            self._set_folder_names(
                {key: path for key, path in self._files.names.items() if key != name}
            )

    def _set_folder_names(self, names: dict[str, str]) -> None:
        """Stores the new mapping of folders, and only then removes the unused ones."""
        self._write(files=names)
        self._flush()
        self._files.names = names
        self._files.remove_unused_folders(self._claim.attempt)
