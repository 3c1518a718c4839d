"""Oracles for tasks with real labels. They are given the true state."""

import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import standardiser


def least_squares(states: Array, labels: Array, asked: Array) -> Array:
    weights = np.linalg.lstsq(np.c_[states, np.ones(len(states))], labels)[0]
    return np.asarray(asked @ weights[:-1] + weights[-1])


def small_network(states: Array, labels: Array, asked: Array, seed: int) -> Array:
    """Two layers of five ReLU units, after up to 1,000 steps of Adam on the whole batch."""
    network = _fitted_network(states.astype(float).tobytes(), labels.astype(float).tobytes(), seed)
    return np.asarray(network.predict(asked))


@lru_cache(maxsize=1024)
def _fitted_network(state_bytes: bytes, label_bytes: bytes, seed: int) -> Any:
    """A run and each of its controls are compared with the same networks, so they are cached."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.neural_network import MLPRegressor

    labels = np.frombuffer(label_bytes)
    states = np.frombuffer(state_bytes).reshape(len(labels), -1)
    network = MLPRegressor(
        hidden_layer_sizes=(5, 5), alpha=0, batch_size=len(states), learning_rate_init=0.05,
        max_iter=1000, shuffle=False, tol=1e-6, n_iter_no_change=30, random_state=seed,
    )  # fmt: skip
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return network.fit(states, labels)


def neighbours(states: Array, labels: Array, asked: Array) -> tuple[Array, Array]:
    """From the two nearest states, weighed by closeness; and the distance to the nearest."""
    from scipy.spatial import KDTree

    scaled = standardiser(states)
    apart, nearest = KDTree(scaled(states)).query(scaled(asked), k=2)
    weights = 1 / np.maximum(apart, 1e-12)[..., None]
    return (labels[nearest] * weights).sum(axis=1) / weights.sum(axis=1), apart[:, 0]
