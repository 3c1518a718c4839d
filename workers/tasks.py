"""What runs in Celery's pool child."""

import os
import signal
import threading
from functools import cache

from celery import shared_task, signals

from store.database import Database
from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE
from workers import interactive, runner
from workers.broker import WAKE_TASK

WORKER_ID_VARIABLE = "_WORLDLAB_WORKER_ID"
# Celery leaves this signal alone, and a child that is still starting ignores it.
SHUTDOWN_SIGNAL = signal.SIGURG

_shutdown = threading.Event()


@cache
def _database() -> Database:
    return Database(Settings())


def _listen_for_shutdown(**_: object) -> None:
    signal.signal(SHUTDOWN_SIGNAL, lambda *_: _shutdown.set())


def _wake(queue: str) -> None:
    if queue == INTERACTIVE_QUEUE:
        interactive.drain(_database(), _shutdown)
    else:
        runner.drain(_database(), os.environ[WORKER_ID_VARIABLE], _shutdown)


signals.worker_process_init.connect(_listen_for_shutdown)
wake = shared_task(name=WAKE_TASK)(_wake)
