"""Taxi, Othello and seating through the API and the pages."""

import json

from store import shares
from tests.app.test_automata import PRETRAIN, TINY
from tests.app.test_pages import page
from tests.fixtures.labs import work
from tests.simulators.test_taxi import EDGES, NODES

TAXI = {"kind": "taxi", "size": 4}


def small(*kinds):
    return [{"kind": kind, "n": 4} for kind in kinds]


def figures(shown):
    """Returns a page's figures, except the one on which a study opens."""
    drawn = shown.select("lab-figure:not(.view lab-figure)")
    return [json.loads(each["data-figure"]) for each in drawn]


def test_a_study_of_three_worlds_has_one_table_and_its_maps(client, sqlite_database):
    probe = {"kind": "probe", "n": 3, "samples": 10, "dev_items": 10, "random_weights": False}
    tests = {"kind": "myhill_nerode", "n": 2, "compression_suffixes": 2}
    grid = {"models": [TINY], "methods": [PRETRAIN]}
    grid["diagnostics"] = [*small("next_token"), probe, tests]
    driven = grid | {"diagnostics": [*grid["diagnostics"], *small("routes", "detours", "map")]}
    grids = [driven | {"world": TAXI | {"routes": data}} for data in ("shortest", "random_walks")]
    grids += [grid | {"world": world} for world in ("othello", "seating")]
    study = client.post("/api/v1/studies", json={"name": "<i>", "grids": grids}).json()["id"]
    assert "0 of 4 runs" in client.get(f"/studies/{study}").text
    work(sqlite_database)

    runs = client.get(f"/api/v1/studies/{study}").json()["runs"]
    assert [run["error"] for run in runs] == [None] * 4
    with sqlite_database.write() as session:
        link = shares.create(session, study_id=study).token
        other = shares.create(session, run_id=runs[0]["id"]).token
    assert client.get(f"/s/{other}/studies/{study}").status_code == 404
    shown = page(client.get(f"/s/{link}/studies/{study}"))
    assert [h2.text for h2 in shown.select("[id^=section] h2")] == [
        "Taxi",
        "Othello",
        "Seating puzzle",
    ]
    assert len(shown.select("#section-0 thead th")) == 1 + 10 and not shown.select("i")
    assert "Baseline: shortest_path" in shown.select_one("#section-0").text
    assert ["atlas" in figure for figure in figures(shown)] == [True, True]
    for run, shape in zip(runs[1:3], ("atlas", "boards"), strict=True):
        for diagnostic in run["spec"]["diagnostics"]:
            listed = page(client.get(f"/runs/{run['id']}?diagnostic={diagnostic['kind']}"))
            assert shape in figures(page(client.get(listed.select_one(".items a")["href"])))[0]


def test_a_study_plots_a_metric_against_what_it_sweeps_or_another_metric(client, sqlite_database):
    grid = {"models": ["oracle", {"kind": "baseline", "name": "uniform"}], "seeds": [0, 1]}
    grid["diagnostics"] = small("next_token")
    grids = [grid | {"world": {"kind": "lattice", "states": n, "length": 9}} for n in (5, 2, 3)]
    study = client.post("/api/v1/studies", json={"name": "Sweep", "grids": grids}).json()["id"]
    work(sqlite_database)
    [usual] = figures(page(client.get(f"/studies/{study}")))
    assert [(line["name"], line["x"]) for line in usual["series"]] == [
        ("Oracle", [2, 3, 5]),
        ("Baseline: uniform", [2, 3, 5]),
    ]
    [chosen] = figures(page(client.get(f"/studies/{study}?y=perplexity&x=legal")))
    assert chosen["series"][0]["x"] == [1] * 3 and round(chosen["series"][1]["y"][0], 6) == 3


def test_a_study_shows_its_first_metric_out_of_distribution(client, sqlite_database):
    accuracy = {"kind": "accuracy", "n": 4, "splits": ["id", "ood_col"]}
    grid = {"world": {"kind": "point_mass", "preset": "simple"}, "models": ["law_module"]}
    spec = {"name": "Shifts", "grids": [grid | {"diagnostics": [accuracy]}]}
    study = client.post("/api/v1/studies", json=spec).json()["id"]
    work(sqlite_database)
    shown = page(client.get(f"/studies/{study}"))
    assert [th.text for th in shown.select("#section-0 thead th")[1:]] == [
        "Accuracy",
        "AccuracyCollisions",
    ]
    assert [cell.text for cell in shown.select("#section-0 td .value")[:4]] == [
        "100%",
        "0%",
        "100%",
        "100%",
    ]


def test_an_uploaded_map_and_its_routes_are_checked_at_launch(client, sqlite_database):
    def uploaded(text):
        return client.post("/api/v1/uploads", files={"file": text.encode()}).json()["id"]

    def launch(routes, edges=EDGES):
        world = {"kind": "taxi", "edges": uploaded(edges), "nodes": uploaded(NODES)}
        model = {"kind": "outputs", "file": uploaded(routes)}
        return client.post("/api/v1/runs", json={"world": world, "model": model}).json()

    assert launch("1 2 N end")["detail"].startswith("model.file: line 1 has the node 1,")
    assert launch("", EDGES + "1001,X,1002")["detail"].startswith("world.edges: line 5 ")
    run_id = launch("1001 1002 N end\n1001 1002 <i> end")["id"]
    work(sqlite_database)
    run = client.get(f"/api/v1/runs/{run_id}").json()
    assert run["error"] is None and run["metrics"][0]["value"] == 0.5
    for path in ("/", f"/runs/{run_id}/items/2"):
        shown = page(client.get(path))
        assert "OpenStreetMap" in figures(shown)[-1]["atlas"]["credit"] and not shown.select("i")
