"""One hard request slows nobody else."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import psutil
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, text

from app.api import worlds as worlds_api
from app.lab import Reader, TheLab
from app.pool import processes, readers, split_jobs
from app.pool.lanes import SCENES, Lane, Pool
from app.pool.processes import Busy, OverLimit
from app.web import create_app
from benchmarks import hard_requests, requests
from benchmarks.hard_requests import CROWDED, scene
from benchmarks.servers import wait_for
from evaluation.diagnostics.maps.routes import Routes
from evaluation.results import Item
from evaluation.specs import RunSpec, StudySpec
from simulators.deadlines import OutOfTime, time_limit
from simulators.kinds import UserError
from simulators.point_mass import sampling
from simulators.point_mass.world import PointMass
from store import uploads
from store.runs import housekeeping, launching, lifecycle, planning
from tests.fixtures.labs import SIMPLE, launch, spec, stored, work

LANE = Lane("test", processes=1, seconds=60, places=0)


def test_a_job_runs_in_another_process_that_ends_at_its_deadline(real_pool, tmp_path):
    (tmp_path / "app.py").write_text("raise SystemExit('the working directory was imported')")
    pid = real_pool.run(LANE, os.getpid)
    assert pid != os.getpid()
    with pytest.raises(UserError, match="no upload has this id"):
        real_pool.run(LANE, uploads.read, None, "none")
    assert real_pool.run(LANE, os.getpid) == pid
    for module in ("app.pages.launching.preview", "app.pool.bundle_jobs", "app.offline"):
        real_pool.run(LANE, exec, f"import sys, {module}; assert 'torch' not in sys.modules", {})
    with pytest.raises(OverLimit, match=r"limit of 0\.1 seconds"):
        real_pool.run(Lane("brief", processes=1, seconds=0.1), time.sleep, 60)
    assert not psutil.pid_exists(pid)


@pytest.fixture
def bare_processes(monkeypatch):
    """They start at once, as they skip the initialiser's imports."""
    start = subprocess.Popen
    script = "import app.pool.__main__ as m, sys; m.initialise = int; "
    script += "m._serve(m.Connection(int(sys.argv[1])))"

    def popen(command, **options):
        return start([sys.executable, "-P", "-c", script, command[-1]], **options)

    monkeypatch.setattr(subprocess, "Popen", popen)


def test_the_pool_outlives_a_job_that_takes_too_much_memory_or_dies(
    real_pool, bare_processes, monkeypatch
):
    monkeypatch.setattr(processes, "MAX_MEMORY_MB", 60)
    with pytest.raises(OverLimit, match="limit of 60 MB"):
        real_pool.run(LANE, exec, "import time; held = b'x' * 10**8; time.sleep(60)", {})
    with pytest.raises(Busy, match="ended"):
        real_pool.run(LANE, os._exit, 1)
    idle = psutil.Process(real_pool.run(LANE, os.getpid))
    idle.kill()
    wait_for(lambda: idle.status() == psutil.STATUS_ZOMBIE and idle.num_threads() == 1)
    last = real_pool.run(LANE, os.getpid)
    real_pool.close()
    assert not psutil.pid_exists(idle.pid) and not psutil.pid_exists(last)
    with pytest.raises(Busy, match="stopping"):
        real_pool.run(LANE, os.getpid)


def test_a_slow_start_is_not_blamed_on_the_request(real_pool, bare_processes, monkeypatch):
    monkeypatch.setattr(processes, "_START_SECONDS", 0)
    with pytest.raises(Busy, match="too busy"):
        real_pool.run(LANE, os.getpid)
    assert not real_pool._idle and not real_pool._working


def test_processes_start_on_demand_and_small_scenes_keep_one_spare(real_pool, bare_processes):
    assert not real_pool._idle
    first = real_pool.run(LANE, os.getpid)
    assert len(real_pool._idle) == 1
    assert real_pool.run(SCENES, os.getpid) == real_pool.run(SCENES, os.getpid) == first
    assert len(real_pool._idle) == 2


def test_a_working_process_ends_with_its_parent(bare_processes):
    process = processes.Process()
    process._channel.recv_bytes()
    process._channel.send_bytes(pickle.dumps(partial(time.sleep, 600)))
    process._child.stdin.close()  # as the system does when the parent is killed
    assert process._child.wait(60) == 0
    process.end()


