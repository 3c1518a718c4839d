import numpy as np
import pytest
import scipy.stats
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from evaluation import statistics
from evaluation.analysis import pairing
from evaluation.regression import ridge


@pytest.mark.parametrize(("hits", "n"), [(0, 50), (19, 50), (1, 30), (200, 200)])
def test_wilson_agrees_with_scipy(hits, n):
    metric = statistics.proportion("accuracy", "id", hits, n)
    assert (metric.low, metric.high) == pytest.approx(
        stats.binomtest(hits, n).proportion_ci(method="wilson")
    )


def test_the_bootstrap_covers_the_true_mean():
    samples = np.random.default_rng(0).exponential(size=(200, 100))
    metrics = [statistics.mean("mae", "id", sample.tolist(), "") for sample in samples]
    assert 0.88 < np.mean([metric.low < 1 < metric.high for metric in metrics]) < 0.99


@pytest.mark.parametrize("width", [5, 90])
def test_one_decomposition_gives_what_a_fit_for_each_penalty_and_target_gives(width):
    random = np.random.default_rng(0)
    features = random.normal(3, random.uniform(0.1, 9, width), (100, width))
    targets = features[:, :3] + random.normal(0, [0.1, 3, 30], (100, 3))
    fit = ridge.fit(features[:60], targets[:60], features[60:], targets[60:])
    scaled = (features - features[:60].mean(axis=0)) / features[:60].std(axis=0)
    for column, target in enumerate(targets.T):
        fits = [Ridge(60 * penalty).fit(scaled[:60], target[:60]) for penalty in ridge.PENALTIES]
        best = max(
            (each.predict(scaled[60:]) for each in fits), key=lambda p: r2_score(target[60:], p)
        )
        np.testing.assert_allclose(fit.predict(features[60:])[:, column], best, atol=1e-6)
        assert fit.dev_score[column] == pytest.approx(r2_score(target[60:], best))


def paired(both, only_first, only_second, neither):
    rows = [(1, 1)] * both + [(1, 0)] * only_first + [(0, 1)] * only_second + [(0, 0)] * neither
    return pairing.difference(*np.array(rows, float).T)


@pytest.mark.parametrize(("worse", "better"), [(1, 7), (0, 6), (12, 30), (5, 5)])
def test_mcnemar_is_the_exact_binomial_test(worse, better):
    found = paired(20, worse, better, 9)
    assert found.p == pytest.approx(scipy.stats.binomtest(worse, worse + better).pvalue)
    assert found.is_settled == (found.p < 0.05) and found.low < found.value < found.high


def test_paired_intervals_cover_the_truth_and_the_items_needed_settle_it():
    shares, random = [0.4, 0.05, 0.15, 0.4], np.random.default_rng(0)
    found = [paired(*random.multinomial(100, shares)) for _ in range(400)]
    assert 0.92 < np.mean([each.low <= 0.1 <= each.high for each in found]) < 0.99
    needed = paired(40, 5, 15, 40).needed
    assert (
        0.7
        < np.mean([paired(*random.multinomial(needed, shares)).is_settled for _ in range(400)])
        < 0.9
    )
