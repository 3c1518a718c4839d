"""Probes and heads, on a stand-in whose activations hold what we planted."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evaluation import features
from evaluation.diagnostics.probes.probe import Probe
from evaluation.kinds import ItemFacts, Subject
from evaluation.methods.kernel_edit import best_trackers
from evaluation.regression import softmax
from simulators.automata.world import Automaton
from simulators.kinds import digest
from simulators.point_mass.world import PointMass
from simulators.weights.networks import LAWS
from simulators.weights.world import Weights
from tests.fixtures.labs import SIMPLE, spec
from tests.fixtures.models import metric, run_in_memory
from tests.fixtures.token_worlds import Cards

PROBE = {"kind": "probe", "n": 60, "splits": "id, ood_mag", "samples": 150, "dev_items": 60}


@dataclass(frozen=True)
class Planted:
    """Noise in three layers. Except in the base, the second holds the derived quantities."""

    world: PointMass
    knows: bool = True
    batch_size, batch_sensitive = 50, False
    generate = train = loss = opening_probabilities = save_trained = with_trained = NotImplemented
    with_scaled_neurons = save_edit = with_edit = NotImplemented

    def activations(self, prefixes, site="residual", edit=None):
        splits = ("train", "dev", "id", "ood_mag")
        questions = {q.prompt: q for split in splits for q in self.world.questions(split, 150)}
        rows = []
        for prompt in prefixes.sequences:
            rows.append(np.random.default_rng(int(digest(prompt), 16)).normal(size=(3, 12)))
            if self.knows and prompt in questions:
                rows[-1][1, :5] = list(self.world.quantities(questions[prompt]).derived.values())
        return np.stack(rows, axis=1)

    def original(self):
        return replace(self, knows=False)

    def with_random_weights(self, seed):
        return self.original()


def test_a_probe_finds_what_was_planted_where_it_was_planted_and_its_controls_do_not(tmp_path):
    run = run_in_memory(spec(diagnostics=[PROBE]), Planted(PointMass(**SIMPLE)), tmp_path)
    found = metric(run, "r2", quantity="momentum")
    assert found.value > 0.999 and found.labels["layer"] == 2
    assert metric(run, "r2").low > 0.999 and metric(run, "r2", "ood_mag").value > 0.99
    for control in ("base model", "random weights", "shuffled labels"):
        assert metric(run, "r2", control=control).value < 0.15
    assert metric(run, "r2", control="raw inputs", quantity="mass").value > 0.999
    assert metric(run, "r2", control="raw inputs", quantity="kinetic energy").value < 0.5
    tuned, base, _ = run.reports["probe"].figures["map id"]["maps"]
    row = tuned["y"].index("momentum")
    assert np.argmax(tuned["z"][row]) == 1 and max(base["z"][row]) < 0.15


@dataclass(frozen=True)
class Holds:
    """A model with one layer, which is a function of the prefix. It has no untrained copy."""

    feature: object
    batch_size, batch_sensitive = 50, False
    predict = follow = NotImplemented

    def activations(self, prefixes, site="residual", edit=None):
        rows = zip(prefixes.sequences, prefixes.lengths, strict=True)
        return np.array([[self.feature(s[:at]) for s, lengths in rows for at in lengths]], float)

    def with_random_weights(self, seed):
        return None


class HoldsOfText(Holds):
    generate = NotImplemented


@pytest.mark.parametrize("confused", [False, True])
def test_on_weights_a_probe_reads_the_law_unless_the_model_confuses_two(confused, tmp_path):
    world = Weights()
    questions = (q for split in ("train", "dev", "id") for q in world.questions(split, 120))
    laws = {q.prompt: max(LAWS.index(world.solve(q)), int(confused)) for q in questions}
    probe = {"kind": "probe", "n": 120, "samples": 120, "dev_items": 20}
    values = {"world": world, "model": {"kind": "hf", "name": "llama"}, "diagnostics": [probe]}
    run = run_in_memory(values, HoldsOfText(lambda prompt: np.eye(4)[laws[prompt]]), tmp_path)
    accuracy = metric(run, "state_accuracy")
    assert 0.6 < accuracy.value <= accuracy.high < 0.9 if confused else accuracy.value == 1
    assert metric(run, "state_accuracy", control="shuffled labels").value < 0.7
    assert metric(run, "state_accuracy", control="raw inputs").low > 0.25
    absent = metric(run, "state_accuracy", control="random weights")
    assert absent.value is None and "no untrained copy" in absent.note


def test_a_tuned_language_model_s_state_is_probed_beside_its_base(tmp_path):
    world = Automaton(name="parity", length=10)

    class Tuned(Planted):
        def as_sequence_model(self, vocabulary):
            return Holds(lambda prefix: [self.knows * sum(prefix) % 2])

    probe = {"kind": "probe", "n": 60, "samples": 60, "dev_items": 10, "splits": "id"}
    values = {"world": world, "model": {"kind": "hf", "name": "llama"}, "diagnostics": [probe]}
    run = run_in_memory(values, Tuned(world), tmp_path)
    assert metric(run, "state_accuracy").value == 1
    assert metric(run, "state_accuracy", control="base model").high < 0.7


def test_a_probe_that_errs_on_none_of_its_first_items_stores_an_error_as_an_example(tmp_path):
    world = Automaton(name="parity", length=10)
    model = Holds(lambda prefix: [(sum(prefix) + (prefix == (1, 1, 0, 1, 0, 0, 1, 1))) % 2])
    probe = {"kind": "probe", "n": 500, "samples": 60, "dev_items": 10, "splits": "id"}
    run = run_in_memory(
        {"world": world, "model": "scratch", "diagnostics": [probe]}, model, tmp_path
    )
    *first, example = run.items
    assert [item.verdict for item in first] == ["correct"] * 25
    assert (example.verdict, example.prompt) == ("misread", world.spell((1, 1, 0, 1, 0, 0, 1, 1)))
    trials = [Probe().trial(ItemFacts(i.id, i.split, i.verdict, None), 0) for i in run.items]
    assert all(trials[:-1]) and trials[-1] is None


def test_states_that_never_recur_have_no_accuracy_and_the_note_says_what_to_do():
    probe, world, subject = Probe(n=5, splits="id"), Cards(), Subject(Holds(None), None)
    results = probe.measure(world, subject, probe.units(world, subject), 0)
    units = {name: unit for result in results for name, unit in result.units.items()}
    metrics = probe.summarise(world, units).metrics
    assert len(metrics) == 4 and all(m.value is None and "probe_labels" in m.note for m in metrics)


def test_a_constant_target_has_no_r2_and_says_why(tmp_path):
    world = PointMass(**SIMPLE, force=0)
    run = run_in_memory(spec(world=world, diagnostics=[PROBE]), Planted(world), tmp_path)
    constant = metric(run, "r2", quantity="acceleration")
    assert constant.value is None and "constant" in constant.note
    assert metric(run, "r2").value > 0.999


@pytest.mark.parametrize("knows", [True, False])
def test_a_linear_head_answers_only_if_the_state_is_there(knows, tmp_path):
    values = spec(method={"kind": "linear_head", "samples": 150}, n=30, splits="id, ood_obj")
    run = run_in_memory(values, Planted(PointMass(**SIMPLE), knows), tmp_path)
    assert metric(run).value == 1 if knows else metric(run).value < 0.1
    assert {item.verdict for item in run.items[30:]} == {"unanswered"}


def test_the_edit_picks_the_neurons_that_track_a_quantity():
    random = np.random.default_rng(0)
    neurons, quantities = random.normal(size=(2, 200, 50)), random.normal(size=(200, 2))
    neurons[0, :, 7], neurons[0, :, 31] = -quantities[:, 0] / 1000, quantities[:, 1]
    neurons[0, :, 3] = 5
    assert set(best_trackers(neurons, quantities, 2)[0]) == {7, 31}


def test_items_that_print_the_final_state_are_not_probed():
    questions, _ = features.questions_with_quantities(PointMass(), "id", 40)
    assert len(questions) == 40 and not any("After:" in question.prompt for question in questions)


def test_softmax_for_several_labels_agrees_with_scikit_learn_on_each():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(600, 8)) * np.arange(1, 9)
    labels = ((inputs @ random.normal(size=(8, 6))) + random.normal(0, 9, (600, 6))).reshape(
        -1, 2, 3
    )
    labels = labels.argmax(axis=2)
    found = softmax.fit(inputs[:300], labels[:300], lambda: None)(inputs[300:])
    for part in range(2):
        plain = make_pipeline(StandardScaler(), LogisticRegression())
        expected = plain.fit(inputs[:300], labels[:300, part]).predict(inputs[300:])
        assert (found[:, part] == expected).mean() > 0.99 > (expected == labels[300:, part]).mean()
