"""The prompts and answers of the three point-mass tasks.

T1 asks for the final state, T2 for the final momentum or kinetic energy, and T3 for the force that
led from one state to another.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from simulators.kinds import Parameters
from simulators.point_mass.engine import Array, Trajectory, simulate
from simulators.point_mass.scene import Body, Scene
from simulators.point_mass.units import Printed
from simulators.worlds import Json

Task = Literal["T1", "T2", "T3"]
TASK_SHARES: dict[Task, float] = {"T1": 0.64, "T2": 0.18, "T3": 0.18}
STATE = ("position", "velocity")

Law = Literal["stated", "hidden", "altered"]
MASS_POWERS: dict[Law, int] = {"stated": 1, "hidden": 1, "altered": 2}
"""The acceleration is the force divided by this power of the mass."""
_RULES: dict[Law, str] = {
    "stated": "x += v*dt, then v += F/m*dt",
    "hidden": "positions update first, then velocities",
    # The sides of this rule have different dimensions, so it must name its units.
    "altered": "x += v*dt, then v += F/(m*m)*dt, all in SI units",
}
_PHYSICS_KEYS, _ARITHMETIC_KEYS = ("objects", *STATE), ("rows", "q", "r")


class Given(Parameters):
    """The facts that a prompt states, in SI units."""

    task: Task
    scene: Scene
    """The initial scene. In T3 the forces are unknown, and are stored as zero."""
    units: tuple[dict[str, str], ...]
    """For each object, the unit in which the prompt prints each quantity."""
    asks: str
    """`state` in T1, `momentum` or `kinetic energy` in T2, an object's id in T3."""
    after: tuple[Body, ...] = ()
    """T3 only: the objects after the last step."""
    # Stored items are paired by these facts, so the later fields are left out at their defaults.
    law: Law = Field("stated", exclude_if=lambda law: law == "stated")
    arithmetic: bool = Field(False, exclude_if=lambda arithmetic: not arithmetic)
    """Whether the prompt words the calculation as bare arithmetic."""

    def inertia(self, body: Body) -> float:
        """Returns the number by which the law divides the body's force."""
        return body.mass ** MASS_POWERS[self.law]


def prompt(given: Given) -> str:
    """Returns the prompt. Its least variable text comes first, so that batches share a prefix."""
    scene = given.scene
    place = "along a line" if scene.dimensions == 1 else "in a plane"
    lines = [
        f"Balls of radius {scene.objects[0].radius:g} m move by explicit Euler steps "
        f"({_RULES[given.law]}) and bounce elastically.",
        _request(given),
        f"They move {place}.",
    ]
    if scene.walls:
        low, high = scene.walls.low[0], scene.walls.high[0]
        lines[-1] += f" Walls stand at {low:g} m and {high:g} m on each axis."
    lines[-1] += f" dt is {scene.dt:g} s. Steps: {scene.steps}."
    if given.task == "T3":
        lines += ["Before:", *state_lines(scene.objects, given, ("mass", "position", "velocity"))]
        lines += ["After:", *state_lines(given.after, given, ("position", "velocity"))]
    else:
        lines += state_lines(scene.objects, given, ("mass", "position", "velocity", "force"))
    return "\n".join(lines)


def _request(given: Given) -> str:
    def vector(name: str) -> str:
        return f"[{name}]" if given.scene.dimensions == 1 else f"[{name}1,{name}2]"

    if given.task == "T1":
        shape = f'{{"objects":[{{"id":"o0","position":{vector("x")},"velocity":{vector("v")}}}]}}'
        wanted = "their final state"
    elif given.task == "T2":
        shape = f'{{"value":{vector("p") if given.asks == "momentum" else "[E]"}}}'
        wanted = f"their final total {given.asks}"
    else:
        shape = f'{{"value":{vector("F")}}}'
        wanted = f"the constant force on {given.asks}"
    return f"Give {wanted} in SI units, as JSON only: {shape}"


def state_lines(bodies: tuple[Body, ...], given: Given, quantities: tuple[str, ...]) -> list[str]:
    return [
        f"{body.id}: "
        + ", ".join(
            f"{name} {Printed.from_si(np.atleast_1d(getattr(body, name)), units[name])}"
            for name in quantities
        )
        for body, units in zip(bodies, given.units, strict=True)
    ]


def solve(given: Given) -> Json:
    if given.task != "T3":
        motion = trajectory(given)
        return answer_from_state(given, motion.positions[-1], motion.velocities[-1])
    return {"value": inferred_forces(given)[given.asks]}


def trajectory(given: Given) -> Trajectory:
    """Returns the item's true motion, under its own law."""
    return simulate(scene_with_forces(given), MASS_POWERS[given.law])


def inferred_forces(given: Given) -> dict[str, list[float]]:
    """Returns the force on each object in T3, computed from its change of velocity."""
    duration = given.scene.steps * given.scene.dt
    return {
        before.id: (
            given.inertia(before) * np.subtract(after.velocity, before.velocity) / duration
        ).tolist()
        for before, after in zip(given.scene.objects, given.after, strict=True)
    }


def scene_with_forces(given: Given) -> Scene:
    """Returns the scene with its true forces, which T3 leaves out."""
    if given.task != "T3":
        return given.scene
    forces = inferred_forces(given)
    bodies = [body.model_copy(update={"force": forces[body.id]}) for body in given.scene.objects]
    return given.scene.model_copy(update={"objects": bodies})


def as_array(answer: Json) -> Array:
    """Returns an answer as an array. A state is `[object, position or velocity, axis]`."""
    if "value" in answer:
        return np.array(answer["value"])
    bodies, *names = state_keys(answer)
    return np.array([[body[name] for name in names] for body in answer[bodies]])


def state_keys(answer: Json) -> tuple[str, str, str]:
    """Returns the keys under which a state lists its objects, their positions and velocities."""
    return _ARITHMETIC_KEYS if _ARITHMETIC_KEYS[0] in answer else _PHYSICS_KEYS


def answer_keys(given: Given) -> tuple[str, str, str]:
    """Returns the `state_keys` that the item's prompt asks for."""
    return _ARITHMETIC_KEYS if given.arithmetic else _PHYSICS_KEYS


def answer_from_state(given: Given, positions: Array, velocities: Array) -> Json:
    """Returns the answer to T1 or T2 if the scene ends in this state."""
    bodies = given.scene.objects
    if given.task == "T1":
        states = zip(bodies, positions.tolist(), velocities.tolist(), strict=True)
        listed, position, velocity = answer_keys(given)
        return {listed: [{"id": b.id, position: x, velocity: v} for b, x, v in states]}
    masses = np.array([body.mass for body in bodies])
    if given.asks == "momentum":
        return {"value": (masses @ velocities).tolist()}
    return {"value": [float(masses @ (velocities**2).sum(axis=1) / 2)]}


def guess(baseline: str, given: Given) -> Json:
    """Returns a baseline's answer. `copy` lets no time pass, and `coast` applies no force.

    In T3 both answer zero.
    """
    if given.task == "T3":
        return {"value": [0.0] * given.scene.dimensions}
    scene = given.scene
    simpler = (
        scene.without_forces() if baseline == "coast" else scene.model_copy(update={"steps": 0})
    )
    return solve(given.model_copy(update={"scene": simpler}))


def by_newton(given: Given) -> Json:
    """Returns the answer by a = F/m, whichever law the prompt states."""
    return solve(given.model_copy(update={"law": "stated"}))
