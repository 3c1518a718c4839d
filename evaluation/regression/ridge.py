"""Ridge regression. One decomposition serves every penalty and every target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import r_squared

PENALTIES = 10.0 ** np.arange(-6, 3.5, 0.5)
"""Relative to the number of items, on standardised features."""


@dataclass(frozen=True)
class Fit:
    weights: Array
    """Indexed by feature and target."""
    bias: Array
    dev_score: Array
    """R² of each target on dev; NaN for a target that is constant there."""

    def predict(self, features: Array) -> Array:
        return np.asarray(features @ self.weights + self.bias)


def fit(features: Array, targets: Array, dev_features: Array, dev_targets: Array) -> Fit:
    """Fits on the first pair, and takes for each target the penalty that does best on dev."""
    features = features.astype(np.float64)
    centre, mean = features.mean(axis=0), targets.mean(axis=0)
    spread = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf)
    left, values, right = np.linalg.svd((features - centre) / spread, full_matrices=False)
    shrink = values / (values**2 + len(features) * PENALTIES[:, None])
    candidates = shrink[:, :, None] * (left.T @ (targets - mean))
    predicted = (dev_features - centre) / spread @ right.T @ candidates + mean
    best = ((predicted - dev_targets) ** 2).sum(axis=1).argmin(axis=0)
    weights = right.T @ candidates[best, :, np.arange(len(best))].T / spread[:, None]
    bias = mean - centre @ weights
    return Fit(weights, bias, r_squared(dev_features @ weights + bias, dev_targets))


def fit_layers(
    layers: Array,
    targets: Array,
    dev_layers: Array,
    dev_targets: Array,
    heartbeat: Callable[[], None],
) -> list[Fit]:
    fits = []
    for features, dev_features in zip(layers, dev_layers, strict=True):
        heartbeat()
        fits.append(fit(features, targets, dev_features, dev_targets))
    return fits


def join(fits: Sequence[Fit]) -> Fit:
    """Fits on the same features as one, with all their targets."""
    return Fit(*map(np.hstack, zip(*((f.weights, f.bias, f.dev_score) for f in fits), strict=True)))


def best_layer(fits: Sequence[Fit]) -> int:
    """The index of the fit with the best R² on dev, over all targets."""
    return int(np.argmax([np.nansum(each.dev_score) for each in fits]))
