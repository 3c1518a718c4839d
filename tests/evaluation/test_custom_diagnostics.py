"""`worldlab.Diagnostic`: what the lab derives from `score`, checked against sums done by hand."""

import re
from pathlib import Path

import numpy as np
import pytest

import worldlab
from evaluation.analysis import report_card
from evaluation.diagnostics.model_view import ModelView
from evaluation.experiment import run_experiment
from evaluation.kinds import Subject
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.trackers import Tracker
from evaluation.protocols import Interrupted, Reply
from evaluation.specs import RunSpec
from evaluation.statistics import wilson
from simulators.automata.lattice import Lattice
from simulators.kinds import UserError
from store.settings import Settings
from tests.fixtures.models import metric, run_in_memory
from workers.subjects import load_and_run, root_model

LATTICE = Lattice(states=3, length=8)
GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"


def diagnostic(scorer, **members):
    members |= {"__module__": __name__, "score": lambda _, *arguments: scorer(*arguments)}
    return worldlab.register(type("Mine", (worldlab.Diagnostic,), members))


def run(kind, folder, model=None, world=LATTICE, **settings):
    values = {"world": world, "model": "oracle", "diagnostics": [kind(**settings)]}
    return run_in_memory(values, model, folder)


def off_the_edge(world, model, rng):
    """From the first state, a step to the left is illegal; a uniform guess gives it a third."""
    [probabilities] = model.next_token_probabilities([[1] * rng.integers(4)])
    return worldlab.Item({"draw": rng.random(), "illegal": probabilities[0]}, text="<b>stay</b>")


def card(kind, folder, model=None, world=LATTICE):
    spec = RunSpec.model_validate({"world": world, "model": "oracle", "diagnostics": [kind]})
    metrics = {k: r.metrics for k, r in run_in_memory(dict(spec), model, folder).reports.items()}
    checks = report_card.checks(Lineage([spec]), metrics)
    return {check.name: check for check in checks}, report_card.headlines(spec, metrics, checks)


