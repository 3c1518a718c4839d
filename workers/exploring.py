"""Keeps the models that the explorer asks about loaded, and answers its steps."""

import math
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import ThreadpoolController

from evaluation.asking import sequence_model
from evaluation.experiment import restore
from evaluation.exploring.predictions import Explorer
from evaluation.exploring.steps import Step
from evaluation.kinds import ModelKind, require
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.model_limits import Limits
from evaluation.protocols import Interrupted
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from store import uploads
from store.database import Database
from store.runs import launching
from store.runs.lifecycle import Device
from store.settings import Settings
from store.tables import JsonObject, Run
from workers import capacity, subjects

KEPT_SECONDS = 600
MAX_STEP_SECONDS = 300
"""The demo and all other explorers wait for a step, so one that fits a probe must end too."""
_MAX_KEPT = 4
_LARGE_PARAMETERS = 10**7


class _TooSlow(Interrupted):
    """It is no UserError, which the explorer would keep as the reason that there is no probe."""


class _Workspace(MemoryWorkspace):
    """A model keeps this workspace's heartbeat, so it must outlive the request that loaded it."""

    def __init__(self, root: Path, settings: Settings, shutdown: threading.Event) -> None:
        super().__init__(root)
        self._settings, self._shutdown = settings, shutdown
        self.deadline = math.inf

    def upload(self, upload_id: str) -> bytes:
        return uploads.read(self._settings, upload_id)

    def heartbeat(self) -> None:
        if self._shutdown.is_set():
            raise Interrupted
        if time.monotonic() > self.deadline:
            raise _TooSlow


@dataclass
class _Loaded:
    explorer: Explorer
    kind: ModelKind
    workspace: _Workspace
    threads: ThreadpoolController
    """It is made after loading, as it controls only the libraries that are loaded by then."""


class LoadedRuns:
    """The models of the runs that were explored last: a few small ones, and at most one large."""

    def __init__(
        self, database: Database, shutdown: threading.Event, device: Device | None
    ) -> None:
        self._database, self._shutdown, self._device = database, shutdown, device
        self._loaded: dict[tuple[str, float | None], _Loaded] = {}
        """The least recently used comes first. A retried run has another key."""
        self._used_at = time.monotonic()

    def __bool__(self) -> bool:
        return bool(self._loaded)

    def idle_seconds(self) -> float:
        return time.monotonic() - self._used_at

    def make_room(self) -> None:
        """Drops any large model, so that it never shares the memory with the next one."""
        small = [item for item in self._loaded.items() if not item[1].explorer.is_large]
        self._loaded = dict(small[1 - _MAX_KEPT :])

    def answer(self, request: JsonObject, show_early: Callable[[JsonObject], None]) -> JsonObject:
        with self._database.read() as session:
            runs = launching.ancestry(session, request["run"])
        if not runs:
            raise UserError("This run has just been deleted.")
        key = runs[-1].id, runs[-1].finished_at
        if key not in self._loaded:
            self.make_room()
        loaded = self._loaded.pop(key) if key in self._loaded else self._load(runs)
        self._loaded[key] = loaded
        step = Step(**request["step"] | {"tokens": tuple(request["step"]["tokens"])})
        try:
            loaded.kind.check_length(len(step.tokens) + 1)
        except UserError:
            raise UserError("The sequence is longer than the model's context. Go back.") from None
        loaded.workspace.deadline = time.monotonic() + MAX_STEP_SECONDS
        try:
            # A small network gains nothing from threads, which wait for each other at every token
            # when a training run holds the cores.
            with loaded.threads.limit(limits=None if loaded.explorer.is_large else 1):
                return loaded.explorer.answer(step, show_early)
        except _TooSlow:
            raise UserError(
                f"This step took over {MAX_STEP_SECONDS} seconds, which is the limit. For a model "
                "this slow, run the diagnostics `probe` and `intervention` instead."
            ) from None
        finally:
            self._used_at = time.monotonic()

    def _load(self, runs: list[Run]) -> _Loaded:
        settings = self._database.settings
        ancestors = subjects.with_files(settings, runs)
        specs = [spec for spec, _ in ancestors]
        if self._device:
            capacity.refuse_unless_it_fits(settings, specs, self._device)
        with tempfile.TemporaryDirectory() as folder:
            workspace = _Workspace(Path(folder), settings, self._shutdown)
            world = require(specs[-1].world.opened(workspace.upload), TokenWorld)
            root = subjects.root_model(settings, specs, workspace, runs[0].provenance)
            model = restore(root, world, ancestors).model
        explorer = Explorer(
            require(Limits.of(model, world).world, TokenWorld),
            sequence_model(model, world),
            is_large=workspace.facts.get("parameters", 0) > _LARGE_PARAMETERS,
            heartbeat=workspace.heartbeat,
        )
        return _Loaded(explorer, specs[0].model, workspace, ThreadpoolController())
