"""Levers through the queue and the pages, with programs that a mock endpoint writes."""

import pytest

from tests.app.test_maps import figures
from tests.app.test_pages import page
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import launch, stored, stored_items, work

GOOD = """Here it is:
```python
import math
def features(row):
    print("noise")
    one, two = (1 if row[side] == "L" else -1 for side in ("side1", "side2"))
    return [3 * one * row["mass1"] * row["distance1"] / row["mass2"], 9 * two]
```
Use it so: ```python
features(data)
```"""
FAILING = {
    "def features(row): return [row['<i>']]": "KeyError",
    "I would rather not.": "",
    "def features(row):\n  while True: pass": "time limit",
    "def features(row):\n  k = []\n  while True: k.append('x' * 10**7 + str(len(k)))": "memory",
    "def features(row): return [1] * row['mass1']": "the same count of features",
    "def features(row): return [float('nan')]": "not a finite number",
    "def float(x): return 'a'\ndef features(row): return [1]": "not a finite number",
    "import socket\ndef features(row): return [1]": "socket",
    "open('made.txt', 'w').write('x')\ndef features(row): return [1]": "",
}


@pytest.fixture
def pipeline(mock, client, sqlite_database, monkeypatch):
    def run(reply):
        if "while True: pass" in reply:
            monkeypatch.setattr("evaluation.methods.sandbox.SECONDS", 1)
        mock.reply = lambda _: completion(reply)
        model, method = {"kind": "endpoint", "name": "mock"}, {"kind": "pipeline", "hint": 3}
        run_id = launch(
            sqlite_database, world="lever", model=model, method=method, diagnostics="tv_distance"
        )
        work(sqlite_database)
        found = client.get(f"/api/v1/runs/{run_id}").json()
        assert found["error"] is None
        return found["metrics"][0]["value"], page(client.get(f"/runs/{run_id}/items/1"))

    return run


def test_a_good_program_succeeds(pipeline, mock):
    tv, shown = pipeline(GOOD)
    assert tv < 0.1 and "def features(row):" in shown.text
    assert figures(shown)[0]["levers"][0]["predicted"] is not None
    [request] = mock.requests
    assert "distance is hidden" in request["messages"][0]["content"]


@pytest.mark.parametrize("program", FAILING)
def test_a_bad_program_scores_one_and_shows_its_error(program, pipeline, tmp_path):
    tv, shown = pipeline(program)
    parts = {h2.text: h2.find_next("pre").text for h2 in shown.select(".card > h2:has(+ pre)")}
    assert (tv, parts["Code"]) == (1, program) and FAILING[program] in parts["Error"]
    assert not shown.select("i") and not list(tmp_path.rglob("made.txt"))


@pytest.mark.parametrize("kind", ["scratch", "hf"])
def test_networks_learn_a_lever_and_are_probed(kind, sqlite_database, with_models):
    model = with_models if kind == "hf" else {"kind": "scratch", "size": "tiny"}
    method = {
        "kind": "lora" if kind == "hf" else "pretrain",
        "steps": 3,
        "samples": 20,
        "dev_items": 4,
    }
    probe = {"kind": "probe", "n": 10, "samples": 20, "dev_items": 10}
    diagnostics = [{"kind": "tv_distance", "n": 9}, probe]
    run_id = launch(
        sqlite_database, world="lever", model=model, method=method, diagnostics=diagnostics
    )
    work(sqlite_database)
    assert stored(sqlite_database, run_id).error is None
    probabilities = {item.data["prediction"][0] for item in stored_items(sqlite_database, run_id)}
    assert len(probabilities) == 9 and 0 < min(probabilities) < max(probabilities) < 1


def test_a_sweep_has_its_curves_and_one_line_in_the_run_list(client, sqlite_database, monkeypatch):
    monkeypatch.setattr("app.pages.run_list._MAX_UNFOLDED", 10)
    grid = {"world": "lever", "seeds": [0, 1], "diagnostics": ["tv_distance", "structure"]}
    grid["models"] = [
        {"kind": "classical", "name": name} for name in ("naive_mle", "structure_mle")
    ]
    grid["methods"] = [{"kind": "fit", "samples": n} for n in (10, 100, 2000)]
    study = client.post("/api/v1/studies", json={"name": "Curves", "grid": grid}).json()["id"]
    launch(sqlite_database)
    work(sqlite_database)

    shown = page(client.get(f"/studies/{study}"))
    curves, _, plane = figures(shown)
    names = [line["name"] for line in curves["series"]]
    assert names == ["Naive MLE", "Structure MLE", "the naive learner's bound"] and curves["x_log"]
    assert all(
        low < high for low, high in zip(*map(curves["series"][0].get, ("low", "high")), strict=True)
    )
    assert plane["title"] == "Structure score against TV distance"
    assert [td.text for td in shown.select(".listing tbody tr:first-child td")] == [
        "2,000",
        "over 2,000",
    ]
    assert (
        "2/2" in page(client.get(f"/?study={study}&metric=tv_success")).select(".headline")[-1].text
    )
    listed = page(client.get("/runs"))
    assert len(listed.select("tbody tr")) == 1 and "12 of 12" in listed.select_one(".folded").text
    assert len(page(client.get(f"/runs?study={study}")).select("tbody tr")) == 12
