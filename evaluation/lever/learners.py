"""The classical learners. They see the lever's layout and samples, but no latent parameter.

Each takes training inputs as `[sample, variable]` and `left`, which marks the samples that tipped
left. It returns a function from new inputs to their probabilities of tipping left.
"""

import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np

from evaluation.protocols import Array
from simulators.lever.physics import DISTANCES, Layout

Predictor = Callable[[Array], Array]

_TINY = 1e-300


def naive_mle(inputs: Array, left: Array) -> Predictor:
    """Predicts the share of identical samples that tipped left, or 0.5 if there are none."""
    seen, tipped = (Counter(map(tuple, rows.tolist())) for rows in (inputs, inputs[left]))
    return lambda queries: np.array(
        [tipped[row] / seen[row] if row in seen else 0.5 for row in map(tuple, queries.tolist())]
    )


def logistic_regression(features: Array, left: Array) -> Predictor:
    """Minimises summed log-loss + ½‖w‖². If all labels agree, it uses Laplace's rule."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.linear_model import LogisticRegression

    if left.all() or not left.any():
        return lambda queries: np.full(len(queries), (left.sum() + 1) / (len(left) + 2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # features may be badly scaled
        fitted = LogisticRegression(max_iter=2000, tol=1e-5).fit(features, left)
    return lambda queries: fitted.predict_proba(queries)[:, 1]


def logistic(layout: Layout, inputs: Array, left: Array, degree: int) -> Predictor:
    """Fits logistic regression to standardised monomials of the numbers that a prompt shows."""
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    def monomials(rows: Array) -> Array:
        numbers = np.array(list(layout.shown(rows).values()), float).T
        return np.asarray(PolynomialFeatures(degree, include_bias=False).fit_transform(numbers))

    scaler = StandardScaler()
    fitted = logistic_regression(scaler.fit_transform(monomials(inputs)), left)
    return lambda queries: fitted(scaler.transform(monomials(queries)))


def structure_mle(layout: Layout, inputs: Array, left: Array) -> Predictor:
    """Assumes the true physics, and fits the latent distribution by maximum likelihood."""
    from scipy.optimize import minimize, minimize_scalar

    rows, counts = np.unique(np.c_[inputs, left], axis=0, return_counts=True)
    inputs, left, shares = rows[:, :-1], rows[:, -1], counts / counts.sum()
    if layout.is_normal:

        def loss(mean: float) -> float:
            return float(
                -shares @ np.log(layout.normal_probabilities(inputs, mean, 2 * left - 1) + _TINY)
            )

        mean = minimize_scalar(loss, bounds=(1, 5), method="bounded", options={"xatol": 1e-7}).x
        return lambda queries: layout.normal_probabilities(queries, mean)

    likelihoods = abs(layout.probabilities_by_distance(inputs) - (1 - left)[:, None])

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        mixed = likelihoods @ weights + 1e-12
        return -shares @ np.log(mixed), -(shares / mixed) @ likelihoods

    weights = minimize(
        loss_and_gradient, np.full(len(DISTANCES), 1 / len(DISTANCES)), jac=True, method="SLSQP",
        bounds=[(0, 1)] * len(DISTANCES), tol=1e-12,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    ).x  # fmt: skip
    return lambda queries: (layout.probabilities_by_distance(queries) @ weights).clip(0, 1)
