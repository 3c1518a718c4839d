"""Draws planetary systems, and writes them as sequences of positions."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simulators.orbits import kepler
from simulators.orbits.kepler import Elements, Numbers
from simulators.trajectories import Floats, Trajectories

MOST_PLANETS = 10

# Mass, semi-major axis and eccentricity, as in the code of Vafa et al.
SOLAR_SYSTEM = {
    "Mercury": (1.652e-7, 0.387, 0.205),
    "Venus": (2.447e-6, 0.723, 0.007),
    "Earth": (3.003e-6, 1.0, 0.017),
    "Mars": (3.213e-7, 1.524, 0.093),
    "Jupiter": (9.544e-4, 5.203, 0.048),
    "Saturn": (2.857e-4, 9.537, 0.054),
    "Uranus": (4.354e-5, 19.189, 0.047),
    "Neptune": (5.165e-5, 30.069, 0.009),
}
_ECCENTRICITY = 0.867, 3.03
_LOG_PLANET_MASS, _STAR_MASS = (-7, -3), (0.5, 5)


@dataclass(frozen=True)
class Systems:
    """A batch of planetary systems, as arrays `[system, time, planet]`.

    An axis has length one where the value does not vary along it.
    """

    elements: Elements
    centre: Numbers
    interval: Numbers
    planets: Numbers
    """The number of visible planets in each system."""


def draw(
    stream: str,
    count: int,
    block_size: int,
    planets: tuple[int, int],
    axis: tuple[float, float],
    intervals: tuple[float, ...],
    offset: float,
) -> Iterator[Systems]:
    """Yields blocks of random systems.

    Each quantity has a separate generator, so that a smaller `count` gives the start of a larger
    one.
    """
    seeds = np.random.SeedSequence(zlib.crc32(stream.encode())).spawn(9)
    generators = list(map(np.random.default_rng, seeds))
    for start in range(0, count, block_size):
        size = min(block_size, count - start)
        yield _block(iter(generators), size, planets, axis, intervals, offset)


def _block(
    random: Iterator[np.random.Generator],
    count: int,
    planets: tuple[int, int],
    axis: tuple[float, float],
    intervals: tuple[float, ...],
    offset: float,
) -> Systems:
    per_planet, per_system = (count, 1, planets[1]), (count, 1, 1)
    elements = Elements(
        axis=next(random).uniform(*axis, per_planet),
        eccentricity=next(random).beta(*_ECCENTRICITY, per_planet),
        orientation=next(random).uniform(0, 2 * np.pi, per_planet),
        phase=next(random).uniform(0, 2 * np.pi, per_planet),
        planet_mass=10 ** next(random).uniform(*_LOG_PLANET_MASS, per_planet),
        star_mass=next(random).uniform(*_STAR_MASS, per_system),
    )
    return Systems(
        elements,
        centre=next(random).normal(0, offset, (*per_system, 2)) @ [1, 1j],
        interval=np.array(intervals)[
            (next(random).random(per_system) * len(intervals)).astype(int)
        ],
        planets=planets[0]
        + (next(random).random(count) * (planets[1] - planets[0] + 1)).astype(int),
    )


def solar_system(interval: float) -> Systems:
    mass, axis, eccentricity = np.array(list(SOLAR_SYSTEM.values())).T[..., None, None]
    ones = np.ones_like(mass)
    elements = Elements(axis, eccentricity, 0 * ones, 0 * ones, mass, ones)
    return Systems(elements, 0j * ones, interval * ones, np.ones(len(mass), int))


def _observed(systems: Systems, relative: Numbers, longest: float) -> Floats:
    """Returns observations as `[system, time, body, column]`.

    The star is the last body, and it moves only in a system with one planet.
    """
    elements = systems.elements
    share = (elements.planet_mass / (elements.planet_mass + elements.star_mass))[..., :1]
    star = systems.centre - share * relative[..., :1] * (systems.planets == 1)[:, None, None]
    bodies = np.concatenate((star + relative, star), axis=-1)
    is_star = np.arange(bodies.shape[-1]) == relative.shape[-1]
    columns = bodies.real, bodies.imag, systems.interval / longest, is_star
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def sequences(systems: Systems, length: int, longest: float) -> list[Floats]:
    """Returns each system's sequence, which lists every planet and then the star at each time.

    `longest` is the world's longest interval between observations.
    """
    by_row: dict[int, Floats] = {}
    for planets in np.unique(systems.planets).tolist():
        rows = np.flatnonzero(systems.planets == planets)
        elements = Elements(*(v[rows, :, :planets] for v in vars(systems.elements).values()))
        group = Systems(
            elements, systems.centre[rows], systems.interval[rows], systems.planets[rows]
        )
        years = group.interval * np.arange(-(-length // (planets + 1)))[:, None]
        observed = _observed(group, kepler.motion(elements, years)[0], longest)
        tokens = observed.reshape(len(rows), -1, observed.shape[-1])[:, :length]
        by_row |= zip(rows.tolist(), tokens, strict=True)
    return [by_row[row] for row in range(len(by_row))]


def sequence_states(systems: Systems, length: int) -> Iterator[Floats]:
    """Yields the states behind each of `sequences`, as `[time, planet × component]`."""
    for row, planets in enumerate(systems.planets.tolist()):
        elements = Elements(*(v[row, :, :planets] for v in vars(systems.elements).values()))
        years = systems.interval[row] * np.arange(-(-length // (planets + 1)))[:, None]
        yield _states(elements, *kepler.motion(elements, years)).reshape(len(years), -1)


def _states(elements: Elements, position: Numbers, velocity: Numbers) -> Floats:
    """Returns the components of each planet's state along a new last axis."""
    # Planets' masses span four powers of ten, so without a logarithm most would look alike.
    masses = np.log(elements.planet_mass), elements.star_mass
    components = position.real, position.imag, velocity.real, velocity.imag, *masses
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def trajectories(systems: Systems, times: int, longest: float) -> Trajectories:
    """Returns the trajectories of systems that have one planet."""
    position, velocity = kepler.motion(
        systems.elements, systems.interval * np.arange(times)[:, None]
    )
    known = kepler.quantities(systems.elements, position, velocity)
    states = _states(systems.elements, position, velocity)[:, :, 0]
    observed = _observed(systems, position, longest).reshape(len(states), 2 * times, -1)
    return Trajectories(observed, 2, states, known)
