"""Report cards, comparisons, rankings and repetitions, as users meet them."""

import json

import numpy as np
import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from app.cli import cli
from evaluation.analysis import pairing
from simulators.point_mass.world import PointMass
from store.tables import Item, Metric, Run
from tests.app.test_pages import page
from tests.fixtures.labs import SIMPLE, launch, work

WORLD = PointMass.model_validate(SIMPLE)


@pytest.fixture
def answering(client, sqlite_database):
    """Launches a file of outputs that is right on the given items."""

    def launched(name, right, n=30):
        asked = WORLD.questions("id", n)
        lines = [
            json.dumps({"id": q.id, "output": WORLD.write(WORLD.solve(q)) * (at in right)})
            for at, q in enumerate(asked)
        ]
        file = client.post("/api/v1/uploads", files={"file": "\n".join(lines).encode()}).json()[
            "id"
        ]
        run_id = launch(sqlite_database, model={"kind": "outputs", "file": file, "name": name}, n=n)
        work(sqlite_database)
        return run_id

    return launched


def test_two_runs_are_compared_item_by_item(answering, client, sqlite_database):
    a, b = answering("<i>a", range(10)), answering("b", range(1, 17))
    shown = page(client.get(f"/compare?run={a}&run={b}"))
    cells = [" ".join(td.text.split()) for td in shown.select("#paired td")]
    assert cells[0].startswith("+20.0") and cells[1:3] == ["7", "1"] and "p = 0.0703" in cells[3]
    assert [th.text for th in shown.select("#specs tbody th")] == ["model.file", "model.name"]
    for column, count in ((1, 7), (2, 1)):
        filtered = page(client.get(shown.select("#paired td")[column].a["href"]))
        assert len(filtered.select("#items tbody tr")) == count and not filtered.select("i")
    other = launch(sqlite_database, world="point_mass")
    assert "share no items" in client.get(f"/compare?run={a}&run={other}").text
    assert client.get(f"/compare?run={a}").status_code == client.get("/compare").status_code == 200


def test_a_cell_is_best_only_once_the_evidence_parts_it_from_all(answering, client):
    def verdict():
        shown = page(client.get("/"))
        return [c.find_parent("td")["data-model"] for c in shown.select(".best")], shown.select_one(
            "#ranking"
        ).text

    answering("a", range(10))
    earlier = answering("b", range(1, 17))
    assert verdict()[0] == [] and "About 15 more items would separate Outputs: b" in verdict()[1]
    answering("b", range(17))  # the intervals still overlap, but no item is broken
    assert verdict()[0] == []  # the earlier file of that name is a close rival
    client.post(f"/runs/{earlier}/archive", data={"archived": "true"})
    assert verdict()[0] == ["Outputs: b"]
    answering("c", range(3), n=20)
    assert verdict()[0] == [] and "different items" in verdict()[1]


def test_the_form_tells_what_n_gives_and_launches_a_card(client, sqlite_database):
    values = {
        "world": "lever",
        "model.0": "classical",
        "method.fit": "on",
        "diagnostic.accuracy": "on",
    }
    preview = client.post("/launch/preview", data=values | {"diagnostic.accuracy.n": "100"})
    assert "50% has the interval 40% to 60%" in preview.text
    waiting = client.post("/launch", data=values | {"action": "report", "method.fit.samples": "5"})
    assert len(page(waiting).select(".badge.waiting")) == 2
    work(sqlite_database)
    shown = page(client.get(waiting.url))
    assert shown.select_one("#predicts .badge").text == "fail"
    assert "far from truth" in client.get(shown.select_one("#predicts details a")["href"]).text


def test_any_run_has_a_card_that_one_click_completes(client, sqlite_database):
    run_id = launch(sqlite_database, world="lever", diagnostics="structure")
    work(sqlite_database)
    assert "Run every test" in client.get(f"/runs/{run_id}/report").text
    address = client.post(f"/runs/{run_id}/report").url.path
    work(sqlite_database)
    rungs = client.get(f"/api/v1{address}").json()["rungs"]
    assert [rung["verdict"] for rung in rungs if rung["metric"]] == ["pass", "pass"]


def test_the_commands_report_and_rerun(sqlite_database, tmp_path):
    def command(*words):
        result = CliRunner(env={"WORLDLAB_HOME": str(sqlite_database.settings.home)}).invoke(
            cli, words
        )
        return result.exit_code, result.stdout

    (tmp_path / "spec.yaml").write_text("{world: lever, model: {kind: baseline, name: uniform}}")
    card = json.loads(command("report", "spec.yaml", "--json")[1])
    assert [rung["verdict"] for rung in card["rungs"]].count("fail") == 2 and len(
        card["rungs"]
    ) == 7
    code, said = command("rerun", run_id := card["run"]["id"])
    assert code == 0 and "no differences" in said
    with sqlite_database.write() as session:
        session.execute(
            update(Metric).filter_by(run_id=run_id, name="tv", labels_key="").values(value=0.25)
        )
        session.execute(update(Item).filter_by(run_id=run_id, id="input-2").values(output="x"))
    code, said = command("rerun", run_id)
    assert code == 1 and "metric tv id: 0.25 became 0.44" in said and "input-2: 'x' became" in said
    assert command("rerun", "nothing")[0] == 2


def fitted(name, samples, **more):
    method = {"kind": "fit", "samples": samples}
    return {"world": "lever", "model": {"kind": "classical", "name": name}, "method": method} | more


def test_exact_figures_are_ranked_beside_pooled_ones(client, sqlite_database):
    runs = [fitted("naive_mle", 5, seed=seed) for seed in (0, 1)] + [fitted("logistic", 5)]
    client.post(
        "/api/v1/studies", json={"name": "x", "runs": [*runs, fitted("structure_mle", 300)]}
    )
    work(sqlite_database)
    shown = page(client.get("/"))
    assert "tructure" in shown.select_one(".best").find_parent("td")["data-model"]
    assert "pairs only the 25 items" in client.get(shown.select_one("#ranking a")["href"]).text


def test_a_sweep_keeps_recipes_apart_and_leaves_out_unfinished_ones(client, sqlite_database):
    runs = [
        fitted("logistic", samples, diagnostics={"kind": "tv_distance", "n": n})
        for samples in (10, 100)
        for n in (20, 40)
    ]
    study = client.post("/api/v1/studies", json={"name": "x", "runs": runs}).json()
    work(sqlite_database)
    with sqlite_database.write() as session:
        session.execute(update(Run).filter_by(id=study["runs"][3]["id"]).values(status="failed"))
    figure = page(client.get(f"/studies/{study['id']}")).select_one("lab-figure")["data-figure"]
    lines = {each["name"]: each["x"] for each in json.loads(figure)["series"]}
    assert (lines["n 20"], lines["n 40"]) == ([10, 100], [10])


def test_two_equal_changes_settle_nothing():
    before = np.full(6, 0.25)
    assert not pairing.difference(before[:2], before[:2] + 0.5).is_settled
    assert pairing.difference(before, before + 0.5).is_settled
