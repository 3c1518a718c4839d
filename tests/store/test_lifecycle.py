import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from evaluation.results import Item, Metric, Report, UnitResult
from evaluation.specs import StudySpec
from simulators.kinds import UserError
from store import queries
from store.database import OUTAGES, Database
from store.migrating import migrate
from store.runs import launching, lifecycle, recording
from store.runs.lifecycle import LeaseLost, WrongStatus
from store.settings import Settings
from store.tables import Base
from tests.fixtures.labs import launch, spec, stored, stored_items


def act(database, action, *arguments):
    with database.write() as session:
        return action(session, *arguments)


def claim(database, lease=60):
    return act(database, lifecycle.claim, "worker", lease)


def test_migrations_build_the_schema_that_the_models_describe(database):
    migrate(database)
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_newer_database_is_refused(database):
    act(
        database,
        lambda session: session.execute(text("UPDATE alembic_version SET version_num = 'x'")),
    )
    with pytest.raises(UserError, match="newer Worldlab"):
        migrate(database)


def test_racing_workers_claim_each_run_once(database):
    launched = [launch(database, seed=seed) for seed in range(10)]
    with ThreadPoolExecutor(6) as pool:
        claims = list(filter(None, pool.map(lambda _: claim(database), range(30))))
    assert sorted(each.run_id for each in claims) == sorted(launched)


def test_studies_take_turns(database):
    grid = {"world": "point_mass", "models": ["oracle"], "seeds": "0 1 2"}
    first, second = (launching.launch(database, StudySpec(name=name, grid=grid)) for name in "ab")
    order = [claim(database).run_id for _ in range(4)]
    assert order == [first[0].id, second[0].id, first[1].id, second[1].id]


def test_a_stale_attempt_cannot_write_and_three_crashes_fail_the_run(database):
    run_id = launch(database)
    for attempt in (1, 2, 3):
        held = claim(database, lease=-1)
        assert held.attempt == attempt
        act(database, lifecycle.requeue_expired)
        with pytest.raises(LeaseLost):
            act(database, lifecycle.finish, held, "succeeded")
    run = stored(database, run_id)
    assert run.status == "failed" and "crashed 3 times" in run.error


def test_a_living_lease_is_kept_and_a_shutdown_is_no_crash(database):
    run_id = launch(database)
    for _ in range(4):
        held = claim(database)
        act(database, lifecycle.requeue_expired)
        act(database, lifecycle.finish, held, "queued")
    assert (stored(database, run_id).status, stored(database, run_id).crashes) == ("queued", 0)


def test_a_run_waits_for_its_parent_falls_with_it_and_returns_with_it(database):
    runs = [spec(label="first"), spec({"kind": "run", "id": "first"})]
    parent, child = (run.id for run in launching.launch(database, StudySpec(name="s", runs=runs)))
    held = claim(database)
    assert held.run_id == parent and claim(database) is None
    act(database, lifecycle.finish, held, "failed", "It broke.")
    assert stored(database, child).error == f"It builds on run {parent}, which failed."
    with pytest.raises(WrongStatus, match=f"Retry run {parent} first"):
        act(database, lifecycle.retry, child)
    act(database, lifecycle.retry, parent)
    act(database, lifecycle.finish, claim(database), "succeeded")
    assert claim(database).run_id == child


def test_a_study_with_one_bad_run_launches_nothing(database):
    with pytest.raises(UserError, match="run 2 of the study"):
        launching.launch(database, StudySpec(name="s", runs=[spec(), spec(method="lora")]))
    assert claim(database) is None


def test_whatever_a_model_writes_can_be_stored_once(database):
    run_id, nan = launch(database), float("nan")
    item = Item("i", "id", "p", [nan], "a\0b\ud800", "other", 0, nan, data={"k\0": float("inf")})
    with database.write() as session:
        for _ in range(2):
            recording.add_unit_result(
                database, session, run_id, "accuracy", UnitResult({"u": nan}, [item])
            )
        recording.set_report(
            session, run_id, "accuracy", Report([Metric("m", "id", nan, nan, 1, 1)])
        )
    [kept] = stored_items(database, run_id)
    assert (kept.output, kept.error) == ("a\ufffdb\ufffd", None)
    assert json.dumps([kept.gold, kept.data], allow_nan=False) == '[[null], {"k\\ufffd": null}]'
    with database.read() as session:
        [metric] = queries.metrics(session, [stored(database, run_id)])[run_id]
    assert (metric.value, metric.note) == (None, "the value is not finite")


@pytest.mark.parametrize(
    ("descending", "expected"), [(True, [0.9, 0.1, None]), (False, [0.1, 0.9, None])]
)
def test_undefined_scores_sort_last(descending, expected, database):
    for value in (0.9, None, 0.1):
        report = Report([Metric("accuracy", "id", value, None, None, 1)])
        act(database, recording.set_report, launch(database), "accuracy", report)
    with database.read() as session:
        found = queries.list_runs(
            session, queries.RunFilter(), order="score", descending=descending
        )
    assert [metric.value for _, metric in found] == expected


def test_a_transaction_that_postgres_timed_out_counts_as_an_outage(postgres, tmp_path):
    database = Database(Settings(home=tmp_path, database_url=postgres(), lease_seconds=1))
    with pytest.raises(OUTAGES), database.write() as session:
        session.execute(text("SELECT 1"))
        time.sleep(1.5)
        session.execute(text("SELECT 1"))
