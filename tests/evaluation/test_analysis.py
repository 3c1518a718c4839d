"""Pooling over seeds, against worked examples and a simulation."""

import numpy as np
import pytest

from evaluation import statistics
from evaluation.analysis.pooling import OVER_SEEDS, at_tolerance, pool
from evaluation.registry import metric_info
from evaluation.results import Metric, MetricInfo

SHARE = MetricInfo("a", proportion=True)


def test_seeds_on_the_same_items_do_not_narrow_the_interval():
    one = statistics.proportion("accuracy", "id", 20, 50)
    assert pool([one] * 5, SHARE) == one
    apart = pool([statistics.proportion("a", "id", k, 50) for k in (5, 45)], SHARE)
    assert (apart.low, apart.value, apart.high, apart.n) == (0, 0.5, 1, 50)


def test_exact_values_get_students_interval_and_not_their_range():
    seeds = [Metric("tv", "id", v, None, None, 9, note=statistics.EXACT) for v in (1, 2, 3)]
    pooled = pool(seeds, MetricInfo("tv"))
    margin = 4.302653 / 3**0.5  # t with 2 degrees of freedom, and a deviation of 1
    assert (pooled.low, pooled.high) == pytest.approx((2 - margin, 2 + margin))
    assert pooled.note == OVER_SEEDS


def test_the_interval_of_an_error_does_not_go_below_zero():
    seeds = [Metric("position_mae", "id", v, v / 2, 2 * v, 20) for v in (80, 1400, 9500)]
    unbounded = pool(seeds, MetricInfo("gain"))
    pooled = pool(seeds, metric_info("position_mae", "accuracy"))
    assert unbounded.low < 0 and (pooled.low, pooled.high) == (0, unbounded.high)


def test_values_without_an_interval_get_none_from_their_seeds():
    pooled = pool([Metric("gap", "id", v, None, None, 9) for v in (1, 3)], MetricInfo("gap"))
    assert (pooled.value, pooled.low, pooled.high) == (2, None, None)


@pytest.mark.parametrize("seed_deviation", [0, 0.05, 0.15])
def test_the_interval_covers_the_mean_over_all_seeds_and_items(seed_deviation):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        difficulty, skills = random.random(100), random.normal(0.5, seed_deviation, 3)
        seeds = [statistics.proportion("a", "id", (difficulty < s).sum(), 100) for s in skills]
        pooled = pool(seeds, SHARE)
        covered.append(pooled.low <= 0.5 <= pooled.high)
    assert 0.92 < np.mean(covered) < 0.995


def test_another_tolerance_needs_every_items_error():
    stored = Metric("accuracy", "id", 0.25, 0, 1, 4, errors=(0, 0.2, 0.4, None))
    assert at_tolerance(stored, 0.2).value == 0.5
    without = Metric("accuracy", "id", 0.25, 0, 1, 4)
    assert at_tolerance(without, 0.2, (3, 4)).value == 0.75
    assert at_tolerance(without, 0.2, (3, 3)).value is None
