"""Automata through the API, the pages and the command line."""

import json

from typer.testing import CliRunner

from app.cli import cli
from tests.app.test_pages import page
from tests.fixtures.labs import work

DOT = b'digraph { __start0 -> a; a [shape=doublecircle]; a -> b [label="<i>"]; b -> a [label=y] }'
TINY = {"kind": "scratch", "size": "tiny"}
PRETRAIN = {"kind": "pretrain", "steps": 3, "samples": 50, "dev_items": 5}
EVERY = ("next_token", "length", "same_state", "myhill_nerode", "extraction")


def test_describe_prints_the_language_or_the_cause(tmp_path):
    (tmp_path / "a.dot").write_bytes(DOT)
    facts = json.loads(CliRunner().invoke(cli, ["describe", "a.dot", "--json"]).stdout)
    assert (facts["alphabet"], facts["minimal_complete_states"]) == (["<i>", "y"], 3)
    (tmp_path / "a.dot").write_bytes(DOT[:-2])
    result = CliRunner().invoke(cli, ["describe", "a.dot"])
    assert result.exit_code == 2 and "a.dot: line 1 is not DOT" in result.stderr


def test_an_uploaded_automaton_is_learned_examined_and_built_on(client, sqlite_database):
    world = {"kind": "automaton", "length": 6}
    world["file"] = client.post("/api/v1/uploads", files={"file": DOT}).json()["id"]
    diagnostics = [{"kind": kind, "n": 6} for kind in (*EVERY, "probe")]
    values = {"world": world, "model": TINY, "method": PRETRAIN, "diagnostics": diagnostics}
    first = client.post("/api/v1/runs", json=values).json()["id"]
    again = {"world": world, "model": {"kind": "run", "id": first}}
    second = client.post("/api/v1/runs", json=again | {"diagnostics": diagnostics[:1]}).json()["id"]
    work(sqlite_database)

    runs = [client.get(f"/api/v1/runs/{key}").json() for key in (first, second)]
    assert [run["error"] for run in runs] == [None, None] and runs[0]["files"] == ["weights"]
    assert runs[0]["metrics"][:3] == runs[1]["metrics"][:3]
    [item] = client.get(f"/api/v1/runs/{first}/items?diagnostic=length&limit=1").json()["items"]
    assert item["id"] == "walk-1"
    for path in ("/", f"/runs/{first}", f"/runs/{first}/items/1", "/runs"):
        response = client.get(path)
        assert response.status_code == 200 and "<i>" not in response.text
    for option in page(client.get("/")).select("#choose-metric option"):
        assert client.get(f"/?metric={option['value']}").status_code == 200


def test_an_unfit_automaton_is_refused_at_launch(client):
    def refusal(**world):
        values = {"world": {"kind": "automaton"} | world, "model": "oracle"}
        return client.post("/api/v1/runs", json=values).json()["detail"]

    broken = client.post("/api/v1/uploads", files={"file": b"0 1 a"}).json()["id"]
    assert refusal(file=broken) == "world.file: it marks no accepting state"
    assert refusal(file="/etc/hosts").startswith("world.file: no upload has this id")
    assert refusal(name="tomita_9").startswith("world.name: should be 'tomita_1'")
    assert client.get('/api/v1/splits/id.jsonl?world="lattice"&form=questions').status_code == 422


def test_a_sweep_shows_architecture_by_size_and_compares_its_seeds(client, sqlite_database):
    models = [TINY, TINY | {"size": "small"}, TINY | {"architecture": "lstm"}]
    grid = {"world": {"kind": "automaton", "length": 4}, "models": models, "methods": [PRETRAIN]}
    grid |= {"diagnostics": [{"kind": "length", "n": 20}], "seeds": [0, 1]}
    study = client.post("/api/v1/studies", json={"name": "Sweep", "grid": grid}).json()["id"]
    work(sqlite_database)

    shown = page(client.get("/"))
    assert [th.text for th in shown.select("#sizes thead th")][1:] == ["tiny", "small"]
    cells = [" ".join(td.text.split()) for td in shown.select("#sizes td")]
    assert ["SD " in cell for cell in cells] == [True, True, True, False]
    assert "Baseline: state-blind" in shown.select_one("#rows").text
    groups = client.get(f"/api/v1/studies/{study}").json()["across_seeds"]
    assert [len(group["runs"]) for group in groups] == [2, 2, 2]
    agreement = groups[0]["metrics"][1]
    first = page(client.get("/?metric=error_agreement")).select_one("#sizes .headline .value")
    assert agreement["name"] == "error_agreement"
    assert float(first.text.rstrip("%")) == round(100 * agreement["value"], 1)
