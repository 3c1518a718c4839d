"""Defines the one Celery task, which executes waiting work in the worker's pool child."""

import gc
import json
import os
import signal
import threading
from functools import cache

from celery import shared_task, signals

from evaluation.plugins.loading import load_plugins
from store.database import Database
from store.redaction import redact_logs
from store.runs.lifecycle import Device
from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE
from workers import interactive, runner
from workers.broker import WAKE_TASK

WORKER_VARIABLE = "_WORLDLAB_WORKER"
"""The environment variable that tells the pool child its worker's id, device and memory."""
# Celery leaves this signal alone, and a child that is still starting ignores it.
SHUTDOWN_SIGNAL = signal.SIGURG

_shutdown = threading.Event()


@cache
def _database() -> Database:
    settings = Settings()
    redact_logs(settings)
    load_plugins(settings.plugins)
    return Database(settings)


def _shut_down(*_: object) -> None:
    _shutdown.set()


def _prepare_child(**_: object) -> None:
    gc.set_threshold(10_000)  # as in the command itself, so that torch is imported sooner
    signal.signal(SHUTDOWN_SIGNAL, _shut_down)


def _wake(queue: str) -> None:
    # Service managers send SIGTERM to the child too, which would end it without a checkpoint.
    previous_handler = signal.signal(signal.SIGTERM, _shut_down)
    try:
        worker_id, *device = json.loads(os.environ[WORKER_VARIABLE])
        if queue == INTERACTIVE_QUEUE:
            interactive.serve(_database(), _shutdown, Device(*device))
        else:
            runner.drain(_database(), worker_id, _shutdown, Device(*device))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        _shutdown.clear()  # a worker that is really stopping will send the signal again


signals.worker_process_init.connect(_prepare_child)
wake = shared_task(name=WAKE_TASK)(_wake)
