import json
import traceback
from pathlib import Path

import numpy as np
import pytest

import worldlab
from app import split_lines
from evaluation.analysis import report_card
from evaluation.lineage import Lineage
from evaluation.specs import RunSpec
from simulators.automata.world import Automaton
from tests.fixtures.labs import spec, work
from tests.fixtures.library import (
    LENGTH,
    NEXT_TOKEN,
    NIM,
    TOMITA,
    TRAINING_RUN,
    cell,
    diagnostic_that,
    records,
)

EVEN_ONES = """digraph { start [shape=point]; even [shape=doublecircle]; start -> even;
even -> odd [label=1]; odd -> even [label=1]; even -> even [label=0]; odd -> odd [label=0] }"""


@pytest.mark.parametrize("values", [TRAINING_RUN, spec(model={"kind": "baseline", "name": "copy"})])
def test_evaluate_gives_what_a_queued_run_gives(values, client, sqlite_database):
    run_id = client.post("/api/v1/runs", json=values).json()["id"]
    work(sqlite_database)
    result = worldlab.evaluate(**values)
    assert records(result.metrics) == client.get(f"/api/v1/runs/{run_id}").json()["metrics"]
    items = client.get(f"/api/v1/runs/{run_id}/items?limit=1000").json()["items"]
    assert items and records(result.items) == items
    for rung in client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"]:
        assert " ".join(rung["sentence"].split()) in " ".join(str(result.card).split())


def test_a_spec_may_name_a_file_and_nothing_is_written(home):
    Path("even.dot").write_text(EVEN_ONES)
    world = worldlab.world({"kind": "automaton", "file": Path("even.dot"), "length": np.int64(6)})
    one, end = map(world.vocabulary().index, ("1", "end"))
    ended = [sequence for sequence in world.sequences("train", 40) if sequence[-1] == end]
    assert ended and all(sequence.count(one) % 2 == 0 for sequence in ended)
    by_path = {"kind": "automaton", "file": "even.dot", "length": 6}
    first, second = (worldlab.evaluate("oracle", each, NEXT_TOKEN) for each in (world, by_path))
    assert first.metrics.equals(second.metrics)
    assert not home.exists()


def test_without_diagnostics_it_runs_the_report_cards(monkeypatch):
    specs = []
    monkeypatch.setattr("workers.subjects.load_and_run", lambda _, spec, *more: specs.append(spec))
    monkeypatch.setattr("worldlab._evaluate._metrics", lambda *_: [])
    worldlab.evaluate("oracle", TOMITA)
    expected = report_card.planned(Lineage([RunSpec(world=TOMITA, model="oracle")]))
    assert specs[0].diagnostics == expected.diagnostics and len(expected.diagnostics) > 3