def test_a_full_lane_answers_503_and_leaves_the_others_free(client, monkeypatch):
    monkeypatch.setattr(worlds_api, "DOWNLOADS", LANE)
    with client.app.state.lab.pool._turn(LANE):
        refused = client.post("/api/v1/simulate", json=scene(17, 1))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
        assert len(client.post("/api/v1/simulate", json=scene(3, 5)).json()["frames"]) == 6
    assert client.post("/api/v1/simulate", json=scene(17, 1)).status_code == 200


def test_a_job_waits_for_its_turn_but_not_for_ever():
    pool, lane = Pool(), Lane("patient", processes=1, seconds=1, places=1, wait_seconds=60)
    with ThreadPoolExecutor() as threads:
        with pool._turn(lane):
            waiting = threads.submit(pool.run, lane, abs, -1)
            wait_for(lambda: len(pool._queues[lane]) == 2)
            with pytest.raises(Busy):
                pool.run(lane, abs, -2)
            assert not waiting.done()
        assert waiting.result() == 1
    hasty = Lane("hasty", processes=1, seconds=1, wait_seconds=0.01)
    with pool._turn(hasty), pytest.raises(Busy):
        pool.run(hasty, abs, -1)
    assert pool.run(hasty, abs, -1) == 1


def test_120_reads_at_once_all_succeed(database):
    path = f"/api/v1/runs/{launch(database)}/items"
    together = threading.Barrier(120)

    def read(_):
        together.wait()
        return client.get(path).status_code

    with TestClient(create_app(database), "http://localhost") as client:
        client.get(path)
        with ThreadPoolExecutor(120) as threads:
            assert list(threads.map(read, range(120))) == [200] * 120


def test_a_read_that_gets_no_turn_is_told_to_come_back(sqlite_database, monkeypatch):
    monkeypatch.setattr(readers, "MAX_READERS", 0)
    monkeypatch.setattr(readers, "WAIT_SECONDS", 0.01)
    response = TestClient(create_app(sqlite_database), "http://localhost").get("/api/v1/runs")
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")


def test_the_tests_notice_slow_work_in_a_request(client, slow_work):
    @client.app.get("/planted")
    def planted(session: Reader, lab: TheLab):
        PointMass().opened(bytes)
        session.execute(text("SELECT 1"))
        PointMass().opened(bytes)
        lab.pool.run(LANE, abs, 1)  # which hands the Reader's connection back first
        with lab.database.read() as other:
            other.execute(text("SELECT 1"))
            lab.pool.run(LANE, abs, 1)

    client.get("/planted")
    assert slow_work == [
        "/planted opens a world outside the pool",
        "/planted opens a world while it holds a connection",
        "/planted uses the pool while it holds a connection",
    ]
    slow_work.clear()


def test_a_search_that_runs_out_of_time_refuses_nothing(client, sqlite_database, monkeypatch):
    monkeypatch.setattr(planning, "SEARCH_SECONDS", 0.01)
    crowded = client.post("/api/v1/runs", json={"world": CROWDED, "model": "oracle"})
    assert crowded.status_code == 201
    client.post(f"/api/v1/runs/{crowded.json()['id']}/cancel")

    hopeless = spec(splits="ood_col", world=SIMPLE | {"position": 1e6})
    run_id = client.post("/api/v1/runs", json=hopeless).json()["id"]
    monkeypatch.setattr(sampling, "_MAX_DRAWS", 10)
    work(sqlite_database)
    assert "found no scene for the split ood_col" in stored(sqlite_database, run_id).error
    monkeypatch.setattr(planning, "SEARCH_SECONDS", 60)
    assert "splits: found no scene" in client.post("/api/v1/runs", json=hopeless).text


def test_long_crowded_scenes_without_longer_ones_are_refused_unsearched(client, monkeypatch):
    monkeypatch.delattr(Pool, "run")
    world = {name: value for name, value in CROWDED.items() if name != "ood_steps"}
    refused = client.post("/api/v1/runs", json={"world": world, "model": "oracle"})
    assert refused.status_code == 422 and "ood_steps: must start above 150" in refused.text


