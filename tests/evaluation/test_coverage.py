"""Each sort of 95% interval covers a known truth about 95% of the time, at a bounded cost."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score

from benchmarks import coverage
from evaluation import statistics


@pytest.mark.parametrize("name", coverage.TRIALS)
def test_an_interval_covers_the_truth(name):
    """With 250 rounds, a true coverage of 95% is measured to within about three points."""
    n = 200 if name == "lognormal mean" else 30  # So long a tail needs more units; see the docs.
    assert 0.915 <= coverage.coverage(name, n, 250) <= 0.99


@pytest.mark.parametrize("name", ["exponential mean", "ratio of totals", "mean over tasks"])
def test_an_interval_over_five_units_covers_the_truth(name):
    assert 0.915 <= coverage.coverage(name, 5, 250) <= 0.99


def test_same_state_covers_the_truth_although_its_pairs_share_walks():
    assert 0.91 <= coverage.coverage(coverage.SAME_STATE, 40, 20) <= 0.995


def test_a_mean_over_tasks_has_students_interval():
    values = np.array([0.2, 0.9, 0.4, 0.7])
    metric = statistics.with_standard_error("r_ib", "id", values, "")
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (metric.low, metric.high) == pytest.approx(expected)


def test_the_bootstrap_agrees_with_a_plain_studentised_one():
    values = np.sort(np.random.default_rng(0).lognormal(size=40))
    resamples = [np.repeat(values, row.astype(int)) for row in statistics._resample_counts(40)]
    t = [(resample.mean() - values.mean()) / stats.sem(resample) for resample in resamples]
    lower, upper = np.quantile(t, [0.025, 0.975])
    reaches = np.array([-max(upper, stats.t.ppf(0.975, 39)), -lower]) * stats.sem(values)
    metric = statistics.mean("mae", "id", values[::-1].tolist(), "")
    assert (metric.low, metric.high) == pytest.approx(values.mean() + reaches, rel=2e-3)


def test_many_units_need_little_more_memory_than_their_values():
    values = np.random.default_rng(0).exponential(size=200_000)
    rows = np.c_[values, np.ones(len(values))]
    statistics.of_totals("mae", "id", rows[:2], if_undefined="")  # Imports must not be counted.
    tracemalloc.start()
    metric = statistics.of_totals("mae", "id", rows, if_undefined="")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6
    assert metric.high - metric.low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)


def test_an_interval_stays_within_what_its_figure_can_be():
    rare = statistics.mean("mae", "id", [0.0] * 49 + [50.0], "")
    assert rare.low == 0 and 5 < rare.high < 8  # Poisson's exact limit for one event is 5.6.
    alike = statistics.mean("mae", "id", [0.3] * 7, "")
    assert (alike.low, alike.high) == pytest.approx((0.3, 0.3))
    for score in (0, 0.5, 1):
        share = statistics.mean_share("recall", [score] * 4)
        assert (share.low, share.high) == pytest.approx(statistics.wilson(score, 4))
    assert statistics.mean("mae", "id", [1.0, np.inf], "").note == "a value is not finite"


def test_r_squared_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    targets = random.normal(1e4, [1, 5, 20], (30, 3))
    predicted = targets + random.normal(0, 2, targets.shape)
    terms = statistics.squared_errors(predicted, targets)
    for found, average in (
        (statistics.r_squared(predicted, targets), "raw_values"),
        (statistics.r_squared_metric("r2", "id", terms, "").value, "uniform_average"),
        (statistics.r_squared_metric("r2", "id", terms.sum(axis=1), "").value, "variance_weighted"),
    ):
        assert found == pytest.approx(r2_score(targets, predicted, multioutput=average))
    assert np.isnan(statistics.r_squared(predicted, np.full((30, 3), 0.1))).all()
