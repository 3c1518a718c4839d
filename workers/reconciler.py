"""Keeps the broker's queues in step with the database. Every web and worker process does this."""

import logging
import threading
import time
from collections.abc import Mapping

from store import predictions
from store.database import Database
from store.runs import lifecycle, roster
from store.runs.lifecycle import Device
from store.tables import INTERACTIVE_QUEUE, RUNS_QUEUE
from workers.broker import Broker, BrokerFull

logger = logging.getLogger(__name__)


class Reconciler(threading.Thread):
    """A thread that regularly requeues abandoned runs and wakes workers for waiting ones."""

    def __init__(
        self, database: Database, broker: Broker, worker: tuple[str, str, Device] | None = None
    ) -> None:
        """`worker` is the id, queue and device of the worker for which it reports, if any."""
        super().__init__(name="reconciler", daemon=True)
        self._database, self._broker, self._worker = database, broker, worker
        self._lease = database.settings.lease_seconds
        self._connected_since: float | None = None
        self._nudged = threading.Event()
        self._stopping = self._is_declared = False
        self.is_broker_full = False
        """Whether a full broker kept the last round from waking a worker."""

    def nudge(self) -> None:
        """Asks for a round now, because a run was queued. It never waits for the broker."""
        self._nudged.set()

    def stop(self) -> None:
        self._stopping = True
        self.nudge()
        self.join(timeout=2)

    def run(self) -> None:
        while not self._stopping:
            self._nudged.clear()
            try:
                self.reconcile()
            except Exception as error:  # whatever failed, the next round tries again
                logger.warning("Could not reconcile the queue: %s", error)
            self._nudged.wait(min(2.0, self._lease / 4))

    def reconcile(self) -> None:
        """Runs one round: reports the worker alive, tidies the runs and sends wake-up messages."""
        since, self._connected_since = self._connected_since or time.monotonic(), None
        asked_at = time.monotonic()
        with self._database.write() as session:
            session.connection()  # on SQLite, this waits for other writers
            if time.monotonic() - asked_at > self._lease / 2:
                # A long write, such as an import, has held up the leases' renewals as well.
                since = time.monotonic()
            if self._worker:
                roster.report(session, *self._worker, self._lease)
            # After an outage every lease looks expired; workers get one lease period to renew.
            if time.monotonic() - since >= self._lease:
                lifecycle.requeue_expired(session)
            lifecycle.cancel_orphans(session)
            wanted = {
                RUNS_QUEUE: roster.wakeups_needed(session),
                INTERACTIVE_QUEUE: predictions.wakeups_needed(session),
            }
        self._connected_since = since
        try:
            self._wake(wanted)
        except BrokerFull:
            self.is_broker_full = True
            raise
        self.is_broker_full = False

    def _wake(self, wanted: Mapping[str, int]) -> None:
        # An idle worker declares the queues again, which repairs a damaged embedded broker.
        if not self._is_declared or (self._worker and not any(wanted.values())):
            self._broker.declare()
            self._is_declared = True
        for queue, count in wanted.items():
            if count:
                self._broker.wake(queue, count)
