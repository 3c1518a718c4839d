"""The simulator as a tool: writes the arguments of a call, and runs those that a model writes.

The objects come last and are worded as in the prompt. A model can then end its call by copying the
prompt to its end, rather than after the number of objects that it saw in training.
"""

import re
from typing import Any

from pydantic import ValidationError

from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.scene import Scene
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import UNITS, Printed
from simulators.worlds import Json

MAX_CALL_STEPS = 1000

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_HEADER = re.compile(
    rf"(?P<asks>state|momentum|kinetic energy), radius (?P<radius>{_NUMBER})"
    rf"(?:, walls (?P<low>{_NUMBER}) (?P<high>{_NUMBER}))?"
    rf", dt (?P<dt>{_NUMBER}), steps (?P<steps>\d{{1,9}})\.?"
)
_BODY = re.compile(
    r"(?P<id>\w+): "
    + ", ".join(
        rf"{name} (?P<{name}>{_NUMBER}|\({_NUMBER}, ?{_NUMBER}\)) "
        rf"(?P<{name}_unit>{'|'.join(units)})"
        for name, units in UNITS.items()
    )
)


def arguments(given: Given) -> str:
    """Returns the arguments of the call that answers this item."""
    scene = given.scene
    walls = f", walls {scene.walls.low[0]:g} {scene.walls.high[0]:g}" if scene.walls else ""
    radius = scene.objects[0].radius
    header = f"{given.asks}, radius {radius:g}{walls}, dt {scene.dt:g}, steps {scene.steps}."
    return "\n".join([header, *tasks.state_lines(scene.objects, given, tuple(UNITS))])


def run(text: str, law: tasks.Law = "stated") -> Json:
    """Simulates a call's scene under the law, and returns the answer. Raises UserError."""
    first, *lines = [line.strip() for line in text.strip().splitlines()] or [""]
    header = _HEADER.fullmatch(first)
    if not header or not lines:
        raise UserError(
            "line 1 must read like `state, radius 0.5, dt 0.1, steps 3`, before objects"
        )
    if int(header["steps"]) > MAX_CALL_STEPS:
        raise UserError(f"a call may ask for {MAX_CALL_STEPS:,} steps at most")
    bodies = [_read_body(line, number, header["radius"]) for number, line in enumerate(lines, 2)]
    axes = len(bodies[0]["position"])
    walls = header["low"] and {"low": [header["low"]] * axes, "high": [header["high"]] * axes}
    try:
        scene = Scene.model_validate(
            {"dt": header["dt"], "steps": header["steps"], "walls": walls, "objects": bodies}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, problem['loc']))} {problem['msg']}".strip()) from None
    task: tasks.Task = "T1" if header["asks"] == "state" else "T2"
    return tasks.solve(Given(task=task, scene=scene, units=(), asks=header["asks"], law=law))


def _read_body(line: str, number: int, radius: str) -> dict[str, Any]:
    match = _BODY.fullmatch(line)
    if not match:
        raise UserError(f"line {number} must give an id, mass, position, velocity and force")
    values = {
        name: Printed(tuple(re.findall(_NUMBER, match[name])), match[f"{name}_unit"]).in_si()
        for name in UNITS
    }
    if len(values["mass"]) != 1:
        raise UserError(f"line {number} gives a vector as the mass")
    return values | {"id": match["id"], "radius": radius, "mass": values["mass"][0]}
