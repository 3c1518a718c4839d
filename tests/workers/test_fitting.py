import threading

import pytest

from simulators.kinds import UserError
from store.runs import lifecycle, roster
from store.runs.lifecycle import Device
from store.settings import Settings
from tests.fixtures.labs import launch, stored
from workers import capacity, runner

SMALL, LARGE = Device("cpu", 1e-4), Device("A GPU", 80)


def test_a_run_waits_for_a_worker_that_it_fits_and_says_why(client, sqlite_database, with_models):
    database = sqlite_database
    big, little = launch(database, model=with_models), launch(database)
    child = launch(database, model={"kind": "run", "id": big})

    def why(run_id):
        return client.get(f"/api/v1/runs/{run_id}").json()["waiting"]

    def report(name, device):
        with database.write() as session:
            roster.report(session, name, "runs", device, 60)
            session.flush()
            return roster.wakeups_needed(session)

    assert why(big).startswith("No worker is running")
    report("small", SMALL)
    runner.drain(database, "small", threading.Event(), SMALL)
    run = stored(database, big)
    assert (run.status, run.crashes, stored(database, little).status) == ("queued", 0, "succeeded")
    assert "no worker has that much" in why(big) and big in why(child) and why(little) is None
    assert (report("small", SMALL), report("large", LARGE)) == (0, 1)

    other = launch(database, model=with_models, seed=1)
    with database.write() as session:
        claim = lifecycle.claim(session, "large", 60, other)
    assert why(big) == "Every worker that it fits is busy."
    page = client.get("/workers").text
    assert all(text in page for text in ("A GPU", "80 GB", f"/runs/{other}", why(big)))
    runner.execute(database, claim, threading.Event(), LARGE)
    runner.drain(database, "large", threading.Event(), LARGE)
    run = stored(database, big)
    assert run.status == "succeeded"
    assert run.cpu_gb == pytest.approx(1.2 * 4 * run.provenance["parameters"] / 1e9)


def test_a_worker_asks_torch_for_its_device():
    with pytest.raises(UserError, match="cannot use cuda:99"):
        capacity.worker_device(Settings(device="cuda:99"))
    assert capacity.worker_device(Settings(device="cpu", memory_limit_gb=7)) == Device("cpu", 7)
