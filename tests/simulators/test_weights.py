import numpy as np
import pytest

from simulators.weights import networks
from simulators.weights.world import Weights


def law_of(layers):
    """Runs the printed network, and names the one way in which it departs from free motion."""
    states = np.random.default_rng(0).uniform(-1, 1, (1, 2, 200))
    outputs = networks.forward([np.array([layer]) for layer in layers], states)[-1][0]
    step = np.linalg.lstsq(np.vstack((states[0], np.ones(200))).T, outputs.T)[0].T
    step /= step[0, 0]
    departures = [0.05, abs(step[1, 2]), -step[1, 0], 1 - step[1, 1]]
    return networks.LAWS[np.argmax(departures)]


@pytest.mark.parametrize("architecture", ["linear", "hidden"])
def test_printed_networks_obey_their_law_and_their_size_hides_it(architecture):
    world = Weights(architecture=architecture)
    questions = world.questions("id", 512)
    assert np.mean([law_of(q.given["layers"]) == world.solve(q) for q in questions]) > 0.99
    scores = {
        name: np.mean([world.guess(name, q) == world.solve(q) for q in questions])
        for name in world.baselines
    }
    assert scores["chance"] == pytest.approx(0.25, abs=0.06)
    assert scores["size"] == pytest.approx(0.25, abs=0.06)
    assert scores["classifier"] > (0.95 if architecture == "linear" else 0.5)
    assert not {q.prompt for q in questions} & {q.prompt for q in world.questions("train", 512)}


def test_only_one_named_law_is_an_answer():
    world = Weights()
    question = next(q for q in world.questions("id", 50) if world.solve(q) == "spring")
    replies = ("It is a Spring.", "drag", "spring or drag", "offspring")
    verdicts = [world.grade(question, text, 0.05).verdict for text in replies]
    assert verdicts == ["correct", "other", "unreadable", "unreadable"]
