"""Injects faults into real processes, and checks that runs end as undisturbed ones do.

Each fault is a function that launches a run, disturbs it and returns its id. Its argument `share`
says how far the run gets first (see `Lab.under_way`).
"""

import os
import signal
import sqlite3
import tempfile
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
from benchmarks.fault_lab import LEASE, PARITY, Job, Lab
from benchmarks.servers import Server, wait_for
from evaluation.specs import RunSpec
from store import uploads
from store.archives import backups
from store.database import Database
from store.migrating import migrate
from store.runs import launching, lifecycle
from store.settings import Settings
from store.tables import CANCELLED, FAILED, QUEUED, RUNNING, SUCCEEDED, Run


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
    """Suspends the worker, and resumes it while a second worker has taken over its run.

    There is no takeover if the worker was suspended while it held SQLite's lock.
    """
    run_id, rival = lab.under_way(share), threading.Thread(target=lab.work_here)
    os.killpg(lab.worker.pid, signal.SIGSTOP)
    with suppress(TimeoutError):
        wait_for(lambda: lab.run(run_id).status != RUNNING, 4 * LEASE)
        rival.start()
        lab.until(run_id, lambda run: run.attempt > 1)
    os.killpg(lab.worker.pid, signal.SIGCONT)
    if rival.ident:
        rival.join()
    return run_id


def lose_broker_data(lab: Lab, share: float) -> str:
    """Makes the broker lose messages, from before the launch until `share` seconds after it."""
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
    """Stops Postgres, or keeps SQLite locked, for longer than a lease."""
    run_id = lab.under_way(share)
    if lab.postgres:
        lab.postgres.stop()
        lab.gate.open()
        time.sleep(LEASE + 1)
        lab.postgres.start()
    else:
        with lab.database.write() as session:
            session.execute(select(1))
            lab.gate.open()
            time.sleep(LEASE + 1)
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
    log = lab.log(run.id)
    assert run.status == FAILED and "Continuing without this checkpoint" in log, log
    assert "the best on dev" in log, "a checkpoint's failure ended the training"
    return lab.retried(run.id, FAILED, "storage failed")


@contextmanager
def _unable_to_write(*processes: psutil.Process) -> Iterator[None]:
    """Simulates a full disk by limiting the processes' files to 0 bytes."""
    usual = psutil.Process().rlimit(psutil.RLIMIT_FSIZE)
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    try:
        yield
    finally:
        for process in (member for p in processes for member in _with_children(p.pid)):
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, usual)


def _with_children(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def fill_disk(lab: Lab, share: float) -> str:
    """Makes the storage, SQLite and the embedded broker unwritable for longer than a lease."""
    run_id = lab.under_way(share)
    with _unable_to_write(*_with_children(lab.worker.pid), *_with_children(lab.web.pid)):
        lab.gate.open()
        api = f"{lab.address}/api/v1"
        refused = [httpx2.post(f"{api}/uploads", files={"file": PARITY}, timeout=60)]
        if lab.postgres:
            lab.ended(run_id)
        else:
            refused.append(httpx2.post(f"{api}/runs", json=lab.spec, timeout=60))
            time.sleep(LEASE + 1)
    for response in refused:
        assert response.status_code == 503 and "is full" in response.text, response.text
    return lab.retried(run_id, FAILED, "is full")


def back_up(lab: Lab, share: float) -> str:
    """Backs up during a run. The restored lab must keep all finished runs and finish this one."""
    run_id = lab.under_way(share)
    with tempfile.TemporaryDirectory() as name:
        lab.gate.open()
        backups.back_up(lab.database, path := Path(name, "lab.zip"))
        settings = Settings(home=Path(name, "home"), database_url=None, storage_url=None)
        migrate(restored := Database(settings))
        backups.restore(restored, path)
        lab.work_here(restored)
        with restored.read() as session:
            finished = session.scalars(select(Run.id).filter_by(status=SUCCEEDED)).all()
        assert run_id in finished, "the restored run did not finish"
        for other in set(finished) - {run_id}:
            assert lab.outcome(other, restored) == lab.outcome(other), "a finished run differs"
        assert lab.outcome(run_id, restored) == lab.expected, "the restored run's results differ"
        restored.engine.dispose()
    return run_id


def hang(lab: Lab, share: float) -> str:
    """Makes the job hang, by replacing its world's file with a pipe that nobody writes to."""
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
    lab.new_worker()  # A new worker still has to import torch.
    return cancel_working(lab, 0)


def cancel_working(lab: Lab, share: float) -> str:
    run_id = lab.under_way(share)
    lab.post(f"/runs/{run_id}/cancel")
    lab.until(run_id, lambda run: run.status == CANCELLED)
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
        cancel_waiting, cancel_loading, cancel_working, double_click, fill_disk, back_up,
    )
}  # fmt: skip


def survive(lab: Lab, fault: str, share: float) -> Run:
    """Injects the fault. Raises if the run is lost, stuck, or differs from an undisturbed one."""
    try:
        run = lab.ended(FAULTS[fault](lab, share))
    finally:
        lab.gate.open()  # A held run would keep the worker from all later ones.
    assert run.status == SUCCEEDED, run.error
    assert lab.outcome(run.id) == lab.expected, "its results differ"
    return run


@contextmanager
def opened(
    folder: Path, job: Job, postgres: Server | None = None, redis: Server | None = None
) -> Iterator[Lab]:
    lab = Lab(folder, job, postgres, redis)
    try:
        yield lab
    finally:
        lab.processes.kill()
        lab.database.engine.dispose()


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """Injects half of the faults into the embedded stack, and half into Postgres and Redis.

    Both stacks run at once, because they mostly wait.
    """
    job = Job(steps=300, blocks=24, waits_for_fault=False)
    count, injected, lost, repeated = rounds or 100, Counter[str](), list[str](), list[str]()

    def inject(lab: Lab, stack: str, numbers: range) -> None:
        for random in map(Random, numbers):
            fault, share = random.choice(list(FAULTS)), round(random.uniform(0, 1.5), 2)
            name, injected[fault] = f"{stack}: {fault} at {share}", injected[fault] + 1
            try:
                repeated.extend([name] * (survive(lab, fault, share).attempt > 1))
                print(name, flush=True)
            except Exception as error:
                lost.append(f"{name}: {error!r}")
                print(f"LOST {lost[-1]}", flush=True)

    with (
        servers.postgres() as postgres,
        servers.redis_server() as redis,
        opened(folder / "embedded", job) as embedded,
        opened(folder / "servers", job, postgres, redis) as shared,
        ThreadPoolExecutor(2) as pool,
    ):
        halves = range(0, count, 2), range(1, count, 2)
        list(pool.map(inject, (embedded, shared), ("embedded", "postgres"), halves))
    report = {"name": "faults", "faults": count, "by_kind": injected}
    return report | {"needed_another_attempt": len(repeated), "losses": lost, "lost": len(lost)}
