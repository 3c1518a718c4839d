"""Trains tiny networks, many at a time, to predict one Euler step of a law of motion."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

LAWS = ("free motion", "constant force", "spring", "drag")
HIDDEN_UNITS = 4
_STATES, _STEPS, _RATE = 24, 800, 0.03


@dataclass(frozen=True)
class Trained:
    """A batch of trained networks, with the law on which each was trained."""

    laws: list[str]
    layers: list[Array]
    """Each layer's weights as `[network, output, input]`. The last input is the bias."""
    maps: Array
    """The true Euler step of each network's law, in the form of a single layer."""


def train(random: np.random.Generator, count: int, *, hidden: bool) -> Trained:
    """Trains `count` networks on random laws. With `hidden`, they have a hidden ReLU layer."""
    laws = random.integers(len(LAWS), size=count)
    maps = _steps(random, laws)
    states = random.uniform(-1, 1, (count, 2, _STATES))
    layers = [random.normal(0, 0.3, (count, 2, (HIDDEN_UNITS if hidden else 2) + 1))]
    if hidden:
        layers.insert(0, random.normal(0, 0.3, (count, HIDDEN_UNITS, 3)))
        layers[0][:, :, -1] += 2  # units that start active seldom die
    _fit(layers, states, maps @ _with_bias(states))
    # ReLU passes a positive factor through, so this changes only the unit of the outputs.
    # Each layer's norm is now a random number that is independent of the law.
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        norm = np.linalg.norm(layer, axis=(1, 2), keepdims=True)
        factor = random.uniform(1, 3, (count, 1, 1)) / norm
        layer *= factor
        if following is not None:
            following[:, :, -1:] *= factor
    return Trained([LAWS[law] for law in laws], layers, maps)


def forward(layers: list[Array], states: Array) -> list[Array]:
    """Returns the input of each layer and then the output, each as `[network, unit, sample]`."""
    inputs = [_with_bias(states)]
    for layer in layers[:-1]:
        inputs.append(_with_bias(np.maximum(layer @ inputs[-1], 0)))
    return [*inputs, layers[-1] @ inputs[-1]]


def _steps(random: np.random.Generator, laws: NDArray[np.int64]) -> Array:
    dt = random.uniform(0.1, 0.5, len(laws))
    effect = random.uniform(0.1, 0.6, len(laws))  # the law's constant, times dt
    maps = np.tile(np.eye(2, 3), (len(laws), 1, 1))
    maps[:, 0, 1] = dt
    maps[:, 1, 2] += (laws == 1) * effect * random.choice([-1, 1], len(laws))
    maps[:, 1, 0] -= (laws == 2) * effect
    maps[:, 1, 1] -= (laws == 3) * effect
    return maps


def _with_bias(values: Array) -> Array:
    return np.concatenate((values, np.ones_like(values[:, :1])), axis=1)


def _fit(layers: list[Array], states: Array, targets: Array) -> None:
    """Trains the layers in place by Adam on the squared error, with linear learning-rate decay."""
    moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
    for step in range(1, _STEPS + 1):
        *inputs, outputs = forward(layers, states)
        error = (outputs - targets) / _STATES
        for layer, layer_input, (mean, square) in reversed(
            list(zip(layers, inputs, moments, strict=True))
        ):
            gradient = error @ layer_input.mT
            error = (layer.mT @ error * (layer_input > 0))[:, :-1]
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            spread = np.sqrt(square / (1 - 0.999**step)) + 1e-4
            layer -= _RATE * (1 - step / _STEPS) * mean / (1 - 0.9**step) / spread
