"""Ridge regression. One decomposition serves every penalty and every target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import r_squared

PENALTIES = 10.0 ** np.arange(-6, 3.5, 0.5)
"""The candidate L2 penalties. They are multiplied by the number of items, and apply to standardised
features.
"""


@dataclass(frozen=True)
class Fit:
    """A fitted linear map from features to one or more targets."""

    weights: Array
    """`[feature, target]`."""
    bias: Array
    dev_score: Array
    """The R² of each target on dev. It is NaN for a target that is constant there."""

    def predict(self, features: Array) -> Array:
        return np.asarray(features @ self.weights + self.bias)


def fit(features: Array, targets: Array, dev_features: Array, dev_targets: Array) -> Fit:
    """Fits `[item, target]` from `[item, feature]`, with each target's best penalty on dev."""
    features = features.astype(np.float64)
    centre, mean = features.mean(axis=0), targets.mean(axis=0)
    spread = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf)
    left, singular_values, right = np.linalg.svd((features - centre) / spread, full_matrices=False)
    shrink = singular_values / (singular_values**2 + len(features) * PENALTIES[:, None])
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
    """Returns one fit for each layer of the activations, which are `[layer, item, feature]`."""
    fits = []
    for features, dev_features in zip(layers, dev_layers, strict=True):
        heartbeat()
        fits.append(fit(features, targets, dev_features, dev_targets))
    return fits


def join(fits: Sequence[Fit]) -> Fit:
    """Combines fits that read the same features into one fit that predicts all their targets."""
    return Fit(*map(np.hstack, zip(*((f.weights, f.bias, f.dev_score) for f in fits), strict=True)))


def best_layer(fits: Sequence[Fit]) -> int:
    """Returns the index of the fit with the highest R² on dev, summed over its targets."""
    return int(np.argmax([np.nansum(layer_fit.dev_score) for layer_fit in fits]))
