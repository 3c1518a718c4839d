"""Writes worked solutions: unit conversions, the acceleration and each update, then the answer."""

import numpy as np

from simulators.point_mass import tasks
from simulators.point_mass.scene import Body
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import IN_SI, Printed
from simulators.worlds import Json

# Over more steps, rounding to two decimals could add up to a wrong answer.
_MOST_ROUNDED_STEPS = 5


def work(given: Given) -> tuple[str, Json]:
    """Returns the text of the solution steps, and the answer that they reach.

    Each line follows from the rounded numbers in the line before, so that a model can learn every
    step. If the scene has contacts, or so many steps that rounding errors add up, the lines give
    the true states instead.
    """
    if given.task == "T3":
        return _infer_force(given), tasks.solve(given)
    scene = given.scene
    truth = tasks.trajectory(given)
    accelerations = np.array([np.divide(b.force, given.inertia(b)) for b in scene.objects])
    kicks = (accelerations * scene.dt).round(2)
    positions, velocities = truth.positions.round(2), truth.velocities.round(2)
    if not truth.contacts and scene.steps <= _MOST_ROUNDED_STEPS:
        for step in range(scene.steps):
            positions[step + 1] = (positions[step] + velocities[step] * scene.dt).round(2)
            velocities[step + 1] = (velocities[step] + kicks).round(2)
    lines = []
    for index, body in enumerate(scene.objects):
        for axis in range(scene.dimensions):
            name = body.id if scene.dimensions == 1 else f"{body.id} axis {axis + 1}"
            divisor = f"{body.mass:.2f}{_power(given)}"
            division = f"a={body.force[axis]:+.1f}/{divisor}={accelerations[index, axis]:+.1f}"
            lines.append(" ".join([name, *_conversions(given, index, axis), division]))
            states = zip(positions[:, index, axis], velocities[:, index, axis], strict=True)
            lines += [f"{step} {x + 0:+.2f} {v + 0:+.2f}" for step, (x, v) in enumerate(states)]
    return "\n".join(lines), tasks.answer_from_state(given, positions[-1], velocities[-1])


def _power(given: Given) -> str:
    """Returns the text that raises the mass to the law's power."""
    return "" if (power := tasks.MASS_POWERS[given.law]) == 1 else f"^{power}"


def _conversions(given: Given, index: int, axis: int) -> list[str]:
    body, units = given.scene.objects[index], given.units[index]
    as_prompted = Printed.as_arithmetic if given.arithmetic else str
    values = {name: np.resize(getattr(body, name), axis + 1)[axis] for name in units}
    return [
        f"{as_prompted(Printed.from_si([values[name]], unit))}={values[name]:+.2f}"
        for name, unit in units.items()
        if IN_SI[unit] != 1
    ]


def _infer_force(given: Given) -> str:
    def find(bodies: tuple[Body, ...]) -> Body:
        return next(body for body in bodies if body.id == given.asks)

    before, after = find(given.scene.objects), find(given.after)
    time = given.scene.steps * given.scene.dt
    return "\n".join(
        f"dv={end:+.2f}{-start:+.2f}={end - start:+.2f} a=dv/{time:g}={(end - start) / time:+.2f} "
        f"F={before.mass:g}{_power(given)}*a"
        for start, end in zip(before.velocity, after.velocity, strict=True)
    )
