"""Faults with real worker processes."""

import os
import signal

import psutil
import pytest

from store import queries
from tests.fixtures.labs import launch, stored, stored_items, work
from tests.fixtures.servers import wait_for


def log(database, run_id):
    with database.read() as session:
        return [line.message for line in queries.log_lines(session, run_id)]


def test_a_killed_workers_run_is_queued_again_and_ends_as_if_undisturbed(with_models, stack):
    database, slow = stack.database, with_models | {"batch_size": 1, "max_new_tokens": 100}
    stack.environment["WORLDLAB_LEASE_SECONDS"] = "3"
    stack.serve("serve")
    worker = stack.start("worker")
    run_id = launch(database, model=slow, n=20)
    wait_for(lambda: stored(database, run_id).done >= 7)
    os.killpg(worker.pid, signal.SIGKILL)
    wait_for(lambda: stored(database, run_id).status == "queued")
    saved = len(stored_items(database, run_id))
    assert (stored(database, run_id).done, stored(database, run_id).total) == (
        saved,
        20,
    ) and saved < 20

    undisturbed = launch(database, model=slow, n=20)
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