def test_a_class_from_a_cell_is_taken_as_a_class_an_object_or_a_name():
    nim = cell(NIM)["Nim"]
    worlds = nim(stones=7), nim, "nim", {"kind": "nim", "stones": 7}
    losses = {worldlab.evaluate("oracle", each, NEXT_TOKEN).metric("loss").value for each in worlds}
    assert len(losses) == 1 and 0 < losses.pop() < np.log(3)

    with_other_rules = cell(NIM.replace("token < state", "token < min(state, 1)"))["Nim"]
    assert worldlab.evaluate("oracle", with_other_rules, NEXT_TOKEN).metric("loss").value < 1e-6
    with pytest.raises(ValueError, match="world: Nim has been defined again"):
        worldlab.evaluate("oracle", worlds[0], NEXT_TOKEN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "orcale"}, "model.kind: must be one of"),
        ({"model": object()}, "model: give a model's name, spec or object, not object"),
        ({"model": Automaton}, "model: give a model's name, spec or object, not Automaton"),
        ({"model": {"kind": "run", "id": "gone"}}, "WORLDLAB_HOME: there is no lab"),
        ({"world": TOMITA | {"lenght": 3}}, "world.lenght: no such parameter"),
        ({"world": {"kind": "automaton", "file": "no.dot"}}, "world: no.dot: No such file"),
        ({"diagnostics": []}, "diagnostics: "),
        ({"diagnostics": [NEXT_TOKEN, "force_law"]}, "diagnostics.1: .* needs"),
        ({"method": "pretrain"}, "method: .* needs"),
        ({"seed": -1}, "seed: "),
    ],
)
def test_an_error_names_its_argument(changes, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        worldlab.evaluate(
            **{"model": "oracle", "world": TOMITA, "diagnostics": NEXT_TOKEN} | changes
        )


def test_a_bare_module_is_sent_to_wrap():
    import torch

    with pytest.raises(ValueError, match=r"^model: .*worldlab\.wrap"):
        worldlab.evaluate(torch.nn.Linear(1, 1), TOMITA)


def test_an_exception_in_the_users_code_keeps_its_traceback():
    def my_mistake():
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as caught:
        worldlab.evaluate("oracle", TOMITA, diagnostic_that(my_mistake))
    assert traceback.extract_tb(caught.tb)[-1].name == "my_mistake"


def test_a_metric_is_found_exactly_or_refused_with_the_choices():
    result = worldlab.evaluate(
        {"kind": "baseline", "name": "uniform"}, TOMITA, [NEXT_TOKEN, LENGTH]
    )
    loss = result.metric("loss", diagnostic="next_token")
    assert loss.value == pytest.approx(np.log(3)) and loss.n == 10
    assert result.metric("loss", diagnostic="next_token", control="oracle").value < loss.value
    for name, options, message in [
        ("los", {}, "name: there is no metric 'los'. Choose from .*'loss'"),
        ("loss", {"split": "dev"}, "split: .* Choose from 'id'"),
        ("loss", {"diagnostic": "probe"}, "diagnostic: .* Choose from 'next_token', 'length'"),
        ("loss", {"control": "orcale"}, "labels: .*{'control': 'oracle'}"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.metric(name, **options)

    second = cell("class Other(Acting): pass", Acting=diagnostic_that(int))
    result = worldlab.evaluate("oracle", TOMITA, ["acting", second["Other"]])
    with pytest.raises(ValueError, match=r"several report draw.*'cell/acting', 'cell/other'"):
        result.metric("draw")
    assert result.metric("draw", diagnostic="other").diagnostic == "cell/other"


def test_the_card_keeps_users_text_as_text():
    nim = cell(NIM + '\n    title = "<script>alert(1)</script>"')["Nim"]
    card = worldlab.evaluate("oracle", nim, NEXT_TOKEN).card
    html = card._repr_html_()
    assert "&lt;script&gt;" in html and "<script" not in html and "Predicts well" in html
    assert "<script>alert(1)</script>" in str(card) and "<div" not in str(card)


@pytest.mark.parametrize("split", ["ood_2x", "ood_4x"])
def test_a_worlds_longer_splits_are_those_of_the_download(split):
    world = worldlab.world(TOMITA)
    sequences = world.sequences(split, 5)
    assert min(map(len, sequences)) > world.training_length()
    lines = split_lines.lines(world, split, 5)
    assert sequences == [tuple(json.loads(line)["ids"]) for line in lines]


@pytest.mark.parametrize(
    ("world", "content", "split"),
    [
        (TOMITA, "sequences", "test"),
        ("nim", "sequences", "ood_2x"),
        ("othello", "sequences", "ood_2x"),
        ("taxi", "sequences", "test"),
        ("lever", "sequences", "test"),
        ("point_mass", "questions", "ood"),
        ("point_mass", "trajectories", "ood_mag"),
        ("orbits", "trajectories", "test"),
    ],
)
def test_a_split_that_a_world_lacks_is_refused(world, content, split):
    world = cell(NIM)["Nim"] if world == "nim" else world
    with pytest.raises(
        ValueError, match=f"^split: this world has no {content} in '{split}'; .*dev"
    ):
        getattr(worldlab.world(world), content)(split, 2)


def test_tokens_whose_names_hold_spaces_are_shown_apart():
    nim = cell(NIM.replace('"1", "2", "3"', '"take 1", "take 2", "take 3"'))["Nim"]
    assert worldlab.world(nim).spell((1, 0)) == "take 2, take 1"
