"""Watches over an attempt: renews its lease, and kills a job that is stuck or will not stop."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import ClassVar, Self

import psutil

from evaluation.protocols import Interrupted
from store.database import OUTAGES, Database
from store.runs import lifecycle
from store.runs.lifecycle import Claim, LeaseLost
from store.tables import CANCELLED, FAILED, QUEUED
from workers.capacity import main_memory_gb
from workers.models.guest import IS_GUEST

logger = logging.getLogger(__name__)

OUT_OF_MEMORY = (
    "Out of memory. Try a smaller model, fewer shots, a smaller model.batch_size or "
    "method.micro_batch_size, method.gradient_checkpointing, or model.quantization."
)
_TICK_SECONDS = 0.25


class Stop(Interrupted):
    """Raised inside a job to stop it. It carries the status with which the attempt ends."""

    def __init__(self, status: str, reason: str | None = None) -> None:
        self.status, self.reason = status, reason


def private_memory(process: psutil.Process) -> int:
    """Returns the bytes that a process holds, without mapped files where the system tells.

    A model's files are mapped while they are copied to a GPU. The system drops such pages whenever
    it needs the room, so they cannot exhaust the memory.
    """
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


class Watchdog:
    """Runs two background threads for the duration of a `with` block around an attempt."""

    before_kill: ClassVar[Callable[[], None] | None] = None
    """Called before the process is killed. The command line uses it to print its last report."""

    def __init__(self, database: Database, claim: Claim, shutdown: threading.Event) -> None:
        self._database, self._claim, self._shutdown = database, claim, shutdown
        self._settings = database.settings
        self._memory_limit = 1e9 * main_memory_gb(self._settings)
        self._last_heartbeat = time.monotonic()
        self.ignores_stalls = False
        """Turns the stall check off, for waits such as downloads that have separate time-outs."""
        self._stop: Stop | None = None
        self._over = threading.Event()
        # Two threads, so that a database that does not answer cannot hold up the watch.
        # A guest only renews the lease: the process and its memory belong to the caller.
        jobs = [self._renew] if IS_GUEST.get() else [self._renew, self._watch]
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._over.set()
        for thread in self._threads:
            thread.join()

    def heartbeat(self) -> None:
        """Records that the job is making progress, and raises Stop if it should stop."""
        self._last_heartbeat = time.monotonic()
        if self._stop:
            raise self._stop

    def _renew(self) -> None:
        lease = self._settings.lease_seconds
        while not self._over.wait(min(1.0, lease / 4)):
            try:
                with self._database.write() as session:
                    if lifecycle.renew(session, self._claim, lease):
                        self._stop = self._stop or Stop(CANCELLED)
            except LeaseLost:
                self._stop = self._stop or Stop(QUEUED)
            except OUTAGES as error:
                logger.warning("Could not renew the lease: %s", error)

    def _watch(self) -> None:
        process, stopping_since = psutil.Process(), None
        while not self._over.wait(_TICK_SECONDS):
            now = time.monotonic()
            if self._shutdown.is_set():
                self._stop = self._stop or Stop(QUEUED, "its worker is shutting down")
            if private_memory(process) > self._memory_limit:
                self.end_process(Stop(FAILED, OUT_OF_MEMORY))
            if (
                not self.ignores_stalls
                and now - self._last_heartbeat > self._settings.stall_seconds
            ):
                reason = (
                    f"It showed no progress for {self._settings.stall_seconds:g} seconds. "
                    "Retry it; if the work is only slow, raise WORLDLAB_STALL_SECONDS."
                )
                self.end_process(Stop(FAILED, reason))
            if self._stop:
                stopping_since = stopping_since or now
                if now - stopping_since > self._settings.grace_seconds:
                    self.end_process(self._stop)

    def end_process(self, stop: Stop) -> None:
        """Records the outcome and exits, as a thread cannot be killed. Celery starts another."""
        try:
            logger.error("Ending run %s by force. %s", self._claim.run_id, stop.reason or "")
            with suppress(LeaseLost), self._database.write() as session:
                lifecycle.finish(session, self._claim, stop.status, stop.reason)
            if Watchdog.before_kill:
                Watchdog.before_kill()
        finally:
            os._exit(1)
