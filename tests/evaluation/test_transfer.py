"""Transfer tasks that are derived from a world's states."""

import numpy as np
import pytest

from evaluation.diagnostics.transfer import transfer
from evaluation.diagnostics.transfer.fine_tuning import ConstantLearner
from evaluation.diagnostics.transfer.transfer import Transfer
from evaluation.kinds import Subject
from evaluation.models import trackers
from evaluation.models.trackers import Tracker
from evaluation.models.trajectory_controls import TrajectoryOracle
from evaluation.registry import metric_info
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.othello.world import Othello
from simulators.point_mass.world import PointMass
from simulators.seating import Seating
from simulators.taxi.world import Taxi
from tests.fixtures.token_worlds import Brackets, Cards, Lamps, Nim, measured

QUICK = Transfer(n=20, samples=150, steps=1)
WORLDS = [Automaton(), Lattice(length=20), Seating(), Nim(), Lamps(), Brackets()]


def scores(world, model, diagnostic=QUICK):
    metrics, _ = measured(diagnostic, world, model)
    return {name: metric.value for (name, _), metric in metrics.items()}


def remembering(world, what):
    """A learner that must tell prefixes apart by `what` of their true state alone."""

    class Learner(Tracker):
        def states_after(self, prefixes):
            return list(map(what, super().states_after(prefixes)))

    return Learner(world.start(), world.step, world.probabilities)


@pytest.mark.parametrize("world", [*WORLDS, Taxi()], ids=lambda world: world.kind)
def test_the_oracle_is_perfect_on_every_task(world):
    found = scores(world, trackers.oracle(world))
    assert list(found) == Transfer.metric_names(world)
    for name, value in found.items():
        is_constant = isinstance(world, Lamps | Brackets) and name == "legal_count_r2"
        assert value == (None if is_constant else pytest.approx(0 if "nll" in name else 1))


@pytest.mark.parametrize("world", WORLDS[:2], ids=lambda world: world.kind)
def test_knowing_the_legal_tokens_is_not_knowing_the_state(world):
    whole = scores(world, remembering(world, lambda state: state))
    moves = scores(world, remembering(world, lambda state: tuple(world.legal(state))))
    assert whole["true_state_accuracy"] == 1
    assert moves["legal_count_r2"] == pytest.approx(1) and moves["true_state_accuracy"] < 0.95


def test_knowing_how_many_seatings_remain_is_not_knowing_which():
    world = Seating()
    counter = remembering(world, lambda state: len(world.arrangements(state)))
    assert scores(world, counter)["true_state_accuracy"] < 0.4


def test_a_driver_that_forgets_its_destination_fails_the_tasks_that_need_it():
    world = Taxi()
    found = scores(world, remembering(world, lambda state: state[0]))
    assert found["legal_count_r2"] > 0.5 > found["streets_left_r2"]
    assert found["quadrant_accuracy"] < 0.8


def test_labels_on_a_map_follow_the_route():
    world = Taxi()
    [route] = world.sequences("id", 1)
    left = world.transfer_set("streets_left", "id", 1).labels[:, 0]
    assert left[-1] == 0 and left[-2] == 1 and left[0] <= len(route) - 3 == len(left) - 1


def test_point_masses_score_the_hidden_components_apart_from_the_position():
    class ReadsPositions:
        def learn(self, task, asked):
            def inputs(prefixes):
                rows = zip(prefixes.sequences, prefixes.lengths, strict=True)
                return np.array([[*row[at - 1, :2], 1] for row, lengths in rows for at in lengths])

            weights = np.linalg.lstsq(
                inputs(task.training_data.prefixes), task.training_data.labels
            )[0]
            return [task.reduce_predictions(inputs(prefixes) @ weights for prefixes in asked)]

    world = PointMass()
    perfect = dict.fromkeys(("state_r2", "velocity_r2", "acceleration_r2"), 1)
    assert scores(world, TrajectoryOracle(world)) == pytest.approx(perfect)
    found = scores(world, ReadsPositions())
    assert found["acceleration_r2"] < 0.3 < found["state_r2"]


def test_a_huge_state_is_undefined_with_advice_until_its_parts_are_named():
    class NamedCards(Cards):
        def probe_labels(self, state):
            return {"dealt": [state >> card & 1 for card in range(40)]}

    metric = measured(QUICK, Cards(), trackers.oracle(Cards()))[0]["true_state_accuracy", "id"]
    assert metric.value is None and "probe_labels" in metric.note
    assert scores(NamedCards(), trackers.oracle(NamedCards()))["true_state_accuracy"] == 1


def test_scores_do_not_depend_on_the_size_of_the_blocks(monkeypatch):
    world, diagnostic = Othello(), Transfer(n=6, samples=4, steps=1, tasks="board")
    models = trackers.uniform(world), ConstantLearner()
    whole = [scores(world, model, diagnostic) for model in models]
    monkeypatch.setattr(transfer, "_PREFIXES_AT_ONCE", 100)
    assert [scores(world, model, diagnostic) for model in models] == whole


def test_items_show_a_wrong_board_whose_legal_moves_are_right():
    """This learner always sees a black disc in the corner a1, which early on changes no move."""
    world = Othello()

    class Misreads:
        def learn(self, task, asked):
            def boards(prefixes):
                rows = zip(prefixes.sequences, prefixes.lengths, strict=True)
                states = [world.path(game)[at] for game, lengths in rows for at in lengths]
                labels = task.training_data.rule(states)
                labels[:, 0] = 1
                return np.eye(3)[labels]

            return [task.reduce_predictions(map(boards, asked))]

    diagnostic = Transfer(n=2, samples=2, steps=1, tasks="board")
    [unit] = diagnostic.measure(world, Subject(Misreads(), None), ["board"], 0)
    assert unit.items[0].verdict == "wrong_state_right_moves"
    for item in unit.items:
        true, predicted = world.sketch(item.data["given"], item.data["prediction"])["boards"]
        assert predicted["marked"] == [0] * (item.verdict != "correct")
        assert (predicted["legal"] == true["legal"]) == (item.verdict != "wrong_moves")
    true, predicted = diagnostic.summarise(world, unit.units).figures["wrong state"]["boards"]
    assert true["cells"] != predicted["cells"] and true["legal"] == predicted["legal"]


@pytest.mark.parametrize("size", [6, 8])
def test_a_predicted_board_with_an_empty_centre_is_drawn(size):
    """Black, white and then a gap in one row give black its only move, on a central square."""
    centre, state = (size + 1) * (size // 2), [0] * size**2
    state[centre - 2 : centre] = 1, 2
    _, predicted = Othello(size=size).sketch({"words": [[]]}, {"state": state})["boards"]
    assert predicted["legal"] == [centre]


def test_a_world_gives_its_metrics_their_titles():
    assert metric_info("exact_board", "transfer").title == "Exact boards"
    assert metric_info("quadrant_accuracy", "transfer").share
