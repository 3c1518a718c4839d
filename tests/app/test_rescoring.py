"""Stored replies are scored again as a new run, or the user is told why they cannot be."""

import io
import json
import zipfile

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import update
from typer.testing import CliRunner

from app.cli import cli
from app.web import create_app
from evaluation.diagnostics.lever.tv_distance import TvDistance
from evaluation.diagnostics.questions.accuracy import Accuracy
from store.archives import bundles
from store.database import Database
from store.migrating import migrate
from store.settings import Settings
from store.tables import Item, Metric, Run
from tests.app.test_comparing import WORLD
from tests.app.test_pages import COAST, page
from tests.fixtures.labs import launch, spec, stored, stored_items, work
from tests.fixtures.release import RELEASES
from workers import subjects


@pytest.fixture
def change_scorer(monkeypatch):
    """Raises scorer versions, and from then on fails any run that loads a model."""

    def change(*diagnostics):
        for diagnostic in diagnostics:
            monkeypatch.setattr(diagnostic, "scorer_version", diagnostic.scorer_version + 1)
        monkeypatch.setattr(subjects, "root_model", None)

    return change


def rescored(client, database, run_id):
    response = client.post(f"/api/v1/runs/{run_id}/rescore")
    assert response.status_code == 201, response.text
    work(database)
    run = client.get(f"/api/v1/runs/{response.json()['id']}").json()
    assert run["error"] is None
    return run


def notice(client, path):
    found = page(client.get(path)).select_one(".outdated")
    return found and " ".join(found.text.split())


def test_misread_replies_are_scored_again_from_the_page(client, sqlite_database, change_scorer):
    study = {"name": "x", "runs": [spec(n=5, seed=3, label="mine")]}
    old = client.post("/api/v1/studies", json=study).json()["runs"][0]["id"]
    work(sqlite_database)
    assert not notice(client, f"/runs/{old}")
    with sqlite_database.write() as session:  # as an earlier scorer might have left it
        session.execute(update(Item).values(verdict="unreadable", score=0, error=None))
        session.execute(update(Item).filter_by(number=2).values(verdict="cut_off"))
        session.execute(update(Item).filter_by(number=3).values(output="", verdict="unanswered"))
        session.execute(update(Metric).filter_by(name="accuracy", labels_key="").values(value=0))
    change_scorer(Accuracy)
    action = page(client.get(f"/runs/{old}")).select_one(".outdated form")["action"]
    new, again = (client.post(action, data={"key": "k"}).url.path.split("/")[-1] for _ in "12")
    assert new == again and stored(sqlite_database, new).status == "queued"
    work(sqlite_database)

    verdicts = [item.verdict for item in stored_items(sqlite_database, new)]
    assert verdicts == ["correct", "cut_off", "unanswered", "correct", "correct"]
    before, after = (client.get(f"/api/v1/runs/{run_id}").json() for run_id in (old, new))
    assert (before["metrics"][0]["value"], after["metrics"][0]["value"]) == (0, 0.6)
    assert after["provenance"]["rescored_from"] == old
    same = (
        "spec",
        "study_id",
        "label",
        "configuration_key",
        "seeds",
        "world_key",
        "model_label",
        "parent_id",
    )
    first, second = (stored(sqlite_database, run_id) for run_id in (old, new))
    assert [getattr(first, name) for name in same] == [getattr(second, name) for name in same]
    assert not notice(client, f"/runs/{new}")
    assert page(client.get(f"/runs/{old}")).select_one(".outdated a")["href"] == f"/runs/{new}"
    home = page(client.get("/"))
    assert [cell["data-run"] for cell in home.select(".configuration")] == [new]
    assert f"scored again as run {new}" in home.select_one("#left-out").text
    assert not home.select("#scorers")
    compared = page(client.get(f"/compare?run={old}&run={new}"))
    assert not compared.select("#paired") and "A was scored by scorer version" in compared.text
    assert notice(client, f"/compare?run={new}&run={old}").startswith("Run B was scored")


def test_an_unchanged_scorer_gives_the_same_run(database):
    client = TestClient(create_app(database), "http://localhost")
    old = launch(database, model=COAST, n=6, splits="id, ood_mag")
    work(database)
    new = rescored(client, database, old)
    assert new["metrics"] == client.get(f"/api/v1/runs/{old}").json()["metrics"]
    items = [client.get(f"/api/v1/runs/{run}/items").json()["items"] for run in (old, new["id"])]
    assert items[0] == items[1] and len(items[0]) == 12
    compared = page(client.get(f"/compare?run={old}&run={new['id']}"))
    assert len(compared.select("#paired tbody tr")) == 2 and "Unpaired" not in compared.text


