"""Finds a formula for predicted forces, and the exponents by which it is compared with Newton's."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from evaluation.protocols import Array
from evaluation.statistics import r_squared

VARIABLES = ("r", "m1", "m2")
NEWTON = (-2, 1, 1)

_SYMBOLS = "add,mul,div,sin,cos,exp,constant,variable"
_LEAST_LOSS = 1e-10  # the search works in single precision
_RESTARTS = 3
_DECIMALS = 12  # a tiny coefficient may multiply a huge one


@dataclass(frozen=True)
class Law:
    formula: str
    """Of inputs and a force that are each divided by their median."""
    exponents: list[float] | None
    fit: float
    """R² on the predictions."""


def can_search() -> bool:
    """pyoperon has wheels only for Linux on x86-64 and for Macs with Apple silicon."""
    return find_spec("pyoperon") is not None


def exponents(inputs: Array, outputs: Array) -> list[float] | None:
    """The slopes of log |output| on the inputs' logarithms."""
    usable = np.isfinite(outputs) & (outputs != 0)
    if usable.sum() <= 2 * inputs.shape[1]:
        return None
    logs = np.c_[np.log(inputs[usable]), np.ones(usable.sum())]
    return list(map(float, np.linalg.lstsq(logs, np.log(abs(outputs[usable])))[0][:-1]))


def find(inputs: Array, forces: Array, seed: int) -> Law:
    """By symbolic regression or, where there is none, as the best power law."""
    inputs = inputs / np.median(inputs, axis=0)
    forces = forces / (np.median(abs(forces)) or 1)
    if not np.isfinite(forces).all() or not np.ptp(forces):
        return Law("a constant" if np.isfinite(forces).all() else "not finite", None, 0)
    formula, found = _search(inputs, forces, seed) if can_search() else _power_law(inputs, forces)
    fit = r_squared(found[:, None], forces[:, None]).item()
    large = abs(forces) >= 1  # least squares leaves a small constant, which would swamp the others
    return Law(formula, exponents(inputs[large], found[large]), fit)


def _power_law(inputs: Array, forces: Array) -> tuple[str, Array]:
    powers = exponents(inputs, forces) or [0.0] * len(VARIABLES)
    shape = (inputs**powers).prod(axis=1)
    factor = shape @ forces / (shape @ shape)
    terms = (f"{name}^{power:.2f}" for name, power in zip(VARIABLES, powers, strict=True))
    return " · ".join([f"{factor:.3g}", *terms]), factor * shape


def _search(inputs: Array, forces: Array, seed: int) -> tuple[str, Array]:
    """Of the formulas that no shorter one beats, that whose added nodes bought the most."""
    from pyoperon.sklearn import SymbolicRegressor

    candidates = []
    for restart in range(_RESTARTS):
        search = SymbolicRegressor(
            allowed_symbols=_SYMBOLS, max_length=20, population_size=300, generations=40,
            optimizer_iterations=3, objectives=["r2", "length"],
            random_state=(seed * _RESTARTS + restart) % 2**31,
        ).fit(inputs, forces)  # fmt: skip
        for tree in (each["tree"] for each in search.pareto_front_):
            found = search.evaluate_model(tree, inputs).astype(float)
            if np.isfinite(found).all():
                loss = max(1 - r_squared(found[:, None], forces[:, None]).item(), _LEAST_LOSS)
                formula = search.get_model_string(tree, _DECIMALS, list(VARIABLES))
                candidates.append((tree.Length, loss, formula, found))
    last, best, steepest = (0, 1.0), (str(forces.mean()), np.full_like(forces, forces.mean())), 0.0
    for length, loss, formula, found in sorted(candidates, key=lambda each: each[:2]):
        if loss < last[1] and length > last[0]:
            if (drop := np.log(last[1] / loss) / (length - last[0])) > steepest:
                best, steepest = (formula, found), drop
            last = length, loss
    return _tidied(best[0]), best[1]


def _tidied(formula: str) -> str:
    """The search's own text has a coefficient on each variable, and brackets on each step."""
    import sympy  # slow to import

    merged = sympy.parse_expr(formula.replace("^", "**"))
    rounded = merged.xreplace({n: sympy.Float(n, 3) for n in merged.atoms(sympy.Float)})
    return str(sympy.sstr(rounded, full_prec=False)).replace("**", "^").replace("*", " · ")
