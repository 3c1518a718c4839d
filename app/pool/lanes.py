"""The process pool, divided into lanes so that one sort of job cannot starve another."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar

from app.pool.processes import Busy, Process
from app.pool.readers import release_connection

P = ParamSpec("P")
T = TypeVar("T")

BUSY = "The lab is busy with other requests like this one. Try again in a few seconds."


@dataclass(frozen=True)
class Lane:
    """One sort of job, with its limits on concurrency, waiting and running time."""

    name: str
    processes: int
    """How many of its jobs run at once."""
    seconds: float
    """How long a job may take once it has begun."""
    places: int = 8
    """How many more jobs may wait. Each holds one of the server's threads while it does."""
    wait_seconds: float = 30
    wants_spare: bool = False
    """Whether to keep a spare process ready, so that the next job need not wait for one."""
    keeps_process: bool = False
    """Whether one process does all of its jobs, so that each can continue the last one's work."""


SCENES = Lane("small scenes", processes=2, seconds=30, places=32, wants_spare=True)
FORECASTS = Lane("forecasts of the shipped network", processes=1, seconds=30)
PICTURES = Lane("pictures", processes=1, seconds=30, wait_seconds=5)
EXPLORER = Lane("steps of the explorer", processes=2, seconds=30, places=16)
PREVIEWS = Lane("previews", processes=1, seconds=30)
LAUNCHES = Lane("launches", processes=2, seconds=120, places=32)
DOWNLOADS = Lane("downloads and large scenes", processes=1, seconds=120)
SPLITS = Lane("splits", processes=1, seconds=120, keeps_process=True)
BUNDLES = Lane("bundles", processes=1, seconds=1800, places=4)

_LANES = (SCENES, FORECASTS, PICTURES, EXPLORER, PREVIEWS, LAUNCHES, DOWNLOADS, SPLITS, BUNDLES)
MOST_JOBS = sum(lane.processes + lane.places for lane in _LANES)
_MAX_IDLE = 3
_LANE_PROCESS_MB = 1000
"""Replacing the process that a lane keeps loses work, so it may grow larger than an idle one."""


class Pool:
    """Runs jobs in subprocesses. One is started when none is idle, and can serve any lane."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queues = defaultdict[Lane, list[object]](list)
        """Each lane's jobs in the order of arrival. The first few are running."""
        self._idle: list[Process] = []
        self._kept: dict[Lane, Process] = {}
        """The processes of the lanes that keep one, between their jobs."""
        self._working: set[Process] = set()
        self._is_closed = False

    def start_one(self) -> None:
        """Starts a process in the background, ahead of the first job."""
        with self._changed:
            self._idle.append(Process())

    def run(self, lane: Lane, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a module-level function in another process, and waits for its result or error.

        Raises Busy if the lane is full, and OverLimit if the job exceeds a limit.
        """
        release_connection()
        job = pickle.dumps(partial(function, *args, **kwargs))
        with self._turn(lane):
            result: T = self._execute(job, lane)
        return result

    @contextmanager
    def _turn(self, lane: Lane) -> Iterator[None]:
        ticket = object()
        with self._changed:
            queue = self._queues[lane]
            if len(queue) >= lane.processes + lane.places:
                raise Busy(BUSY)
            queue.append(ticket)
        try:
            with self._changed:
                if not self._changed.wait_for(
                    lambda: ticket in queue[: lane.processes], lane.wait_seconds
                ):
                    raise Busy(BUSY)
            yield
        finally:
            with self._changed:
                queue.remove(ticket)
                self._changed.notify_all()

    def _execute(self, job: bytes, lane: Lane) -> Any:
        with self._changed:
            if self._is_closed:
                raise Busy("The lab is stopping. Try again once it is back.")
            if lane in self._kept and not self._kept[lane].is_worth_keeping(_LANE_PROCESS_MB):
                self._kept.pop(lane).end()
            while self._idle and not self._idle[-1].is_worth_keeping():
                self._idle.pop().end()
            process = self._kept.pop(lane, None) or (self._idle.pop() if self._idle else Process())
            self._working.add(process)
            if lane.wants_spare and not self._idle and len(self._working) < _MAX_IDLE:
                self._idle.append(Process())
        try:
            return process.run(job, lane.seconds)
        finally:
            with self._changed:
                self._working.remove(process)
                is_kept = not self._is_closed and self._keep(process, lane)
            if not is_kept:
                process.end()

    def _keep(self, process: Process, lane: Lane) -> bool:
        """Keeps a process that has finished a job for a later one, if it is fit and has a place."""
        if lane.keeps_process and process.is_worth_keeping(_LANE_PROCESS_MB):
            self._kept[lane] = process
        elif len(self._idle) < _MAX_IDLE and process.is_worth_keeping():
            self._idle.append(process)
        else:
            return False
        return True

    def close(self) -> None:
        """Ends every process. The jobs that are running or waiting raise Busy."""
        with self._changed:
            self._is_closed = True
            for process in self._working:
                process.kill()
            while self._idle:
                self._idle.pop().end()
            while self._kept:
                self._kept.popitem()[1].end()
