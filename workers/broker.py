"""Sets up Celery and its broker.

A message carries no job. It only wakes a worker, which then looks for work in the database.
"""

import importlib
import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from types import ModuleType

from celery import Celery
from celery.loaders.app import AppLoader
from filelock import FileLock
from kombu.transport.sqlalchemy import Transport
from kombu.transport.sqlalchemy.models import metadata
from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import DatabaseError

from simulators.kinds import UserError
from store import faults
from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE, RUNS_QUEUE

logger = logging.getLogger(__name__)

WAKE_TASK = "worldlab.wake"
_REDIS_IS_FULL = ("MISCONF", "'maxmemory'")

# With this, a worker keeps reconnecting to a damaged embedded broker instead of exiting.
Transport.connection_errors = (DatabaseError,)  # type: ignore[assignment]


class BrokerFull(UserError):
    pass


class _Loader(AppLoader):  # type: ignore[misc]
    """Imports modules normally. Celery's loader would search the user's working directory first."""

    def import_from_cwd(self, module: str, *_: object, **__: object) -> ModuleType:
        return importlib.import_module(module)


class Broker:
    """Wakes workers through Redis or, by default, through an embedded SQLite broker."""

    def __init__(self, settings: Settings) -> None:
        self._embedded = None if settings.broker_url else settings.home / "broker.db"
        self._lock = FileLock(settings.home / "broker.db.lock")
        self.celery = Celery(
            "worldlab", loader=_Loader, include=[f"{__package__}.tasks"], fixups=[]
        )
        self.celery.conf.update(
            broker_url=settings.broker_url
            or f"sqla+{URL.create('sqlite', database=str(self._embedded))}",
            # A pooled connection would keep stale cached pages after the file has been recreated.
            broker_transport_options={"poolclass": NullPool}
            if self._embedded
            else {"socket_connect_timeout": 3, "socket_timeout": 30},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_default_queue=RUNS_QUEUE,
            task_ignore_result=True,
            # With late acknowledgement, Redis would redeliver long jobs. Leases handle crashes.
            task_acks_late=False,
            worker_prefetch_multiplier=1,
            worker_pool_start_method="spawn",  # torch hangs after a fork
            worker_proc_alive_timeout=60,
            worker_enable_remote_control=False,
            worker_log_format="%(asctime)s worker: %(message)s",
            worker_task_log_format="%(asctime)s worker: %(message)s",
        )

    def declare(self) -> None:
        """Creates the embedded broker's tables and queues, which kombu cannot do concurrently."""
        if self._embedded:
            with self._lock:
                for queue in (RUNS_QUEUE, INTERACTIVE_QUEUE):
                    self.wake(queue, 0)

    def wake(self, queue: str, wanted: int) -> int:
        """Fills the queue up to `wanted` wake-up messages, and returns how many it sent."""
        try:
            return self._top_up(queue, wanted)
        except Exception as error:
            fault = faults.explain(error)
            was_emptied = "no such table" in str(error)
            if self._embedded and (fault == faults.DATABASE_DAMAGED or was_emptied):
                self._recreate(self._embedded)
                return self._top_up(queue, wanted)
            if fault or any(sign in str(error) for sign in _REDIS_IS_FULL):
                raise BrokerFull(faults.BROKER_FULL) from error
            raise

    def _recreate(self, path: Path) -> None:
        """Empties the embedded broker in place, as other processes have its file open."""
        logger.warning(
            "The broker's file %s was damaged and is made anew; nothing is lost, because queued "
            "runs are kept in the database.",
            path,
        )
        with self._lock:
            os.truncate(path, 0)
            url = URL.create("sqlite", database=str(path))
            with create_engine(url, poolclass=NullPool).begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # all tables appear at once
                metadata.create_all(connection)

    def _top_up(self, queue: str, wanted: int) -> int:
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            missing = wanted - connection.default_channel.queue_declare(queue).message_count
            for _ in range(missing):
                self.celery.send_task(
                    WAKE_TASK, [queue], queue=queue, connection=connection, retry=False
                )
        if self._embedded:
            # The embedded broker only hides delivered messages.
            with closing(sqlite3.connect(self._embedded, timeout=30)) as broker, broker:
                broker.execute("DELETE FROM kombu_message WHERE NOT visible")
        return max(0, int(missing))
