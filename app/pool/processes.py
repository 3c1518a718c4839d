"""A subprocess that runs jobs under a time limit and a memory limit.

`concurrent.futures` cannot stop a single job, and `multiprocessing` would import from the working
directory, which may hold a user's app.py. So this is a plain subprocess with a pipe. Only the lab's
code pickles what is sent through that pipe.
"""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from simulators.kinds import UserError

MAX_MEMORY_MB = 2000
_KEPT_MEMORY_MB = 400
_START_SECONDS, _WATCH_SECONDS = 60, 0.05
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class OverLimit(UserError):
    """The job exceeded its time or memory limit, and would do so again."""


class Busy(UserError):
    """The lab cannot take the job now, but the same request may succeed in a moment."""


class Process:
    def __init__(self) -> None:
        self._channel, far_end = Pipe()
        with far_end:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", str(__package__), str(far_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C lets the server finish its requests first
            )
        self._is_ready = False

    def run(self, job: bytes, seconds: float) -> Any:
        """Runs a pickled call and returns its result. If it cannot finish, kills the process."""
        try:
            self._wait_until_ready()
            self._channel.send_bytes(job)
            result, trace = pickle.loads(self._receive(seconds))
        except BaseException as error:
            self.end()
            if isinstance(error, EOFError | OSError):
                raise Busy("The process that worked on this request ended. Try again.") from error
            raise
        if isinstance(result, MemoryError):
            raise _too_large()
        if trace is not None:
            result.add_note(f"In the pool's process:\n{trace}")
            raise result
        return result

    def _wait_until_ready(self) -> None:
        """Waits for the process to start, which does not count towards the job's time limit."""
        if not self._is_ready:
            if not self._channel.poll(_START_SECONDS):
                raise Busy("The lab's machine is too busy to start on this request. Try again.")
            self._channel.recv_bytes()
            self._is_ready = True

    def _receive(self, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        while not self._channel.poll(_WATCH_SECONDS):
            if self._memory_mb() > MAX_MEMORY_MB:
                raise _too_large()
            if time.monotonic() > deadline:
                raise OverLimit(
                    f"This took longer than the limit of {seconds:g} seconds for a request. "
                    "Make it smaller, or use the command line, which has no such limit."
                )
        return self._channel.recv_bytes()

    def _memory_mb(self) -> float:
        with suppress(psutil.Error):
            return psutil.Process(self._child.pid).memory_info().rss / 1e6
        return 0

    def is_worth_keeping(self, limit_mb: float | None = None) -> bool:
        """Returns whether the process is alive and still small. Python seldom frees memory."""
        return self._child.poll() is None and self._memory_mb() <= (limit_mb or _KEPT_MEMORY_MB)

    def kill(self) -> None:
        """Kills the process from any thread. A job that is running raises Busy."""
        self._child.kill()

    def end(self) -> None:
        """Kills the process, waits for it and closes its pipes."""
        with self._child, self._channel:
            self._child.kill()


def _too_large() -> OverLimit:
    return OverLimit(
        f"This needs more than the limit of {MAX_MEMORY_MB:,} MB of memory for a request. "
        "Make it smaller, or use the command line, which has no such limit."
    )