def test_the_guides_example_runs(tmp_path):
    names = {"__name__": __name__}
    exec(re.search(r"## Diagnostics.*?```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1], names)
    results = run(names["LegalMass"], tmp_path, n=30)
    assert metric(results, "legal_mass").value == pytest.approx(1)
    assert 2 / 3 < metric(results, "legal_mass", control="uniform").value < 1


def test_means_and_intervals_are_those_of_the_units(tmp_path):
    draws = []

    def score(world, model, rng):
        draws.append(draw := rng.random())
        return worldlab.Item({"draw": draw, "high": draw > 0.5})

    results = run(diagnostic(score), tmp_path, n=25)
    assert draws[25:] == draws[:25] * 3 and len(set(draws)) == 25  # the oracle and two baselines
    mean, share = metric(results, "draw"), metric(results, "high")
    assert (mean.value, mean.n) == (pytest.approx(np.mean(draws)), 25)
    assert mean.low < mean.value < mean.high
    assert (share.low, share.high) == pytest.approx(wilson(np.mean(np.array(draws) > 0.5), 25))


def test_a_value_that_some_units_lack_counts_only_the_others(tmp_path):
    def score(world, model, rng):
        return worldlab.Item({"heads": True, "two": 2} if rng.random() < 0.5 else {"heads": False})

    results = run(diagnostic(score), tmp_path, n=40)
    two = metric(results, "two")
    assert (two.value, two.n) == (2, round(40 * metric(results, "heads").value))


def test_an_interrupted_run_resumes_with_the_same_results(tmp_path):
    class Stopping(MemoryWorkspace):
        def heartbeat(self):
            if len(self.items) == 10 and not self.facts:
                self.note({"stopped": True})
                raise Interrupted

    kind, workspace = diagnostic(off_the_edge), Stopping(tmp_path)
    spec = RunSpec.model_validate({"world": LATTICE, "model": "oracle", "diagnostics": kind(n=25)})
    oracle = spec.model.build(LATTICE, 0, workspace)
    with pytest.raises(Interrupted):
        run_experiment(spec, oracle, workspace)
    run_experiment(spec, oracle, workspace)
    whole = run(kind, tmp_path, n=25)
    assert (workspace.items, workspace.reports) == (whole.items, whole.reports)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (worldlab.Item({"x": float("nan")}), "unit 1: 'x' is nan"),
        (worldlab.Item({"x": np.float32("inf")}), "'x' is inf"),
        (worldlab.Item({"x": "0.5"}), "'x' must be one number"),
        (worldlab.Item({"x": np.ones(2)}), "'x' must be one number"),
        (worldlab.Item({"x": None}), "'x' must be one number"),
        (worldlab.Item({3: 1}), "a metric's name"),
        (worldlab.Item({"y": 1}), "the values lack 'x'"),
        (worldlab.Item({"x": 1}, text=[1]), "text must be a string"),
        (worldlab.Item({}), "return worldlab.Item"),
        ({"x": 1}, "return worldlab.Item"),
    ],
)
def test_a_bad_item_is_refused_by_name(returned, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(diagnostic(lambda *_: returned, better={"x": "higher"}), tmp_path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"better": {"x": "high"}}, '"higher" or "lower"'),
        ({"better": "higher"}, '"higher" or "lower"'),
        ({"serves": "predicts"}, "needs `better`"),
        ({"serves": "guesses", "better": {"x": "higher"}}, "must be one of predicts"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(members, message):
    with pytest.raises(TypeError, match=message):
        diagnostic(off_the_edge, **members)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.activations([[1]]), "needs a model whose activations can be read"),
        (lambda model: model.answer(["Why?"]), "needs a language model"),
        (lambda model: model.answer("Why?"), "takes a list of one or more prompts"),
        (lambda model: model.next_token_probabilities([1, 2]), "a list of prefixes"),
        (lambda model: model.next_token_probabilities([[9]]), "token indices from 0 to 2"),
        (lambda model: model.next_token_probabilities([["1"]]), "token indices"),
    ],
)
def test_a_model_that_cannot_says_so(ask, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(diagnostic(lambda world, model, rng: ask(model)), tmp_path)


def test_the_oracle_and_baselines_answer_the_worlds_questions(tmp_path):
    def score(world, model, rng):
        question = world.question_at("id", int(rng.integers(1000)))
        [reply] = model.answer([question])
        return worldlab.Item({"right": world.grade(question, reply, 0.01).verdict == "correct"})

    world = {"kind": "point_mass", "preset": "simple"}
    results = run(diagnostic(score), tmp_path, world=world, n=10)
    assert metric(results, "right", control="oracle").value == 1
    assert metric(results, "right", control="copy").value == 0


def test_texts_are_answered_in_order_and_in_batches():
    class Echo:
        batch_size, batch_sensitive = 2, False

        def generate(self, prompts):
            assert len(prompts) <= 2
            return [Reply(f"<think>Hm.</think>{p.text.upper()}", p.text) for p in prompts]

    assert ModelView(Subject(Echo(), None), LATTICE).answer(list("abc")) == list("ABC")


def test_a_network_shows_activations_and_the_controls_are_left_out(tmp_path):
    def score(world, model, rng):
        together, alone = model.activations([[2, 2, 0], [1]]), model.activations([[1]])
        assert together.shape[1:] == (2, 64) and np.allclose(together[:, 1:], alone, atol=1e-5)
        return worldlab.Item({"norm": np.linalg.norm(alone)})

    model, workspace = {"kind": "scratch", "size": "tiny"}, MemoryWorkspace(tmp_path)
    values = {"world": LATTICE, "model": model, "diagnostics": diagnostic(score)(n=2)}
    spec, settings = RunSpec.model_validate(values), Settings(home=tmp_path / "unused")
    load_and_run(settings, spec, workspace)
    assert metric(workspace, "norm").value > 0 and not settings.home.exists()
    oracle = metric(workspace, "norm", control="oracle")
    assert oracle.value is None and "whose activations can be read" in oracle.note

    network = root_model(settings, [spec], workspace)
    view = ModelView(Subject(network, None), LATTICE)
    [expected] = network.predict([(2, 1, 0)])
    assert view.next_token_probabilities([[], [2], [2, 1]]) == pytest.approx(expected, abs=1e-5)


def test_it_can_decide_a_check(tmp_path):
    kind = diagnostic(off_the_edge, better={"illegal": "lower"}, serves="distinguishes")
    checks, others = card(kind(), tmp_path)
    assert checks["distinguishes"].verdict == "pass" and not others
    leaky = Tracker(0, lambda *_: 0, lambda _: np.array([0.2, 0.4, 0.4]))
    check = card(kind(), tmp_path, leaky)[0]["distinguishes"]
    assert (check.verdict, check.sentence) == (
        "fail",
        "The model's illegal is 0.2. The baseline “uniform” gives 0.333, "
        "and passing needs 0.0667 or less.",
    )


def test_one_that_serves_no_check_shows_its_headline(tmp_path):
    [row] = card(diagnostic(off_the_edge, better={"illegal": "lower"})(n=5), tmp_path)[1]
    values = row.metric.value, row.oracle.value, row.baseline.value
    assert row.metric.name == "illegal" and values == pytest.approx((0, 0, 1 / 3))


def test_a_card_survives_diagnostics_that_do_not_suit_it(tmp_path):
    class Demanding(worldlab.Diagnostic):
        depth: int
        score = off_the_edge

    worldlab.register(Demanding)
    kind = diagnostic(off_the_edge, better={"illegal": "lower"}, serves="compresses")
    family = Lineage([RunSpec.model_validate({"world": "lever", "model": "oracle"})])
    [added] = [d for d in report_card.planned(family).diagnostics if "/" in d.kind]
    checks, [row] = card(added, tmp_path, world="lever")
    assert isinstance(added, kind) and checks["compresses"].verdict == "not_applicable"
    assert row.metric.value is None and "needs a world of tokens" in row.metric.note


def test_the_models_own_failure_is_never_hidden(tmp_path):
    def stop(_):
        raise Interrupted

    with pytest.raises(Interrupted):
        run(diagnostic(off_the_edge), tmp_path, Tracker(0, lambda *_: 0, stop), optional=True)
