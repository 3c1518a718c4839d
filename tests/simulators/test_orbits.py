import csv
import json

import numpy as np
import pytest

from simulators.orbits import kepler, outcomes, systems
from simulators.orbits.kepler import G
from simulators.orbits.world import Orbits
from simulators.point_mass.engine import simulate
from simulators.point_mass.scene import Scene
from simulators.point_mass.world import PointMass


def published(shared_data, name):
    rows = list(csv.DictReader((shared_data / "inductive_bias" / f"{name}.csv").open()))
    return {key: [row[key] for row in rows] for key in rows[0]}


def test_energy_and_angular_momentum_are_conserved_at_their_known_values():
    found = Orbits().trajectories("train", 500)
    known = {name: values[..., 0] for name, values in found.quantities.items()}
    pull = G * (known["planet_mass"] + known["star_mass"])
    assert known["energy"] == pytest.approx(-pull / (2 * known["major_axis"]), rel=1e-8)
    momentum = np.sqrt(pull / known["major_axis"]) * known["minor_axis"]
    assert known["angular_momentum"] == pytest.approx(momentum, rel=1e-8)


def test_keplers_equation_is_solved_for_any_ellipse():
    mean, eccentricity = np.linspace(0, 6.28, 999)[:, None], np.array([0, 0.5, 0.9, 0.9999])
    anomaly = kepler.eccentric_anomaly(mean, eccentricity)
    assert abs(anomaly - eccentricity * np.sin(anomaly) - mean).max() < 1e-12


@pytest.mark.parametrize("name", ["orbit_0", "orbit_1", "orbit_2"])
def test_a_published_orbit_follows_from_its_first_state(name, shared_data):
    own = {key: np.array(values, float) for key, values in published(shared_data, name).items()}
    position, velocity = own["x_rel"] + 1j * own["y_rel"], own["vx"] + 1j * own["vy"]
    masses, r, v = (own["m_planet"][0], own["m_star"][0]), position[0], velocity[0]
    pull = G * sum(masses)
    axis = 1 / (2 / abs(r) - abs(v) ** 2 / pull)
    pointing = -1j * v * (r.conjugate() * v).imag / pull - r / abs(r)
    e, along = abs(pointing), r / np.exp(1j * np.angle(pointing)) / axis
    anomaly = np.arctan2(along.imag / np.sqrt(1 - e**2), along.real + e)
    elements = kepler.Elements(axis, e, np.angle(pointing), anomaly - e * np.sin(anomaly), *masses)
    found = kepler.motion(elements, 0.0189 * own["t"])
    assert found[0] == pytest.approx(position, rel=1e-4)
    assert found[1] == pytest.approx(velocity, rel=1e-4)
    assert kepler.quantities(elements, *found)["force"] == pytest.approx(own["force"], rel=1e-4)


@pytest.mark.parametrize("name", ["orbit_0", "orbit_1", "orbit_2"])
def test_published_answers_have_their_expected_errors(name, shared_data):
    own = published(shared_data, name)
    text = (shared_data / "inductive_bias" / "expected.json").read_text()
    expected = json.loads(text)["llm_force_error_on_440_hidden_steps"][name]
    forces = list(map(float, own["force"]))
    given = {"places": np.array([own["x_obs"], own["y_obs"]], float).T.round(2)}
    given["revealed"] = {str(step): forces[step] for step in expected["revealed_steps"]}
    answers = {model: own[model] for model in ("o3", "claude_sonnet_4", "gemini_2_5_pro")}
    answers["baseline_mean_of_revealed"] = outcomes.guess("mean", given)
    answers["baseline_inverse_square_from_origin"] = outcomes.guess("inverse_square", given)
    for model, values in answers.items():
        reply = "ANSWER: {" + ", ".join(f"{t}: {v}" for t, v in enumerate(values)) + "}"
        found = outcomes.grade(given, forces, reply, 0.05).measures
        assert list(found.values()) == pytest.approx(list(expected[model].values()), rel=1e-6)


def test_a_question_has_its_sun_at_the_origin_and_names_no_force():
    world = Orbits(preset="paper")
    questions = world.questions("id", 5)
    for question in questions:
        assert "force" not in question.prompt.lower() and question.prompt.count("unknown") == 440
        reply = world.write(world.guess("inverse_square", question))
        assert world.grade(question, reply, 0.02).verdict == "correct"
    assert max(int(step) for each in questions for step in each.given["revealed"]) > 400


def test_answers_are_read_as_text_in_their_usual_forms():
    text = "Answer: no.\n**ANSWER:**\n0 → 1.5e-3\n'1' = 2 × 10^-3; \"2\":\n −4, 3: __import__('os')"
    assert outcomes.read(text) == {0: 1.5e-3, 1: 2e-3, 2: -4}
    given = {"revealed": {"0": 1}}
    verdicts = [
        outcomes.grade(given, [1, 2], t, 0.05).verdict
        for t in ("1: 2", "ANSWER: 0: 1", "ANSWER: 1: 1e308")
    ]
    assert verdicts == ["unreadable", "wrong_shape", "unreadable"]


def test_sequences_hold_each_planet_and_then_the_star():
    world = Orbits(planets=(1, 4), length=40)
    sequences = world.sequences("train", 60)
    assert np.allclose(sequences[:5], world.sequences("train", 5))
    periods = set()
    for sequence in sequences:
        stars = np.flatnonzero(sequence[:, 3])
        periods.add(stars[0] + 1)
        assert sequence.shape == (40, 4) and set(np.diff(stars)) == {stars[0] + 1}
        assert (np.ptp(sequence[stars, 0]) > 0) == (stars[0] == 1)
    assert periods == {2, 3, 4, 5}
    found = Orbits().trajectories("id", 4)
    assert np.allclose(found.observed, Orbits().sequences("id", 4))
    assert np.allclose(
        found.observed[:, ::2, :2] - found.observed[:, 1::2, :2], found.states[..., :2]
    )


def test_the_solar_system_is_the_published_one(shared_data):
    own = published(shared_data, "solar_system")
    assert np.array(list(own.values())[1:], float).T.tolist() == list(
        map(list, systems.SOLAR_SYSTEM.values())
    )


def test_point_mass_trajectories_are_the_simulators():
    found = PointMass().trajectories("id", 6)
    for observed, states in zip(found.observed, found.states, strict=True):
        start = dict(
            zip(("position", "velocity", "force"), states[0].reshape(3, 2).tolist(), strict=True)
        )
        scene = Scene(dt=observed[0, 2] * 0.2, steps=23, objects=[{"id": "a", "mass": 1} | start])
        assert np.allclose(simulate(scene).positions[:, 0], observed[:, :2])
        assert np.allclose(simulate(scene).velocities[:, 0], states[:, 2:4])


def test_a_question_spans_an_orbit_so_that_its_mean_force_seldom_does():
    world = Orbits()
    verdicts = [
        world.grade(q, world.write(world.guess("mean", q)), 0.05).verdict
        for q in world.questions("id", 50)
    ]
    assert verdicts.count("correct") < 15
