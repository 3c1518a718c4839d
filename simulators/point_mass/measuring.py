"""Converts items and answers to plain numbers, for probes, linear heads and stepwise training."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from simulators.extras import Quantities, Track
from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.tasks import STATE, Given
from simulators.worlds import Json

_MOST_OBJECTS, _MOST_AXES = 8, 2
NEWTON_ONLY = "it is built on a = F/m, and this world's `law` is altered"


def quantities(given: Given) -> Quantities | None:
    """Returns the probe targets along the first axis, for the first object or as totals."""
    if given.task == "T3":  # it prints the final state, and hides the force
        return None
    if given.arithmetic:  # a probe that was fitted on two wordings would be tested on one
        return None
    scene = given.scene
    end, first = tasks.trajectory(given), scene.objects[0]
    masses = np.array([body.mass for body in scene.objects])
    inputs = np.zeros((_MOST_OBJECTS, 4, _MOST_AXES))
    for index, body in enumerate(scene.objects):
        rows = [[body.mass] * scene.dimensions, body.position, body.velocity, body.force]
        inputs[index, :, : scene.dimensions] = rows
    return Quantities(
        stated={
            "mass": first.mass,
            "position": first.position[0],
            "velocity": first.velocity[0],
            "force": first.force[0],
        },
        derived={
            "acceleration": first.force[0] / given.inertia(first),
            "final position": float(end.positions[-1, 0, 0]),
            "final velocity": float(end.velocities[-1, 0, 0]),
            "momentum": float(masses @ end.velocities[-1, :, 0]),
            "kinetic energy": float(masses @ (end.velocities[-1] ** 2).sum(axis=1) / 2),
        },
        inputs=[scene.dt, scene.steps, *inputs.ravel().tolist()],
    )


def slots(given: Given) -> list[str]:
    axes = range(1 if given.asks == "kinetic energy" else given.scene.dimensions)
    if given.task != "T1":
        return [f"{given.task} {given.asks} {axis}" for axis in axes]
    return [f"{b.id} {name} {axis}" for b, name, axis in product(given.scene.objects, STATE, axes)]


def assemble(given: Given, numbers: Sequence[float]) -> Json:
    if given.task != "T1":
        return {"value": list(numbers)}
    states = np.reshape(numbers, (len(given.scene.objects), len(STATE), -1))
    return tasks.answer_from_state(given, states[:, 0], states[:, 1])


def tracks(given: Given) -> list[Track]:
    if given.law == "altered":
        raise UserError(f"world: a track cannot describe this motion, because {NEWTON_ONLY}")
    scene = given.scene
    return [
        Track(body.mass, force, position, velocity, scene.dt, scene.steps)
        for body in (scene.objects if given.task == "T1" else ())
        for force, position, velocity in zip(body.force, body.position, body.velocity, strict=True)
    ]


def state_answer(given: Given, ends: Sequence[Track]) -> Json:
    states = np.reshape(
        [(end.position, end.velocity) for end in ends], (-1, given.scene.dimensions, 2)
    )
    return tasks.answer_from_state(given, states[..., 0], states[..., 1])


def shifts(given: Given) -> dict[str, float]:
    """Returns the item's position on the axis of each out-of-distribution split."""
    scene = tasks.scene_with_forces(given)
    vectors = [(body.position, body.velocity, body.force) for body in scene.objects]
    return {
        "ood_mag": float(np.abs(vectors).max()),
        "ood_hor": scene.steps,
        "ood_obj": len(scene.objects),
        "ood_col": tasks.trajectory(given).collisions,
    }
