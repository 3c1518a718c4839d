"""Generates trajectories of single point masses, for models that read coordinates."""

import zlib
from collections.abc import Iterator

import numpy as np

from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.tasks import MASS_POWERS
from simulators.trajectories import Floats, Trajectories
from simulators.worlds import SEQUENCES_PER_BLOCK

TIMES = 24


def extent(settings: PointMassSettings) -> float:
    """Returns the largest coordinate that a body with the middle mass can reach."""
    seconds = TIMES * max(settings.dt)
    # For a uniform mass, the mean of 1/m² is one over the product of its ends.
    inertia = np.prod(settings.mass) if settings.law == "altered" else np.mean(settings.mass)
    pushed = settings.force / float(inertia) * seconds**2 / 2
    return settings.position + settings.velocity * seconds + pushed


def blocks(
    settings: PointMassSettings, split: str, count: int, size: int = SEQUENCES_PER_BLOCK
) -> Iterator[Trajectories]:
    """Yields the split's first trajectories, which do not depend on the size of the blocks."""
    random = np.random.default_rng(zlib.crc32(split.encode()))
    for start in range(0, count, size):
        yield _trajectories(settings, random.random((min(size, count - start), 1, 9)))


def _trajectories(settings: PointMassSettings, draws: Floats) -> Trajectories:
    """Computes the explicit Euler trajectories of one body without walls, in closed form."""
    choice, signed = draws[..., :2], 2 * draws[..., 3:] - 1
    dt = np.array(settings.dt)[(choice[..., :1] * len(settings.dt)).astype(int)]
    axes = np.array(settings.dimensions)[(choice[..., 1:] * len(settings.dimensions)).astype(int)]
    start, velocity, force = (
        limit * part * (np.arange(2) < axes)
        for limit, part in zip(
            (settings.position, settings.velocity, settings.force),
            np.split(signed, 3, axis=-1),
            strict=True,
        )
    )
    mass = np.interp(draws[..., 2:3], (0, 1), settings.mass)
    acceleration = force / mass ** MASS_POWERS[settings.law]
    steps = np.arange(TIMES)[:, None]
    position = start + velocity * dt * steps + acceleration * dt**2 * steps * (steps - 1) / 2
    ones = np.ones((TIMES, 1))
    states = np.dstack((position, velocity + acceleration * dt * steps, acceleration * ones))
    return Trajectories(np.dstack((position, dt / max(settings.dt) * ones)), 1, states, {})
