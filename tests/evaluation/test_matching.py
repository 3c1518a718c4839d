"""Which items are paired, and the test that is used where none are."""

import numpy as np
import pytest
from scipy import stats

from evaluation.analysis import matching, pairing
from evaluation.analysis.matching import Scored
from evaluation.kinds import Trial


def scored(contents, sort="routes"):
    return [Scored(n, Trial(sort, content), n % 2) for n, content in enumerate(contents, 1)]


def grouped(first, second, same_world=True):
    return matching.groups("routes", first, second, same_world=same_world)


def test_items_are_paired_by_content_whatever_their_order():
    [group] = grouped(scored("abac"), scored("dbaa"))
    pairs = [(a.number, b.number) for a, b in zip(group.first, group.second, strict=True)]
    assert group.is_paired and pairs == [(1, 3), (2, 2), (3, 4)] and group.left_out == (1, 1)


def test_a_few_chance_matches_do_not_stand_for_the_runs():
    [group] = grouped(scored("abcde"), scored("vwxyza"))
    assert not group.is_paired and group.difference.sizes == (5, 6)
    assert not grouped(scored("ab"), scored("ab"), same_world=False)[0].is_paired
    assert grouped(scored("ab"), scored("ab", sort="detours")) == []


def test_the_unpaired_interval_is_that_of_newcombes_worked_example():
    """Newcombe (1998) gives 0.0524 to 0.3339 for 56/70 against 48/80."""
    result = pairing.unpaired_difference(np.arange(80) < 48, np.arange(70) < 56)
    assert (result.value, result.low, result.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    tea = pairing.unpaired_difference(np.array([0, 0, 0, 1.0]), np.array([1, 1, 1, 0.0]))
    assert tea.p == pytest.approx(34 / 70) and not tea.is_settled


def test_other_scores_get_welchs_test():
    random = np.random.default_rng(0)
    first, second = random.uniform(0, 0.5, 12), random.uniform(0, 1, 30)
    result = pairing.unpaired_difference(first, second)
    expected = stats.ttest_ind(second, first, equal_var=False)
    assert (result.p, result.low, result.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert not pairing.unpaired_difference(np.full(2, 0.25), np.full(2, 0.75)).is_settled
