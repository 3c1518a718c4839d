"""Faults with real worker processes."""

import os
import signal
from contextlib import ExitStack, contextmanager
from functools import cache

import psutil
import pytest
from sqlalchemy import update

from benchmarks import faults, servers
from benchmarks.fault_gate import Gate
from benchmarks.fault_lab import Job
from benchmarks.servers import wait_for
from store import queries
from store.columns import Now
from store.tables import Run
from tests.fixtures.labs import launch, stored, stored_items, work
from tests.fixtures.servers import started

JOB = Job(steps=40, blocks=4, waits_for_fault=True)


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """A function that gives a stack's lab, which is started once."""
    with ExitStack() as stack:

        @cache
        def lab_on(name):
            wanted = (servers.postgres, servers.redis_server) if name == "postgres" else ()
            own = [stack.enter_context(contextmanager(started)(server)) for server in wanted]
            folder = tmp_path_factory.mktemp("faults")
            return stack.enter_context(faults.opened(folder, JOB, *own))

        yield lab_on


@pytest.fixture
def lab(request, labs):
    return labs(request.param)


# These leave the attempt as it is. All others must really have broken it off.
UNNOTICED = {"kill_web_server", "lose_broker_data", "cancel_waiting", "double_click", "back_up"}
# Whether these break it off depends on the stack, and on the instant at which they strike.
EITHER = {"kill_worker_but_not_its_child", "freeze_worker", "lose_database", "fill_disk"}
# After these, the training goes on from a checkpoint.
RESUMED = {"kill_pool_child", "kill_worker", "terminate_worker", "cancel_working"}


# Each of these starts a worker anew or is slow otherwise, so it strikes only one stack.
ONLY_ON = dict.fromkeys(("kill_pool_child", "terminate_worker", "hang", "fill_disk"), "embedded")
ONLY_ON |= dict.fromkeys(
    ("kill_worker", "kill_worker_but_not_its_child", "cancel_loading", "back_up"), "postgres"
)


def on_stacks(cases):
    return pytest.mark.parametrize(("lab", "fault"), cases, indirect=["lab"])


# This fault may leave a worker that has yet to import torch, which can outlast a lease on a busy
# machine. So it goes just before the fault that replaces the worker anyway.
ORDER = [fault for fault in faults.FAULTS if fault != "kill_worker_but_not_its_child"]
ORDER.insert(ORDER.index("cancel_loading"), "kill_worker_but_not_its_child")


@on_stacks([(s, f) for s in ("embedded", "postgres") for f in ORDER if ONLY_ON.get(f, s) == s])
def test_a_fault_in_training_changes_no_result(lab, fault):
    if fault == "fill_disk" and not hasattr(psutil, "RLIMIT_FSIZE"):
        pytest.skip("this system cannot limit the files of another process")
    run = faults.survive(lab, fault, share=0.5)
    assert fault in EITHER or (run.attempt == 1) == (fault in UNNOTICED)
    assert fault not in RESUMED or "Resuming after step" in lab.log(run.id)


@on_stacks([("postgres", "kill_pool_child"), ("postgres", "cancel_working")])
def test_a_fault_among_the_items_changes_no_result(lab, fault):
    run = faults.survive(lab, fault, share=1.5)
    assert run.attempt > 1 and "2 of 4 to do" in lab.log(run.id)


@on_stacks([("postgres", "cancel_waiting")])
def test_the_faults_would_notice_a_result_that_differs(lab, fault, monkeypatch):
    monkeypatch.setitem(lab.spec, "seed", 1)
    with pytest.raises(AssertionError, match="results differ"):
        faults.survive(lab, fault, 0)


def log(database, run_id):
    with database.read() as session:
        return [line.message for line in queries.log_lines(session, run_id)]


def test_a_killed_workers_run_keeps_its_items_and_computes_only_the_rest(
    with_models, processes, tmp_path
):
    database, model = processes.database, with_models | {"batch_size": 1, "max_new_tokens": 8}
    gate = Gate(tmp_path / "gate")
    gate.close_at(7)
    processes.environment |= gate.environment | {"WORLDLAB_LEASE_SECONDS": "3"}
    processes.serve("serve")
    run_id = launch(database, model=model, n=20)
    # A short lease could lapse while torch is imported, so it is shortened only after the kill.
    worker = processes.start("worker", lease_seconds=600)
    wait_for(lambda: stored(database, run_id).done >= 7)
    processes.kill(worker)
    with database.write() as session:
        session.execute(update(Run).values(lease_until=Now() + 1))
    wait_for(lambda: stored(database, run_id).status == "queued")
    saved = len(stored_items(database, run_id))
    assert stored(database, run_id).done == saved < 20 == stored(database, run_id).total

    undisturbed = launch(database, model=model, n=20)
    work(database)
    assert f"Accuracy: {20 - saved} of 20 to do" in log(database, run_id)
    resumed, expected = (
        [(i.id, i.output) for i in stored_items(database, r)] for r in (run_id, undisturbed)
    )
    assert resumed == expected and stored(database, run_id).attempt == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_lab_checkpoints_training_and_leaves_no_process(stop, with_models, processes):
    database = processes.database
    lab, _ = processes.serve()
    run_id = launch(
        database, model=with_models, method={"kind": "lora", "steps": 10**6, "samples": 8}
    )
    wait_for(lambda: stored(database, run_id).done > 1)
    family = psutil.Process(lab.pid).children(recursive=True)
    os.killpg(lab.pid, stop)  # as Ctrl-C and service managers do
    assert lab.wait(60) == 0
    run = stored(database, run_id)
    assert (run.status, run.crashes, list(run.files)) == ("queued", 0, ["checkpoint-of-training"])
    assert len(family) >= 4  # two workers, each with a pool child
    wait_for(
        lambda: all(not each.is_running() or each.status() == "zombie" for each in family),
        ignoring=psutil.NoSuchProcess,
    )


def test_a_run_past_the_memory_limit_fails_and_the_worker_goes_on(with_models, processes):
    database = processes.database
    processes.environment["WORLDLAB_MEMORY_LIMIT_GB"] = "0.2"  # torch alone needs more
    greedy, modest = launch(database, model=with_models), launch(database)
    processes.start("worker")
    wait_for(lambda: stored(database, modest).status == "succeeded")
    assert "Out of memory" in stored(database, greedy).error
