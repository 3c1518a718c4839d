"""Single point masses as trajectories."""

import zlib

import numpy as np

from simulators.point_mass.settings import PointMassSettings
from simulators.trajectories import Trajectories

TIMES = 24


def extent(settings: PointMassSettings) -> float:
    """That of the fastest body of the middle mass."""
    seconds = TIMES * max(settings.dt)
    pushed = settings.force / float(np.mean(settings.mass)) * seconds**2 / 2
    return settings.position + settings.velocity * seconds + pushed


def trajectories(settings: PointMassSettings, split: str, count: int) -> Trajectories:
    """One body without walls, in closed form: explicit Euler drifts before it kicks."""
    draws = np.random.default_rng(zlib.crc32(split.encode())).random((count, 1, 9))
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
    acceleration = force / np.interp(draws[..., 2:3], (0, 1), settings.mass)
    steps = np.arange(TIMES)[:, None]
    position = start + velocity * dt * steps + acceleration * dt**2 * steps * (steps - 1) / 2
    ones = np.ones((TIMES, 1))
    states = np.dstack((position, velocity + acceleration * dt * steps, acceleration * ones))
    return Trajectories(np.dstack((position, dt / max(settings.dt) * ones)), 1, states, {})
