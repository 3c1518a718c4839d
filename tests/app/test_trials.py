"""Which items a comparison pairs, which failure a report card opens, and how states are named."""

import re

from simulators.automata.lattice import Lattice
from tests.app.test_automata import PRETRAIN, TINY
from tests.app.test_pages import page
from tests.fixtures.labs import launch, stored_items, work

TAXI = {"kind": "taxi", "size": 6}
LATTICE = {"kind": "lattice", "length": 8}
UNIFORM = {"kind": "baseline", "name": "uniform"}


def compared(client, a, b):
    """The page, and the text of each row of differences by its title."""
    shown = page(client.get(f"/compare?run={a}&run={b}"))
    return shown, {r.th.text: " ".join(r.text.split()) for r in shown.select("#paired tbody tr")}


def test_routes_are_paired_by_their_trips_and_not_by_their_ids(client, sqlite_database):
    driven = launch(sqlite_database, world=TAXI, diagnostics={"kind": "routes", "n": 20})
    work(sqlite_database)
    routes = [f"{i.prompt.strip()} {i.output}" for i in stored_items(sqlite_database, driven)]

    def from_file(lines):
        file = client.post("/api/v1/uploads", files={"file": "\n".join(lines).encode()}).json()
        model = {"kind": "outputs", "file": file["id"]}
        run_id = launch(sqlite_database, world=TAXI, model=model, diagnostics="routes")
        work(sqlite_database)
        return run_id

    first = from_file(routes[:10])
    unrelated = from_file([" ".join([*route.split()[:2], "end"]) for route in routes[10:]])
    shown, rows = compared(client, first, unrelated)
    assert "Unpaired" in rows["Routes: routes"] and "n = 10 and 10" in rows["Routes: routes"]
    assert "Fisher's exact test" in rows["Routes: routes"] and "McNemar" not in shown.text
    prompts = [pre.text.split() for pre in shown.select("#items tbody tr:first-child pre")]
    assert prompts == [routes[0].split()[:2], routes[10].split()[:2]]

    shown, rows = compared(client, first, from_file(routes[12:1:-1]))
    assert (
        "n = 8 " in rows["Routes: routes"] and "2 items of A and 3 of B" in rows["Routes: routes"]
    )
    for row in shown.select("#items tbody tr"):
        assert len({pre.text for pre in row.select("pre")}) == 1


def test_detours_are_paired_only_where_the_same_turns_are_drawn(client, sqlite_database):
    tests = {"kind": "detours", "n": 4, "p": 0.5, "curve": [0]}
    a, b, c = (launch(sqlite_database, world=TAXI, diagnostics=tests, seed=s) for s in (1, 1, 2))
    work(sqlite_database)
    assert ["Unpaired" in row for row in compared(client, a, b)[1].values()] == [False] * 4
    unpaired = [title for title, row in compared(client, a, c)[1].items() if "Unpaired" in row]
    assert unpaired == [f"Detours: {sort}, probability 0.5" for sort in ("random", "adversarial")]


def test_each_run_shows_its_own_prefix_of_a_shared_sequence(client, sqlite_database):
    tests = [{"kind": kind, "n": 6} for kind in ("length", "next_token", "myhill_nerode")]
    tests.append({"kind": "same_state", "n": 5, "walks": 5})
    a, b = (
        launch(sqlite_database, world=LATTICE, model=model, diagnostics=tests)
        for model in ("oracle", UNIFORM)
    )
    work(sqlite_database)
    shown, rows = compared(client, a, b)
    assert list(rows)[:3] == [
        "Length: walks",
        "Next token: sequences",
        "Myhill–Nerode: compression precision",
    ]
    assert all("n = 6 " in row for row in list(rows.values())[:3])
    assert "Same state is not compared" in shown.text
    for row in shown.select("#items tbody tr"):
        prompts = [cell.pre.text for cell in row.select("td")]
        pages = [page(client.get(cell.a["href"])) for cell in row.select("td")]
        assert prompts == [item.pre.text for item in pages] and prompts[0] != prompts[1]


def test_a_cards_failure_lies_in_the_split_that_failed(client, sqlite_database):
    """This model errs on short prefixes already, yet the check of long ones needs a long one."""
    tests = {"kind": "length", "n": 20}
    run_id = launch(sqlite_database, world=LATTICE, model=UNIFORM, diagnostics=tests)
    work(sqlite_database)
    items = {item.number: item for item in stored_items(sqlite_database, run_id)}
    rungs = client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"][:2]
    splits = [rung["metric"]["split"] for rung in rungs]
    failures = [items[int(rung["failure"].rpartition("/")[2])] for rung in rungs]
    assert [item.split for item in failures] == splits and splits[0] == "id" != splits[1]
    assert len(failures[1].data["given"]["words"][0]) >= LATTICE["length"]


def test_the_lattice_numbers_its_states_from_one_everywhere(client, sqlite_database):
    probe = {"kind": "probe", "n": 10, "samples": 20, "dev_items": 10, "random_weights": False}
    tests = [{"kind": kind, "n": 10} for kind in ("length", "next_token", "myhill_nerode")]
    tests += [probe, {"kind": "same_state", "n": 5, "walks": 5}]
    run_id = launch(sqlite_database, world=LATTICE, model=TINY, method=PRETRAIN, diagnostics=tests)
    work(sqlite_database)
    items, world = stored_items(sqlite_database, run_id), Lattice.model_validate(LATTICE)
    assert {item.diagnostic for item in items} == {test["kind"] for test in tests}
    for item in items:
        prefixes = [line.split() for line in item.prompt.split("\n")]
        states = {1 + prefix.count("R") - prefix.count("L") for prefix in prefixes}
        named = re.findall(r"(?:[Ii]n|reach|reaches|state,|and B) (\d+)", item.gold)
        assert set(map(int, named)) == states, item.gold
        nodes = world.sketch(item.data["given"], None)["graphs"][0]["nodes"]
        assert {int(node["label"]) for node in nodes if node["marked"]} == states
        if item.diagnostic == "length":
            assert (
                f"after {sum(token in world.vocabulary() for token in prefixes[0])} " in item.gold
            )
        if item.diagnostic == "probe":
            read = int(re.fullmatch(r"Reads state (\d+)\.", item.output)[1])
            assert 1 <= read <= 5 and (read in states) == (item.verdict == "correct")
