"""A run's page opens on its result, explains its metrics, and leads to why an item is wrong."""

import json
import math
import re

import pytest

import worldlab
from evaluation.registry import KINDS, MEASURES
from simulators.automata.lattice import Lattice
from simulators.taxi.routes import Route, replay
from simulators.taxi.world import Taxi
from tests.app.test_pages import COAST, page
from tests.fixtures.labs import SIMPLE, launch, stored_items, work

UNIFORM = {"kind": "baseline", "name": "uniform"}


def text(element):
    return " ".join(element.get_text(" ").split())


def picture(shown):
    return json.loads(shown.select_one("#figure-sketch lab-figure")["data-figure"])


@pytest.fixture
def finished(client, sqlite_database):
    """Runs a spec, and returns the address of its page and its items."""

    def finish(**values):
        run_id = launch(sqlite_database, **values)
        work(sqlite_database)
        return f"/runs/{run_id}", stored_items(sqlite_database, run_id)

    return finish


def test_every_built_in_metric_is_explained_in_one_sentence_with_its_direction():
    assert len(MEASURES) > 100
    for name, info in MEASURES.items():
        assert len(info.meaning.split()) >= 6 and info.meaning[0].isupper(), name
        assert not re.search(r"\. |[{};]", info.meaning), name
        direction = {
            "high": "; higher is",
            "low": "; lower is",
            "": "; neither higher nor lower is",
        }
        assert f"{direction[info.best or info.better]} better" in info.explanation, name


def test_a_plugin_explains_its_metrics_even_once_it_is_gone(client, finished):
    @worldlab.register
    class Dice(worldlab.Diagnostic):
        meanings = {"pips": "The <b>mean</b> roll."}  # noqa: RUF012

        def score(self, world, model, rng):
            return worldlab.Item({"first": 1, "pips": int(rng.integers(1, 7))})

    address, _ = finished(diagnostics={"kind": "dice", "n": 3})
    for _ in ("installed", "gone"):
        shown = page(client.get(address))
        assert text(shown.select_one("#result h2")) == "first"
        first, pips, *_ = (term["aria-description"] for term in shown.select("#metrics .term"))
        assert first.endswith("does not say what it measures, nor whether higher is better.")
        assert pips == "The <b>mean</b> roll; neither higher nor lower is better in itself."
        KINDS["diagnostics"].pop(Dice.key(), None)


@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_a_shared_run_leads_from_its_result_through_every_wrong_item(client, finished, tolerance):
    diagnostic = {"kind": "accuracy", "n": 12, "splits": "id, ood_mag", "tolerance": 0.3}
    address, items = finished(model=COAST, diagnostics=diagnostic)
    share = page(client.post(f"{address}/share")).select_one("input")["value"]
    base, limit = share[share.index("/s/") :].split("/runs/")[0].rstrip("/"), tolerance or 0.3
    shown = page(client.get(base + address + f"?tolerance={tolerance}" * bool(tolerance)))
    wrong = [item for item in items if item.split == "id" and item.error > limit]
    assert 1 < len(wrong) < 12
    model, *controls = shown.select("#result .bars > div")
    assert f"{12 - len(wrong)}/12" in text(model) and "Oracle 100%" in text(controls[-1])
    assert text(controls[0]).startswith("Baseline: ")
    links = shown.select("#result .result > p .item-links a")
    assert list(map(text, links)) == [f"{12 - len(wrong)} right", f"{len(wrong)} wrong"]

    link, visited = page(client.get(links[1]["href"])).select_one("#items tbody a"), []
    while link:
        assert link["href"].startswith(base)
        shown = page(client.get(link["href"]))
        visited.append(shown.h1.text)
        assert f"the tolerance is {limit}" in text(shown.select_one("#why"))
        assert shown.select("#numbers tr.wrong")
        link = shown.select_one("a#next-wrong")
    assert visited == [item.id for item in wrong]
    assert page(client.get(shown.select_one("a#previous-wrong")["href"])).h1.text == visited[-2]


