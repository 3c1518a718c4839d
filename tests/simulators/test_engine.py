import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from simulators.kinds import UserError
from simulators.point_mass.engine import simulate
from simulators.point_mass.scene import Scene

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/scenes.jsonl").open()]


def ball(name="a", **changes):
    return {"id": name, "mass": 1, "position": [0], "velocity": [0], "force": [0]} | changes


def crowd(seed, *, walls, force=0, radius=0.4):
    random = np.random.default_rng(seed)
    axes = 1 + seed % 2
    objects = [
        ball(
            f"o{index}", mass=random.uniform(0.2, 5), radius=radius,
            position=[index * 1.5 - 3, random.uniform(-0.5, 0.5)][:axes],
            velocity=random.uniform(-8, 8, axes).tolist(),
            force=random.uniform(-force, force, axes).tolist(),
        )
        for index in range(5)
    ]  # fmt: skip
    box = {"low": [-4] * axes, "high": [4] * axes} if walls else None
    return Scene(dt=0.1, steps=40, walls=box, objects=objects)


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_reproduces_the_reference_scenes(case):
    trajectory = simulate(Scene.model_validate(case["scene"]))
    np.testing.assert_allclose(trajectory.positions[-1], case["position"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(trajectory.velocities[-1], case["velocity"], rtol=0, atol=1e-9)
    assert trajectory.contacts == case["contacts"]


@pytest.mark.parametrize("seed", range(20))
def test_collisions_conserve_energy_and_momentum(seed):
    for walls in (False, True):
        scene = crowd(seed, walls=walls)
        trajectory, masses = simulate(scene), np.array([body.mass for body in scene.objects])
        energy = (trajectory.velocities**2).sum(axis=2) @ masses
        np.testing.assert_allclose(energy, energy[0], rtol=1e-10)
        if walls:
            assert trajectory.collisions
        else:
            assert np.ptp(masses @ trajectory.velocities, axis=0).max() < 1e-9


@pytest.mark.parametrize("seed", range(10))
def test_every_frame_is_a_valid_start_from_which_the_same_motion_follows(seed):
    scene = crowd(seed, walls=True, force=10)
    whole = simulate(scene)
    for frame in range(0, 40, 7):
        values = scene.model_dump() | {"steps": 1}
        for body, x, v in zip(
            values["objects"], whole.positions[frame], whole.velocities[frame], strict=True
        ):
            body.update(position=x.tolist(), velocity=v.tolist())
        np.testing.assert_allclose(
            simulate(Scene(**values)).positions[1], whole.positions[frame + 1]
        )


@pytest.mark.parametrize("seed", range(1, 20, 2))
def test_without_contacts_motion_follows_the_closed_form(seed):
    scene = crowd(seed, walls=False, force=20, radius=0)
    k, dt = scene.steps, scene.dt
    for body, end in zip(scene.objects, simulate(scene).positions[-1], strict=True):
        drift = (
            np.multiply(body.velocity, k * dt)
            + np.divide(body.force, body.mass) * dt**2 * k * (k - 1) / 2
        )
        np.testing.assert_allclose(end, body.position + drift, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"dt": 0}, "dt"),
        ({"steps": 10_001}, "steps"),
        ({"objects": [ball(mass=0)]}, "objects.0.mass"),
        ({"objects": [ball(force=[float("nan")])]}, "objects.0.force"),
        ({"objects": [ball(velocity=[1, 2])]}, "objects.0.velocity"),
        ({"objects": [ball(), ball(position=[3])]}, "objects.1.id"),
        ({"objects": [ball(radius=1), ball("b", position=[0.5])]}, "objects.1.position"),
        ({"walls": {"low": [1], "high": [2]}}, "outside the walls"),
        ({"objects": [ball(f"o{n}", position=[n]) for n in range(65)]}, "at most 64"),
    ],
)
def test_a_bad_scene_is_refused_by_field(changes, named):
    with pytest.raises(ValidationError, match=named):
        Scene.model_validate({"dt": 0.1, "steps": 1, "objects": [ball()]} | changes)


@pytest.mark.parametrize(
    ("speed", "steps", "limit"), [(1e5, 1, "1,000 contacts"), (1800, 200, "100,000")]
)
def test_too_many_contacts_are_refused(speed, steps, limit):
    scene = Scene(
        dt=1, steps=steps, walls={"low": [-1], "high": [1]}, objects=[ball(velocity=[speed])]
    )
    with pytest.raises(UserError, match=limit):
        simulate(scene)
