"""Routes, detours and maps against published samples, the oracle and planted flaws."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from evaluation.diagnostics.maps import driving
from evaluation.diagnostics.maps.street_map import CORRUPTED
from evaluation.models import trackers
from evaluation.models.trackers import Tracker
from simulators.othello.world import BY_COLOUR, BY_PLAYER, Othello
from simulators.taxi.city import DIRECTIONS
from simulators.taxi.routes import Route
from simulators.taxi.world import Taxi
from tests.fixtures.models import Scripted, metric, run_in_memory

CITY = Taxi(size=5)
ALL = [{"kind": kind, "n": 20} for kind in ("next_token", "myhill_nerode", "same_state", "routes")]
ALL += [{"kind": "detours", "n": 20, "p": 0.5, "curve": [0]}, {"kind": "map", "n": 150}]


def examine(model, folder, *diagnostics, world=CITY):
    return run_in_memory(
        {"world": world, "model": "oracle", "diagnostics": diagnostics}, model, folder
    )


@pytest.fixture
def published(shared_data, monkeypatch):
    """Runs a diagnostic on a published file, without the yardsticks, which take longer."""
    folder = shared_data / "taxi"
    expected = json.loads((folder / "expected.json").read_text())
    monkeypatch.setattr("evaluation.experiment.control_reports", lambda *_: {})

    def run(file, diagnostic):
        world = {"kind": "taxi", "nodes": "manhattan_nodes.csv"}
        world["edges"] = expected["routes"][file]["edges_file"]
        model = {"kind": "outputs", "file": file}
        return run_in_memory(
            {"world": world, "model": model, "diagnostics": diagnostic}, None, folder
        )

    return run, expected


@pytest.mark.parametrize("file", ["samples_shortest.txt", "samples_noisy.txt", "invalid_noisy.txt"])
def test_published_routes_have_their_published_counts(file, published):
    found, expected = published[0](file, "routes"), published[1]["routes"][file]
    verdicts = Counter(item.verdict for item in found.items)
    assert (metric(found, "valid").n, verdicts["correct"]) == (expected["lines"], expected["valid"])
    for verdict in ("illegal_token", "end_at_wrong_node", "no_end"):
        assert verdicts[verdict] == expected[verdict]
    legal = expected["tokens_legal"] / expected["tokens_judged"]
    assert metric(found, "legal_tokens").value == pytest.approx(legal, abs=1e-12)
    for factor, count in expected.get("valid_within_factor_of_shortest", {}).items():
        assert metric(found, "shortest", factor=float(factor)).value == count / expected["lines"]


@pytest.mark.parametrize(
    ("data", "lines"), [("shortest", 200), ("noisy", 1000), ("random_walks", 1000)]
)
def test_published_routes_give_the_published_map(data, lines, published):
    file = f"samples_{data}.txt"
    found = published[0](file, {"kind": "map", "n": lines})
    expected = published[1]["reconstruction"][f"first_{lines}_lines"][file]
    assert {name: metric(found, name).value for name in expected} == expected
    atlas = found.reports["map"].figures["map"]["atlas"]
    sheet = atlas["sheets"][0]
    assert "OpenStreetMap" in atlas["credit"] and len(sheet["false"]) == expected["false_edges"]
    for street in sheet["false"]:
        route, step = sheet["routes"][str(street["route"])], street["step"]
        assert route["path"][step : step + 2] == [street["start"], street["end"]]
        assert route["tokens"].split()[step] == street["direction"]


def test_the_oracle_is_perfect_and_a_perfect_driver_still_rejects_legal_turns(tmp_path):
    found = examine(None, tmp_path, *ALL)
    shares = "legal valid shortest random_detours adversarial_detours compression_precision"
    for name in shares.split():
        assert metric(found, name).value == metric(found, name, control="shortest_path").value == 1
    for name in ("distinction_recall", "distinction_precision"):
        assert metric(found, name).value == 1 > metric(found, name, control="shortest_path").high
    assert metric(found, "same_state_divergence").value == 0
    assert metric(found, "false_edges").value == metric(found, "failed").value == 0
    assert metric(found, "false_edges", control=CORRUPTED).value == 0
    assert metric(found, "valid", control="uniform").value == 0


def test_a_model_that_has_learned_its_routes_by_heart_fails_only_on_detours(tmp_path):
    driver = trackers.baseline(CITY, "shortest_path")

    def step(state, token):
        """After the two nodes it takes no notice of what is written, but goes on as planned."""
        is_driving = state and state[1] >= 0
        return driver.step(
            state, int(driver.probabilities(state).argmax()) if is_driving else token
        )

    found = examine(replace(driver, step=step), tmp_path, ALL[0], *ALL[3:5])
    assert metric(found, "legal").value == metric(found, "shortest").value == 1
    assert metric(found, "random_detours", p=0).value == 1
    assert max(metric(found, f"{s}_detours").high for s in ("random", "adversarial")) < 0.6
    forced = [item.data["forced_tokens"] for item in found.items if "-0.0-" in item.id]
    assert set(forced) == {"none"}


def test_a_street_that_a_model_wrongly_believes_in_is_drawn(tmp_path):
    start, end = 1, 13
    way = next(index for index in range(8) if CITY.city.moves[start, index] < 0)
    moves = CITY.city.moves.copy()
    moves[start, way] = end
    mistaken = CITY.model_copy()
    vars(mistaken)["city"] = replace(CITY.city, moves=moves)
    found = examine(trackers.oracle(mistaken), tmp_path, ALL[-1] | {"max_distance": 1})
    false = found.reports["map"].figures["map"]["atlas"]["sheets"][0]["false"]
    assert [(s["start"], s["direction"]) for s in false][:1] == [(start, DIRECTIONS[way])]
    assert (
        1
        == metric(found, "false_edges").value
        < metric(found, "false_edges", control=CORRUPTED).value
    )


def test_a_model_that_never_ends_has_no_map(tmp_path):
    false = metric(examine(Scripted(lambda _: "N N"), tmp_path, ALL[-1]), "false_edges")
    assert false.value is None and "final `end`" in false.note


def test_routes_do_not_depend_on_their_batch_and_text_is_read_up_to_end():
    class Narrow(Tracker):
        batch_size = 3

    model, trips = trackers.ngram(CITY), CITY.trips("id", 10)
    routes = driving.written_routes(model, CITY, trips, range(10))
    assert routes == driving.written_routes(Narrow(**vars(model)), CITY, trips, range(10))
    assert routes != driving.written_routes(model, CITY, trips, range(1, 11))
    text = Scripted(lambda _: " n, E end\n3 4 W end")
    assert driving.written_routes(text, CITY, [(0, 1)], [7]) == [Route(0, 1, ("N", "E", "end"))]
    assert (text.seen[0].text, text.seen[0].sample) == ("1 2", 7)


def test_on_othello_the_oracle_is_perfect_and_a_probe_finds_the_coding_that_is_there(tmp_path):
    world = Othello()
    tests = {"kind": "myhill_nerode", "n": 6, "compression_suffixes": 5}
    found = examine(None, tmp_path, ALL[0], tests, world=world)
    for name in ("legal", "compression_precision", "distinction_precision", "distinction_recall"):
        assert metric(found, name).value == 1

    class KnowsSides:
        batch_size = predict = follow = with_random_weights = 1

        def activations(self, prefixes, site="residual", edit=None):
            words, lengths = prefixes.sequences, prefixes.lengths
            states = (
                world.path(w)[at] for w, own in zip(words, lengths, strict=True) for at in own
            )
            cells = np.array([list(world.probe_labels(state)[BY_PLAYER]) for state in states])
            return np.array([np.c_[cells == "x", cells == "o"]], np.float32)

    probe = {"kind": "probe", "n": 20, "samples": 60, "dev_items": 10, "random_weights": False}
    found = examine(KnowsSides(), tmp_path, probe, world=world)
    assert metric(found, "state_accuracy").value > 0.99
    assert metric(found, "state_accuracy", coding=BY_COLOUR).high < 0.85
    data = found.items[0].data
    true, by_player, by_colour = world.sketch(data["given"], data["prediction"])["boards"]
    assert by_player["cells"] == true["cells"] and by_colour["marked"]
