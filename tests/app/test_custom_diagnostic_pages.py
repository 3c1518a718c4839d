"""A plugin's diagnostic whose metrics are known only from its items, on every page."""

import worldlab
from evaluation.registry import KINDS
from evaluation.specs import StudySpec
from store.runs import launching
from tests.app.test_pages import page
from tests.fixtures.labs import launch, work

POINT_MASS = {"kind": "point_mass", "preset": "simple"}


def is_right(self, world, model, rng):
    question = world.question_at("id", int(rng.integers(1000)))
    [reply] = model.answer([question])
    right = world.grade(question, reply, 0.01).verdict == "correct"
    return worldlab.Item({"spot on": right, "chars": len(reply)}, text="<b>asked</b>")


def test_undeclared_metrics_reach_tables_exports_comparisons_and_the_card(client, sqlite_database):
    @worldlab.register
    class Spot(worldlab.Diagnostic):
        score = is_right

    models = ["oracle", {"kind": "baseline", "name": "copy"}]
    grid = {"world": POINT_MASS, "models": models, "diagnostics": {"kind": "spot", "n": 8}}
    oracle, copy = launching.launch(sqlite_database, StudySpec(name="Spots", grid=grid))
    work(sqlite_database)

    def text(address):
        response = client.get(address)
        assert response.status_code == 200
        return " ".join(page(response).get_text(" ").split())

    for address in ("/runs", "/", f"/studies/{copy.study_id}", f"/runs/{copy.id}"):
        assert "spot on" in text(address), address
    assert "<b>asked</b> Values spot on: 0 chars:" in text(f"/runs/{copy.id}/items/1")
    assert "chars" in client.get("/api/v1/table.csv?metric=chars").text
    compared = text(f"/compare?run={copy.id}&run={oracle.id}")
    assert "B is better" in compared and "McNemar p = 0.00781" in compared  # 2 / 2**8
    [row] = page(client.get(f"/runs/{copy.id}/report")).select("#other-results tbody tr")
    assert [value.text for value in row.select(".value")][:2] == ["0", "1"]


def test_a_check_keeps_its_verdict_once_the_plugin_is_gone(client, sqlite_database):
    @worldlab.register
    class Spot(worldlab.Diagnostic):
        better = {"spot on": "higher"}  # noqa: RUF012
        serves = "distinguishes"
        score = is_right

    run_id = launch(sqlite_database, diagnostics={"kind": "spot", "n": 30})
    work(sqlite_database)

    def check():
        return client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"][4]

    installed = check()
    assert (installed["verdict"], installed["metric"]["diagnostic"]) == ("pass", Spot.key())
    del KINDS["diagnostics"][Spot.key()]
    assert check() == installed
    assert "The unit with the worst score" in client.get(f"/runs/{run_id}/report").text
