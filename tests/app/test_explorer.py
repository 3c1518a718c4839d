"""The explorer, with the web server and the interactive worker in this process."""

import json
import re
import socket
import threading
from contextlib import contextmanager
from random import Random

import numpy as np
import pytest
import uvicorn
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from sqlalchemy import select, update

import worldlab
from app.web import create_app
from evaluation.diagnostics.beliefs.fitting import fit_maps
from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.exploring.edits import effect, named_targets
from evaluation.exploring.predictions import Explorer
from evaluation.exploring.steps import MAX_TOKENS, Step, read_sequence, written
from evaluation.exploring.truth import token_table, true_view
from evaluation.model_limits import Limits
from evaluation.models.scratch import Scratch
from evaluation.models.trackers import oracle
from evaluation.specs import RunSpec
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.othello.world import Othello
from simulators.prefix_sets import PrefixSet
from simulators.seating import Seating
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from store import predictions, shares, uploads
from store.runs import launching, roster
from store.runs.lifecycle import Device
from store.tables import INTERACTIVE_QUEUE, RUNNING, Prediction, Run
from tests.app.test_browser import browser, page  # noqa: F401
from tests.fixtures import own_networks
from tests.fixtures.labs import launch, work
from workers import interactive
from workers.models.scratch.token_model import ScratchModel
from workers.models.wrapped.model import WrappedModel

LINE = {"kind": "lattice", "states": 3, "length": 10}
LSTM = {"kind": "scratch", "architecture": "lstm", "size": "tiny"}
BRIEFLY = {"kind": "pretrain", "steps": 80, "samples": 500, "dev_items": 8, "learning_rate": 0.02}


class Words(TokenWorld):
    """Any token may follow any other, and the names are awkward."""

    kind: str = "words"

    def vocabulary(self):
        return ["a", "A", "a b", '"', "x,y", "<b>", ";", " ", "ab", "\n", "é&+%"]

    def start(self):
        return 0

    def step(self, state, token):
        return token


@pytest.fixture(autouse=True)
def _quick_fits(monkeypatch):
    monkeypatch.setattr("evaluation.exploring.predictions._SAMPLES", 40)
    monkeypatch.setattr("evaluation.exploring.predictions._DEV_ITEMS", 10)
    monkeypatch.setattr("app.pages.explorer.WAIT_SECONDS", 0.02)


def finished(database, world=LINE, model="oracle", method="zero_shot"):
    diagnostics = [{"kind": "next_token", "n": 2}]
    spec = RunSpec(world=world, model=model, method=method, diagnostics=diagnostics)
    run_id = launching.launch(database, spec)[0].id
    work(database)
    return run_id


def enlist_worker(database):
    with database.write() as session:
        roster.report(session, "test", INTERACTIVE_QUEUE, Device("cpu", 8), 600)


def shown(client, path, **place):
    return BeautifulSoup(client.get(path, params=place).raise_for_status().text, "html.parser")


def answered(client, database, path, **place):
    assert shown(client, path, **place).div["aria-busy"] == "true"
    interactive.drain(database, threading.Event())
    return shown(client, path, waiting=True, **place)


def rows(view):
    return [row.get_text(" ", strip=True) for row in view.select("#explorer-next tbody tr")]


def test_any_sequence_survives_its_url():
    world, random = Words(), Random(0)
    for length in [*range(1, 4)] * 100:
        tokens = tuple(random.choices(range(len(world.vocabulary())), k=length))
        text = " ".join(written(world.vocabulary()[token]) for token in tokens)
        assert read_sequence(world, text) == (tokens, "")


@pytest.mark.parametrize(
    ("text", "length", "problem"),
    [
        (" r,  STAY, R ", 3, ""),
        ("R\nR\tL", 3, ""),
        ("RRL", 3, ""),
        ("R up L", 1, "Token 2, “up”, is not a token of this world."),
        ("R L L R", 2, "Token 3, “L”, is illegal in the state 1."),
        ("stay " * (MAX_TOKENS + 1), MAX_TOKENS, "Token 501 is past the limit of 500 tokens."),
    ],
    ids=range(6),
)
def test_a_typed_sequence_is_read_as_far_as_it_can_be_played(text, length, problem):
    tokens, reason = read_sequence(Lattice(states=3), text)
    assert (len(tokens), reason.removesuffix(" The sequence stops before it.")) == (length, problem)


def test_the_prompt_of_an_item_can_be_pasted():
    for world in (Seating(), Othello(), Taxi()):
        [tokens] = world.sequences("train", 1)
        assert read_sequence(world, world.spell(tokens)) == (tokens, "")


