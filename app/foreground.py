"""Executes runs in the command's own process, with a progress bar."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from app import formats
from app.api.shapes import RunShape
from store import queries
from store.database import Database
from store.runs import launching, lifecycle
from store.tables import ACTIVE, Run
from workers import runner
from workers.watchdog import Watchdog

_POLL_SECONDS = 0.25


def execute(
    database: Database, runs: Sequence[Run], report: Callable[[], object], *, quiet: bool
) -> None:
    """Executes the runs in order. Ctrl-C cancels those that have not finished.

    If the watchdog has to kill the process, it also cancels them, and calls `report` first.
    """
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    interrupted, over = threading.Event(), threading.Event()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    progress = Progress(*columns, console=Console(stderr=True), transient=True, disable=quiet)
    bar, current = progress.add_task(""), runs[0].id

    def cancel() -> None:
        with database.write() as session:
            for run in reversed(runs):
                lifecycle.cancel(session, run.id)

    def before_kill() -> None:
        progress.stop()
        cancel()
        report()

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            if interrupted.is_set():
                cancel()
                return
            with database.read() as session:
                if run := queries.find_run(session, current):
                    text = f"{run.model_label} · {run.method_label}: {formats.activity(run)}"
                    progress.update(bar, description=text, completed=run.done, total=run.total)

    Watchdog.before_kill = before_kill
    watcher = threading.Thread(target=watch, daemon=True)
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = {stop: signal.signal(stop, lambda *_: interrupted.set()) for stop in stops}
    try:
        with progress:
            watcher.start()
            for run in runs:
                with database.read() as session:
                    needed = [ancestor.id for ancestor in launching.ancestry(session, run.id)]
                for current in needed:
                    _run_to_end(database, current, interrupted)
        if interrupted.is_set():
            cancel()
    finally:
        over.set()
        Watchdog.before_kill = None
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def _run_to_end(database: Database, run_id: str, interrupted: threading.Event) -> None:
    """Executes the run, or waits for a worker that claimed it first and takes over if it dies."""
    lease, since = database.settings.lease_seconds, time.monotonic()
    while not interrupted.is_set():
        with database.write() as session:
            if time.monotonic() - since > lease:
                lifecycle.requeue_expired(session)
            claim = lifecycle.claim(session, f"command-{os.getpid()}", lease, run_id)
            run = queries.find_run(session, run_id)
        if claim:
            runner.execute(database, claim, threading.Event())
        elif run and run.status in ACTIVE:
            time.sleep(_POLL_SECONDS)
        else:
            return


def print_results(runs: Sequence[RunShape]) -> None:
    console = Console(highlight=False, markup=False)
    for run in runs:
        console.print(f"\n{run.model} · {run.method}: {run.status} (run {run.id})", style="bold")
        if run.error:
            console.print(run.error)
        table = Table("metric", "split", "value", "95% interval", "n", box=None)
        places = Counter((metric.name, metric.split) for metric in run.metrics if not metric.labels)
        for metric in run.metrics:
            is_headline = (
                metric.name == run.metrics[0].name and metric.split == run.metrics[0].split
            )
            if not metric.labels or (is_headline and metric.labels.keys() == {"control"}):
                name = " · ".join([metric.name, *map(str, metric.labels.values())])
                if places[metric.name, metric.split] > 1:
                    name += f" ({metric.diagnostic})"
                cells = name, metric.split, formats.value(metric), formats.interval(metric)
                table.add_row(*map(Text, cells), str(metric.n))
        if table.rows:
            console.print(table)
        # A metric without an interval already has its note in that column.
        noted = (m for m in run.metrics if m.note and m.low is not None and not m.labels)
        for name, note in dict.fromkeys((metric.name, metric.note) for metric in noted):
            console.print(f" {name}: {note}")
