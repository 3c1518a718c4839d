"""Answers the demo's questions, on a worker of their own so that no run can hold them up."""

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
from store.tables import FAILED, SUCCEEDED, JsonObject, Prediction
from workers import subjects
from workers.runner import explain

_CHECK_SECONDS = 0.5


class _Workspace(MemoryWorkspace):
    """Stops the work once nobody waits for it."""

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


def drain(database: Database, shutdown: threading.Event) -> None:
    while not shutdown.is_set():
        with database.write() as session:
            prediction = predictions.claim(session)
        if prediction is None:
            return
        try:
            status, result = SUCCEEDED, _predict(database, prediction, shutdown)
        except Interrupted:
            status, result = FAILED, {"error": "The worker was stopped. Ask again."}
        except Exception as error:
            status, result = FAILED, {"error": explain(error, database.settings)}
        with database.write() as session:
            predictions.finish(session, prediction.id, status, result)


def _predict(database: Database, prediction: Prediction, shutdown: threading.Event) -> JsonObject:
    forecast = Forecast.model_validate(prediction.request)
    spec = forecast.spec()
    with database.read() as session:
        runs = launching.ancestry(session, spec.model.parent_id())
    ancestors = subjects.with_files(database.settings, runs)
    # The run's own world gives the shots that it was scored with.
    own = ancestors[-1][0].world if ancestors else spec.world
    world = own if own.kind == spec.world.kind else spec.world
    with tempfile.TemporaryDirectory() as folder:
        workspace = _Workspace(Path(folder), database, prediction.id, shutdown)
        specs = [*(earlier for earlier, _ in ancestors), spec]
        provenance = runs[0].provenance if runs else None
        model = subjects.root_model(database.settings, specs, workspace, provenance)
        answerer = require(restore(model, world, ancestors).answerer, Answerer)
        return {"steps": forecast.ask(answerer)}
