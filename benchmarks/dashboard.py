"""Times the pages of a large lab with sign-in, while browsers follow the workers' changes."""

import asyncio
import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Any

import psutil
from sqlalchemy import select, update

from benchmarks import large_lab, servers
from benchmarks.large_lab import ITEMS_EACH, STUDY_RUNS, WORLDS
from benchmarks.processes import Processes
from evaluation.results import Report
from store import results, tokens
from store.columns import Now
from store.database import Database
from store.runs import lifecycle, recording, scores
from store.tables import RUNNING, SUCCEEDED, Metric, Run

RUNS, BROWSERS, WORKERS = 100_000, 50, 4
_REQUESTS, _WARM_UP = 40, 2
_THINKING_SECONDS = 0.05
"""The longest pause between two timed requests, so that they arrive at any moment of a refresh."""
_REFRESH_PAUSE_SECONDS, _PROGRESS_SECONDS = 0.6, 0.5  # as in live.js and in a worker


class _Client:
    """An HTTP client on bare sockets, which takes little CPU time away from the server."""

    def __init__(self, address: str, token: str) -> None:
        self._host, port = address.removeprefix("http://").split(":")
        self._port, self._token = int(port), token

    async def open(
        self, path: str, more: str = ""
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(self._host, self._port)
        headers = f"Host: {self._host}\r\nAuthorization: Bearer {self._token}\r\n{more}"
        writer.write(f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode())
        return reader, writer

    async def get(self, path: str, more: str = "") -> bytes:
        reader, writer = await self.open(path, f"{more}Connection: close\r\n")
        page = await reader.read()
        writer.close()
        if not page.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{path} answered {page[:40]!r}")
        return page


class _Browser:
    """Simulates a browser that refreshes its page after each change, as `live.js` does."""

    def __init__(self, client: _Client, path: str, subject: str) -> None:
        self._client, self.path, self._subject = client, path, subject
        self.page, self.refreshes = b"", 0

    async def follow(self) -> None:
        events, writer = await self._client.open(f"/events?of={self._subject}")
        try:
            while news := await events.read(2**16):  # all that came during the last refresh
                if b"changed" in news:
                    self.page = await self._client.get(self.path, "X-Live-Refresh: 1\r\n")
                    self.refreshes += 1
                    await asyncio.sleep(_REFRESH_PAUSE_SECONDS)
            raise RuntimeError(f"The stream of {self.path} ended")
        finally:
            writer.close()


@contextmanager
def _working(database: Database, run_ids: list[str]) -> Iterator[None]:
    """Stores new progress and metrics for these runs, as often as their workers would."""
    chosen, stopping = update(Run).where(Run.id.in_(run_ids)), threading.Event()
    with database.write() as session:
        session.execute(chosen.values(status=RUNNING, stage="accuracy", lease_until=Now() + 3600))
        first = session.scalars(select(Run).order_by(Run.number).limit(1)).one()
        headline, *others = (metric for _, metric in results.of_run(session, first, 0.05))

    def work() -> None:
        for step, run_id in enumerate(cycle(run_ids)):
            if stopping.wait(_PROGRESS_SECONDS / len(run_ids)):
                return
            done = step // len(run_ids) % ITEMS_EACH
            report = Report([replace(headline, value=0.1 + done / 200), *others])
            with database.write() as session:
                lifecycle.fence(session, lifecycle.Claim(run_id, first.attempt), done=done)
                recording.set_report(session, run_id, "accuracy", report)

    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(work)
        try:
            yield
        finally:
            stopping.set()
            worker.result()
    with database.write() as session:
        session.execute(chosen.values(status=SUCCEEDED, stage=None, lease_until=None))


def _timed_paths(runs: int) -> dict[str, Callable[[], str]]:
    random = Random(0)
    # These studies have 100 runs, and none is archived.
    studies = [n for n in range(runs // STUDY_RUNS) if n % 100 >= 10 and n % 10 not in (3, 5)]

    def some_world() -> str:
        return f"/?world=w{random.choice([0, random.randrange(WORLDS)])}"

    def some_run() -> str:
        return f"/runs/r{random.randrange(1, runs)}"

    return {
        "table": some_world,
        "table_at_another_tolerance": lambda: f"{some_world()}&tolerance=0.1",
        "study": lambda: f"/studies/s{random.choice(studies)}",
        "study_table": lambda: f"/?study=s{random.choice(studies)}",
        "run_list": lambda: f"/runs?offset={random.randrange(runs * 4 // 5)}",
        "run_list_by_score": lambda: "/runs?sort=score",
        "run": some_run,
        "item": lambda: f"{some_run()}/items/{random.randint(1, ITEMS_EACH)}",
    }


async def _times(client: _Client, runs: int) -> dict[str, Any]:
    """Times the pages in rotation, so that a slow period of the machine affects them equally."""
    paths, random = _timed_paths(runs), Random(1)
    times: dict[str, list[float]] = {name: [] for name in paths}
    for name, path in list(paths.items()) * (_WARM_UP + _REQUESTS):
        await asyncio.sleep(random.uniform(0, _THINKING_SECONDS))
        start = time.perf_counter()
        await client.get(path())
        times[name].append(1000 * (time.perf_counter() - start))
    counted = {name: values[_WARM_UP:] for name, values in times.items()}
    report = {
        f"{name}_p95_ms": quantiles(ms, n=20, method="inclusive")[-1]
        for name, ms in counted.items()
    }
    report |= {f"{name}_median_ms": median(ms) for name, ms in counted.items()}
    return {name: round(value, 1) for name, value in report.items()}


async def _seconds_to_reach(database: Database, study: str, tables: list[_Browser]) -> float:
    """Returns the seconds from a commit until all open tables of the study show the change."""
    for share in (0.9993, 0.9994):  # No other metric in the lab has these values.
        if (mark := f"{share:.2%}".encode()) not in tables[0].page:
            break

    def change() -> float:
        with database.write() as session:
            members = (Run.study_id == study, Run.model_size == 1e8)
            is_headline = Metric.run_id.in_(select(Run.id).where(*members)), Metric.number == 0
            session.execute(update(Metric).where(*is_headline).values(value=share))
            session.execute(update(Run).where(*members).values(updated_at=Now()))
            scores.refresh(session.connection(), *members)
        return time.perf_counter()

    committed = await asyncio.to_thread(change)
    while any(mark not in table.page for table in tables):
        await asyncio.sleep(0.01)
    return round(time.perf_counter() - committed, 2)


async def _browse(
    database: Database, client: _Client, runs: int, working: list[str], rounds: int
) -> dict[str, Any]:
    study = f"s{runs // STUDY_RUNS - 1}"
    table = f"/?study={study}"
    pages = [("/", ""), (table, study), (f"/studies/{study}", study), ("/runs", "")] * 2
    pages += [("/?world=w1", ""), *((f"/runs/{run_id}", run_id) for run_id in working)]
    browsers = [_Browser(client, *page) for page in islice(cycle(pages), BROWSERS)]
    async with asyncio.timeout(600), asyncio.TaskGroup() as group:
        following = [group.create_task(browser.follow()) for browser in browsers]
        start = time.perf_counter()
        report = await _times(client, runs)
        refreshes = sum(browser.refreshes for browser in browsers)
        report["refreshes_per_second"] = round(refreshes / (time.perf_counter() - start), 1)
        tables = [browser for browser in browsers if browser.path == table]
        reach = [await _seconds_to_reach(database, study, tables) for _ in range(rounds)]
        for task in following:
            task.cancel()
    return report | {"slowest_reach_seconds": max(reach)}


def _measure(
    folder: Path, postgres: servers.Server | None, runs: int, rounds: int
) -> dict[str, Any]:
    database = large_lab.opened(folder, postgres, runs)
    with database.write() as session:
        token = tokens.create(session, f"benchmark-{secrets.token_hex(4)}")
    processes = Processes(database)
    working = [f"r{runs - number}" for number in range(1, WORKERS + 1)]
    try:
        web, address = processes.serve("serve")
        with _working(database, working):
            report = asyncio.run(_browse(database, _Client(address, token), runs, working, rounds))
        report["web_mb"] = round(psutil.Process(web.pid).memory_info().rss / 1e6)
    finally:
        processes.kill()
        database.engine.dispose()
    name = "Postgres" if postgres else "SQLite"
    print(f"{runs:,} runs on {name}: {json.dumps(report)}", flush=True)
    return report


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """Measures a full-size lab and one a tenth as large on Postgres, and a full one on SQLite."""
    folder, rounds = folder.resolve(), rounds or 3
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(folder.stat().st_mode | 0o011)  # Postgres may run as another user
    sqlite = _measure(folder, None, RUNS, rounds)
    with servers.postgres(folder / "postgres") as postgres:
        full, tenth = (_measure(folder, postgres, n, rounds) for n in (RUNS, RUNS // 10))
    growth = {name: round(full[name] / tenth[name], 1) for name in full}
    return {"name": "dashboard", "full": full, "tenth": tenth, "growth": growth, "sqlite": sqlite}
