"""The defaults of `TokenWorld`, on worlds that write only its three abstract methods."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np
import pytest

from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.diagnostics.sequences.length import Length
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.diagnostics.sequences.same_state import SameState
from evaluation.diagnostics.transfer.inductive_bias import InductiveBias
from evaluation.models import trackers
from simulators.automata.world import Automaton
from simulators.boundaries import true_boundary
from simulators.kinds import UserError
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.othello.world import Othello
from simulators.point_mass.world import PointMass
from simulators.seating import Seating
from simulators.states import in_fixed_order
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from tests.fixtures.token_worlds import WORLDS, Brackets, Cards, Lamps, Nim, measured

PERFECT = {
    NextToken(n=20): {"legal": 1},
    Length(n=10): {"excess_cross_entropy": 0, "wrong_prefixes": 0, "termination_accuracy": 1},
    SameState(n=30, walks=12): {"same_state_divergence": 0},
    MyhillNerode(n=4, compression_suffixes=3): dict.fromkeys(
        ("compression_precision", "distinction_precision", "distinction_recall"), 1
    ),
    InductiveBias(tasks=3, n=40, examples=10): {"r_ib": 1, "label_fit": 1},
}


def same(first, second):
    """Kepler's equation is solved for a whole block at once, which may change the last digit."""
    return np.shape(first) == np.shape(second) and abs(np.subtract(first, second)).max() < 1e-9


def kind_of(world):
    return world.kind


def test_a_token_world_needs_three_methods():
    assert TokenWorld.__abstractmethods__ == {"vocabulary", "start", "step"}


@pytest.mark.parametrize("world", WORLDS, ids=kind_of)
def test_the_oracle_is_perfect_or_the_figure_says_why_it_is_undefined(world):
    for diagnostic, perfect in PERFECT.items():
        metrics, _ = measured(diagnostic, world, trackers.oracle(world))
        assert all(metric.value is not None or metric.note for metric in metrics.values())
        for (name, split), metric in metrics.items():
            if name in perfect and metric.value is not None:
                assert metric.value == pytest.approx(perfect[name], abs=1e-9), (name, split)
        headline = metrics[next(iter(perfect)), "id"]
        assert headline.value is not None or isinstance(world, Cards), headline


def test_play_is_uniform_and_stops_where_nothing_is_legal_or_at_the_training_length():
    games = Nim(stones=3).sequences("train", 3000)
    shares = {game: count / 3000 for game, count in Counter(games).items()}
    exact = {(2,): 1 / 3, (1, 0): 1 / 3, (0, 1): 1 / 6, (0, 0, 0): 1 / 6}
    assert shares == pytest.approx(exact, abs=0.03)
    assert {len(word) for word in Lamps().sequences("id", 20)} == {32}
    assert Lamps().sequences("id", 3) != Lamps().sequences("train", 3)
    assert any(word[-1] == 2 for word in Brackets().sequences("id", 20))
    assert {len(word) for word in Brackets().long_sequences(20)} == {128}


@pytest.mark.parametrize(
    "world",
    [
        Nim(),
        Automaton(long_strings="discard"),
        Seating(),
        Taxi(),
        Othello(),
        Lever(),
        PointMass(),
        Orbits(planets=(1, 3)),
    ],
    ids=kind_of,
)
def test_a_split_streams_in_blocks_and_fewer_are_the_first_of_more(world):
    # Only a lazy stream can begin so many.
    first, second = islice(world.sequence_blocks("train", 10**12), 2)
    count = len(first) + 3
    expected = [*first, *second[:3]]
    streamed = [each for block in world.sequence_blocks("train", count) for each in block]
    for sequences in (streamed, world.sequences("train", count)):
        assert len(sequences) == count and all(map(same, sequences, expected))


@pytest.mark.parametrize("world", [PointMass(), Orbits()], ids=kind_of)
def test_blocks_of_trajectories_are_the_trajectories_drawn_at_once(world):
    blocks = [block.states for block in world.trajectory_blocks("id", 1003)]
    assert len(blocks) == 2 and same(np.concatenate(blocks), world.trajectories("id", 1003).states)


def test_a_stream_of_held_out_routes_ends_where_the_city_has_no_more():
    streamed = [route for block in Taxi().sequence_blocks("id", 10**12) for route in block]
    assert streamed == Taxi().sequences("id", 5000)


def test_a_world_without_a_first_token_is_refused():
    with pytest.raises(UserError, match="no token is legal in the state that `start` returns"):
        Nim(stones=0).sequences("train", 1)


def test_a_boundary_that_is_too_large_to_count_is_sampled():
    boundary = true_boundary(Cards(), 0b01, 0b10, 5, 200, Random(0))
    assert boundary and all(suffix[-1] == 1 and 0 not in suffix for suffix in boundary)
    assert true_boundary(Nim(), 2, 1, 5, 200, Random(0)) == [(1,), (0, 0)]


def test_equal_sets_give_one_name_and_one_task_state():
    @dataclass(frozen=True)
    class Hand:
        cards: frozenset

    first, second = frozenset([0, 8]), frozenset([8, 0])
    assert repr(first) != repr(second)
    assert repr(in_fixed_order(Hand(first))) == repr(in_fixed_order(Hand(second))) == "((0, 8),)"
    assert Lamps().state_name(frozenset("cab")) == "('a', 'b', 'c')"


def test_length_on_othello_sees_a_bias_among_legal_moves_that_legality_misses():
    world = Othello()

    def biased(state):
        weights = world.probabilities(state) * np.arange(1, 61) ** 2
        return weights / weights.sum()

    model = trackers.Tracker(world.start(), world.step, biased)
    perfect, _ = measured(Length(n=5), world, trackers.oracle(world))
    flawed, _ = measured(Length(n=5), world, model)
    assert perfect["excess_cross_entropy", "id"].value == pytest.approx(0, abs=1e-9)
    assert perfect["wrong_prefixes", "id"].value == 0
    assert flawed["excess_cross_entropy", "id"].value > 0.2
    assert measured(NextToken(n=5), world, model)[0]["legal", "id"].value == 1
