"""What keeps the pages of a large lab fast: the stored scores, and refreshes that take turns."""

import asyncio
import io
from itertools import groupby
from random import Random
from types import SimpleNamespace

from sqlalchemy import insert, select, update

from app import refreshes
from evaluation.results import Metric, Report
from evaluation.specs import StudySpec
from store import queries
from store.archives import bundles
from store.runs import launching, recording
from store.tables import UNSCORED, Run
from tests.fixtures.labs import launch, spec, stored, work


def scored(database, value, scorer="2.1", answered=10, world="point_mass", **settings):
    diagnostics = [{"kind": "accuracy", "n": 10} | settings]
    run_id = launch(database, world=world, diagnostics=diagnostics)
    with database.write() as session:
        provenance = {"scorers": {"accuracy": scorer}}
        session.execute(update(Run).filter_by(id=run_id).values(provenance=provenance))
        report = Report([Metric("accuracy", "id", value, None, None, answered)])
        recording.set_report(session, run_id, "accuracy", report)
    return run_id


def test_scores_are_ranked_only_on_the_same_items_by_the_same_scorer(database):
    scored(database, 0.1)
    scored(database, 0.9, splits=["id"])
    scored(database, 0.5, recheck=0)
    scored(database, 0.2, scorer="1.1")
    scored(database, 0.3, tolerance=0.5)
    scored(database, 0.4, answered=3)
    scored(database, 0.6, n=20)
    scored(database, 0.7, world={"kind": "point_mass", "steps": [1, 4]})
    forgotten = scored(database, 0.8)
    with database.write() as session:
        recording.forget(session, forgotten, "accuracy")
        *listed, last = queries.list_runs(session, queries.RunFilter(), order="score")
    groups = groupby(listed, key=lambda row: row[0].score_group)
    ranked = sorted([metric.value for _, metric in rows] for _, rows in groups)
    assert ranked == [[0.2], [0.3], [0.4], [0.6], [0.7], [0.9, 0.5, 0.1]]
    assert (last[0].id, last[0].score, last[0].score_group) == (forgotten, None, UNSCORED)


def test_an_imported_run_is_ranked_with_its_original(sqlite_database, client):
    study = StudySpec.model_validate({"name": "One", "runs": [spec()]})
    [run] = launching.launch(sqlite_database, study)
    work(sqlite_database)
    bundles.write(sqlite_database, run.study_id, file := io.BytesIO())
    bundles.read(sqlite_database, file)
    original = stored(sqlite_database, run.id)
    with sqlite_database.read() as session:
        copy = session.scalars(select(Run).filter_by(imported=True)).one()
        assert copy.score == original.score == queries.metrics(session, [copy])[copy.id][0].value
    assert copy.score_group == original.score_group != UNSCORED
    assert client.get("/runs?sort=score").text.count("Ranked together") == 1


def test_refreshes_wait_for_visits_and_are_never_older_than_a_change(monkeypatch):
    monkeypatch.setattr(refreshes, "_MAX_DELAY_SECONDS", 600)
    changes, rendered = SimpleNamespace(version=0), []

    async def scenario():
        may_finish = asyncio.Event()

        async def app(scope, receive, send):
            rendered.append(scope["path"])
            version = changes.version
            await may_finish.wait()
            await send({"version": version})

        shared = refreshes.SharedRefreshes(app, changes)

        async def get(path, headers=((b"x-live-refresh", b"1"),)):
            messages = asyncio.Queue()
            scope = {"method": "GET", "path": path, "query_string": b"", "headers": list(headers)}
            await shared(scope, None, messages.put)
            return messages.get_nowait()["version"]

        async def started(request):
            task = asyncio.create_task(request)
            await asyncio.sleep(0.01)
            return task

        visit, early = await started(get("/visit", ())), await started(get("/a"))
        changes.version += 1
        late = await started(get("/a"))
        assert rendered == ["/visit"]
        may_finish.set()
        assert await asyncio.gather(visit, early, late) == [0, 1, 1]

        may_finish.clear()
        begun, other = await started(get("/b")), await started(get("/c"))
        changes.version += 1
        again = await started(get("/b"))
        assert rendered == ["/visit", "/a", "/b"]
        may_finish.set()
        assert await asyncio.gather(begun, other, again) == [1, 2, 2]

    asyncio.run(scenario())


def test_a_refresh_under_way_pauses_for_a_visit_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(refreshes, "_PAUSE_PER_SECOND_OF_WORK", 1e9)

    async def scenario(patience):
        begun, may_go_on, may_finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def app(scope, receive, send):
            if scope["path"] == "/visit":
                await asyncio.to_thread(refreshes.give_way)  # which must not pause a visit
                may_go_on.set()
                await may_finish.wait()
            else:
                begun.set()
                await may_go_on.wait()
                await asyncio.to_thread(refreshes.give_way)

        shared = refreshes.SharedRefreshes(app, SimpleNamespace(version=0))

        def get(path, *headers):
            scope = {"method": "GET", "path": path, "query_string": b"", "headers": list(headers)}
            return asyncio.create_task(shared(scope, None, None))

        refresh = get("/a", (b"x-live-refresh", b"1"))
        await begun.wait()
        visit = get("/visit")
        was_finished, _ = await asyncio.wait([refresh], timeout=patience)
        may_finish.set()
        await asyncio.gather(visit, refresh)
        return bool(was_finished)

    for longest_pause, patience, finishes_first in ((30, 0.1, False), (0.01, 30, True)):
        monkeypatch.setattr(refreshes, "_MAX_TURN_SECONDS", longest_pause)
        assert asyncio.run(scenario(patience)) is finishes_first


def test_worlds_are_listed_by_their_newest_run_that_is_not_archived(database):
    with database.read() as session:
        assert queries.worlds(session, None) == {}
    first = stored(database, launch(database))
    random, values = Random(0), {c.key: getattr(first, c.key) for c in Run.__table__.columns}
    rows = [
        values
        | {"number": n, "id": f"r{n}", "world_key": f"w{random.randrange(15)}"}
        | {"world_label": f"label {n}", "archived": random.random() < 0.5}
        for n in range(2, 40)
    ]
    expected = {}
    for row in (row for row in reversed([values, *rows]) if not row["archived"]):
        expected.setdefault(row["world_key"], row["world_label"])
    with database.write() as session:
        session.execute(insert(Run), rows)
        assert list(queries.worlds(session, None).items()) == list(expected.items())
