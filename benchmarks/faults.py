"""Faults with real processes. After each, a run must end exactly as an undisturbed one does."""

import os
import signal
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

import httpx2
import psutil
from sqlalchemy import func, select

from benchmarks import servers
from benchmarks.processes import Processes
from benchmarks.servers import Server, wait_for
from evaluation.kinds import kept_folder
from evaluation.specs import RunSpec
from store import launching, lifecycle, queries, uploads
from store.database import OUTAGES, Database
from store.files import RunFiles
from store.migrating import migrate
from store.settings import Settings
from store.tables import ACTIVE, CANCELLED, FAILED, QUEUED, RUNNING, SUCCEEDED, Run
from workers import runner

_LEASE = 3
_STEPS, _BLOCKS = 300, 24
_ONE_IN_PROCESS = threading.Lock()
_PARITY = b"0 0 0\n0 1 1\n1 1 0\n1 0 1\n0"


class Lab:
    """A web server and a worker, with the outcome that every run of theirs must have."""

    def __init__(self, folder: Path, postgres: Server | None, redis: Server | None) -> None:
        self.postgres, self.redis = postgres, redis
        settings = Settings(
            home=folder / "home",
            database_url=postgres and servers.new_database(postgres),
            broker_url=redis and redis.url,
            storage_url=None,
            lease_seconds=_LEASE,
            checkpoint_seconds=0.3,
        )
        self.database = Database(settings)
        migrate(self.database)
        self.upload = uploads.save(settings, _PARITY)
        self.spec = {
            "world": {"kind": "automaton", "file": self.upload, "length": 12},
            "model": {"kind": "scratch", "architecture": "lstm", "size": "tiny"},
            "method": {"kind": "pretrain", "steps": _STEPS, "batch_size": 8, "samples": 500},
            "diagnostics": [{"kind": "next_token", "n": 50 * _BLOCKS}],
        }
        [undisturbed] = launching.launch(self.database, RunSpec.model_validate(self.spec))
        self.work_here()
        self.expected = self.outcome(undisturbed.id)
        self.processes = Processes(self.database)
        self.worker = self.processes.start("worker")
        self.web, self.address = self.processes.serve("serve")

    def work_here(self) -> None:
        with _ONE_IN_PROCESS:  # torch's random state is shared
            runner.drain(self.database, "rival", threading.Event())

    def run(self, run_id: str) -> Run:
        with self.database.read() as session:
            return session.scalars(select(Run).filter_by(id=run_id)).one()

    def outcome(self, run_id: str) -> object:
        run = self.run(run_id)
        weights = kept_folder(RunFiles(self.database.settings, run.id, run.files), "weights")
        with self.database.read() as session:
            items = queries.items(session, run.id, {}, 0, 10**6)
            metrics = queries.metrics(session, [run])[run.id]
        return (
            [(item.id, item.output, item.score) for item in items],
            [(m.name, m.labels, m.value, m.low, m.high, m.n) for m in metrics],
            (weights / "model.safetensors").read_bytes(),
        )

    def post(self, path: str, **options: Any) -> Any:
        def answer() -> Any:
            response = httpx2.post(f"{self.address}/api/v1{path}", timeout=60, **options)
            return response.status_code != 503 and response.raise_for_status().json()

        return wait_for(answer)

    def launch(self) -> str:
        return str(self.post("/runs", json=self.spec)["id"])

    def until(self, run_id: str, condition: Callable[[Run], object]) -> Run:
        """Or until the run has ended, so that a fault that comes too late still ends."""

        def reached() -> Run | None:
            run = self.run(run_id)
            return run if condition(run) or run.status not in ACTIVE else None

        run = wait_for(reached, ignoring=OUTAGES)
        assert run
        return run

    def under_way(self, share: float) -> str:
        """Launches, and waits for this share of the training or, from 1 to 2, of the tests."""
        run_id, done = self.launch(), min(share, 1) * _STEPS + max(share - 1, 0) * _BLOCKS
        self.until(run_id, lambda run: run.status == RUNNING and run.done >= int(done))
        return run_id

    def ended(self, run_id: str) -> Run:
        return self.until(run_id, lambda _: False)

    def new_worker(self, **settings: Any) -> None:
        self.processes.kill(self.worker)
        self.worker = self.processes.start("worker", **settings)

    def retried(self, run_id: str, status: str, reason: str = "") -> str:
        run = self.ended(run_id)
        if run.status != SUCCEEDED:
            assert run.status == status and reason in (run.error or ""), (run.status, run.error)
            self.post(f"/runs/{run_id}/retry")
        return run_id


