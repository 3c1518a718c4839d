"""What the lab derives for a trajectory world, and that its oracle follows the law of motion."""

import numpy as np
import pytest

from evaluation.lineage import Lineage
from evaluation.models.controls import Baseline
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.orbits.world import Orbits
from simulators.point_mass.world import PointMass
from tests.fixtures.custom_worlds import Pendulum, TiltedPendulum
from tests.fixtures.models import metric, run_in_memory

NEXT = {"kind": "next_position", "n": 10}
TUNING = {"steps": 2, "batch_size": 4}
LEARNING = [
    {"kind": "inductive_bias", "tasks": 2, "n": 20, "examples": 8, **TUNING},
    {"kind": "transfer", "n": 4, "samples": 8, **TUNING},
]


def run(world, model, folder, *diagnostics, network=None, **others):
    values = {"world": world, "model": model, "diagnostics": diagnostics, **others}
    Lineage([RunSpec.model_validate(values)]).check()
    return run_in_memory(values, network, folder)


def test_sequences_follow_the_authors_rules_and_fewer_are_the_first_of_more():
    world = TiltedPendulum()
    trajectories = world.trajectories("id", 5)
    assert trajectories.observed.shape == (5, 8, 3) and world.state_names()[1] == "state_1"
    first, second = trajectories.states[3, :2]
    assert world.step(first.copy()).tolist() == second.tolist() != first.tolist()
    assert trajectories.observed[3, 1].tolist() == world.observe(second)
    assert np.array_equal(world.sequences("id", 2), trajectories.observed[:2])
    assert not np.isin(world.trajectories("train", 5).states, trajectories.states).any()
    assert world.extent() == 1


@pytest.mark.parametrize("world", [Pendulum(), TiltedPendulum()], ids=["1-D", "3-D"])
def test_the_oracle_is_perfect_and_coasting_beats_copying(world, tmp_path):
    oracle = run(world, "oracle", tmp_path, NEXT, *LEARNING)
    assert metric(oracle, "position_error").value == metric(oracle, "ib_gap").value == 0
    assert metric(oracle, "state_r2").value == 1
    assert metric(oracle, "state_r2", control="constant").value <= 0
    errors = {n: metric(oracle, "position_error", control=n).value for n in ("coast", "copy")}
    assert 0 < errors["coast"] < errors["copy"]
    steps = np.diff(world.trajectories("id", 10).observed, axis=1)[:, 1:]
    assert errors["copy"] == pytest.approx(np.linalg.norm(steps, axis=-1).mean())
    coast = run(world, "baseline", tmp_path, NEXT)
    assert metric(coast, "position_error").value == errors["coast"]


@pytest.mark.parametrize(("world", "bins"), [(Pendulum(), None), (TiltedPendulum(), 20)])
def test_a_network_reads_observations_of_any_dimension(world, bins, tmp_path):
    from evaluation.models.scratch import Scratch
    from workers.models.scratch.position_model import PositionNetwork

    spec = Scratch(size="tiny", bins=bins)
    network = PositionNetwork.open(spec, world, 0, "cpu", lambda: None)
    probe = {"kind": "probe", "n": 10, "samples": 40, "dev_items": 10}
    method = {"kind": "pretrain", "steps": 60, "batch_size": 8, "samples": 200, "dev_items": 4}
    untrained = run(world, spec, tmp_path, NEXT, network=network)
    trained = run(world, spec, tmp_path, NEXT, probe, *LEARNING, network=network, method=method)
    assert metric(trained, "position_error").value < metric(untrained, "position_error").low
    assert metric(trained, "ib_gap").value > 0
    assert trained.reports["probe"].metrics[0].value > 0.3
    assert trained.reports["transfer"].metrics[0].value < 1


@pytest.mark.parametrize("world", [Orbits(), PointMass(preset="full")], ids=["orbits", "masses"])
def test_the_oracle_steps_the_state_to_where_the_closed_form_goes(world):
    trajectories = world.trajectories("id", 300)
    states, seen = trajectories.states, trajectories.observed[:, :: world.stride]
    for time in (0, 11):
        predicted = world.next_observations(states[:, time], seen[:, time])
        assert predicted == pytest.approx(seen[:, time + 1, :2], abs=1e-9)


def test_an_oracle_with_the_wrong_law_is_not_scored_as_perfect(tmp_path):
    class Lazy(Orbits):
        def next_observations(self, states, observations):
            return super().next_observations(states * [1, 1, 0.9, 0.9, 1, 1], observations)

    assert metric(run(Lazy(), "oracle", tmp_path, NEXT), "position_error").low > 0


@pytest.mark.parametrize(
    ("world", "name", "diagnostic", "need"),
    [
        ("orbits", "mean", "next_position", "reads coordinates"),
        ("orbits", "copy", "accuracy", "answers questions"),
        ("point_mass", "coast", "inductive_bias", "learn new tasks"),
    ],
)
def test_a_baseline_is_refused_what_it_cannot_do(world, name, diagnostic, need, tmp_path):
    with pytest.raises(UserError, match=need):
        run(world, Baseline(name=name), tmp_path, diagnostic)


@pytest.mark.parametrize(
    ("method", "body", "fault"),
    [
        ("start", lambda *_: None, "must return a real number or an array"),
        ("start", lambda _, rng: np.ones(2 + rng.integers(9)), "must return the shape"),
        ("step", lambda _, state: state[:1], r"shape \(1,\), but must return the shape \(2,\)"),
        ("step", lambda _, state: state * np.nan, "must return finite numbers"),
        ("observe", lambda *_: "left", "must return a real number"),
        ("observe", lambda _, state: state[: 1 + (state[0] > 0)], "every time"),
        ("training_length", lambda _: 2, "at least 4"),
    ],
)
def test_a_bad_return_names_the_method(method, body, fault):
    world = type("Broken", (Pendulum,), {method: body, "__module__": __name__})()
    with pytest.raises(UserError, match=rf"Broken\.{method}\(.*{fault}"):
        world.trajectories("id", 20)
