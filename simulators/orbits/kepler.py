"""Two-body motion in closed form. Points in the plane are represented as complex numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

G = 4 * np.pi**2

Numbers = NDArray[Any]

_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Elements:
    """Orbital elements and masses, as arrays that broadcast to one entry for each planet."""

    axis: Numbers
    eccentricity: Numbers
    orientation: Numbers
    phase: Numbers
    """The mean anomaly at time zero."""
    planet_mass: Numbers
    star_mass: Numbers


def eccentric_anomaly(mean: Numbers, eccentricity: Numbers) -> Numbers:
    """Solves E − e sin E = M by Newton's method, which from Danby's start always converges."""
    mean = np.remainder(mean, 2 * np.pi)
    anomaly = mean + 0.85 * eccentricity * np.sign(np.sin(mean))
    for _ in range(_NEWTON_STEPS):
        residual = anomaly - eccentricity * np.sin(anomaly) - mean
        if abs(residual).max() < 1e-14:
            break
        anomaly -= residual / (1 - eccentricity * np.cos(anomaly))
    return np.asarray(anomaly)


def motion(elements: Elements, years: Numbers) -> tuple[Numbers, Numbers]:
    """Returns position and velocity relative to the star. `years` broadcasts with the elements."""
    a, e = elements.axis, elements.eccentricity
    rate = np.sqrt(G * (elements.planet_mass + elements.star_mass) / a**3)
    anomaly = eccentric_anomaly(elements.phase + rate * years, e)
    cos, sin, axis_ratio = np.cos(anomaly), np.sin(anomaly), np.sqrt(1 - e**2)
    rotated_axis = a * np.exp(1j * elements.orientation)
    velocity = rotated_axis * (1j * axis_ratio * cos - sin) * rate / (1 - e * cos)
    return rotated_axis * (cos - e + 1j * axis_ratio * sin), velocity


def advance(position: Numbers, velocity: Numbers, mass: Numbers, years: Numbers) -> Numbers:
    """Returns the relative position after some years, from the state alone (Lagrange's f and g).

    `mass` is that of the planet and the star together.
    """
    mu, distance = G * mass, abs(position)
    axis = 1 / (2 / distance - abs(velocity) ** 2 / mu)
    rate = np.sqrt(mu / axis**3)
    # This is the eccentricity times exp(i E), where E is the present eccentric anomaly.
    phasor = 1 - distance / axis + 1j * (position.conj() * velocity).real / np.sqrt(mu * axis)
    eccentricity, now = abs(phasor), np.angle(phasor)
    later = eccentric_anomaly(now - phasor.imag + rate * years, eccentricity)
    f = 1 - axis / distance * (1 - np.cos(later - now))
    g = (np.sin(later - now) - eccentricity * np.sin(later) + phasor.imag) / rate
    return np.asarray(f * position + g * velocity)


def conserved(position: Numbers, velocity: Numbers, mass: Numbers) -> dict[str, Numbers]:
    """Returns energy and angular momentum per unit mass. `mass` is that of both bodies."""
    return {
        "energy": abs(velocity) ** 2 / 2 - G * mass / abs(position),
        "angular_momentum": (position.conj() * velocity).imag,
    }


def quantities(elements: Elements, position: Numbers, velocity: Numbers) -> dict[str, Numbers]:
    """Returns named physical quantities, each with the shape of `position`.

    Energy and angular momentum are per unit mass, because positions do not reveal a planet's mass.
    """
    distance, mu = abs(position), G * (elements.planet_mass + elements.star_mass)
    force = G * elements.planet_mass * elements.star_mass / distance**2
    inward, eccentricity_vector = (
        -position / distance,
        elements.eccentricity * np.exp(1j * elements.orientation),
    )
    by_name = {
        "distance": distance,
        "planet_mass": elements.planet_mass,
        "star_mass": elements.star_mass,
        "force": force,
        "force_x": force * inward.real,
        "force_y": force * inward.imag,
        "acceleration": mu / distance**2,
        "acceleration_x": mu / distance**2 * inward.real,
        "acceleration_y": mu / distance**2 * inward.imag,
        **conserved(position, velocity, elements.planet_mass + elements.star_mass),
        "major_axis": elements.axis,
        "minor_axis": elements.axis * np.sqrt(1 - elements.eccentricity**2),
        "eccentricity_x": eccentricity_vector.real,
        "eccentricity_y": eccentricity_vector.imag,
    }
    return {name: np.broadcast_to(values, position.shape) for name, values in by_name.items()}
