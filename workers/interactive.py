"""Answers the demo and the explorer on a separate worker, so that no run can delay them."""

import os
import tempfile
import threading
import time
from functools import partial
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
from store.tables import FAILED, RUNNING, SUCCEEDED, JsonObject, Prediction
from workers import capacity, subjects
from workers.exploring import KEPT_SECONDS, LoadedRuns
from workers.models.memory import gpu_is_broken, release_gpu_memory
from workers.runner import explain

_CHECK_SECONDS = 0.5
_QUICK_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.015, 0.08
_QUICK_FOR_SECONDS = 60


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


def serve(database: Database, shutdown: threading.Event, device: Device | None = None) -> None:
    """Answers waiting requests, and looks for more for as long as it keeps a model loaded.

    The embedded broker takes up to a second to wake a worker, which is too slow for a click.
    """
    loaded = LoadedRuns(database, shutdown, device)
    drain(database, shutdown, device, loaded)
    while loaded and (idle := loaded.idle_seconds()) < KEPT_SECONDS and not shutdown.is_set():
        time.sleep(_QUICK_POLL_SECONDS if idle < _QUICK_FOR_SECONDS else _SLOW_POLL_SECONDS)
        with database.read() as session:
            is_waiting = predictions.is_waiting(session)
        if is_waiting:
            drain(database, shutdown, device, loaded)
    del loaded
    release_gpu_memory()


def drain(
    database: Database,
    shutdown: threading.Event,
    device: Device | None = None,
    loaded: LoadedRuns | None = None,
) -> None:
    """Answers waiting prediction requests until none is left or the worker shuts down."""
    loaded = LoadedRuns(database, shutdown, device) if loaded is None else loaded

    def store(key: str, status: str, result: JsonObject) -> None:
        with database.write() as session:
            predictions.finish(session, key, status, result)

    while not shutdown.is_set():
        with database.write() as session:
            prediction = predictions.claim(session)
        if prediction is None:
            return
        is_step, start = "step" in prediction.request, time.monotonic()
        try:
            if is_step:
                result = loaded.answer(prediction.request, partial(store, prediction.id, RUNNING))
            else:
                loaded.make_room()
                result = _predict(database, prediction, shutdown, device)
            status = SUCCEEDED
        except Interrupted:
            status, result = FAILED, {"error": "The worker was stopped. Ask again."}
        except Exception as error:
            status, result = FAILED, {"error": explain(error, database.settings)}
        store(prediction.id, status, result)
        if gpu_is_broken():  # every later request would fail too, and Celery starts a new process
            os._exit(1)
        # Releasing memory takes longer than a small model's step, and would delay the next click.
        if not is_step or time.monotonic() - start > _CHECK_SECONDS:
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
