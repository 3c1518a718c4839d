"""Detours in token worlds that have no destination. Those of maps are with the route tests."""

import numpy as np
import pytest

from evaluation.diagnostics.detours import Detours
from evaluation.kinds import ItemFacts
from evaluation.models import trackers
from evaluation.models.trackers import Tracker
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.othello.world import Othello
from simulators.seating import Seating
from tests.fixtures.models import metric, run_in_memory
from tests.fixtures.token_worlds import WORLDS, Nim, measured

BUILT_IN = [Automaton(name="tomita_3"), Lattice(length=20), Othello(), Seating()]


def set_in_its_ways(world):
    """Plays the first legal token, and loses the state as soon as it reads any other.

    It is exact on the openings, of which a cursor tells it. Once lost, it makes an illegal choice.
    """

    def favourite(state):
        return world.legal(state)[0]

    def step(memory, token):
        state, is_lost = memory
        return world.step(state, token), is_lost or token != favourite(state)

    def probabilities(memory):
        state, is_lost = memory
        tokens = range(len(world.vocabulary()))
        illegal = sorted(set(tokens) - set(world.legal(state)))
        return np.eye(len(tokens))[illegal[0] if is_lost and illegal else favourite(state)]

    class Model(Tracker):
        def follow(self, prefixes):
            cursor = super().follow([()] * len(prefixes))
            cursor.states = [(world.path(prefix)[-1], False) for prefix in prefixes]
            return cursor

    return Model(None, step, probabilities)


@pytest.mark.parametrize("world", [*BUILT_IN, *WORLDS], ids=lambda world: world.kind)
def test_only_detours_expose_a_model_that_is_lost_off_its_own_path(world):
    calm, rough = (Detours(n=12, p=p, curve=()) for p in (0, 0.75))
    assert {m.value for m in measured(rough, world, trackers.oracle(world))[0].values()} == {1}
    flawed = set_in_its_ways(world)
    assert {m.value for m in measured(calm, world, flawed)[0].values()} == {1}
    metrics, items = measured(rough, world, flawed)
    assert all(m.value < 0.8 for m in metrics.values())
    assert all(item.data["forced_tokens"] != "none" for item in items if not item.score)


def test_a_detour_does_not_correct_an_illegal_choice():
    always_three = Tracker(0, lambda *_: 0, lambda _: np.array([0.1, 0.2, 0.7]))
    metrics, items = measured(Detours(n=5, p=1, curve=()), Nim(stones=2), always_three)
    assert {m.value for m in metrics.values()} == {0}
    assert {item.verdict for item in items} == {"illegal_token"}


def test_an_output_that_is_not_finite_is_not_valid():
    broken = Tracker(0, lambda *_: 0, lambda _: np.full(3, np.nan))
    assert {m.value for m in measured(Detours(n=3, curve=()), Nim(), broken)[0].values()} == {0}


def test_trials_are_paired_by_their_openings_and_not_by_what_the_model_played():
    world, detours = Lattice(length=20), Detours(n=5, p=1e-5, curve=())

    def trials(model):
        items = measured(detours, world, model)[1]
        return [detours.trial(ItemFacts(i.id, "id", i.verdict, i.data["given"]), 0) for i in items]

    assert trials(trackers.oracle(world)) == trials(trackers.uniform(world))
    assert trials(trackers.oracle(world))[0].sort == "random, probability 1e-05"


def test_a_run_has_its_controls(tmp_path):
    diagnostics = [{"kind": "detours", "n": 10, "p": 0.5, "curve": []}]
    spec = {"world": "seating", "model": "oracle", "diagnostics": diagnostics}
    workspace = run_in_memory(spec, None, tmp_path)
    assert metric(workspace, "random_detours").value == 1
    assert metric(workspace, "random_detours", control="uniform").value < 0.5
