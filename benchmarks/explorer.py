"""Times the explorer's steps through a real web server and worker, once the network is loaded."""

import threading
import time
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Any

import httpx2
from bs4 import BeautifulSoup

from benchmarks.processes import Processes
from benchmarks.servers import wait_for
from evaluation.exploring.steps import written
from evaluation.kinds import require
from evaluation.specs import RunSpec
from simulators.token_worlds import TokenWorld
from store.database import Database
from store.migrating import migrate
from store.runs import launching, roster
from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE
from workers import runner

_NETWORKS = {"lattice": "lstm", "taxi": "transformer", "othello": "transformer"}
_STEPS, _EDITED_FROM = 20, 8
_LONGEST_PAUSE_SECONDS = 0.1
_TIMEOUT_SECONDS = 60


def _spec(world: str, architecture: str) -> RunSpec:
    """Returns a run of a `small` network, trained briefly as that does not affect the times."""
    return RunSpec.model_validate(
        {
            "world": {"kind": world} | ({"routes": "random_walks"} if world == "taxi" else {}),
            "model": {"kind": "scratch", "architecture": architecture, "size": "small"},
            "method": {"kind": "pretrain", "steps": 2, "samples": 64, "dev_items": 4},
            "diagnostics": [{"kind": "next_token", "n": 2}],
        }
    )


def _timed(client: httpx2.Client, path: str, place: dict[str, Any]) -> tuple[float, BeautifulSoup]:
    """Asks as the page does, and returns the milliseconds until the whole answer, and its HTML."""
    start = time.perf_counter()
    html = client.get(path, params=place).raise_for_status().text
    while 'aria-busy="true"' in html:
        if time.perf_counter() - start > _TIMEOUT_SECONDS:
            raise TimeoutError(f"No answer to {place} came in {_TIMEOUT_SECONDS} seconds.")
        html = client.get(path, params=place | {"waiting": True}).raise_for_status().text
    milliseconds, page = 1000 * (time.perf_counter() - start), BeautifulSoup(html, "html.parser")
    if notice := page.select_one(".notice"):
        raise RuntimeError(notice.get_text())
    return milliseconds, page


def _walk(client: httpx2.Client, run_id: str, world: TokenWorld, rounds: int) -> dict[str, int]:
    """Plays sequences token by token, with an edit in their later part. No step is asked twice."""
    path, random = f"/runs/{run_id}/explorer", Random(0)
    first_ms, _ = _timed(client, path, {})
    sequences = [s for s in world.sequences("id", 50 * rounds) if len(s) > _STEPS][:rounds]
    times: dict[str, float] = {}
    for sequence in sequences:
        words = [written(world.vocabulary()[token]) for token in sequence]
        edit: dict[str, str] = {}
        for length in range(1, _STEPS + 1):
            place = {"tokens": " ".join(words[:length]), **edit}
            time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))  # to meet any phase of a poll
            milliseconds, page = _timed(client, path, place)
            times.setdefault(str(place), milliseconds)  # a repeat is answered from the database
            if length == _EDITED_FROM:
                edit = {"edit": str(page.select("option")[0]["value"]), "edit_at": str(length)}
    values = list(times.values())
    print(f"{world.title}: {' '.join(f'{ms:.0f}' for ms in values)} ms", flush=True)
    return {
        "steps": len(values),
        "first_ms": round(first_ms),
        "median_ms": round(median(values)),
        "p95_ms": round(quantiles(values, n=20, method="inclusive")[-1]),
        "worst_ms": round(max(values)),
    }


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """A round is one sequence of 20 steps in each world."""
    database = Database(Settings(home=folder / "home", database_url=None, broker_url=None))
    migrate(database)
    specs = {world: _spec(world, architecture) for world, architecture in _NETWORKS.items()}
    run_ids = {world: launching.launch(database, spec)[0].id for world, spec in specs.items()}
    runner.drain(database, "benchmark", threading.Event())

    def has_worker() -> bool:
        with database.read() as session:
            return bool(roster.live_workers(session, INTERACTIVE_QUEUE))

    processes, report = Processes(database), dict[str, Any](name="explorer")
    processes.environment.pop("OMP_NUM_THREADS", None)  # the worker chooses its threads itself
    try:
        processes.start("worker", "--interactive")
        _, address = processes.serve("serve")
        wait_for(has_worker)
        with httpx2.Client(base_url=address, timeout=_TIMEOUT_SECONDS) as client:
            for name, spec in specs.items():
                world = require(spec.world, TokenWorld)
                report[name] = _walk(client, run_ids[name], world, rounds or 3)
    finally:
        processes.kill()
        database.engine.dispose()
    return report
