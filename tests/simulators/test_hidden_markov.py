"""Beliefs agree with worked examples, and with sums over all hidden paths."""

import json
from collections import Counter
from itertools import product

import numpy as np
import pytest
from pydantic import ValidationError

from simulators.hidden_markov.processes import stationary
from simulators.hidden_markov.world import HiddenMarkov

MESS3, RRXOR = HiddenMarkov(), HiddenMarkov(name="rrxor")


def sparse_world(seed, states=3):
    random = np.random.default_rng(seed)
    matrices = random.random((2, states, states)) * (random.random((2, states, states)) < 0.5)
    matrices[0, :, 0] += 0.1
    matrices /= matrices.sum(axis=(0, 2))[:, None]
    content = {"matrices": matrices.tolist(), "initial": random.dirichlet([1] * states).tolist()}
    return HiddenMarkov(file="any").opened(lambda _: json.dumps(content).encode())


def over_hidden_paths(world, tokens):
    """Returns the probability of the tokens together with each last hidden state."""
    process = world.process()
    joint = np.zeros(len(process.states))
    for path in product(range(len(joint)), repeat=len(tokens) + 1):
        moves = process.matrices[list(tokens), path[:-1], path[1:]]
        joint[path[-1]] += process.prior[path[0]] * moves.prod()
    return joint


def test_the_worked_examples():
    belief = MESS3.path((0, 0, 1))[-1]
    assert belief == pytest.approx((0.539637, 0.423036, 0.037327), abs=1e-6)
    assert MESS3.probabilities(belief) == pytest.approx((0.469236, 0.392425, 0.138339), abs=1e-6)
    assert MESS3.state_name(belief) == "the belief (A 54%, B 42.3%, C 3.7%)"
    assert RRXOR.path((1, 1, 0))[-1] == pytest.approx((0.5, 0.25, 0, 0.25, 0))
    assert (RRXOR.vocabulary(), RRXOR.end_token()) == (("0", "1"), None)


@pytest.mark.parametrize("world", [HiddenMarkov(x=0.2, a=0.6), RRXOR, sparse_world(0)], ids=str)
def test_beliefs_and_predictions_equal_sums_over_hidden_paths(world):
    size = len(world.vocabulary())
    for *prefix, token in product(range(size), repeat=3):
        before, after = (over_hidden_paths(world, tokens) for tokens in (prefix, (*prefix, token)))
        assert world.allows(world.start(), (*prefix, token)) == after.any()
        if after.any():
            *_, previous, belief = world.path((*prefix, token))
            assert belief == pytest.approx(after / after.sum())
            assert world.probabilities(previous)[token] == pytest.approx(after.sum() / before.sum())


@pytest.mark.parametrize("world", [MESS3, RRXOR, sparse_world(1)], ids=str)
def test_sequences_occur_as_often_as_their_hidden_paths_say(world):
    counts = Counter(sequence[:3] for sequence in world.sequences("train", 20_000))
    for tokens in product(range(len(world.vocabulary())), repeat=3):
        expected = 20_000 * over_hidden_paths(world, tokens).sum()
        assert abs(counts[tokens] - expected) <= 4 * expected**0.5


def test_rrxor_allows_exactly_the_strings_that_hold_xors_in_some_phase():
    whole = [
        sum(((a, b, a ^ b) for a, b in bits), ()) for bits in product(np.ndindex(2, 2), repeat=4)
    ]
    possible = {tokens[phase : phase + 8] for tokens in whole for phase in range(3)}
    allowed = {
        tokens for tokens in product((0, 1), repeat=8) if RRXOR.allows(RRXOR.start(), tokens)
    }
    assert allowed == possible and len(possible) < 2**8


def test_the_stationary_distribution():
    assert stationary(RRXOR.process().matrices.sum(axis=0)) == pytest.approx(RRXOR.start())
    leaves_the_first = np.array([[0.5, 0.5, 0], [0, 1, 1e-20], [0, 3e-20, 1]])
    assert stationary(leaves_the_first) == pytest.approx([0, 0.75, 0.25])
    assert stationary(np.eye(2)) is None


def test_a_large_process_is_pictured_as_a_matrix():
    [graph] = RRXOR.sketch({"words": [[1, 1, 0]]}, None)["graphs"]
    assert [node["label"] for node in graph["nodes"] if node["marked"]] == ["start"]
    assert {"source": 3, "target": 0, "label": "1: 1"} in graph["edges"]
    [moves] = sparse_world(0, states=12).picture()["maps"]
    assert np.sum(moves["z"], axis=1) == pytest.approx(np.ones(12), abs=1e-3)


@pytest.mark.parametrize("values", [{"name": "rrxor", "x": 0.1}, {"name": "mess3", "file": "f"}])
def test_a_parameter_that_would_be_ignored_is_refused(values):
    with pytest.raises(ValidationError, match=r"only to the name mess3|not both"):
        HiddenMarkov(**values)
