"""`evaluate_at` tests the weights of chosen steps, and changes nothing else about a run."""

import html
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from pydantic import ValidationError

import worldlab
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.experiment import run_experiment
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods import lora
from evaluation.methods.lora import Lora
from evaluation.protocols import Interrupted
from evaluation.specs import RunSpec
from evaluation.streaming import processes
from simulators.kinds import UserError
from store.settings import Settings
from tests.fixtures import own_networks
from tests.fixtures.labs import SIMPLE, stored, work
from workers import subjects

WORLD = own_networks.WORLD
SCRATCH = {"kind": "scratch", "architecture": "lstm", "size": "tiny"}
TRAINING = {"steps": 4, "samples": 32, "dev_items": 4, "dev_checks": 1, "batch_size": 4}
PRETRAIN = {"kind": "pretrain", "learning_rate": 0.02} | TRAINING
LORA = {"kind": "lora", "rank": 2, "learning_rate": 0.02} | TRAINING
NEXT_TOKEN = {"kind": "next_token", "n": 10}
FINE_TUNING = {"kind": "inductive_bias", "tasks": 2, "n": 10, "examples": 4, "steps": 2}


def spec_of(method, model=SCRATCH, diagnostics=(NEXT_TOKEN,), world=WORLD, **more):
    return {"world": world, "model": model, "method": method, "diagnostics": diagnostics} | more


def executed(values, workspace, model=None):
    spec = RunSpec.model_validate(values)
    model = model or subjects.root_model(Settings(home=workspace.root), [spec], workspace)
    run_experiment(spec, model, workspace)
    return workspace


def at_step(report, step):
    return [
        replace(metric, labels={k: v for k, v in metric.labels.items() if k != "step"})
        for metric in report.metrics
        if metric.labels.get("step") == step
    ]


def weights(workspace):
    return {
        (name, file.name): file.read_bytes()
        for name, folder in workspace.folders.items()
        for file in folder.glob("*.safetensors")
    }


@pytest.mark.parametrize("case", ["scratch", "lora", "selective"])
def test_evaluating_changes_neither_the_weights_nor_the_result(case, open_model, tmp_path):
    model, hf = None if case == "scratch" else open_model(), {"kind": "hf", "name": "llama"}
    if case == "selective":
        method = LORA | {"kind": "selective", "threshold_items": 2, "samples": 4, "dev_items": 2}
        model = open_model(max_new_tokens=3)
        values = spec_of(method, hf, [{"kind": "accuracy", "n": 2, "splits": "id"}], SIMPLE)
    else:
        method = LORA if model else PRETRAIN
        values = spec_of(method, hf if model else SCRATCH, [FINE_TUNING, NEXT_TOKEN])
    plain, curved = (
        executed(values | {"method": method | more}, MemoryWorkspace(tmp_path), model)
        for more in ({}, {"evaluate_at": [1, 4]})
    )
    assert weights(plain) and weights(curved) == weights(plain)
    assert curved.items == plain.items
    for kind, report in curved.reports.items():
        final = plain.reports[kind].metrics
        assert report.metrics[: len(final)] == final == at_step(report, None)
        # The only checkpoint is the last step's, so testing that step must give the final values.
        assert at_step(report, 4) and all(metric in final for metric in at_step(report, 4))
        assert report.figures["over training"]["series"][0]["x"] == [1, 4]
    assert case == "selective" or at_step(report, 1) != at_step(report, 4)


def test_a_wrapped_module_gets_its_curve_from_the_library():
    model = worldlab.wrap(
        own_networks.Lstm(), own_networks.VOCABULARY, start_token=own_networks.START
    )
    plain, curved = (
        worldlab.evaluate(model, WORLD, method=PRETRAIN | more, diagnostics=[NEXT_TOKEN])
        for more in ({}, {"evaluate_at": "4, 1"})
    )
    final = plain.metric("loss").value
    assert curved.metric("loss").value == curved.metric("loss", step=4).value == final
    assert curved.metric("loss", step=1).value != final
    assert len(curved.figures["next_token/over training"].data) > 1


class Interrupting(MemoryWorkspace):
    """Stops the run each time it gets a little further."""

    checkpoint_seconds = 0

    def __init__(self, root):
        super().__init__(root)
        self.reached = set()

    def advance(self, stage, done):
        if (stage, done) not in self.reached:
            self.reached.add((stage, done))
            raise Interrupted


