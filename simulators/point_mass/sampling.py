"""Draws the scenes of each split."""

import math
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

from pydantic import ValidationError

from simulators.deadlines import check_time
from simulators.kinds import UserError, digest
from simulators.point_mass.engine import Trajectory, simulate
from simulators.point_mass.scene import Body, Scene
from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.tasks import TASK_SHARES, Given, Task
from simulators.point_mass.units import UNITS, Printed

RADIUS = 0.5
_WALL_MARGIN = 2.0
_OTHER_UNIT_SHARE = 0.25
_MAX_DRAWS = 30_000

_Numbers = dict[str, list[float]]


@dataclass(frozen=True)
class _Outline:
    """The choices that rejection sampling keeps fixed, so that it cannot favour easy scenes."""

    task: Task
    dimensions: int
    dt: float
    steps: int
    walled: bool
    scale: float
    units: tuple[dict[str, str], ...]


def draw(settings: PointMassSettings, split: str, random: Random) -> Given:
    """Draws an item of the split by rejection sampling. Raises UserError if none is found."""
    # A scene's hash assigns it to training, dev or testing, so that these never overlap.
    part = {"train": 0, "dev": 1}.get(split.partition("_")[0], 2)
    shift = split.removeprefix("dev_")
    outline = _draw_outline(settings, shift, random)
    for _ in range(_MAX_DRAWS):
        check_time()
        bodies = [_draw_body(settings, outline, random) for _ in outline.units]
        if shift == "ood_col" and not _may_collide(outline, *bodies):
            continue
        numbers = _as_printed(settings, outline, bodies)
        if int(digest(numbers), 16) % 3 != part:
            continue
        try:
            scene = Scene.model_validate(numbers)
        except ValidationError:  # the objects overlap
            continue
        trajectory = simulate(scene)
        if bool(trajectory.collisions) != (shift == "ood_col"):
            continue
        if not (outline.task == "T3" and trajectory.contacts):
            return _pose(outline, scene, trajectory, random)
    raise UserError(
        f"world: found no scene for the split {split} in {_MAX_DRAWS:,} draws. "
        "Change position, velocity or the number of objects, or leave this split out."
    )


def _draw_outline(settings: PointMassSettings, split: str, random: Random) -> _Outline:
    tasks = [task for task in settings.tasks if split != "ood_col" or task != "T3"]
    objects = {"ood_obj": settings.ood_objects, "ood_col": (2, 2)}.get(split, settings.objects)

    def draw_unit(choices: tuple[str, ...]) -> str:
        others = [unit for unit in choices if unit in settings.units]
        use_other = others and random.random() < _OTHER_UNIT_SHARE
        return random.choice(others) if use_other else choices[0]

    return _Outline(
        task=random.choices(tasks, [TASK_SHARES[task] for task in tasks])[0],
        dimensions=random.choice(settings.dimensions),
        dt=random.choice(settings.dt),
        steps=random.randint(*(settings.ood_steps if split == "ood_hor" else settings.steps)),
        walled=split != "ood_mag" and random.random() < settings.wall_share,
        scale=10 ** random.uniform(1, 2) if split == "ood_mag" else 1,
        units=tuple(
            {quantity: draw_unit(choices) for quantity, choices in UNITS.items()}
            for _ in range(random.randint(*objects))
        ),
    )


def _draw_body(settings: PointMassSettings, outline: _Outline, random: Random) -> _Numbers:
    def vector(limit: float) -> list[float]:
        return [random.uniform(-limit, limit) * outline.scale for _ in range(outline.dimensions)]

    return {
        "mass": [random.uniform(*settings.mass)],
        "position": vector(settings.position),
        "velocity": vector(settings.velocity),
        "force": vector(settings.force),
    }


def _may_collide(outline: _Outline, first: _Numbers, second: _Numbers) -> bool:
    """Returns False if the two bodies certainly miss each other, which saves a simulation."""
    if outline.walled:
        return True

    def place(body: _Numbers, step: int) -> list[float]:
        time, lag = step * outline.dt, step * (step - 1) / 2 * outline.dt**2
        motion = zip(body["position"], body["velocity"], body["force"], strict=True)
        return [x + v * time + force / body["mass"][0] * lag for x, v, force in motion]

    def offset(step: int) -> list[float]:
        return [a - b for a, b in zip(place(first, step), place(second, step), strict=True)]

    # The triangle inequality for a straight drift that comes within two radii, with a margin.
    return any(
        math.hypot(*before) + math.hypot(*after) <= math.dist(before, after) + 4.2 * RADIUS
        for before, after in pairwise(map(offset, range(outline.steps + 1)))
    )


def _as_printed(
    settings: PointMassSettings, outline: _Outline, bodies: list[_Numbers]
) -> dict[str, Any]:
    objects = []
    for index, (body, units) in enumerate(zip(bodies, outline.units, strict=True)):
        printed = {name: Printed.from_si(body[name], units[name]).in_si() for name in body}
        objects.append(printed | {"id": f"o{index}", "radius": RADIUS, "mass": printed["mass"][0]})
    edge = settings.position + _WALL_MARGIN
    walls = {"low": [-edge] * outline.dimensions, "high": [edge] * outline.dimensions}
    return {
        "dt": outline.dt,
        "steps": outline.steps,
        "walls": walls if outline.walled else None,
        "objects": objects,
    }


def _pose(outline: _Outline, scene: Scene, trajectory: Trajectory, random: Random) -> Given:
    if outline.task != "T3":
        asks = "state" if outline.task == "T1" else random.choice(("momentum", "kinetic energy"))
        return Given(task=outline.task, scene=scene, units=outline.units, asks=asks)

    def as_printed(index: int, body: Body) -> Body:
        final = {"position": trajectory.positions, "velocity": trajectory.velocities}
        return body.model_copy(
            update={
                name: Printed.from_si(values[-1, index], outline.units[index][name]).in_si()
                for name, values in final.items()
            }
        )

    hidden = scene.without_forces()
    return Given(
        task="T3",
        scene=hidden,
        units=outline.units,
        asks=random.choice(scene.objects).id,
        after=tuple(as_printed(index, body) for index, body in enumerate(hidden.objects)),
    )
