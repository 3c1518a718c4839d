"""Pages of a large lab on Postgres with sign-in, and of one a tenth its size."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from statistics import quantiles
from typing import Any

import httpx2
import psutil
from sqlalchemy import func, select, text, update

from benchmarks import servers
from benchmarks.processes import Processes
from evaluation.specs import StudySpec
from store import tokens
from store.database import Database
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from store.tables import SUCCEEDED, Base, Item, Metric, Run
from workers import runner

RUNS, ITEMS_EACH, PAGES = 10_000, 200, 200
_REQUESTS = 60
_SIZES, _METHODS, _SEEDS, _WORLDS = 5, 4, 5, 5
_STUDY = _SIZES * _METHODS * _SEEDS
_MARKED, _MARK = 0.9994, b"99.94%"  # which no other figure of the lab can read


def _fill(database: Database, runs: int) -> None:
    """Copies one real run. Each study is a 5 × 4 table with 5 seeds, in one of five worlds."""
    grid = {"world": "point_mass", "models": [{"kind": "baseline"}]}
    grid |= {"diagnostics": [{"kind": "accuracy", "n": ITEMS_EACH // 5}]}
    [real] = launching.launch(database, StudySpec.model_validate({"name": "Real", "grid": grid}))
    runner.drain(database, "benchmark", threading.Event())

    def copy(table: str, source: str, **changes: str) -> str:
        columns = Base.metadata.tables[table].columns
        values = ", ".join(changes.get(column.key, f'o."{column.name}"') for column in columns)
        names = ", ".join(f'"{column.name}"' for column in columns)
        return f"INSERT INTO {table} ({names}) SELECT {values} FROM {source}"

    each, study = f"generate_series(1, {runs - 1}) n", f"(n / {_STUDY})"
    size, method = f"(n % {_SIZES})", f"(n / {_SIZES} % {_METHODS})"
    statements = [
        copy(
            "studies", f"generate_series(0, {runs // _STUDY - 1}) n, studies o",
            id="'s' || n", name="'Study ' || n",
        ),
        copy(
            "runs", f"{each}, runs o",
            number="n + 1", id="'r' || n", study_id=f"'s' || {study}",
            world_key=f"'w' || {study} % {_WORLDS}", world_label=f"'World ' || {study} % {_WORLDS}",
            model_label=f"'Model ' || {size}", model_size=f"1e8 * 2 ^ {size}",
            method_label=f"'Method ' || {method}",
            configuration_key=f"concat({study}, '/', {size}, {method})",
            seeds=f"(n / {_SIZES * _METHODS} % {_SEEDS})::text", updated_at="0",
        ),
        copy("metrics", f"{each}, metrics o", run_id="'r' || n.n", value="o.value * random()"),
        copy("figures", f"{each}, figures o", run_id="'r' || n"),
        copy("items", f"{each}, items o ORDER BY n, o.number", run_id="'r' || n"),
    ]  # fmt: skip
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("SET session_replication_role = replica"))  # skips key checks
        for statement in (*statements, "VACUUM ANALYZE"):
            connection.execute(text(statement))
        assert connection.scalar(select(func.count()).select_from(Item)) == runs * ITEMS_EACH, real


def _p95_ms(client: httpx2.Client, path: Callable[[], str]) -> float:
    seconds = []
    for _ in range(_REQUESTS + 5):
        start = time.perf_counter()
        client.get(path()).raise_for_status()
        seconds.append(time.perf_counter() - start)
    return round(1000 * quantiles(seconds[5:], n=20)[-1], 1)


async def _seconds_to_reach(database: Database, address: str, token: str, study: str) -> float:
    """From a commit until the last open table has fetched the new figure, as `live.js` does.

    The client is bare sockets, because it shares the cores with the server.
    """
    host, port = address.removeprefix("http://").split(":")
    ready = asyncio.Semaphore(0)

    def request(path: str, more: str = "") -> bytes:
        headers = f"Host: {host}\r\nAuthorization: Bearer {token}\r\n{more}"
        return f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode()

    async def fetch() -> bytes:
        reader, writer = await asyncio.open_connection(host, int(port))
        writer.write(request(f"/?study={study}", "X-Live-Refresh: 1\r\nConnection: close\r\n"))
        page = await reader.read()
        writer.close()
        return page

    async def watch() -> float:
        events, writer = await asyncio.open_connection(host, int(port))
        writer.write(request(f"/events?of={study}"))
        while await events.readuntil(b"changed") and _MARK not in await fetch():
            ready.release()
        writer.close()
        return time.perf_counter()

    watchers = [asyncio.create_task(watch()) for _ in range(PAGES)]
    for _ in watchers:
        await ready.acquire()
    await asyncio.sleep(2)
    with database.write() as session:
        members = select(Run.id).filter_by(study_id=study, model_label="Model 0")
        session.execute(
            update(Metric)
            .where(Metric.run_id.in_(members), Metric.number == 0)
            .values(value=_MARKED)
        )
        session.execute(update(Run).where(Run.id.in_(members)).values(status=SUCCEEDED))
    committed = time.perf_counter()
    return round(max(await asyncio.gather(*watchers)) - committed, 2)


def _measure(postgres: servers.Server, folder: Path, runs: int, rounds: int) -> dict[str, Any]:
    url = servers.new_database(postgres)
    database = Database(
        Settings(home=folder, database_url=url, broker_url=None, require_sign_in=True)
    )
    migrate(database)
    _fill(database, runs)
    with database.write() as session:
        token = tokens.create(session, "benchmark")
    processes, random = Processes(database), Random(0)

    def some_run() -> str:
        return f"/runs/r{random.randrange(1, runs)}"

    paths: dict[str, Callable[[], str]] = {
        "table": lambda: f"/?world=w{random.randrange(_WORLDS)}",
        "table_at_another_tolerance": lambda: f"/?world=w{random.randrange(_WORLDS)}&tolerance=0.1",
        "study_table": lambda: f"/?study=s{random.randrange(runs // _STUDY)}",
        "run_list": lambda: f"/runs?offset={random.randrange(runs - 50)}",
        "run_list_by_score": lambda: "/runs?sort=score",
        "run": some_run,
        "item": lambda: f"{some_run()}/items/{random.randint(1, ITEMS_EACH)}",
    }
    try:
        web, address = processes.serve("serve")
        with httpx2.Client(
            base_url=address, headers={"Authorization": f"Bearer {token}"}
        ) as client:
            report: dict[str, Any] = {f"{n}_p95_ms": _p95_ms(client, p) for n, p in paths.items()}
            with client.stream("GET", "/api/v1/runs.jsonl") as export:
                report["exported_runs"] = sum(1 for _ in export.iter_lines())
        report["slowest_reach_seconds"] = max(
            asyncio.run(
                asyncio.wait_for(_seconds_to_reach(database, address, token, f"s{n + 1}"), 60)
            )
            for n in range(rounds)
        )
        report["web_mb"] = round(psutil.Process(web.pid).memory_info().rss / 1e6)
    finally:
        processes.kill()
        database.engine.dispose()
    print(f"{runs:,} runs: {json.dumps(report)}", flush=True)
    return report


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    with servers.postgres() as postgres:
        tenth, full = (
            _measure(postgres, folder / str(n), n, rounds or 3) for n in (RUNS // 10, RUNS)
        )
    growth = {name: round(full[name] / tenth[name], 1) for name in full}
    return {"name": "dashboard", "full": full, "tenth": tenth, "growth": growth}
