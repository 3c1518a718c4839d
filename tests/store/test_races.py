"""Every pair of users' changes, with the first held just before its commit."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import Engine, event, exists, func, select, text, update
from sqlalchemy.orm import aliased

from app.web import create_app
from evaluation.specs import RunSpec, StudySpec
from simulators.kinds import UserError
from store.archives import bundles
from store.runs import housekeeping, launching, planning
from store.runs.launching import Origin
from store.tables import CANCELLED, FAILED, QUEUED, SUCCEEDED, Run, Share, Study
from tests.fixtures.labs import stored

TESTED = {"world": "lattice", "diagnostics": {"kind": "next_token", "n": 5}}
TRAINED = TESTED | {"model": {"kind": "scratch", "size": "tiny"}, "method": "pretrain"}
CHANGES = (
    "launch",
    "cell",
    "archive",
    "retry",
    "cancel",
    "share",
    "share study",
    "import",
    "delete",
)
REFUSED_AFTER = {
    "launch": {"delete", "retry"},
    "retry": {"launch", "archive", "retry", "delete"},
    "cancel": {"launch"},
    "delete": set(CHANGES) - {"import"},
}


def on_top_of(run):
    return TESTED | {"model": {"kind": "run", "id": run.id}}


def new_study(database, status, size=1):
    entries = [TRAINED | {"seed": seed} for seed in range(size)]
    runs = launching.launch(database, StudySpec.model_validate({"name": "Raced", "runs": entries}))
    with database.write() as session:
        session.execute(update(Run).filter_by(study_id=runs[0].study_id).values(status=status))
    return runs


def exported(database):
    bundles.write(database, new_study(database, SUCCEEDED)[0].study_id, bundle := io.BytesIO())
    return bundle.getvalue()


def requests(client, run, bundle):
    cell = {"row": run.id, "column": run.id, "study": run.study_id}
    return {
        "launch": lambda: client.post("/api/v1/runs", json=on_top_of(run)),
        "cell": lambda: client.post("/cells", data=cell),
        "archive": lambda: client.post(f"/api/v1/runs/{run.id}/archive"),
        "retry": lambda: client.post(f"/api/v1/runs/{run.id}/retry"),
        "cancel": lambda: client.post(f"/api/v1/runs/{run.id}/cancel"),
        "share": lambda: client.post(f"/runs/{run.id}/share"),
        "share study": lambda: client.post(f"/studies/{run.study_id}/share"),
        "import": lambda: client.post("/api/v1/bundles", files={"file": bundle}),
        "delete": lambda: client.delete(f"/api/v1/runs/{run.id}"),
    }


def race(database, first, second):
    """Holds `first` before its commit until `second` has ended or waits for a lock."""
    held, released, wants_to_write = threading.Event(), threading.Event(), threading.Event()

    def hold(connection):
        if not held.is_set():
            held.set()
            released.wait(60)

    def watch(connection, cursor, statement, *_):
        if held.is_set() and statement == "BEGIN IMMEDIATE":
            wants_to_write.set()

    def is_waiting():
        if database.is_sqlite:
            return wants_to_write.is_set()
        with database.read() as session:
            return session.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    listeners = ("commit", hold), ("before_cursor_execute", watch)
    for listener in listeners:  # on every engine, since a job of the pool opens its own
        event.listen(Engine, *listener)
    with ThreadPoolExecutor(2) as pool:
        try:
            earlier = pool.submit(first)
            while not held.wait(0.005):
                assert not earlier.done(), earlier.result()
            later = pool.submit(second)
            while not (later.done() or is_waiting()):
                released.wait(0.005)
        finally:
            released.set()
    for listener in listeners:
        event.remove(Engine, *listener)
    return earlier.result(), later.result()


def broken(database):
    """Counts the rows that no order of the changes could have left."""
    parent = aliased(Run)
    is_stopped = parent.status.in_((FAILED, CANCELLED))
    queries = {
        "empty studies": select(Study.id).where(~exists().where(Run.study_id == Study.id)),
        "archived while queued": select(Run.id).where(Run.archived, Run.status == QUEUED),
        "waiting for ever": select(Run.id).where(
            Run.status == QUEUED, exists().where(parent.id == Run.parent_id, is_stopped)
        ),
        "second links": select(Share.run_id)
        .group_by(Share.run_id, Share.study_id)
        .having(func.count() > 1),
    }
    with database.read() as session:
        return [name for name, query in queries.items() if session.execute(query).first()]


def starting_status(first, second):
    """A status in which the first change takes effect and, where it can, the second too."""
    if first == "retry" or (second == "retry" and first not in ("launch", "cancel")):
        return FAILED
    if first == "cancel" or (second == "cancel" and first not in ("archive", "delete")):
        return QUEUED
    return SUCCEEDED


def test_each_pair_of_changes_happens_one_after_the_other(database):
    # Each change has a web server of its own, because one server lets imports take turns anyway.
    clients = [
        TestClient(create_app(database), "http://localhost", follow_redirects=False)
        for _ in range(2)
    ]
    bundle = exported(database)
    for pair in product(CHANGES, repeat=2):
        first, second = pair
        [run] = new_study(database, starting_status(*pair))
        changes = [requests(c, run, bundle)[name] for c, name in zip(clients, pair, strict=True)]
        earlier, later = race(database, *changes)
        # The first change is made, but its run may be gone before its answer is read.
        assert earlier.status_code < 400 or (earlier.status_code, second) == (404, "delete"), pair
        if second in REFUSED_AFTER.get(first, ()):
            assert later.status_code in (404, 409, 422) and later.json()["detail"], pair
        else:
            assert later.status_code < 400, (pair, later.text)
        is_deleted = first == "delete" or (second == "delete" and later.status_code == 204)
        assert (stored(database, run.id) is None) == is_deleted, pair
        assert not broken(database), pair


def test_a_study_goes_when_its_last_two_runs_are_deleted_at_once(database):
    first, second = new_study(database, SUCCEEDED, size=2)
    race(
        database,
        lambda: housekeeping.delete_run(database, first.id),
        lambda: housekeeping.delete_run(database, second.id),
    )
    with database.read() as session:
        assert not session.get(Study, first.study_id)


def test_a_run_deleted_while_a_launch_from_it_is_checked_refuses_the_launch(database):
    [run] = new_study(database, SUCCEEDED)

    def slow_planner(*arguments):
        plan = planning.plan(*arguments)
        housekeeping.delete_run(database, run.id)
        return plan

    with pytest.raises(UserError, match=f"no run.* is '{run.id}'"):
        launching.launch(database, RunSpec.model_validate(on_top_of(run)), planner=slow_planner)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_an_import_during_a_launch_keeps_its_own_user(database):
    bundle = exported(database)

    def queue(session):
        bundles.read(database, io.BytesIO(bundle), "importer")
        return launching.launch_run(session, RunSpec.model_validate(TRAINED))

    launching.queue_once(database, queue, "", Origin("launcher"))
    with database.read() as session:
        users = session.scalars(select(Run.launched_by).order_by(Run.number)).all()
    assert users == [None, "importer", "launcher"]


def test_a_reader_does_not_see_a_run_vanish(database):
    [run] = new_study(database, SUCCEEDED)
    with database.read() as session:
        assert session.scalar(select(Run.id)) == run.id
        housekeeping.delete_run(database, run.id)
        assert launching.ancestry(session, run.id) and session.get(Study, run.study_id)
