"""A scene of point masses, with the checks which ensure that it can be simulated."""

import math
from itertools import combinations
from typing import Annotated, Self

from pydantic import Field, model_validator

from simulators.kinds import Parameters

MAX_OBJECTS = 64
MAX_STEPS = 10_000
# A frame that ends in a contact may overlap by a rounding error, and must be a valid start.
_SLACK = 1e-9

Vector = Annotated[tuple[float, ...], Field(min_length=1, max_length=2)]


class Body(Parameters):
    id: str = Field(min_length=1, max_length=40, pattern=r"^[^\x00-\x1f]+$")
    mass: float = Field(gt=0)
    radius: float = Field(0.0, ge=0)
    position: Vector
    velocity: Vector
    force: Vector


class Walls(Parameters):
    low: Vector
    high: Vector


class Scene(Parameters):
    """Objects under constant forces, in SI units, in one or two dimensions."""

    dt: float = Field(gt=0)
    steps: int = Field(ge=0, le=MAX_STEPS)
    walls: Walls | None = None
    objects: tuple[Body, ...] = Field(min_length=1, max_length=MAX_OBJECTS)

    @property
    def dimensions(self) -> int:
        return len(self.objects[0].position)

    def without_forces(self) -> "Scene":
        still = (0.0,) * self.dimensions
        objects = tuple(body.model_copy(update={"force": still}) for body in self.objects)
        return self.model_copy(update={"objects": objects})

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_dimensions()
        for (_, first), (index, second) in combinations(enumerate(self.objects), 2):
            if first.id == second.id:
                raise ValueError(f"objects.{index}.id: {second.id!r} is used twice")
            if math.dist(first.position, second.position) < first.radius + second.radius - _SLACK:
                raise ValueError(f"objects.{index}.position: {second.id} overlaps {first.id}")
        if self.walls:
            self._check_inside(self.walls)
        return self

    def _check_dimensions(self) -> None:
        vectors = {
            f"objects.{index}.{name}": getattr(body, name)
            for index, body in enumerate(self.objects)
            for name in ("position", "velocity", "force")
        }
        if self.walls:
            vectors |= {"walls.low": self.walls.low, "walls.high": self.walls.high}
        for path, vector in vectors.items():
            if len(vector) != self.dimensions:
                raise ValueError(
                    f"{path}: has {len(vector)} dimensions, "
                    f"but objects.0.position has {self.dimensions}"
                )

    def _check_inside(self, walls: Walls) -> None:
        for axis, (low, high) in enumerate(zip(walls.low, walls.high, strict=True)):
            if low >= high:
                raise ValueError("walls.high: must be greater than walls.low on every axis")
            for index, body in enumerate(self.objects):
                reach = body.radius - _SLACK
                if not low + reach <= body.position[axis] <= high - reach:
                    raise ValueError(f"objects.{index}.position: {body.id} is outside the walls")
