"""A study can be extended and changed as a whole, from the API, its page and the command line."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from app.cli import cli
from evaluation.specs import StudySpec
from store import results
from store.archives import bundles
from store.runs import extending, launching, lifecycle, study_actions
from store.runs.extending import AnotherDiagnostic, MoreSeeds, Target
from store.tables import Run, Study
from tests.fixtures.labs import spec, stored, work

WORLD = {"kind": "automaton", "name": "tomita_3", "length": 8}
NETWORK = {"kind": "scratch", "architecture": "rnn", "size": "tiny"}
PRETRAIN = {"kind": "pretrain", "steps": 2, "samples": 8, "dev_items": 2, "batch_size": 4}
NEXT_TOKEN, SAME_STATE = (
    {"kind": "next_token", "n": 6},
    {"kind": "same_state", "n": 20, "walks": 10},
)
GRID = {"world": WORLD, "models": ["oracle"], "diagnostics": [NEXT_TOKEN], "seeds": [0, 1]}
CHAIN = [spec(label="first"), spec({"kind": "run", "id": "first"}, label="second", n=3)]


def launched(database, **values):
    runs = launching.launch(database, StudySpec.model_validate({"name": "Study"} | values))
    return Target(database, runs[0].study_id), [run.id for run in runs]


def members(target):
    with target.database.read() as session:
        query = select(Run).filter_by(study_id=target.study_id).order_by(Run.number)
        return session.scalars(query).all()


def records(target):
    with target.database.read() as session:
        return results.records(session, target.study_id)


def add(target, diagnostic):
    return extending.add_diagnostic(target, AnotherDiagnostic(diagnostic=diagnostic))


def test_only_missing_runs_are_launched(client, sqlite_database):
    target, [first, second] = launched(sqlite_database, runs=CHAIN)
    address = f"/api/v1/studies/{target.study_id}/runs"
    more = [spec({"kind": "run", "id": "first"}, n=2), spec(seed=1)]
    added = client.post(address, json={"runs": CHAIN + more}).json()
    assert [entry["run"] for entry in added["skipped"]] == [first, second]
    child, _ = (stored(sqlite_database, run_id) for run_id in added["runs"])
    assert child.parent_id == child.spec["model"]["id"] == first
    assert client.post(address, json={"runs": more}).json()["runs"] == []

    by_label = client.post(address, json={"runs": [spec({"kind": "run", "id": "second"})]}).json()
    assert stored(sqlite_database, by_label["runs"][0]).parent_id == second
    clash = client.post(address, json={"runs": [spec(seed=7), spec(seed=8, label="first")]})
    assert clash.status_code == 422 and clash.json()["detail"].startswith("label:")
    assert len(members(target)) == 5
    assert client.post("/api/v1/studies/none/runs", json={"runs": more}).status_code == 404


def test_new_seeds_repeat_chains_and_keep_a_shared_parent(sqlite_database):
    shared = [spec({"kind": "run", "id": "first"}, n=2, seed=seed) for seed in (0, 1)]
    target, [first, *_] = launched(sqlite_database, runs=CHAIN + shared)
    change = extending.add_seeds(target, MoreSeeds(seeds="0, 2"))
    root, child, sharing = (stored(sqlite_database, run_id) for run_id in change.runs)
    assert (root.seeds, child.seeds, sharing.seeds) == ("2", "2 → 2", "0 → 2")
    assert (child.parent_id, sharing.parent_id) == (root.id, first)
    assert len({run.configuration_key for run in members(target)}) == 3
    assert extending.add_seeds(target, MoreSeeds(seeds=[2])).runs == []


def test_requests_at_the_same_time_add_each_run_once(database):
    target, _ = launched(database, runs=CHAIN)
    with ThreadPoolExecutor(4) as threads:
        changes = threads.map(extending.add_seeds, [target] * 4, [MoreSeeds(seeds=[1, 2])] * 4)
    assert sorted(len(change.runs) for change in changes) == [0, 0, 0, 4]
    assert len(members(target)) == 6


def test_an_added_diagnostic_gives_the_table_of_a_study_that_always_had_it(client, sqlite_database):
    grid = GRID | {"models": [NETWORK], "methods": [PRETRAIN]}
    target, originals = launched(sqlite_database, grids=[grid, GRID])
    both = {"diagnostics": [NEXT_TOKEN, SAME_STATE]}
    reference, _ = launched(sqlite_database, grids=[grid | both, GRID | both])
    work(sqlite_database)
    before = [client.get(f"/api/v1/runs/{run_id}").json() for run_id in originals]
    added = add(target, SAME_STATE).runs
    work(sqlite_database)

    def figures(study):
        ignored = "runs", "seeds"
        rows = ({k: v for k, v in row.items() if k not in ignored} for row in records(study))
        return sorted(json.dumps(row, sort_keys=True) for row in rows)

    assert len(added) == 4 and figures(target) == figures(reference)
    assert [client.get(f"/api/v1/runs/{run_id}").json() for run_id in originals] == before
    assert not any(stored(sqlite_database, run_id).files for run_id in added)
    overview = client.get(f"/studies/{target.study_id}").text
    assert overview.count("<tr data-run=") == 2
    metric = next(
        row["metric"] for row in records(target) if row["diagnostic"] == SAME_STATE["kind"]
    )
    table = client.get("/", params={"study": target.study_id, "metric": metric}).text
    assert f"/runs/{added[1]}?diagnostic={SAME_STATE['kind']}" in table

    assert f'href="/runs/{originals[0]}"' in client.get(f"/runs/{added[0]}").text

    for weights in (True, False):
        bundle = io.BytesIO()
        bundles.write(sqlite_database, target.study_id, bundle, weights=weights)
        imported = Target(sqlite_database, bundles.read(sqlite_database, bundle))
        assert len(records(imported)) == len(records(target))
        change = add(imported, {"kind": "length", "n": 5})
        assert len(change.runs) == (4 if weights else 2)
        assert all("weights are not stored" in entry.reason for entry in change.skipped)


def test_an_added_diagnostic_follows_new_seeds_and_says_what_it_covers(sqlite_database):
    target, originals = launched(sqlite_database, grid=GRID)
    added = add(target, SAME_STATE).runs  # before the originals have run
    assert len(extending.add_seeds(target, MoreSeeds(seeds=[2])).runs) == 2
    with sqlite_database.write() as session:
        lifecycle.cancel(session, added[0])
    work(sqlite_database)

    def rows():
        wanted = (row for row in records(target) if row["role"] == "model")
        return [row for row in wanted if row["diagnostic"] == SAME_STATE["kind"]]

    assert rows() and all("measured for 2 of 3 seeds" in row["note"] for row in rows())
    assert study_actions.retry(sqlite_database, target.study_id).runs == [added[0]]
    work(sqlite_database)
    assert {len(row["runs"]) for row in rows()} == {3}

    with sqlite_database.write() as session:  # without its original, a run still has a row
        session.execute(update(Run).filter_by(id=originals[0]).values(archived=True))
    assert {len(row["runs"]) for row in rows()} == {1, 2}
    later = extending.add_seeds(target, MoreSeeds(seeds=[3])).runs
    assert [stored(sqlite_database, run_id).seeds for run_id in later] == ["3", "3 → 3"]


def test_each_run_that_cannot_take_a_diagnostic_is_named(sqlite_database):
    tokens = {"world": WORLD, "model": "oracle", "diagnostics": [NEXT_TOKEN]}
    has_it = tokens | {"diagnostics": [SAME_STATE | {"n": 30}]}
    target, ids = launched(sqlite_database, runs=[spec(), has_it, tokens | {"seed": 1}, tokens])
    with sqlite_database.write() as session:
        lifecycle.cancel(session, ids[2])
    change = add(target, SAME_STATE)
    reasons = {entry.run: entry.reason for entry in change.skipped}
    assert [stored(sqlite_database, run_id).parent_id for run_id in change.runs] == [ids[3]]
    assert "needs a world that is an automaton" in reasons[ids[0]]
    assert reasons[ids[1]].endswith("with n 30") and "retry it first" in reasons[ids[2]]
    assert add(target, SAME_STATE).runs == []


def test_all_runs_are_cancelled_retried_and_archived_at_once(database):
    target, ids = launched(database, runs=[*CHAIN, spec(seed=1)])
    _, [outside] = launched(database, runs=[spec({"kind": "run", "id": ids[1]})])
    with database.write() as session:
        claim = lifecycle.claim(session, "worker", 60, ids[2])

    def statuses():
        return [stored(database, run_id).status for run_id in (*ids, outside)]

    assert sorted(study_actions.cancel(database, target.study_id).runs) == sorted(ids)
    assert statuses() == ["cancelled", "cancelled", "running", "cancelled"]
    with pytest.raises(lifecycle.WrongStatus, match="1 of the study's runs"):
        study_actions.archive(database, target.study_id)
    with database.write() as session:
        lifecycle.finish(session, claim, "succeeded")
    again = extending.add_seeds(target, MoreSeeds(seeds=[0]))
    assert again.runs == [] and "retry it" in again.skipped[0].reason
    assert study_actions.retry(database, target.study_id).runs == ids
    work(database)
    assert statuses() == ["succeeded"] * 4
    assert len(study_actions.archive(database, target.study_id).runs) == 3
    assert records(target) == [] and not stored(database, outside).archived
    study_actions.archive(database, target.study_id, archived=False)
    assert records(target)


def test_notes_stay_text_and_travel_in_a_bundle(client, sqlite_database):
    target, _ = launched(sqlite_database, grid=GRID)
    work(sqlite_database)
    page, notes = f"/studies/{target.study_id}/manage", "</textarea><b>é</b>\n" + "x\n" * 989 + "x"
    typed = {"action": "edit", "name": " <i>New ", "description": notes.replace("\n", "\r\n")}
    for shown in (client.post(page, data=typed, follow_redirects=True), client.get(page)):
        assert "&lt;b&gt;é" in shown.text and "<b>é" not in shown.text and "<i>" not in shown.text
    refused = client.post(page, data=typed | {"name": " ", "description": "Not lost"})
    assert refused.status_code == 422 and "name: " in refused.text and "Not lost" in refused.text
    address = f"/api/v1/studies/{target.study_id}"
    assert client.patch(address, json={"description": "x" * 2001}).status_code == 422
    assert client.patch(address, json={"name": "Newer"}).json()["description"] == notes
    bundle = client.get(f"{address}/bundle.zip").content
    imported = client.post("/api/v1/bundles", files={"file": ("a.zip", bundle)}).json()
    assert (imported["name"], imported["description"]) == ("Newer", notes)


def test_the_page_extends_and_archives_a_study(client, sqlite_database):
    target, _ = launched(sqlite_database, grid=GRID)
    page = f"/studies/{target.study_id}/manage"

    def press(action, **values):
        return client.post(page, data={"action": action} | values).text

    assert "Launched 1 run." in press("seeds", seeds="0, 1, 2")
    assert "seeds.0: " in press("seeds", seeds="two")
    settings = client.get(page, params={"kind": "length"}).text
    assert 'name="diagnostic.n"' in settings and ":vary" not in settings
    assert "diagnostic.n: " in press("diagnostic", kind="length", **{"diagnostic.n": "-1"})
    assert "Launched 3 runs." in press("diagnostic", kind="length", **{"diagnostic.n": "5"})
    form = {"world": "point_mass", "model.0": "oracle", "method.zero_shot": "on"}
    form |= {"diagnostic.accuracy": "on", "study": target.study_id, "action": "launch"}
    assert "Launched 1 run." in client.post("/launch", data=form).text
    assert "have not ended" in press("archive")
    assert "Cancelled 7 runs." in press("cancel") and "Archived 7 runs." in press("archive")
    assert page in client.get("/studies").text
    assert client.get(f"/studies/{target.study_id}").status_code == 200
    assert "Restored 7 runs." in press("restore") and "Retried 7 runs." in press("retry")


def test_the_commands_change_a_study(sqlite_database, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    target, _ = launched(sqlite_database, grid=GRID)
    (tmp_path / "more.json").write_text(json.dumps({"name": "a", "grid": GRID | {"seeds": [1, 2]}}))

    def command(*arguments, code=0):
        result = CliRunner().invoke(cli, ["study", *arguments])
        assert result.exit_code == code, result.output
        return result.output

    command("edit", "Study", "--name", "Renamed", "--notes", "A note")
    assert "no study 'Study'" in command("cancel", "Study", code=2)
    assert "Launched 1 run." in command("add-runs", "Renamed", "more.json", "--queue")
    assert "Launched 1 run." in command("add-seeds", "Renamed", "2,", "3", "--queue")
    assert "Cancelled 4 runs." in command("cancel", target.study_id)
    assert "Retried 4 runs." in command("retry", "Renamed", "--queue")
    assert "diagnostic.n: " in command("add-diagnostic", "Renamed", "{kind: length, n: 0}", code=2)
    change = json.loads(command("add-diagnostic", "Renamed", "{kind: length, n: 5}", "--json"))
    assert len(change["runs"]) == 4 and {run.status for run in members(target)} == {"succeeded"}
    assert "Archived 8 runs." in command("archive", "Renamed")
    with sqlite_database.read() as session:
        assert session.get(Study, target.study_id).description == "A note"
