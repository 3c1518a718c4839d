"""Starts and stops real `worldlab` processes on one lab, each in its own process group."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx2

from benchmarks.servers import wait_for
from store.database import Database

WORLDLAB = (sys.executable, "-P", "-m", "worldlab")
Process = subprocess.Popen[str]


class Processes:
    def __init__(self, database: Database) -> None:
        self.database, self.started = database, list[Process]()
        settings = database.settings.model_dump(exclude_unset=True, exclude_none=True)
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("WORLDLAB_")}
        self.environment |= {
            f"WORLDLAB_{name.upper()}": str(value) for name, value in settings.items()
        }

    def start(self, *arguments: str, command: Sequence[Any] = WORLDLAB, **settings: Any) -> Process:
        changed = {f"WORLDLAB_{name.upper()}": str(value) for name, value in settings.items()}
        process = subprocess.Popen(
            [*command, *arguments], env=self.environment | changed, stdout=subprocess.PIPE,
            text=True, start_new_session=True, cwd=self.database.settings.home.parent,
        )  # fmt: skip
        self.started.append(process)
        return process

    def serve(self, verb: str = "up", command: Sequence[Any] = WORLDLAB) -> tuple[Process, str]:
        """Starts a web server, waits until it responds, and returns its process and address."""
        process = self.start(verb, "--port", "0", command=command)
        assert process.stdout
        [address] = (part for part in process.stdout.readline().split() if "://" in part)
        wait_for(
            lambda: httpx2.get(f"{address}/healthz").is_success, ignoring=httpx2.TransportError
        )
        return process, address

    def kill(self, *processes: Process) -> None:
        """Kills the given processes, or by default all that this object started."""
        for process in processes or list(self.started):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            self.started.remove(process)
