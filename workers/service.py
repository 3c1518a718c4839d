"""The worker process: a Celery worker with one pool child, and a reconciler."""

import json
import logging
import os
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import astuple

import psutil
from celery import signals

from store.database import OUTAGES, Database
from store.runs import roster
from store.tables import INTERACTIVE_QUEUE
from workers.broker import Broker
from workers.capacity import worker_device
from workers.reconciler import Reconciler
from workers.tasks import SHUTDOWN_SIGNAL, WORKER_VARIABLE

_EXIT_SECONDS = 5


def work(database: Database, queue: str) -> int:
    """Runs a worker for the queue until it is told to stop, and returns the exit code."""
    worker_id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
    device = worker_device(database.settings)
    os.environ[WORKER_VARIABLE] = json.dumps([worker_id, *astuple(device)])
    # The pool child is started with `python -c`, which would import from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if queue == INTERACTIVE_QUEUE:
        # Threads that wait for each other crawl when a training run holds every core.
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 4)))
    broker = Broker(database.settings)
    broker.declare()
    reconciler = Reconciler(database, broker, (worker_id, queue, device))

    def on_ready(**_: object) -> None:
        reconciler.start()

    def on_shutdown(**_: object) -> None:
        timeout = database.settings.grace_seconds + _EXIT_SECONDS
        threading.Thread(target=_stop_children, args=[timeout], daemon=True).start()

    signals.worker_ready.connect(on_ready)
    signals.worker_shutting_down.connect(on_shutdown)
    worker = broker.celery.Worker(
        hostname=f"worldlab@{worker_id}",
        pool_cls="prefork",
        concurrency=1,
        queues=[queue],
        loglevel=logging.WARNING,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    if reconciler.is_alive():
        reconciler.stop()
    with suppress(*OUTAGES), database.write() as session:
        roster.report(session, worker_id, queue, device, lease=0)
    return int(worker.exitcode or 0)


def _stop_children(timeout: float) -> None:
    """Signals the pool child to hand its run back, and kills it if it has not done so in time.

    This is needed because Celery's shutdown would otherwise wait for the whole task.
    """
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:  # repeated, in case the child was not yet listening
        _signal_children(SHUTDOWN_SIGNAL)
        time.sleep(0.25)
    # Celery waits for ever if a child died while it held one of the pool's locks.
    _signal_children(signal.SIGKILL)
    os._exit(1)


def _signal_children(number: int) -> None:
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            child.send_signal(number)
