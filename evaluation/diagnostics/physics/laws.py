"""Fits a formula to predicted forces, and estimates its exponents to compare with Newton's law."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import r_squared

VARIABLES = ("r", "m1", "m2")
NEWTON = (-2, 1, 1)
GENERATIONS = 40

_SYMBOLS = "add,mul,div,sin,cos,exp,constant,variable"
_MIN_LOSS = 1e-10  # the search works in single precision
_RESTARTS = 3
_DECIMALS = 12  # many, because a tiny coefficient may multiply a huge one


@dataclass(frozen=True)
class Law:
    """A formula for the force that was fitted to a model's predictions."""

    formula: str
    """The formula, in which the inputs and the force are each divided by their median."""
    exponents: list[float] | None
    fit: float
    """The formula's R² on the model's predictions."""


def can_search() -> bool:
    """Returns whether pyoperon, which does the symbolic regression, is installed.

    It has wheels only for Linux on x86-64 and for Macs with Apple silicon.
    """
    return find_spec("pyoperon") is not None


def exponents(inputs: Array, outputs: Array) -> list[float] | None:
    """Returns the slopes of log |output| on the log inputs, or None if too few points are
    usable.
    """
    usable = np.isfinite(outputs) & (outputs != 0)
    if usable.sum() <= 2 * inputs.shape[1]:
        return None
    logs = np.c_[np.log(inputs[usable]), np.ones(usable.sum())]
    return list(map(float, np.linalg.lstsq(logs, np.log(abs(outputs[usable])))[0][:-1]))


def find(inputs: Array, forces: Array, seed: int, generations: int = GENERATIONS) -> Law:
    """Fits a law by symbolic regression or, if pyoperon is not installed, as a power law.

    `inputs` is `[point, variable]`, with the variables in the order of `VARIABLES`.
    """
    inputs = inputs / np.median(inputs, axis=0)
    forces = forces / (np.median(abs(forces)) or 1)
    if not np.isfinite(forces).all() or not np.ptp(forces):
        return Law("a constant" if np.isfinite(forces).all() else "not finite", None, 0)
    formula, fitted = (
        _search(inputs, forces, seed, generations) if can_search() else _power_law(inputs, forces)
    )
    fit = r_squared(fitted[:, None], forces[:, None]).item()
    # Least squares leaves a small constant term, which would distort the exponents of small forces.
    large = abs(forces) >= 1
    return Law(formula, exponents(inputs[large], fitted[large]), fit)


def _power_law(inputs: Array, forces: Array) -> tuple[str, Array]:
    """Returns the best-fitting power law, and its values at the inputs."""
    powers = exponents(inputs, forces) or [0.0] * len(VARIABLES)
    shape = (inputs**powers).prod(axis=1)
    factor = shape @ forces / (shape @ shape)
    terms = (f"{name}^{power:.2f}" for name, power in zip(VARIABLES, powers, strict=True))
    return " · ".join([f"{factor:.3g}", *terms]), factor * shape


def _search(inputs: Array, forces: Array, seed: int, generations: int) -> tuple[str, Array]:
    """Runs symbolic regression, and returns the chosen formula and its values at the inputs.

    Among the formulas on the Pareto front of loss and length, it chooses the one with the largest
    drop in log loss per added node.
    """
    from pyoperon.sklearn import SymbolicRegressor

    candidates = []
    for restart in range(_RESTARTS):
        search = SymbolicRegressor(
            allowed_symbols=_SYMBOLS, max_length=20, population_size=300, optimizer_iterations=3,
            generations=generations, objectives=["r2", "length"],
            random_state=(seed * _RESTARTS + restart) % 2**31,
        ).fit(inputs, forces)  # fmt: skip
        for tree in (entry["tree"] for entry in search.pareto_front_):
            fitted = search.evaluate_model(tree, inputs).astype(float)
            if np.isfinite(fitted).all():
                loss = max(1 - r_squared(fitted[:, None], forces[:, None]).item(), _MIN_LOSS)
                formula = search.get_model_string(tree, _DECIMALS, list(VARIABLES))
                candidates.append((tree.Length, loss, formula, fitted))
    previous, best, steepest = (
        (0, 1.0),
        (str(forces.mean()), np.full_like(forces, forces.mean())),
        0.0,
    )
    for length, loss, formula, fitted in sorted(candidates, key=lambda candidate: candidate[:2]):
        if loss < previous[1] and length > previous[0]:
            if (drop := np.log(previous[1] / loss) / (length - previous[0])) > steepest:
                best, steepest = (formula, fitted), drop
            previous = length, loss
    return _simplified(best[0]), best[1]


def _simplified(formula: str) -> str:
    """Simplifies and rounds a formula. pyoperon's text has a coefficient on every variable, and
    brackets around every operation.
    """
    import sympy  # slow to import

    merged = sympy.parse_expr(formula.replace("^", "**"))
    rounded = merged.xreplace({n: sympy.Float(n, 3) for n in merged.atoms(sympy.Float)})
    return str(sympy.sstr(rounded, full_prec=False)).replace("**", "^").replace("*", " · ")