def test_what_has_no_replies_is_copied_and_stays_outdated(
    client, sqlite_database, change_scorer, monkeypatch
):
    model, method = {"kind": "classical", "name": "logistic"}, {"kind": "fit", "samples": 30}
    tests = [{"kind": "accuracy", "n": 8, "splits": "id"}, {"kind": "tv_distance", "n": 8}]
    old = launch(sqlite_database, world="lever", model=model, method=method, diagnostics=tests)
    only = launch(sqlite_database, world="lever", diagnostics=tests[1:])
    work(sqlite_database)
    change_scorer(Accuracy, TvDistance)
    new = rescored(client, sqlite_database, old)
    assert new["metrics"] == client.get(f"/api/v1/runs/{old}").json()["metrics"]
    assert len(stored_items(sqlite_database, new["id"])) == 16
    for run_id in (new["id"], only):
        said = notice(client, f"/runs/{run_id}")
        assert "TV distance cannot be scored again" in said and "Run it again" in said
        assert "Accuracy" not in said and "Score the stored" not in said
    refusal = client.post(f"/api/v1/runs/{only}/rescore")
    assert refusal.status_code == 409 and "Run it again" in refusal.text

    monkeypatch.undo()
    assert client.delete(f"/api/v1/runs/{old}").status_code == 204
    child = launch(
        sqlite_database, world="lever", model={"kind": "run", "id": new["id"]}, diagnostics=tests
    )
    work(sqlite_database)
    assert client.get(f"/api/v1/runs/{child}").json()["metrics"] == new["metrics"]


def test_a_bundle_that_kept_too_few_replies_is_refused(client, sqlite_database):
    study = client.post("/api/v1/studies", json={"name": "x", "runs": [spec(n=5)]}).json()["id"]
    work(sqlite_database)

    def imported(items):
        bundles.write(sqlite_database, study, file := io.BytesIO(), items=items)
        copy = bundles.read(sqlite_database, file)
        return client.get(f"/api/v1/studies/{copy}").json()["runs"][0]["id"]

    assert "2 of its replies are not" in client.post(f"/api/v1/runs/{imported(3)}/rescore").text
    whole = rescored(client, sqlite_database, imported(5))
    assert whole["metrics"][0]["n"] == 5 and stored(sqlite_database, whole["id"]).imported


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"method": {"kind": "stepwise"}}, "steps that were not all stored"),
        ({"method": {"kind": "selective"}}, "steps that were not all stored"),
        ({"model": {"kind": "endpoint", "name": "gone"}}, "stored an endpoint's errors"),
        ({"world": {"kind": "lever"}}, "ties Worldlab 0.1 always gave to one side"),
    ],
)
def test_replies_that_do_not_hold_the_answer_are_refused(client, sqlite_database, changes, reason):
    run_id = launch(sqlite_database, **{name: changes[name] for name in changes.keys() & {"world"}})
    assert "has succeeded" in client.post(f"/api/v1/runs/{run_id}/rescore").text
    work(sqlite_database)
    with sqlite_database.write() as session:
        values = stored(sqlite_database, run_id).spec | changes
        session.execute(update(Run).values(spec=values, provenance={}))
        session.execute(update(Item).filter_by(number=1).values(output=""))
    response = client.post(f"/api/v1/runs/{run_id}/rescore", headers={"Accept": "*/*"})
    assert response.status_code == 409 and reason in response.json()["detail"]
    assert client.post("/api/v1/runs/nothing/rescore").status_code == 404


def test_a_file_of_outputs_is_read_again(client, sqlite_database):
    line = {"id": (question := WORLD.question_at("id", 0)).id}
    line["output"] = [WORLD.write(WORLD.solve(question))]
    file = client.post("/api/v1/uploads", files={"file": json.dumps(line).encode()}).json()["id"]
    old = launch(sqlite_database, model={"kind": "outputs", "file": file}, n=1)
    work(sqlite_database)
    with sqlite_database.write() as session:
        session.execute(update(Item).values(output="misread", verdict="unreadable"))
    assert rescored(client, sqlite_database, old)["metrics"][0]["value"] == 1


def test_a_deleted_original_fails_the_run_with_the_reason(client, sqlite_database):
    old = launch(sqlite_database)
    work(sqlite_database)
    new = client.post(f"/api/v1/runs/{old}/rescore").json()["id"]
    client.delete(f"/api/v1/runs/{old}")
    work(sqlite_database)
    assert "is deleted" in stored(sqlite_database, new).error


def test_the_command_rescores_a_run_of_the_first_release(tmp_path, change_scorer):
    with zipfile.ZipFile(RELEASES / "0.1.0" / "home.zip") as archive:
        archive.extractall(tmp_path / "home")
    migrate(database := Database(Settings(home=tmp_path / "home")))
    client = TestClient(create_app(database), "http://localhost")
    runs = client.get("/api/v1/runs").json()["runs"]
    old = next(run for run in runs if run["metrics"][0]["name"] == "accuracy")
    change_scorer(Accuracy)
    assert "Score the stored replies again" in notice(client, f"/runs/{old['id']}")
    runner = CliRunner(env={"WORLDLAB_HOME": str(tmp_path / "home")})
    result = runner.invoke(cli, ["rescore", old["id"], "--json"])
    assert result.exit_code == 0, result.output
    new = client.get(f"/api/v1/runs/{json.loads(result.stdout)['run']}").json()
    assert new["metrics"][0] == old["metrics"][0] and new["model"] == old["model"]
    assert runner.invoke(cli, ["rescore", "nothing"]).exit_code == 2