def test_a_resumed_run_evaluates_each_step_exactly_once(tmp_path, monkeypatch):
    measured, measure = [], NextToken.measure

    def counting(self, world, subject, units, seed):
        measured.extend([] if subject.is_control else units)
        return measure(self, world, subject, units, seed)

    monkeypatch.setattr(NextToken, "measure", counting)
    values = spec_of(PRETRAIN | {"evaluate_at": [1, 2, 4]})
    whole = executed(values, MemoryWorkspace(tmp_path))
    expected = Counter(measured)
    assert set(expected.values()) == {4}
    measured.clear()
    resumed = Interrupting(tmp_path)
    for _ in range(12):  # the last attempts resume a run that had already finished
        try:
            executed(values, resumed)
        except Interrupted:
            continue
    assert len(resumed.reached) > 8
    assert Counter(measured) == expected
    assert resumed.reports == whole.reports and weights(resumed) == weights(whole)


@pytest.mark.parametrize(
    ("steps", "message"),
    [("1, 1,000", "without a comma"), ([1] * 51, "50")],
)
def test_wrong_steps_are_refused_by_name(steps, message):
    with pytest.raises(ValidationError, match=f"(?s)method.evaluate_at.*{message}"):
        RunSpec.model_validate(spec_of(PRETRAIN | {"evaluate_at": steps}))


def test_a_step_past_the_end_is_refused_by_the_number_of_steps_that_applies():
    def check(method, world=WORLD):
        Lineage([RunSpec(world=world, model="scratch", method=method)]).check()

    with pytest.raises(UserError, match=r"method\.evaluate_at: step 5 is past the end"):
        check(PRETRAIN | {"evaluate_at": [1, 5]})
    steps = RunSpec(world=SIMPLE, model="scratch", method="finetune").method.steps
    assert steps > Lora().steps
    check({"kind": "finetune", "evaluate_at": [steps]}, SIMPLE)
    with pytest.raises(UserError, match=f"`steps` is {steps}"):
        check({"kind": "finetune", "evaluate_at": [steps + 1]}, SIMPLE)


@pytest.mark.parametrize("samples", [None, 300_000])
def test_a_resumed_training_on_text_ends_with_the_same_weights(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "spare_cores", lambda: 0)
    monkeypatch.setattr(lora, "_EXAMPLES_PER_PART", 1)
    method = {"kind": "stepwise", "steps": 3, "batch_size": 3, "dev_items": 1, "samples": samples}
    values = spec_of(
        method | {"dev_checks": 1},
        {"kind": "scratch", "size": "tiny"},
        [{"kind": "accuracy", "n": 1, "splits": "id"}],
        SIMPLE,
    )
    whole, resumed = executed(values, MemoryWorkspace(tmp_path)), Interrupting(tmp_path)
    for _ in range(5):
        with suppress(Interrupted):
            executed(values, resumed)
    assert "Resuming after step 2" in resumed.lines
    assert weights(whole) and weights(resumed) == weights(whole)
    assert resumed.items == whole.items and resumed.reports == whole.reports


def test_the_default_is_in_no_key():
    assert "evaluate_at" not in Lora().keyed_values()
    assert Lora(evaluate_at=[2, 1, 2]).keyed_values()["evaluate_at"] == [1, 2]


def figures_on(page):
    drawn = re.findall(r'data-figure="([^"]*)"', page.text)
    return [json.loads(html.unescape(figure)) for figure in drawn]


def test_pages_draw_the_curves_and_keep_them_out_of_the_results(client, sqlite_database):
    grid = {"world": WORLD, "models": [SCRATCH], "diagnostics": [NEXT_TOKEN], "seeds": [0, 1]}
    grid["methods"] = [PRETRAIN, PRETRAIN | {"evaluate_at": [1, 3]}]
    study = client.post("/api/v1/studies", json={"name": "curves", "grid": grid}).json()
    work(sqlite_database)
    plain, first, _, second = (
        client.get(f"/api/v1/runs/{run['id']}").json() for run in study["runs"]
    )
    rows = [stored(sqlite_database, run["id"]) for run in (plain, first)]
    assert rows[0].score == rows[1].score is not None
    assert list(rows[1].files) == ["weights"]
    cards = [client.get(f"/api/v1/runs/{run['id']}/report").json() for run in (plain, first)]
    assert cards[0]["rungs"] == cards[1]["rungs"]

    name = first["metrics"][0]["name"]
    by_seed = [
        [m["value"] for m in run["metrics"] if m["name"] == name and [*m["labels"]] == ["step"]]
        for run in (first, second)
    ]
    loss, curve, *_ = figures_on(client.get(f"/runs/{first['id']}"))
    assert loss["y_title"] == "loss" and curve["series"][0]["y"] == by_seed[0]
    assert "oracle" in [line["name"] for line in curve["series"]]
    overview = figures_on(client.get(f"/studies/{study['id']}"))
    [pooled] = [figure for figure in overview if figure["title"] == curve["title"]]
    [line] = [line for line in pooled["series"] if line["style"] != "reference"]
    assert line["x"] == [1, 3]
    assert line["y"] == pytest.approx([(a + b) / 2 for a, b in zip(*by_seed, strict=True)])
