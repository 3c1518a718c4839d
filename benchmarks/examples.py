"""Times "Load example results" in fresh labs, from the click's request to the page that follows."""

import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx2
import psutil

from benchmarks.processes import Processes
from store.database import Database
from store.settings import Settings

_READING_SECONDS = 5
"""How long a newcomer reads the welcome page before clicking."""


def _processor_seconds(server: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (server, *server.children(True)))


def _load(home: Path) -> dict[str, float]:
    processes = Processes(Database(Settings(home=home, database_url=None, broker_url=None)))
    try:
        process, address = processes.serve("serve")
        server = psutil.Process(process.pid)
        with httpx2.Client(
            base_url=address, headers={"Accept": "text/html"}, timeout=120
        ) as client:
            client.get("/").raise_for_status()
            time.sleep(_READING_SECONDS)
            spent, start = _processor_seconds(server), time.perf_counter()
            response = client.post("/examples")
            imported = time.perf_counter()
            client.get(response.headers["location"]).raise_for_status()
            seconds = {"total": time.perf_counter() - start, "import": imported - start}
            return seconds | {"processor": _processor_seconds(server) - spent}
    finally:
        processes.kill()


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    times = [_load(folder / str(index)) for index in range(rounds or 3)]
    medians = {f"{part}_ms": round(1000 * median(t[part] for t in times)) for part in times[0]}
    return {"name": "examples", **medians}
