"""Regressors that serve as oracles for tasks with real-valued labels.

Each is fitted on true states, as `[example, component]`, and predicts labels for `query_states`.
"""

import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import standardiser


def least_squares(states: Array, labels: Array, query_states: Array) -> Array:
    """Predicts labels by linear least squares with an intercept."""
    weights = np.linalg.lstsq(np.c_[states, np.ones(len(states))], labels)[0]
    return np.asarray(query_states @ weights[:-1] + weights[-1])


def small_network(states: Array, labels: Array, query_states: Array, seed: int) -> Array:
    """Fits two hidden layers of five ReLU units, with up to 1,000 full-batch Adam steps."""
    network = _fitted_network(states.astype(float).tobytes(), labels.astype(float).tobytes(), seed)
    return np.asarray(network.predict(query_states))


@lru_cache(maxsize=1024)
def _fitted_network(state_bytes: bytes, label_bytes: bytes, seed: int) -> Any:
    """Fits the network, with a cache because a run and its controls all need the same networks."""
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


def neighbours(states: Array, labels: Array, query_states: Array) -> tuple[Array, Array]:
    """Returns the 2-nearest-neighbour predictions, and each query's distance to its nearest state.

    States are standardised, and the two neighbours are weighted by inverse distance.
    """
    from scipy.spatial import KDTree

    scaled = standardiser(states)
    distances, nearest = KDTree(scaled(states)).query(scaled(query_states), k=2)
    weights = 1 / np.maximum(distances, 1e-12)[..., None]
    return (labels[nearest] * weights).sum(axis=1) / weights.sum(axis=1), distances[:, 0]