def test_a_point_mass_is_drawn_inside_its_box_exactly_if_its_position_is_right(client, finished):
    world = SIMPLE | {"dimensions": 2, "tasks": "T1"}
    address, items = finished(model=COAST, world=world, n=8)
    outcomes = set()
    for item in items:
        shown = page(client.get(f"{address}/items/{item.number}?tolerance=0.1"))
        _, cross, box = picture(shown)["series"]
        is_inside = all(min(box[a][:4]) <= cross[a][0] <= max(box[a][:4]) for a in "xy")
        [gold], [answer] = item.gold["objects"], item.data["prediction"]["objects"]
        errors = {
            f"o0 {name} {axis + 1}": abs(answer[name][axis] - true) / (1 + abs(true))
            for name in ("position", "velocity")
            for axis, true in enumerate(gold[name])
        }
        marked = [row.th.text for row in shown.select("#numbers tr.wrong")]
        assert marked == [name for name, error in errors.items() if error > 0.1]
        assert is_inside == all("position" not in name for name in marked)
        outcomes.add(is_inside)
    assert outcomes == {True, False}


def test_an_answer_that_is_graded_by_its_mean_error_gets_no_range_for_each_number(client, finished):
    address, [item] = finished(world="orbits", model={"kind": "baseline", "name": "mean"}, n=1)
    shown = page(client.get(f"{address}/items/1"))
    assert not shown.select("#numbers") and "the mean of" in text(shown.select_one("#why"))
    assert picture(shown)["series"][0]["high"] == pytest.approx([1.05 * f for f in item.gold])


@pytest.mark.parametrize("kind", ["next_token", "length", "detours"])
def test_an_illegal_token_is_drawn_as_an_arc_out_of_the_automaton(client, finished, kind):
    world = Lattice(states=3, length=8)
    address, items = finished(
        world=world.model_dump(), model=UNIFORM, diagnostics={"kind": kind, "n": 4}
    )
    item = next(item for item in items if item.verdict != "correct")
    shown = page(client.get(f"{address}/items/{item.number}"))
    [graph] = picture(shown)["graphs"]
    [arc] = [edge for edge in graph["edges"] if edge.get("wrong")]
    assert (arc["source"], arc["label"]) in {(0, "L"), (2, "R")}
    assert arc["source"] == world.path(tuple(item.data["given"]["words"][0]))[-1]
    if kind != "detours":
        [row] = shown.select("#probabilities tr.wrong")
        assert [text(row.code), *map(text, row.select("td"))] == [arc["label"], "illegal", "33.3%"]


def test_each_metric_of_a_diagnostic_leads_to_its_own_sort_of_items(client, finished):
    diagnostic = {"kind": "myhill_nerode", "n": 4}
    address, items = finished(world="seating", model=UNIFORM, diagnostics=diagnostic)
    links = page(client.get(address)).select("#result .result .item-links a")
    assert list(map(text, links)) == ["4 right", "4 wrong"]  # it treats all prefixes alike
    listed = page(client.get(links[1]["href"])).select("#items tbody a")
    assert [link.text for link in listed] == [f"distinction-recall-{n}" for n in (1, 2, 3, 4)]
    shown = page(client.get(listed[0]["href"]))
    states = [row.select("td")[-1].text for row in shown.select("#figure-sketch tbody tr")]
    assert f"and B {states[-1]}." in next(i.gold for i in items if i.id == listed[0].text)


def test_a_card_says_when_an_item_counts_as_right(client, finished):
    """The main metric counts one wording, while an item is right only in both."""
    address, _ = finished(model=COAST, diagnostics={"kind": "arithmetic", "n": 5, "splits": "id"})
    meaning = page(client.get(address)).select_one("#result-arithmetic .meaning")
    assert text(meaning).endswith("is correct both as physics and as bare arithmetic.")


def test_walks_that_fail_in_several_splits_are_not_counted_under_one(client, finished):
    world = Lattice(states=3, length=8)
    address, _ = finished(world=world, model=UNIFORM, diagnostics={"kind": "length", "n": 6})
    links = page(client.get(address)).select("#result .result .item-links a.wrong")
    assert list(map(text, links)) == ["some wrong"] * 3


def test_a_wrong_route_is_drawn_beside_the_shortest_one(client, finished):
    address, items = finished(world="taxi", model=UNIFORM, diagnostics={"kind": "routes", "n": 2})
    atlas = picture(page(client.get(f"{address}/items/1")))["atlas"]
    driven, shortest = (drive["path"] for drive in atlas["sheets"][0]["drives"])
    city, (origin, goal) = Taxi().opened(bytes).city, (shortest[0], shortest[-1])
    assert f"{city.names[origin]} {city.names[goal]}" == items[0].prompt
    assert driven == replay(city, Route(origin, goal, tuple(items[0].output.split()))).path
    places = [(atlas["x"][node], atlas["y"][node]) for node in shortest]
    miles = sum(map(math.dist, places, places[1:])) / 1609.344
    assert miles == pytest.approx(float(items[0].gold.split()[-2]), rel=0.02)
