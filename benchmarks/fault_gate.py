"""Holds a worker's run at a chosen point, so that a fault strikes there on a machine of any speed.

Workers import this file as a plugin. A held run still renews its lease and can be cancelled.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from evaluation.protocols import TRAINING
from evaluation.results import UnitResult
from workers import runner
from workers.workspace import StoredWorkspace

_VARIABLE = "_FAULT_GATE"


class Gate:
    """A file that names the progress at which a worker's run has to wait."""

    def __init__(self, file: Path) -> None:
        self._file, self._reached = file, file.with_suffix(".reached")

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a worker heeds this gate."""
        return {"WORLDLAB_PLUGINS": __file__, _VARIABLE: str(self._file)}

    def close_at(self, done: int) -> None:
        self._reached.unlink(missing_ok=True)
        (written := self._file.with_suffix(".new")).write_text(str(done))
        written.replace(self._file)  # so that a worker never reads half of it

    def open(self) -> None:
        self._file.unlink(missing_ok=True)

    def is_reached(self) -> bool:
        """Returns whether a run has come to the gate since it was closed."""
        return self._reached.exists()

    def holds(self, done: int) -> bool:
        """Returns whether a run with this progress has to wait, and notes it if so."""
        with suppress(FileNotFoundError):
            if done >= int(self._file.read_text()):
                self._reached.touch()
                return True
        return False


class _GatedWorkspace(StoredWorkspace):
    def advance(self, stage: str, done: int) -> None:
        super().advance(stage, done)
        if (stage, done) == (TRAINING, 1):
            time.sleep(self.checkpoint_seconds)  # so that even a fast training saves a checkpoint
        self._wait(stage)

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        super().record(diagnostic, unit_result)
        self._wait(diagnostic)

    def _wait(self, stage: str) -> None:
        gate = Gate(Path(os.environ[_VARIABLE]))
        while gate.holds(self._totals()["done"]):
            time.sleep(0.02)
            super().advance(stage, self._stages[stage][0])  # Progress is stored only now and then.


if _VARIABLE in os.environ:
    vars(runner)["StoredWorkspace"] = _GatedWorkspace
