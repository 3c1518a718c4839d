"""Softmax regression for many labels at once, such as all squares of a board.

For one label it is scikit-learn's, which cannot share one product among several.
"""

from collections.abc import Callable

import numpy as np

from evaluation.protocols import Array
from evaluation.ties import random_argmaxes

_ITERATIONS = 200
_SMALL = 10**7


def fit(inputs: Array, labels: Array, heartbeat: Callable[[], None]) -> Callable[[Array], Array]:
    """Minimises log-loss + ½‖w‖² on standardised inputs. `labels` is indexed by item and part."""
    from scipy.optimize import minimize  # slow to import
    from threadpoolctl import threadpool_limits

    centre = inputs.mean(axis=0)
    spread = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)

    def features(given: Array) -> Array:
        return np.asarray(np.c_[(given - centre) / spread, np.ones(len(given))].T, np.float32)

    own, (items, parts), classes = features(inputs), labels.shape, int(labels.max()) + 1
    true = labels.T, np.arange(parts)[:, None], np.arange(items)

    def logits(flat: Array, given: Array) -> Array:
        """Indexed by class, part and item."""
        weights = flat.reshape(classes * parts, -1).astype(np.float32)
        return np.asarray(weights @ given).reshape(classes, parts, -1)

    def objective(flat: Array) -> tuple[float, Array]:
        heartbeat()
        scores = logits(flat, own)
        scores -= scores.max(axis=0)
        loss = -scores[true].sum(dtype=np.float64)
        totals = np.exp(scores, out=scores).sum(axis=0)
        scores /= totals
        scores[true] -= 1
        penalised = flat.reshape(classes * parts, -1) * (np.arange(len(own)) < len(own) - 1)
        loss += np.log(totals).sum(dtype=np.float64) + (penalised**2).sum() / 2
        gradient = scores.reshape(classes * parts, -1) @ own.T + penalised
        return loss / items, gradient.ravel() / items

    # On small matrices, the threads of BLAS and of torch only get in each other's way.
    with threadpool_limits(1 if inputs.size < _SMALL else None):
        start = np.zeros(classes * parts * len(own))
        limits = {"maxiter": _ITERATIONS, "gtol": 1e-4, "ftol": 1e-5}
        best = minimize(objective, start, method="L-BFGS-B", jac=True, options=limits).x
    return lambda given: random_argmaxes(logits(best, features(given)).T, np.random.default_rng(0))
