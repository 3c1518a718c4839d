"""Test sequences that were also trained on are counted, and left out of a second set of figures."""

import numpy as np
import pytest

from evaluation.models import trackers
from evaluation.specs import RunSpec
from evaluation.training_sets import TrainingSet, seen_in
from simulators.automata.world import Automaton
from tests.fixtures.models import metric, run_in_memory
from workers.models.scratch.token_model import ScratchModel
from workers.models.training import loop

WORLD = Automaton(length=12)
PRETRAIN = {"kind": "pretrain", "steps": 3, "batch_size": 4, "samples": 80}
PRETRAIN |= {"dev_items": 2, "dev_checks": 1}


def test_the_unseen_figures_are_those_of_the_unseen_sequences(tmp_path):
    model = {"kind": "baseline", "name": "ngram"}
    diagnostics = [{"kind": "next_token", "n": 100}]
    run = run_in_memory(
        {"world": WORLD, "model": model, "diagnostics": diagnostics}, None, tmp_path
    )
    trained = set(WORLD.sequences("train", 2000))
    unseen = [word for word in WORLD.sequences("id", 100) if word not in trained]
    assert 0 < len(unseen) < 100
    assert metric(run, "seen_in_training").value == pytest.approx(1 - len(unseen) / 100)
    for labels, tracker in (({}, trackers.ngram), ({"control": "oracle"}, trackers.oracle)):
        cases = zip(unseen, tracker(WORLD).predict(unseen), strict=True)
        given = np.concatenate([rows[range(len(word)), word] for word, rows in cases])
        loss = metric(run, "loss", sequences="unseen", **labels)
        assert (loss.value, loss.n) == (pytest.approx(-np.log(given).mean()), len(unseen))


def test_only_the_sequences_that_a_chain_of_runs_drew_count_as_seen(tmp_path, monkeypatch):

    drawn, batches = [], loop.batches

    def recording(*arguments):
        for rows in batches(*arguments):
            drawn.extend(rows)
            yield rows

    monkeypatch.setattr(loop, "batches", recording)
    values = {"world": WORLD, "model": {"kind": "scratch", "size": "tiny"}, "method": PRETRAIN}
    first = RunSpec.model_validate(values | {"diagnostics": {"kind": "next_token", "n": 2}})
    network = ScratchModel.open(first.model, WORLD, 0, "cpu", lambda: None)
    ancestors = [(first, run_in_memory(first, network, tmp_path))]
    probe = {"kind": "probe", "n": 100, "samples": 10, "dev_items": 10, "splits": "id"}
    diagnostics = [{"kind": "next_token", "n": 100}, probe, {"kind": "length", "n": 4}]
    run = run_in_memory(
        values | {"seed": 5, "diagnostics": diagnostics}, network, tmp_path, ancestors
    )

    train = WORLD.sequences("train", 160)
    trained = {train[index + 80 * (place >= 12)] for place, index in enumerate(drawn)}
    unseen = sum(word not in trained for word in WORLD.sequences("id", 100))
    assert len(drawn) == 24 and 0 < unseen < 100
    assert metric(run, "legal", sequences="unseen").n == unseen
    assert metric(run, "legal", sequences="unseen", control="ngram").n == unseen
    assert metric(run, "state_accuracy", sequences="unseen").n == unseen
    assert metric(run, "state_accuracy", sequences="unseen", control="random weights").n == unseen
    assert metric(run, "wrong_prefixes", sequences="unseen", control="state-blind").n <= 4


def test_a_language_with_nothing_unseen_says_so(tmp_path):
    values = {"world": {"kind": "automaton", "regex": "a|b"}, "diagnostics": "next_token"}
    run = run_in_memory(values | {"model": {"kind": "baseline", "name": "ngram"}}, None, tmp_path)
    loss = metric(run, "loss", sequences="unseen")
    assert (metric(run, "seen_in_training").value, loss.value, loss.n) == (1, None, 0)
    assert "seen in training" in loss.note


def test_the_default_training_set_of_tomita_3_holds_most_of_its_test_sequences():
    world = Automaton()
    training_set = TrainingSet(world, "train", range(20_000), 32_000)
    assert seen_in([training_set], world.sequences("id", 1000)).mean() == pytest.approx(
        0.68, abs=0.01
    )
