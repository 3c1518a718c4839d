"""Simulates point masses by explicit Euler steps, with exact elastic collisions.

Each step first moves the objects at their current velocities (the drift), and then updates the
velocities from the forces (the kick).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simulators.kinds import UserError
from simulators.point_mass.scene import Scene

MAX_CONTACTS_PER_STEP = 1_000
MAX_CONTACTS = 100_000
# Contacts closer in time than this share of a step count as a tie.
_TIE = 1e-12

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Trajectory:
    positions: Array
    """Positions as `[frame, object, axis]`, like `velocities`. Frame 0 is the scene as given."""
    velocities: Array
    collisions: int
    wall_hits: int

    @property
    def contacts(self) -> int:
        return self.collisions + self.wall_hits


def simulate(scene: Scene, mass_power: int = 1) -> Trajectory:
    """Simulates a = F / m^`mass_power`. Collisions depend on the mass itself at any power."""
    shape = (scene.steps + 1, len(scene.objects), scene.dimensions)
    positions, velocities = np.empty(shape), np.empty(shape)
    # Division by zero marks contacts that never happen; overflow is refused below.
    with np.errstate(all="ignore"):
        system = _System(scene, mass_power)
        for frame in range(scene.steps + 1):
            if frame:
                system.step()
            positions[frame], velocities[frame] = system.position, system.velocity
    if not (np.isfinite(positions).all() and np.isfinite(velocities).all()):
        raise UserError("objects: the motion overflows; use a smaller force, velocity or dt")
    return Trajectory(positions, velocities, system.collisions, system.wall_hits)


class _System:
    def __init__(self, scene: Scene, mass_power: int) -> None:
        bodies = scene.objects
        self.dt = scene.dt
        self.mass = np.array([body.mass for body in bodies])
        self.position = np.array([body.position for body in bodies])
        self.velocity = np.array([body.velocity for body in bodies])
        forces = np.array([body.force for body in bodies])
        self.kick = forces / self.mass[:, None] ** mass_power * scene.dt
        self.collisions = self.wall_hits = 0

        radius = np.array([body.radius for body in bodies])
        self.first, self.second = np.nonzero(~np.tri(len(bodies), dtype=bool))
        self.reach = radius[self.first] + radius[self.second]
        self.on_line = scene.dimensions == 1
        # On a line objects keep their order. It gives the contact's direction even where two
        # points coincide; those that start so are taken to be parting.
        rank = np.lexsort((self.velocity[:, 0], self.position[:, 0])).argsort()
        self.side = np.sign(rank[self.second] - rank[self.first])
        self.box = scene.walls and (
            np.array(scene.walls.low) + radius[:, None],
            np.array(scene.walls.high) - radius[:, None],
        )

    def step(self) -> None:
        remaining = self.dt
        for _ in range(MAX_CONTACTS_PER_STEP + 1):
            # Ties are broken by this order: pairs before walls, and then by index.
            times = np.concatenate((self._pair_times(), self._wall_times())).clip(min=0)
            wait = times.min(initial=np.inf)
            if not wait <= remaining:
                self.position += self.velocity * remaining
                self.velocity += self.kick
                return
            self.position += self.velocity * wait
            remaining -= wait
            self._bounce(int(np.argmax(times <= wait + _TIE * self.dt)))
        raise UserError(
            f"dt: more than {MAX_CONTACTS_PER_STEP:,} contacts in one step; use a smaller dt"
        )

    def _pair_times(self) -> Array:
        if not self.reach.size:
            return np.empty(0)
        offset = self.position[self.second] - self.position[self.first]
        drift = self.velocity[self.second] - self.velocity[self.first]
        if self.on_line:
            closing = -self.side * drift[:, 0]
            gap = self.side * offset[:, 0] - self.reach
            return np.where(closing > 0, gap / closing, np.inf)
        closing = -(offset * drift).sum(axis=1)
        speed_squared = (drift * drift).sum(axis=1)
        gap = (offset * offset).sum(axis=1) - self.reach**2
        discriminant = closing**2 - speed_squared * gap
        # The threshold keeps a grazing pair from bouncing for ever on rounding errors.
        approaching = closing > _TIE * self.reach * np.sqrt(speed_squared)
        touches = approaching & (discriminant > 0) & (self.reach > 0)
        return np.where(touches, gap / (closing + np.sqrt(discriminant)), np.inf)

    def _wall_times(self) -> Array:
        if not self.box:
            return np.empty(0)
        low, high = self.box
        distance = np.where(self.velocity > 0, high, low) - self.position
        return np.where(self.velocity != 0, distance / self.velocity, np.inf).ravel()

    def _bounce(self, contact: int) -> None:
        if contact < self.reach.size:
            self.collisions += 1
            self._collide(self.first[contact], self.second[contact])
        else:
            self.wall_hits += 1
            self.velocity.flat[contact - self.reach.size] *= -1
        if self.collisions + self.wall_hits > MAX_CONTACTS:
            raise UserError(f"steps: more than {MAX_CONTACTS:,} contacts in all; use fewer steps")

    def _collide(self, first: int, second: int) -> None:
        normal = np.ones(1) if self.on_line else self.position[second] - self.position[first]
        relative = self.velocity[first] - self.velocity[second]
        exchange = 2 * (relative @ normal) / (normal @ normal) * normal
        total = self.mass[first] + self.mass[second]
        self.velocity[first] -= exchange * (self.mass[second] / total)
        self.velocity[second] += exchange * (self.mass[first] / total)
