"""Sends every route its most expensive input, while another client reads the home page."""

import io
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import httpx2
import psutil
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from sqlalchemy import update

from app.web import create_app
from benchmarks import hard_requests
from benchmarks.hard_requests import Case
from benchmarks.processes import Processes
from evaluation.specs import RunSpec, StudySpec
from evaluation.split_based import MAX_ITEMS
from store import shares
from store.archives import bundles
from store.database import Database
from store.files import RunFiles
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from store.tables import Run
from workers import runner

MEMORY_CAP_MB = 3000
_PAUSE_SECONDS = 0.05


def routes(app: FastAPI) -> dict[str, bool]:
    """Maps each method and path to whether it takes a body. Routes that delete come last."""
    takes_body = {
        f"{method} {route.path}": getattr(route, "body_field", None) is not None
        for route in iter_route_contexts(app.routes)
        for method in sorted(route.methods or ())
        if method != "HEAD"
    }
    order = sorted(takes_body, key=lambda name: ("delete" in name.lower(), "uploads" not in name))
    return {name: takes_body[name] for name in order}


def _give_weights(database: Database, run_id: str) -> None:
    with (
        RunFiles(database.settings, run_id, {}).new_folder("adapter", 1) as folder,
        (folder / "adapter_model.safetensors").open("wb") as file,
    ):
        file.truncate(hard_requests.WEIGHTS_MB * 10**6)
    with database.write() as session:
        session.execute(update(Run).filter_by(id=run_id).values(files={"adapter": folder.name}))


def _fill(database: Database) -> dict[str, str]:
    """Fills the lab with the largest runs and studies, and returns the ids that paths need."""

    def study(**grid: Any) -> Any:
        return launching.launch(database, StudySpec.model_validate({"name": "Study", "grid": grid}))

    world = {"kind": "point_mass", "preset": "simple", "objects": 1, "steps": 2}
    largest = {"kind": "accuracy", "n": MAX_ITEMS, "splits": "id"}
    first, second = study(world=world, models=["oracle", "baseline"], diagnostics=largest)
    [small] = study(world="weights", models=["oracle"])
    [explored] = study(
        world=hard_requests.LARGEST_CITY | {"routes": "random_walks"},
        models=["oracle"],
        diagnostics={"kind": "next_token", "n": 2},
    )
    runner.drain(database, "benchmark", threading.Event())
    _give_weights(database, small.id)
    models = [{"kind": "hf", "name": f"lab/model-{n}"} for n in range(100)]
    methods = [{"kind": "lora", "samples": 100 * n} for n in range(1, 21)]
    many = study(world={"kind": "point_mass", "objects": 2}, models=models, methods=methods)
    in_city = RunSpec.model_validate({"world": hard_requests.LARGEST_CITY, "model": "oracle"})
    with database.write() as session:
        token = shares.create(session, study_id=first.study_id).token
        explored_token = shares.create(session, run_id=explored.id).token
    return {
        "run_id": first.id, "other_run_id": second.id, "small_id": small.id,
        "study_id": first.study_id, "large_study_id": many[0].study_id,
        "small_study_id": small.study_id,
        "explored_id": explored.id, "explored_token": explored_token,
        "city_key": launching.launch(database, in_city)[0].world_key,
        "token": token, "subjects": "studies", "key": first.study_id, "number": "1",
        "form": "csv", "split": "train", "name": "adapter", "prediction_id": "none",
    }  # fmt: skip


@dataclass
class _Watch:
    """Another user's response times, and the server's peak memory, during one request."""

    home_ms: list[float] = field(default_factory=list)
    scene_ms: list[float] = field(default_factory=list)
    web_mb: float = 0
    pool_mb: float = 0
    failures: int = 0


@contextmanager
def _watching(client: httpx2.Client, home: str, web: psutil.Process) -> Iterator[_Watch]:
    watch, stop = _Watch(), threading.Event()

    def repeat(times: list[float], method: str, path: str, body: Any) -> None:
        while not (times and stop.wait(_PAUSE_SECONDS)):
            start = time.perf_counter()
            watch.failures += not client.request(method, path, json=body).is_success
            times.append(1000 * (time.perf_counter() - start))

    def weigh() -> None:
        while not stop.wait(_PAUSE_SECONDS):
            with suppress(psutil.Error):
                watch.web_mb = max(watch.web_mb, web.memory_info().rss / 1e6)
                pool = sum(child.memory_info().rss for child in web.children())
                watch.pool_mb = max(watch.pool_mb, pool / 1e6)

    with ThreadPoolExecutor() as threads:
        tasks = [
            threads.submit(repeat, watch.home_ms, "GET", home, None),
            threads.submit(
                repeat, watch.scene_ms, "POST", "/api/v1/simulate", hard_requests.scene(3, 30)
            ),
            threads.submit(weigh),
        ]
        try:
            yield watch
        finally:
            stop.set()
    for task in tasks:
        task.result()


