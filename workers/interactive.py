"""Answers the demo page's requests on a separate worker, so that no run can delay them."""

import os
import tempfile
import threading
import time
from pathlib import Path

from evaluation.experiment import restore
from evaluation.forecast import Forecast
from evaluation.kinds import require
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.protocols import Answerer, Interrupted
from store import predictions
from store.database import Database
from store.runs import launching
from store.runs.lifecycle import Device
from store.tables import FAILED, SUCCEEDED, JsonObject, Prediction
from workers import capacity, subjects
from workers.models.memory import gpu_is_broken, release_gpu_memory
from workers.runner import explain

_CHECK_SECONDS = 0.5


class _Workspace(MemoryWorkspace):
    """A workspace that interrupts the work once the request has expired or been replaced."""

    def __init__(self, root: Path, database: Database, key: str, shutdown: threading.Event) -> None:
        super().__init__(root)
        self._database, self._key, self._shutdown = database, key, shutdown
        self._checked_at = time.monotonic()

    def heartbeat(self) -> None:
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            with self._database.read() as session:
                if self._shutdown.is_set() or not predictions.find(session, self._key):
                    raise Interrupted


def drain(database: Database, shutdown: threading.Event, device: Device | None = None) -> None:
    """Answers waiting prediction requests until none is left or the worker shuts down."""
    while not shutdown.is_set():
        with database.write() as session:
            prediction = predictions.claim(session)
        if prediction is None:
            return
        try:
            status, result = SUCCEEDED, _predict(database, prediction, shutdown, device)
        except Interrupted:
            status, result = FAILED, {"error": "The worker was stopped. Ask again."}
        except Exception as error:
            status, result = FAILED, {"error": explain(error, database.settings)}
        with database.write() as session:
            predictions.finish(session, prediction.id, status, result)
        if gpu_is_broken():  # every later request would fail too, and Celery starts a new process
            os._exit(1)
        release_gpu_memory()


def _predict(
    database: Database, prediction: Prediction, shutdown: threading.Event, device: Device | None
) -> JsonObject:
    forecast = Forecast.model_validate(prediction.request)
    spec = forecast.spec()
    with database.read() as session:
        runs = launching.ancestry(session, spec.model.parent_id())
    ancestors = subjects.with_files(database.settings, runs)
    # The run's world is preferred, so that the few-shot examples are those it was scored with.
    run_world = ancestors[-1][0].world if ancestors else spec.world
    world = run_world if run_world.kind == spec.world.kind else spec.world
    with tempfile.TemporaryDirectory() as folder:
        workspace = _Workspace(Path(folder), database, prediction.id, shutdown)
        specs = [*(earlier for earlier, _ in ancestors), spec]
        if device:
            capacity.refuse_unless_it_fits(database.settings, specs, device)
        provenance = runs[0].provenance if runs else None
        model = subjects.root_model(database.settings, specs, workspace, provenance)
        answerer = require(restore(model, world, ancestors).answerer, Answerer)
        return {"steps": forecast.ask(answerer, world)}
