"""Sweeps, select, shards, curves over training and spending limits, where they meet."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError
from sqlalchemy import select
from typer.testing import CliRunner

import worldlab
from app import examples
from app.cli import cli
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.specs import Grid, StudySpec
from store import migrating
from store.database import Database
from store.runs import launching
from store.settings import Settings
from store.tables import Run
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import SIMPLE, spec, work
from tests.fixtures.library import LSTM, NEXT_TOKEN, PRETRAIN, TOMITA

PRICES = {"input_price": 0, "output_price": 1e6}  # a reply of the mock costs 3
MODEL = {"kind": "endpoint", "name": "mock", "max_new_tokens": 5}
SELECT = {
    "world": "lever",
    "models": ["classical"],
    "methods": ["fit"],
    "diagnostics": [{"kind": "accuracy", "n": 30, "splits": "id"}],
    "sweep": {"method.samples": [2, 200]},
    "select": ["method.samples"],
}


@pytest.fixture
def command(sqlite_database, monkeypatch):
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))

    def invoke(*arguments, **study):
        if study:
            Path("study.json").write_text(json.dumps(study))
        return CliRunner().invoke(cli, arguments, catch_exceptions=False)

    return invoke


def model_rows(study, metric):
    table = worldlab.results(study)
    return table[(table.metric == metric) & (table.role == "model") & (table.labels == {})]


def test_select_is_the_same_from_merged_shards_and_with_added_seeds(command):
    for share in ("2/3", "1/3", "3/3"):
        arguments = "run", "study.json", "--shard", share, "--out", "results"
        command(*arguments, name="Shards", grid=SELECT | {"seeds": [0, 1]})
    command("import", "results")
    command("run", "study.json", name="Grown", grid=SELECT)
    command("study", "add-seeds", "Grown", "1")
    merged, grown = (
        model_rows(name, "accuracy")[["method.samples", "value", "low", "caveat"]].values.tolist()
        for name in ("Shards", "Grown")
    )
    assert len(merged) == 1 and merged == grown
    assert sorted(model_rows("Grown", "accuracy").seeds.item()) == ["0", "1"]


def test_select_after_scoring_again_says_so_and_hides_the_others(
    command, client, sqlite_database, monkeypatch
):
    runs = launching.launch(sqlite_database, StudySpec(name="Again", grid=SELECT))
    work(sqlite_database)
    command("study", "add-diagnostic", "Again", "{kind: tv_distance, n: 20}")
    before = model_rows("Again", "tv").value.item()
    assert "scored again" not in model_rows("Again", "accuracy").caveat.item()
    monkeypatch.setattr(Accuracy, "scorer_version", Accuracy.scorer_version + 1)
    for run in runs:
        assert client.post(f"/api/v1/runs/{run.id}/rescore").is_success
    work(sqlite_database)
    assert "before the replies were scored again" in model_rows("Again", "accuracy").caveat.item()
    assert model_rows("Again", "tv").value.tolist() == [before]


def test_each_swept_run_keeps_its_curve_when_a_diagnostic_is_added(command, client):
    grid = {"world": TOMITA, "models": [LSTM], "diagnostics": NEXT_TOKEN}
    grid["methods"] = [PRETRAIN | {"evaluate_at": [1, 2]}]
    grid["sweep"] = {"model.size": ["tiny", "small"]}
    study = json.loads(command("run", "study.json", "--json", name="Sizes", grid=grid).stdout)

    def losses():
        table = worldlab.results("Sizes")
        rows = table[(table.metric == "loss") & (table.role == "model")]
        rows = rows[rows["labels.step"].notna() & (rows.diagnostic == "next_token")]
        return {(r["model.size"], r["labels.step"]): r.value for _, r in rows.iterrows()}

    before, final = losses(), model_rows("Sizes", "loss").value.tolist()
    assert len(set(before.values())) == 4
    assert command("study", "add-diagnostic", "Sizes", "{kind: length, n: 4}").exit_code == 0
    assert losses() == before
    curve = client.get(f"/api/v1/studies/{study['id']}/table.csv?metric=loss&against=model.size")
    points = curve.text.splitlines()[1:]
    for line, size, value in zip(points, ("tiny", "small"), final, strict=True):
        assert line.endswith(size) and str(value) in line
    page = client.get(f"/studies/{study['id']}").text
    assert "training step" in page and "against size" in page


def test_models_listed_by_hand_do_not_open_on_a_text_axis(client, sqlite_database):
    with (examples.FOLDER / "rules-or-patterns-quick.zip").open("rb") as file:
        study = client.post("/api/v1/bundles", files={"file": file}).json()["id"]
    page = client.get(f"/studies/{study}").text
    assert "against positions" not in page and "against size" not in page
    assert "against positions" in client.get(f"/studies/{study}?y=legal&x=model.positions").text


def test_a_spending_limit_cannot_be_swept():
    with pytest.raises(ValidationError, match=r"sweep\.model\.spend_limit: .* pay for the same"):
        Grid(world=SIMPLE, models=[MODEL], sweep={"model.spend_limit": [1, 2]})


def test_a_sampling_shard_continues_with_a_raised_limit_and_pays_once(
    command, mock, sqlite_database, monkeypatch
):
    server = {"url": mock.settings().url, "model": "mock"} | PRICES
    monkeypatch.setenv("WORLDLAB_ENDPOINTS", json.dumps({"mock": server}))
    mock.reply = lambda request: completion(str(request["seed"] % 2))

    def shard(limit):
        sampling = {"kind": "sampling", "n": 2, "splits": "id", "samples": 3}
        run = spec(MODEL | {"spend_limit": limit}) | {"diagnostics": [sampling]}
        arguments = "run", "study.json", "--shard", "1/1", "--out", "results"
        return command(*arguments, name="Paid", runs=[run])

    for _ in range(2):
        assert shard(10).exit_code == 1 and len(mock.requests) == 2
    command("import", "results")
    assert shard(100).exit_code == 0
    assert len(mock.requests) == 6
    command("import", "results")
    with sqlite_database.read() as session:
        run = session.scalars(select(Run)).one()
    assert (run.status, run.provenance["spent"]) == ("succeeded", 18)


def test_a_dry_run_leaves_an_older_database_as_it_is(command, tmp_path, monkeypatch):
    home = tmp_path / "older"
    older = Database(Settings(home=home))
    with older.write() as session:
        migrating.upgrade(session.connection(), "0003")
    older.engine.dispose()
    monkeypatch.setenv("WORLDLAB_HOME", str(home))

    def dump():
        with closing(sqlite3.connect(home / "worldlab.db")) as connection:
            return list(connection.iterdump())

    before, child = dump(), spec({"kind": "run", "id": "first"})
    chain = command("run", "study.json", "--dry-run", name="Dry", runs=[spec(label="first"), child])
    assert "A study of 2 runs" in chain.output
    refused = command("run", "study.json", "--dry-run", **child)
    assert refused.exit_code == 2 and "worldlab migrate" in refused.output
    assert dump() == before and not (home / "backups").exists()