def test_a_large_vocabulary_lists_likely_illegal_tokens_and_sums_the_rest():
    world, model = Othello(), np.full(60, 0.5 / 59)
    model[0] = 0.5
    table = token_table(world, {"true": world.probabilities(world.start()), "model": model})
    listed = [(row["name"], row["is_legal"]) for row in table["rows"]]
    assert listed == [("d3", True), ("c4", True), ("f5", True), ("e6", True), ("a1", False)]
    values = {"true": 0, "model": pytest.approx(55 * 0.5 / 59)}
    assert table["others"] == [{"count": 55, "is_legal": False, "values": values}]


def test_a_click_plays_the_square_or_the_street_that_the_picture_shows():
    picks = true_view(Othello(), "", None)["figure"]["picks"]
    assert {p["value"]: p["place"] for p in picks} == {"d3": 19, "c4": 26, "f5": 37, "e6": 44}
    world = Taxi()
    text = world.spell(world.sequences("train", 1)[0][:2])
    for pick in true_view(world, text, None)["figure"]["picks"]:
        [sheet] = true_view(world, f"{text} {pick['value']}", None)["figure"]["atlas"]["sheets"]
        assert sheet["drives"][0]["path"][-1] == pick["place"]


def test_the_squares_of_a_small_board_are_played_and_flipped_where_they_are_drawn():
    world = Othello(size=6)
    picks = true_view(world, "", None)["figure"]["picks"]
    assert {p["value"]: p["place"] for p in picks} == {"c2": 8, "b3": 13, "e4": 22, "d5": 27}
    means = dict.fromkeys((square, label) for square in range(36) for label in ".xo")
    editor = StateEditor(world, None, "residual", means, None, ())
    targets = named_targets(editor, world.path(read_sequence(world, "c2")[0])[-1])
    assert targets["d3"].square == 15
    assert world.spell(tuple(world.legal(targets["d3"].state))) == "b1 b2 b3 b4 b5"


def test_a_flipped_disc_changes_the_legal_moves_that_the_model_is_held_to():
    world = Othello()
    model = ScratchModel.open(Scratch(size="tiny"), world, 0, "cpu", lambda: None)
    tokens, _ = read_sequence(world, "d3")
    large = Explorer(world, model, is_large=True)
    assert large.answer(Step(tokens))["offers_probe"]
    by_link = Step(tokens, "e4", 1, wants_probe=True, is_shared=True)
    assert "a share link cannot start it" in large.answer(by_link)["no_edit"]
    answer = large.answer(Step(tokens, "e4", 1))
    assert large.answer(by_link)["edited"] == answer["edited"]
    # Black holds d3, d4 and d5, and now white holds e4 and e5.
    legal = {row["name"] for row in answer["table"]["rows"] if row["values"]["edited_true"]}
    assert legal == {"c2", "c3", "c4", "c5", "c6"}
    assert answer["edited"]["figure"]["boards"][0]["marked"] == [28]
    [expected] = model.predict([(*tokens, 0)])
    for row in answer["table"]["rows"]:
        assert row["values"]["model"] == pytest.approx(expected[1, row["token"]], abs=1e-6)
    assert "“a1” is not among the edits" in large.answer(Step(tokens, "a1", 1))["no_edit"]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (0.9, 0.2, "the edited state"),
        (0.9, 0.6, "the true state"),
        (0.9, 0.5, "neither"),
        (0.3, 0.3, "the edited state, even unedited"),
    ],
)
def test_an_edit_gets_no_credit_for_what_the_model_predicted_anyway(before, after, verdict):
    *predicted, true, edited = (np.array([p, 1 - p]) for p in (before, after, 1, 0))
    outcome = effect(*predicted, [true, edited])
    assert (outcome["verdict"], outcome["moved"]) == (verdict, pytest.approx(before - after))


@pytest.mark.parametrize("name", ["mamba", "wrapped"])
def test_the_carried_state_of_other_networks_is_read_and_set(name):
    whole = Automaton(name="tomita_3", length=8)
    if name == "mamba":
        model = ScratchModel.open(Scratch(size="tiny", architecture=name), whole, 0, "cpu", bool)
    else:  # which has no start token, and layers of two widths
        module = own_networks.Lstm()
        wrapped = worldlab.wrap(module, own_networks.VOCABULARY, layers=module.blocks)
        model = WrappedModel.open(wrapped.held(), whole, bool)
    explorer = Explorer(Limits.of(model, whole).world, model)
    assert ("model" in explorer.answer(Step(()))["table"]["columns"]) == (name == "mamba")
    tokens, _ = read_sequence(whole, "1 1 1")
    (target, _), *_ = explorer.answer(Step(tokens[:1]))["targets"]
    answer = explorer.answer(Step(tokens, target, 1))
    assert [effect["moved"] > 0 for effect in answer["edited"]["effects"]] == [True] * 3
    shown = [row["values"]["model"] for row in answer["table"]["rows"]]
    assert shown == pytest.approx(model.predict([(*tokens, 0)])[0][3], abs=1e-5)
    assert answer["probe"]["text"]