def _with_ids(value: Any, ids: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return ids.get(value[1:-1], value) if value.startswith("{") else value
    if isinstance(value, dict):
        return {name: _with_ids(part, ids) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_ids(part, ids) for part in value)
    return value


def _send(client: httpx2.Client, request: httpx2.Request, case: Case) -> int:
    """Sends the request, reads and discards the response, and returns its status."""
    response = client.send(request, stream=True)
    start = time.perf_counter()
    try:
        for _ in response.iter_raw():
            if case.read_seconds is not None and time.perf_counter() - start >= case.read_seconds:
                break
    finally:
        response.close()
    return response.status_code


def _measure(
    client: httpx2.Client, web: psutil.Process, route: str, case: Case, ids: Mapping[str, str]
) -> dict[str, Any]:
    method, path = route.split()
    path = path.format_map({**ids, **_with_ids(dict(case.path), ids)})
    request = client.build_request(method, path, **_with_ids(dict(case.arguments), ids))
    request.read()
    with (
        _watching(client, f"/?study={ids['small_study_id']}", web) as watch,
        ThreadPoolExecutor(case.at_once) as threads,
    ):
        start = time.perf_counter()
        statuses = set(threads.map(lambda _: _send(client, request, case), range(case.at_once)))
        seconds = time.perf_counter() - start
    is_expected = statuses == {case.status} if case.status else max(statuses) < 400
    name = f"{route} ({case.name})" if case.name else route
    print(
        f"{seconds:6.2f} s, home page {max(watch.home_ms):5.0f} ms, "
        f"small scene {max(watch.scene_ms):5.0f} ms, {watch.web_mb:4.0f} MB, "
        f"status {' '.join(map(str, statuses))}: {name}",
        flush=True,
    )
    is_sound = is_expected and not watch.failures
    return {"name": name, "seconds": seconds, "is_sound": is_sound, "case": case, "watch": watch}


def _summary(idle: _Watch, results: list[dict[str, Any]]) -> dict[str, Any]:
    # Many readers at once delay the home page by design, so that case is reported separately.
    [crowd] = (result for result in results if result["case"].at_once > 100)
    hard = [result for result in results if result is not crowd]
    slowest = max(hard, key=lambda result: result["seconds"])
    most_felt = max(hard, key=lambda result: max(result["watch"].home_ms))
    report: dict[str, Any] = {
        "requests": len(results),
        "unexpected": [result["name"] for result in results if not result["is_sound"]],
        "slowest": slowest["name"],
        "slowest_seconds": round(slowest["seconds"], 1),
        "most_felt": most_felt["name"],
        "120_reads_seconds": round(crowd["seconds"], 1),
    }
    for name in ("home_ms", "scene_ms"):
        times = [ms for result in hard for ms in getattr(result["watch"], name)]
        report[name] = {
            "idle": round(median(getattr(idle, name))),
            "p95": round(quantiles(times, n=20)[-1]),
            "worst": round(max(times)),
        }
    for name in ("web_mb", "pool_mb"):
        report[name] = round(max(getattr(result["watch"], name) for result in results))
    return report


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """Runs a single round, because the requests change the lab."""
    database = Database(Settings(home=folder / "home", database_url=None, broker_url=None))
    migrate(database)
    ids, bundle = _fill(database), io.BytesIO()
    bundles.write(database, ids["study_id"], bundle)
    cases, every_route = hard_requests.cases(bundle.getvalue()), routes(create_app(database))
    processes = Processes(database)
    try:
        server, address = processes.serve("serve")
        web = psutil.Process(server.pid)
        if hasattr(psutil, "RLIMIT_DATA"):  # later processes of the pool inherit it
            for process in (web, *web.children()):
                process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP_MB * 10**6,) * 2)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        with httpx2.Client(base_url=address, timeout=180, limits=limits) as client:
            with _watching(client, f"/?study={ids['small_study_id']}", web) as idle:
                time.sleep(3)
            results = [
                _measure(client, web, route, case, ids)
                for route in every_route
                for case in cases.get(route, [Case()])
            ]
    finally:
        processes.kill()
        database.engine.dispose()
    return {"name": "requests", "routes": len(every_route)} | _summary(idle, results)
