"""Generates parts of the training data in other processes, ahead of their use.

They are plain subprocesses. `multiprocessing` refuses to start any from Celery's daemonic worker,
would run a user's script again, and cannot send a class that a notebook defines.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from multiprocessing import Pipe
from typing import Any

import cloudpickle

Make = Callable[[int, int], list[Any]]
"""Takes a part's number and a count, and returns that many of the part's first examples."""
Part = tuple[int, int]
"""The arguments of a `Make`."""

_MAX_PROCESSES = 64
_TRIAL_PART = 0, 16
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def spare_cores() -> int:
    """Returns how many cores this process may use beside the one that it runs on."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores - 1, _MAX_PROCESSES)


def generate(
    make: Make, parts: Iterable[Part], ahead: int, log: Callable[[str], None]
) -> Generator[list[Any], None, None]:
    """Yields the parts in order, with at least `ahead` of them under way if there are spare cores.

    Each wait for a part puts one more under way, so only as many processes start as are needed.
    If they fail, this process generates the rest. The examples are the same either way.
    """
    remaining, pending = iter(parts), deque[Part]()
    if cores := spare_cores():
        futures, pool = deque[Future[bytes]](), _Pool(make, cores)
        max_ahead = ahead + 2 * cores
        try:
            while True:
                for part in islice(remaining, ahead - len(pending)):
                    pending.append(part)
                    futures.append(pool.submit(part))
                if not pending:
                    return
                ahead = min(ahead + (not futures[0].done()), max_ahead)
                try:
                    examples = pickle.loads(futures.popleft().result())
                except Exception as error:
                    log(f"Generating the data on one core, as another process failed: {error!r}")
                    break
                pending.popleft()
                yield examples
        finally:
            pool.close()
    for source in (pending, remaining):
        for part in source:
            yield make(*part)


class _Pool:
    """Threads that each own a process, and wait for its results."""

    def __init__(self, make: Make, size: int) -> None:
        # A process imports the world's code afresh, which may have been edited or patched since.
        self._trial = pickle.dumps(make(*_TRIAL_PART))
        self._make, self._threads = make, ThreadPoolExecutor(size)
        self._processes: dict[int, _Process] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, part: Part) -> Future[bytes]:
        return self._threads.submit(self._pickled_part, part)

    def _pickled_part(self, part: Part) -> bytes:
        if not (process := self._processes.get(threading.get_ident())):
            with self._lock:
                if self._is_closed:
                    raise EOFError
                process = self._processes[threading.get_ident()] = _Process()
            process.channel.send(sys.path)
            process.channel.send_bytes(cloudpickle.dumps(self._make))
            if process.pickled_part(_TRIAL_PART) != self._trial:
                raise RuntimeError("it generates other data than this one")
        return process.pickled_part(part)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes.values():
            process.child.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            process.channel.close()
            process.child.communicate()


class _Process:
    def __init__(self) -> None:
        self.channel, far_end = Pipe()
        with far_end:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", str(__package__), str(far_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C lets the training save a checkpoint first
            )

    def pickled_part(self, part: Part) -> bytes:
        self.channel.send(part)
        return self.channel.recv_bytes()