def test_an_uploaded_map_is_explored_and_its_names_stay_text(client, sqlite_database):
    tables = {
        "nodes": "node,lat,lon\na,40.7,-74\nb,40.701,-74\n<u>c</u>,40.701,-73.999\n",
        "edges": "from,direction,to\na,N,b\nb,E,<u>c</u>\n<u>c</u>,SW,a\n",
    }
    files = {k: uploads.save(sqlite_database.settings, v.encode()) for k, v in tables.items()}
    world = {"kind": "taxi", "routes": "random_walks", "length": 8} | files
    run_id = finished(sqlite_database, world, LSTM, BRIEFLY | {"steps": 1, "samples": 20})
    enlist_worker(sqlite_database)
    path, place = f"/runs/{run_id}/explorer", {"tokens": "a <u>c</u> N"}
    view = answered(client, sqlite_database, path, **place)
    [edit] = (o["value"] for o in view.select("option") if o["value"].count("<u>") == 2)
    view = answered(client, sqlite_database, path, edit=edit, **place)
    assert edit in view.select_one("#explorer-editing b").text and not view.u
    assert view.select("#explorer-effects .badge") and view.select("#explorer-picture")


def test_a_belief_is_read_but_cannot_be_set():
    world = RunSpec(world={"kind": "hmm", "name": "mess3"}, model="oracle").world
    model = ScratchModel.open(Scratch(size="tiny"), world, 0, "cpu", lambda: None)
    answer = Explorer(world, model).answer(Step((0, 0, 1)))
    _, true, read = zip(*answer["probe"]["beliefs"], strict=True)
    assert true == pytest.approx((0.539637, 0.423036, 0.037327), abs=1e-6)
    [expected] = fit_maps(world, model, 40, 10).predict(
        model.activations(PrefixSet([(0, 0, 1, 2)], [[3]]))
    )
    assert read == pytest.approx(expected, abs=1e-4) and "only a belief" in answer["no_edit"]
    assert "no activations" in Explorer(world, oracle(world)).answer(Step(()))["no_probe"]


def test_the_truth_is_shown_whatever_keeps_the_model_from_answering(client, sqlite_database):
    run_id = finished(sqlite_database, model=LSTM, method=BRIEFLY | {"steps": 1})
    path, truth = f"/runs/{run_id}/explorer", ["L 50.0%", "stay 50.0%", "R illegal"]
    endpoint = RunSpec(world=LINE, model={"kind": "endpoint", "name": "any", "top_logprobs": 5})
    view = shown(client, path, tokens="R R")
    assert rows(view) == truth and "worldlab worker --interactive" in view.text

    enlist_worker(sqlite_database)
    for changes, reason in [
        ({"files": {"weights": "lost"}}, "missing from the storage"),
        ({"files": {}, "imported": True}, "imported without its weights. Clone it"),
        ({"spec": endpoint.model_dump(mode="json")}, "gives no probability for each token"),
    ]:
        with sqlite_database.write() as session:
            session.execute(update(Run).values(changes))
        shown(client, path, tokens="R R")
        interactive.drain(sqlite_database, threading.Event())
        view = shown(client, path, tokens="R R", waiting=True)
        assert rows(view) == truth and reason in view.select_one("#explorer-missing").text

    view = shown(client, path, tokens="R <b>x</b>", edit="<b>")
    assert "“<b>x</b>”" in view.select_one("#explorer-problem").text and not view.b
    assert client.get(path, params={"tokens": "R" * 16_001}).status_code == 422
    other = launch(sqlite_database)
    work(sqlite_database)
    assert client.get(f"/runs/{other}/explorer").status_code == 404
    assert not shown(client, f"/runs/{other}").select("lab-explorer")


def test_a_request_that_a_dead_worker_took_is_asked_again(client, sqlite_database):
    path = f"/runs/{finished(sqlite_database)}/explorer"
    enlist_worker(sqlite_database)
    shown(client, path)
    with sqlite_database.write() as session:
        session.execute(update(Prediction).values(status=RUNNING))
    view = answered(client, sqlite_database, path)
    assert rows(view) == ["L illegal 0%", "stay 50.0% 50.0%", "R 50.0% 50.0%"]


