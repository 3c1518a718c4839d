"""A control equals the run of the model that it names, and ties favour no token."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from pydantic import ValidationError

from evaluation import ties
from evaluation.diagnostics.maps import driving
from evaluation.diagnostics.physics import laws
from evaluation.lineage import Lineage
from evaluation.models import trackers
from evaluation.registry import KINDS
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.taxi.world import Taxi
from tests.fixtures.models import Scripted, metric, run_in_memory
from tests.frozen.cases import DIAGNOSTICS, WORLDS

UNIFORM = {"kind": "baseline", "name": "uniform"}


def runnable(values):
    try:
        Lineage([RunSpec.model_validate(values)]).check()
    except (UserError, ValidationError):
        return False
    return True


def test_every_world_and_diagnostic_has_small_settings():
    """Some diagnostics take no oracle as their model, so their controls have their own tests."""
    tested_elsewhere = {"sampling", "arithmetic", "belief", "intervention"}
    assert {*DIAGNOSTICS, *tested_elsewhere} == set(KINDS["diagnostics"])
    assert {world["kind"] for world in WORLDS.values()} == set(KINDS["worlds"])


@pytest.mark.parametrize("diagnostic", sorted(set(DIAGNOSTICS) - {"probe"}))
def test_a_control_equals_the_run_of_the_model_that_it_names(diagnostic, tmp_path, monkeypatch):
    """No probe has such a control, because an oracle or a baseline has no hidden states."""
    monkeypatch.setattr(laws, "can_search", lambda: False)  # symbolic regression takes minutes
    compared = 0
    for world in WORLDS.values():
        values = {"world": world, "diagnostics": [{"kind": diagnostic} | DIAGNOSTICS[diagnostic]]}
        baselines = KINDS["worlds"][world["kind"]].baselines
        models = {"oracle": "oracle"} | {n: {"kind": "baseline", "name": n} for n in baselines}

        def metrics(name, seed, values=values, models=models):
            spec = values | {"model": models[name], "seed": seed}
            return run_in_memory(spec, None, tmp_path).reports[diagnostic].metrics

        names = [name for name in models if runnable(values | {"model": models[name]})]
        if not names:
            continue
        metrics("oracle", 0)  # fills the cache of controls, which must not serve another seed
        runs = {name: metrics(name, 3) for name in names}
        for control in runs["oracle"]:
            if (name := control.labels.get("control")) in runs:
                labels = {key: value for key, value in control.labels.items() if key != "control"}
                assert replace(control, labels=labels) in runs[name], (world, control)
                compared += 1
    assert compared


def test_a_control_of_sampling_equals_the_accuracy_of_the_model_that_it_names(tmp_path):
    values = {"world": WORLDS["point_mass"], "seed": 3}
    items = {"n": 30, "splits": "id"}
    sampled = values | {"model": {"kind": "hf", "name": "any"}}
    sampled |= {"diagnostics": {"kind": "sampling"} | items}
    run = run_in_memory(sampled, Scripted(lambda _: "no answer"), tmp_path)
    for name, model in {"oracle": "oracle", "coast": {"kind": "baseline"}}.items():
        alone = values | {"model": model, "diagnostics": {"kind": "accuracy"} | items}
        expected = metric(run_in_memory(alone, None, tmp_path)).value
        assert metric(run, "mean_accuracy", control=name).value == pytest.approx(expected)
        assert expected > 0


def test_the_lever_oracle_cannot_see_the_hidden_distance(tmp_path):
    values = {"world": "lever", "model": "oracle", "diagnostics": [{"kind": "accuracy", "n": 200}]}
    run = run_in_memory(values, None, tmp_path)
    assert metric(run).value == metric(run, control="oracle").value == 0.945


@pytest.mark.parametrize("kind", ["taxi", "othello", "automaton"])
def test_the_uniform_baseline_makes_legal_moves_by_chance(kind, tmp_path):
    values = {"world": kind, "model": UNIFORM, "diagnostics": [{"kind": "next_token", "n": 10}]}
    world = RunSpec.model_validate(values).world
    legal = [
        len(world.legal(state))
        for word in world.sequences("id", 10)
        for state in world.path(word)[world.given_tokens : len(word)]
    ]
    probability = np.mean(legal) / len(world.vocabulary())
    assert metric(run_in_memory(values, None, tmp_path), "legal").value == pytest.approx(
        probability
    )


def test_a_tie_is_shared_or_drawn():
    scores = np.array([0.1, 0.4, 0.1, 0.4])
    assert ties.argmax_weights(scores).tolist() == [0, 0.5, 0, 0.5]
    assert {ties.random_argmax(scores, Random(seed)) for seed in range(20)} == {1, 3}
    rows = np.tile(scores, (20, 1))
    assert ties.expected_hits(rows[:4], np.arange(4)).tolist() == [0, 0.5, 0, 0.5]
    assert set(ties.random_argmaxes(rows, np.random.default_rng(0))) == {1, 3}


def test_a_greedy_route_breaks_ties_by_its_seed():
    world = Taxi()
    model, trips = trackers.uniform(world), world.trips("id", 20)
    routes = driving.written_routes(model, world, trips, range(20), greedy=True)
    assert len({route.tokens[0] for route in routes}) > 10
    assert routes == driving.written_routes(model, world, trips, range(20), greedy=True)
