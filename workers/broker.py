"""The Celery application and its broker. A message says only "look at the database"."""

import importlib
import sqlite3
from contextlib import closing
from types import ModuleType

from celery import Celery
from celery.loaders.app import AppLoader
from filelock import FileLock
from sqlalchemy import URL

from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE, RUNS_QUEUE

WAKE_TASK = "worldlab.wake"


class _Loader(AppLoader):  # type: ignore[misc]
    """Celery's own loader looks in the working directory first, where users keep their code."""

    def import_from_cwd(self, module: str, *_: object, **__: object) -> ModuleType:
        return importlib.import_module(module)


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._embedded = None if settings.broker_url else settings.home / "broker.db"
        self.celery = Celery("worldlab", loader=_Loader, include=["workers.tasks"], fixups=[])
        self.celery.conf.update(
            broker_url=settings.broker_url
            or f"sqla+{URL.create('sqlite', database=str(self._embedded))}",
            broker_transport_options={}
            if self._embedded
            else {"socket_connect_timeout": 3, "socket_timeout": 30},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_default_queue=RUNS_QUEUE,
            task_ignore_result=True,
            # Late acknowledgement would have Redis start a long job again; the lease does its work.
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
            with FileLock(f"{self._embedded}.lock"):
                for queue in (RUNS_QUEUE, INTERACTIVE_QUEUE):
                    self.wake(queue, 0)

    def wake(self, queue: str, wanted: int) -> int:
        """Tops the queue up to this many messages, and returns how many it sent."""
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
