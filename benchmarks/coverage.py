"""Measures how often each type of 95% interval covers a known value, in seeded simulations."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from scipy.stats import norm

from evaluation import statistics
from evaluation.analysis import pairing
from evaluation.diagnostics.sequences.same_state import SameState
from evaluation.diagnostics.transfer import continuous_bias
from evaluation.models.trackers import Tracker
from evaluation.protocols import Array
from evaluation.results import Metric
from simulators.automata.world import Automaton
from simulators.token_worlds import TokenSequence


class Interval(Protocol):
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


Trial = Callable[[Generator, int], tuple[Interval, float]]
"""Draws a sample of size n, and returns its interval and the true value."""

_GAP_POINTS, _MANY_TASKS = 30, 20_000
_WALK_POOL, _PAIRS_PER_WALK, _MOST_PAIRS = 20_000, 10, 100_000


def wilson(random: Generator, n: int) -> tuple[Interval, float]:
    truth = random.uniform(0.02, 0.98)
    return statistics.proportion("", "", random.binomial(n, truth), n), truth


def exponential_mean(random: Generator, n: int) -> tuple[Interval, float]:
    return statistics.mean("", "", random.exponential(size=n).tolist(), ""), 1


def lognormal_mean(random: Generator, n: int) -> tuple[Interval, float]:
    return statistics.mean("", "", random.lognormal(size=n).tolist(), ""), math.exp(0.5)


def ratio_of_totals(random: Generator, n: int) -> tuple[Interval, float]:
    """Simulates a loss per token, in sequences that differ in length and difficulty."""
    lengths = random.integers(5, 40, n)
    rows = np.c_[random.gamma(lengths, random.gamma(2, 0.5, n)), lengths]
    return statistics.of_totals("", "", rows, if_undefined=""), 1


def share_of_totals(random: Generator, n: int, truth: float = 0.5) -> tuple[Interval, float]:
    """Simulates the share of legal tokens, with failures concentrated in a few sequences."""
    lengths = random.integers(5, 40, n)
    rows = np.c_[random.binomial(lengths, random.beta(2 * truth, 2 * (1 - truth), n)), lengths]
    return statistics.of_totals("", "", rows, if_undefined="", share=True), truth


def r_squared(random: Generator, n: int) -> tuple[Interval, float]:
    targets = random.exponential(size=(n, 1))
    terms = statistics.squared_errors(targets + random.normal(0, 0.5, (n, 1)), targets)
    return statistics.r_squared_metric("", "", terms, ""), 0.75


def weak_r_squared(random: Generator, n: int) -> tuple[Interval, float]:
    """Simulates a probe whose predictions are uninformative, as those of the controls are."""
    terms = statistics.squared_errors(
        random.normal(1, 0.3, (n, 1)), random.exponential(size=(n, 1))
    )
    return statistics.r_squared_metric("", "", terms, ""), -0.09


def mean_over_tasks(random: Generator, n: int) -> tuple[Interval, float]:
    return statistics.with_standard_error("", "", random.beta(3, 2, n), ""), 0.6


def _gap(random: Generator, tasks: int) -> Metric:
    """Simulates a model that follows the oracle's projection only in part."""
    states = np.random.default_rng(0).normal(size=(4, _GAP_POINTS))
    oracle = random.normal(size=(tasks, 4)) @ states / 2
    model = 0.5 * oracle + random.normal(0, 0.3, oracle.shape)
    return continuous_bias.gaps({"model": model, "linear": oracle, "network": oracle}, "id")[0][0]


@cache
def _true_gap() -> float:
    return _gap(np.random.default_rng(1), _MANY_TASKS).value or 0


def ib_gap(random: Generator, n: int) -> tuple[Interval, float]:
    return _gap(random, n), _true_gap()


def paired_outcomes(random: Generator, n: int) -> tuple[Interval, float]:
    difficulty = random.normal(size=n)
    first, second = (difficulty + random.normal(size=n) < skill for skill in (0, 0.5))
    return pairing.difference(1.0 * first, 1.0 * second), norm.cdf(0.5 / math.sqrt(2)) - 0.5


def paired_scores(random: Generator, n: int) -> tuple[Interval, float]:
    shared = random.random(n)
    first, second = ((shared + random.beta(a, 2, n)) / 2 for a in (2, 3))
    return pairing.difference(first, second), 0.05


class _OtherWalks(Automaton):
    """An automaton whose test walks are resampled for each value of `draw`."""

    draw: int = 0

    def long_sequences(self, count: int) -> list[TokenSequence]:
        pool = _walk_pool()
        rows = np.random.default_rng(self.draw).choice(len(pool), count, replace=False)
        return [pool[row] for row in rows]


@cache
def _walk_pool() -> list[TokenSequence]:
    return Automaton(name="tomita_3", length=6).long_sequences(_WALK_POOL)


def _same_state(draw: int, walks: int, pairs: int) -> list[Metric]:
    """Tests a model that depends only on its first tokens, so one walk's prefixes correlate."""
    world = _OtherWalks(name="tomita_3", length=6, draw=draw)

    def predict(first_tokens: TokenSequence) -> Array:
        weights = np.exp([sum(first_tokens), 1.0, 0.0])
        return np.asarray(weights / weights.sum())

    model = Tracker((), lambda first_tokens, token: (*first_tokens, token)[:3], predict)
    diagnostic = SameState.model_construct(n=pairs, walks=walks)
    [unit_result] = diagnostic.examine(world, model, diagnostic.parts(world), 0)
    return diagnostic.report(world, unit_result.units).metrics


@cache
def _true_divergences() -> list[float]:
    return [metric.value or 0 for metric in _same_state(0, _WALK_POOL // 4, _MOST_PAIRS)]


def same_state_hits(random: Generator, walks: int) -> list[bool]:
    """Returns, for each of the diagnostic's metrics, whether its interval covers the truth."""
    metrics = _same_state(int(random.integers(1, 2**31)), walks, _PAIRS_PER_WALK * walks)
    return list(map(_covers, metrics, _true_divergences()))


TRIALS: dict[str, Trial] = {
    "proportion": wilson,
    "exponential mean": exponential_mean,
    "lognormal mean": lognormal_mean,
    "ratio of totals": ratio_of_totals,
    "share of 50%": share_of_totals,
    "share of 95%": partial(share_of_totals, truth=0.95),
    "R² of 0.75": r_squared,
    "R² near 0": weak_r_squared,
    "mean over tasks": mean_over_tasks,
    "ib_gap": ib_gap,
    "paired outcomes": paired_outcomes,
    "paired scores": paired_scores,
}
SAME_STATE = "same_state"


def _covers(interval: Interval, truth: float) -> bool:
    low, high = interval.low, interval.high
    return low is not None and high is not None and low <= truth <= high


def coverage(name: str, n: int, rounds: int) -> float:
    """Returns the share of samples of size n whose interval covers the true value."""
    random = np.random.default_rng(n)
    if name == SAME_STATE:
        return float(np.mean([same_state_hits(random, n) for _ in range(rounds)]))
    return float(np.mean([_covers(*TRIALS[name](random, n)) for _ in range(rounds)]))


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """Returns the coverage of each interval at several sample sizes.

    A round of `same_state` is slow and checks twelve metrics, so it gets a tenth as many rounds.
    """
    rounds, report = rounds or 2000, {}
    for name in (*TRIALS, SAME_STATE):
        count = max(1, rounds // 10) if name == SAME_STATE else rounds
        report[name] = {n: round(coverage(name, n, count), 3) for n in (5, 10, 30, 200)}
    return {"name": "coverage", "rounds": rounds, "coverage": report}