def test_a_search_that_was_cut_short_leaves_the_item_as_it_is():
    world = PointMass(position=7.25)
    with time_limit(0), pytest.raises(OutOfTime):
        world.question_at("id", 0)
    with time_limit(60):
        limited = world.question_at("id", 0)
    assert limited == sys.modules[PointMass.__module__]._question.__wrapped__(world, "id", 0)


def test_a_study_takes_as_few_statements_as_one_run(database):
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))

    def count(seeds):
        statements.clear()
        grid = {"world": SIMPLE, "models": ["oracle"], "seeds": seeds}
        runs = launching.launch(database, StudySpec(name="Seeds", grid=grid))
        assert [run.spec["seed"] for run in runs] == seeds
        return len(statements)

    assert count([0]) == count(list(range(50)))


def test_a_parent_that_goes_while_a_launch_is_planned_refuses_it(database):
    parent = launch(database)

    def planner(*arguments):
        plan = planning.plan(*arguments)
        with database.write() as session:
            lifecycle.cancel(session, parent)
        housekeeping.delete_run(database, parent)
        return plan

    child = RunSpec.model_validate(spec({"kind": "run", "id": parent}))
    with pytest.raises(UserError, match=r"model\.id: no run"):
        launching.launch(database, child, planner=planner)


def test_a_download_in_many_blocks_is_whole_even_if_its_lane_fills(client, monkeypatch):
    def download():
        return client.get("/api/v1/splits/id.jsonl", params={"world": json.dumps(SIMPLE), "n": 4})

    whole, calls, run = download().text, [], Pool.run

    def busy_once(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 2:
            raise Busy
        return run(*arguments, **options)

    monkeypatch.setattr(split_jobs, "_BLOCK_SECONDS", 0)
    monkeypatch.setattr(Pool, "run", busy_once)
    assert download().text == whole and len(whole.splitlines()) == 4 and len(calls) == 5


def test_a_picture_is_drawn_once_and_a_passing_fault_is_not_remembered(client, monkeypatch):
    pictures, run = client.app.state.lab.pictures, Pool.run
    world, other = (
        RunSpec.model_validate({"world": {"kind": "taxi", "size": size}, "model": "oracle"}).world
        for size in (4, 5)
    )
    faults = [Busy(), None, OverLimit()]

    def run_or_fail(*arguments):
        if fault := faults.pop(0):
            raise fault
        return run(*arguments)

    monkeypatch.setattr(Pool, "run", run_or_fail)
    assert pictures.of(world) is None
    assert pictures.of(world) == pictures.of(world) == json.loads(json.dumps(world.picture()))
    assert pictures.of(other) is None and pictures.of(other) is None and not faults


def test_a_page_goes_without_a_slow_picture_and_a_later_page_gets_it(client, monkeypatch):
    pictures, may_finish, calls = client.app.state.lab.pictures, threading.Event(), []
    world = RunSpec.model_validate({"world": "taxi", "model": "oracle"}).world
    item = Item("", "id", "", None, "", "other", 0)
    items = {name: (Routes(), replace(item, data={"given": name}), None) for name in "ab"}

    def sketches():
        return [explained.figure for explained in pictures.explanations(world, items).values()]

    def run_slowly(*arguments):
        calls.append(arguments)
        assert may_finish.wait(60)
        return '{"figure": "drawn"}'

    monkeypatch.setattr(Pool, "run", run_slowly)
    with monkeypatch.context() as impatient:
        impatient.setattr("app.pool.pictures.WAIT_SECONDS", 0.01)
        assert pictures.of(world) is None
        assert sketches() == [None, None]
    may_finish.set()
    assert pictures.of(world) == {"figure": "drawn"}
    assert sketches() == ["drawn", "drawn"] and len(calls) == 3


def test_the_benchmark_has_a_hard_request_for_every_route_with_a_body(client):
    routes, cases = requests.routes(client.app), hard_requests.cases(b"")
    with_body = {route for route, takes_body in routes.items() if takes_body}
    assert "POST /api/v1/runs" in with_body and with_body <= cases.keys() <= routes.keys()
