"""Softmax regression for many labels at once, such as all squares of a board.

For one label it is the same model as scikit-learn's logistic regression. Unlike scikit-learn, it
computes the logits of all labels in one matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evaluation.protocols import Array
from evaluation.ties import random_argmaxes

_ITERATIONS = 200
_SINGLE_THREAD_BELOW = 10**7


@dataclass(frozen=True)
class Classifier:
    """Predicts `[item, part]` labels from `[item, feature]` inputs."""

    logits: Callable[[Array], Array]
    """Maps inputs to logits, as `[item, part, class]`."""
    weights: Array
    """The gradient of each logit with respect to the raw input, as `[part, class, feature]`."""

    def __call__(self, inputs: Array) -> Array:
        return random_argmaxes(self.logits(inputs), np.random.default_rng(0))


def fit(inputs: Array, labels: Array, heartbeat: Callable[[], None]) -> Classifier:
    """Fits classifiers by minimising log-loss + ½‖w‖² on standardised inputs.

    `inputs` is `[item, feature]`, and `labels` is `[item, part]`, where a part has one label, as a
    square of a board does.
    """
    from scipy.optimize import minimize  # slow to import
    from threadpoolctl import threadpool_limits

    centre = inputs.mean(axis=0)
    spread = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)

    def features(rows: Array) -> Array:
        """Standardises inputs and appends a constant for the bias, giving `[feature, item]`."""
        return np.asarray(np.c_[(rows - centre) / spread, np.ones(len(rows))].T, np.float32)

    train_features, (items, parts), classes = features(inputs), labels.shape, int(labels.max()) + 1
    true_index = labels.T, np.arange(parts)[:, None], np.arange(items)

    def logits(flat_weights: Array, columns: Array) -> Array:
        """Returns the logits, as `[class, part, item]`."""
        weights = flat_weights.reshape(classes * parts, -1).astype(np.float32)
        return np.asarray(weights @ columns).reshape(classes, parts, -1)

    def objective(flat_weights: Array) -> tuple[float, Array]:
        """Returns the penalised loss and its gradient, both divided by the number of items."""
        heartbeat()
        scores = logits(flat_weights, train_features)
        scores -= scores.max(axis=0)
        loss = -scores[true_index].sum(dtype=np.float64)
        totals = np.exp(scores, out=scores).sum(axis=0)
        scores /= totals
        scores[true_index] -= 1
        penalised = flat_weights.reshape(classes * parts, -1) * (
            np.arange(len(train_features)) < len(train_features) - 1
        )
        loss += np.log(totals).sum(dtype=np.float64) + (penalised**2).sum() / 2
        gradient = scores.reshape(classes * parts, -1) @ train_features.T + penalised
        return loss / items, gradient.ravel() / items

    # On small matrices, the threads of BLAS and of torch only get in each other's way.
    with threadpool_limits(1 if inputs.size < _SINGLE_THREAD_BELOW else None):
        start = np.zeros(classes * parts * len(train_features))
        limits = {"maxiter": _ITERATIONS, "gtol": 1e-4, "ftol": 1e-5}
        best = minimize(objective, start, method="L-BFGS-B", jac=True, options=limits).x
    weights = best.reshape(classes, parts, -1)[..., :-1].swapaxes(0, 1) / spread
    return Classifier(lambda rows: logits(best, features(rows)).T, weights.astype(np.float32))