def test_steps_give_way_to_the_demo_and_end_in_time(client, sqlite_database, monkeypatch):
    run_id = finished(sqlite_database, model=LSTM, method=BRIEFLY | {"steps": 1})
    enlist_worker(sqlite_database)
    shown(client, f"/runs/{run_id}/explorer")
    with sqlite_database.write() as session:
        assert predictions.ask(session, "demo", {}) is predictions.claim(session)
    monkeypatch.setattr("workers.exploring.MAX_STEP_SECONDS", 0)
    view = answered(client, sqlite_database, f"/runs/{run_id}/explorer")
    assert "took over 0 seconds" in view.select_one("#explorer-missing").text


def test_a_share_link_explores_its_run_alone_and_cannot_fill_the_queue(client, sqlite_database):
    run_id, other = finished(sqlite_database), finished(sqlite_database)
    enlist_worker(sqlite_database)
    with sqlite_database.write() as session:
        base = f"/s/{shares.create(session, run_id=run_id).token}"
    path = shown(client, f"{base}/runs/{run_id}").select_one("lab-explorer")["data-source"]
    view = answered(client, sqlite_database, path, tokens="R R", at=1)
    assert json.loads(view.div["data-view"])["at"] == 1 and rows(view)[0] == "L 33.3% 33.3%"
    with sqlite_database.read() as session:
        assert session.scalar(select(Prediction.request))["step"]["is_shared"]
    assert client.get(f"{base}/runs/{other}/explorer").status_code == 404

    for number in range(predictions.MAX_WAITING_FOR_GUESTS):
        predictions.ask_by_key(sqlite_database, str(number), {}, predictions.MAX_WAITING)
    assert "10 predictions are waiting" in shown(client, path).text
    assert shown(client, f"/runs/{run_id}/explorer").div["aria-busy"] == "true"
    with sqlite_database.write() as session:
        shares.revoke(session, run_id=run_id)
    assert client.get(path, params={"tokens": "R"}).status_code == 404


@contextmanager
def serving(database):
    """Runs the web server and the interactive worker as threads, and yields the address."""
    stop, listener = threading.Event(), socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(create_app(database), lifespan="off", log_config=None))

    def answer():
        while not stop.wait(0.05):
            interactive.serve(database, stop)

    threads = [
        threading.Thread(target=answer),
        threading.Thread(target=server.run, args=[[listener]]),
    ]
    enlist_worker(database)
    for thread in threads:
        thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stop.set()
        server.should_exit = server.force_exit = True
        for thread in threads:
            thread.join()


def test_an_edit_of_an_lstm_lasts_and_lives_in_the_url(sqlite_database, page):  # noqa: F811
    run_id = finished(sqlite_database, model=LSTM, method=BRIEFLY)
    page.route("**/plotly.js", lambda route: None)  # the run's charts are slow, and not the subject
    page.route("**/events?*", lambda route: None)

    def percent(token, column):
        cell = page.locator(f"#explorer-row-{token} .{column}")
        return float(cell.inner_text().strip("<%"))

    with serving(sqlite_database) as address:
        page.goto(f"{address}/runs/{run_id}", wait_until="domcontentloaded")
        page.get_by_role("button", name="Open the explorer").press("Enter")
        expect(page.locator("#explorer-play-1")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#explorer-probe .name")).to_have_text("1")
        page.select_option("#explorer-target", "3")
        page.locator("#explorer-set").press("Enter")
        page.locator("#explorer-play-1").dblclick()
        expect(page.locator("#explorer-effects .badge")).to_have_text(["the edited state"] * 3)
        assert page.url.endswith("?tokens=stay+stay+stay&edit=3&edit_at=1#explorer")
        expect(page.locator("#explorer-truth .name")).to_have_text("1")
        expect(page.locator("#explorer-probe .name")).to_have_text("3")
        assert percent(0, "model") < 10 < 35 < percent(0, "edited_model")
        assert percent(2, "edited_model") < 10 < 35 < percent(2, "model")

        page.go_back(wait_until="commit")
        expect(page.locator("#explorer-effects .badge")).to_have_count(2)
        page.set_viewport_size({"width": 390, "height": 800})
        page.reload(wait_until="domcontentloaded")
        expect(page.locator("#explorer-effects .badge")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("#explorer-step-2").press("ArrowLeft")
        expect(page.locator("#explorer-step-1")).to_be_focused()
        assert "&at=1&" in page.url
        page.click("#open-share")
        expect(page.locator("#share-link")).to_have_value(re.compile(r"/s/.*&at=1&edit=3"))
        page.close()