def kill_pool_child(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    children = psutil.Process(lab.worker.pid).children()
    max(children, key=lambda child: child.memory_info().rss).kill()  # not the resource tracker
    return run_id


def kill_worker(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    lab.new_worker()
    return run_id


def kill_worker_but_not_its_child(lab: Lab, share: float) -> str:
    run_id, old = lab.under_way(share), lab.worker
    old.kill()
    lab.worker = lab.processes.start("worker")
    lab.ended(run_id)
    lab.processes.kill(old)
    return run_id


def kill_web_server(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    lab.processes.kill(lab.web)
    lab.web, lab.address = lab.processes.serve("serve")
    return run_id


def terminate_worker(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    os.killpg(lab.worker.pid, signal.SIGTERM)
    assert lab.worker.wait(60) == 0
    run = lab.run(run_id)
    assert run.status == SUCCEEDED or (run.status, run.crashes) == (QUEUED, 0)
    assert run.files or not run.done, "no checkpoint was saved"
    lab.new_worker()
    return run_id


def freeze_worker(lab: Lab, share: float) -> str:
    """It thaws while a rival works on its run, unless it froze holding SQLite's lock."""
    run_id, rival = lab.under_way(share), threading.Thread(target=lab.work_here)
    os.killpg(lab.worker.pid, signal.SIGSTOP)
    with suppress(TimeoutError):
        wait_for(lambda: lab.run(run_id).status != RUNNING, 4 * _LEASE)
        rival.start()
        lab.until(run_id, lambda run: run.attempt > 1)
    os.killpg(lab.worker.pid, signal.SIGCONT)
    if rival.ident:
        rival.join()
    return run_id


def lose_broker_data(lab: Lab, share: float) -> str:
    """From before the launch until some time after, so that the first messages are lost."""
    if lab.redis:
        lab.redis.stop()
        run_id = lab.launch()
        time.sleep(share)
        lab.redis.start()
        return run_id
    with closing(sqlite3.connect(lab.database.settings.home / "broker.db", timeout=30)) as broker:
        with broker:
            broker.execute(
                "CREATE TRIGGER lossy AFTER INSERT ON kombu_message "
                "BEGIN DELETE FROM kombu_message; END"
            )
        run_id = lab.launch()
        time.sleep(share)
        with broker:
            broker.execute("DROP TRIGGER lossy")
    return run_id


def lose_database(lab: Lab, share: float) -> str:
    """For longer than a lease: Postgres restarts, or SQLite stays locked."""
    run_id = lab.under_way(share)
    if lab.postgres:
        lab.postgres.stop()
        time.sleep(_LEASE + 1)
        lab.postgres.start()
    else:
        with lab.database.write() as session:
            session.execute(select(1))
            time.sleep(_LEASE + 1)
    return run_id


@contextmanager
def _replaced(path: Path, make: Callable[[Path], object]) -> Iterator[None]:
    aside = path.rename(path.with_name("aside"))
    make(path)
    try:
        yield
    finally:
        path.unlink()
        aside.rename(path)


def fail_to_store(lab: Lab, share: float) -> str:
    with _replaced(lab.database.settings.home / "runs", Path.touch):
        run = lab.ended(lab.launch())
    assert run.status == FAILED and run.done >= _STEPS // 2, "a checkpoint's failure ended it"
    return lab.retried(run.id, FAILED, "storage failed")


def hang(lab: Lab, share: float) -> str:
    """The job opens its world's file, which has become a pipe that nobody writes to."""
    lab.processes.kill(lab.worker)
    run_id = lab.launch()
    with _replaced(lab.database.settings.home / uploads.FOLDER / lab.upload, os.mkfifo):
        lab.worker = lab.processes.start("worker", stall_seconds=2)
        assert lab.ended(run_id).status == FAILED
    lab.new_worker()
    return lab.retried(run_id, FAILED, "no progress")


def cancel_waiting(lab: Lab, share: float) -> str:
    with lab.database.write() as session:
        run_id = launching.launch_run(session, RunSpec.model_validate(lab.spec)).id
        lifecycle.cancel(session, run_id)
    return lab.retried(run_id, CANCELLED)


def cancel_loading(lab: Lab, share: float) -> str:
    lab.new_worker()  # which has yet to import torch
    return cancel_working(lab, 0)


def cancel_working(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    lab.post(f"/runs/{run_id}/cancel")
    return lab.retried(run_id, CANCELLED)


def double_click(lab: Lab, share: float) -> str:
    def count() -> int:
        with lab.database.read() as session:
            return session.scalar(select(func.count(Run.number))) or 0

    before = count()
    click = {"json": lab.spec, "headers": {"Idempotency-Key": f"click-{before}"}}
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: lab.post("/runs", **click)["id"], range(2))
    assert first == second and count() == before + 1
    return str(first)


FAULTS = {
    fault.__name__: fault
    for fault in (
        kill_pool_child, kill_worker, kill_worker_but_not_its_child, kill_web_server,
        terminate_worker, freeze_worker, lose_broker_data, lose_database, fail_to_store, hang,
        cancel_waiting, cancel_loading, cancel_working, double_click,
    )
}  # fmt: skip


def survive(lab: Lab, fault: str, share: float) -> Run:
    """Raises if the run is lost, stuck, or differs from an undisturbed one in any way."""
    run = lab.ended(FAULTS[fault](lab, share))
    assert run.status == SUCCEEDED, run.error
    assert lab.outcome(run.id) == lab.expected, "its results differ"
    return run


@contextmanager
def opened(
    folder: Path, postgres: Server | None = None, redis: Server | None = None
) -> Iterator[Lab]:
    lab = Lab(folder, postgres, redis)
    try:
        yield lab
    finally:
        lab.processes.kill()
        lab.database.engine.dispose()


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """Half of the faults strike each stack. Both stacks run at once, as they mostly wait."""
    os.environ["OMP_NUM_THREADS"] = "1"  # in every process, so that rounding is the same
    count, struck, lost, repeated = rounds or 100, Counter[str](), list[str](), list[str]()

    def strike(lab: Lab, stack: str, numbers: range) -> None:
        for random in map(Random, numbers):
            fault, share = random.choice(list(FAULTS)), round(random.uniform(0, 1.5), 2)
            name, struck[fault] = f"{stack}: {fault} at {share}", struck[fault] + 1
            try:
                repeated.extend([name] * (survive(lab, fault, share).attempt > 1))
                print(name, flush=True)
            except Exception as error:
                lost.append(f"{name}: {error!r}")
                print(f"LOST {lost[-1]}", flush=True)

    with (
        servers.postgres() as postgres,
        servers.redis_server() as redis,
        opened(folder / "embedded") as embedded,
        opened(folder / "servers", postgres, redis) as shared,
        ThreadPoolExecutor(2) as pool,
    ):
        halves = range(0, count, 2), range(1, count, 2)
        list(pool.map(strike, (embedded, shared), ("embedded", "postgres"), halves))
    report = {"name": "faults", "faults": count, "by_kind": struck}
    return report | {"needed_another_attempt": len(repeated), "losses": lost, "lost": len(lost)}
