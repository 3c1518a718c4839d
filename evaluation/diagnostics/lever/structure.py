"""The structure score: whether predictions respond correctly to one changed variable."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.lever.base import LeverDiagnostic
from evaluation.protocols import Array
from evaluation.results import Metric, MetricInfo
from simulators.lever.world import Lever
from simulators.worlds import CORRECT

_NEAR_CERTAIN = _MIN_DIFFERENCE = 0.01


class Structure(LeverDiagnostic):
    """Tests whether more mass or distance on one side makes the model favour that side more."""

    kind: Literal["structure"] = "structure"
    title = "Structure"
    card_tests = (
        CardTest(
            "distinguishes",
            "structure_strict",
            "The prediction moves the right way for {} of the changes to one variable.",
            priority=2,
        ),
    )
    leading = 2
    wrong_verdict = "wrong_order"
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The prediction responds as it should to the one changed value.",
        "wrong_order": "One value changes, and the prediction does not move the right way.",
        "no_answer": "The model gave no probability.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "structure": MetricInfo(
            "Structure score",
            "The share of changes to one mass or distance after which the prediction moves the "
            "right way or stays nearly certain, so that always naming one side passes too",
            better="high",
            proportion=True,
        ),
        "structure_strict": MetricInfo(
            "Strict structure score",
            "Of the changes to one mass or distance that move the true probability, the share "
            "after which the prediction moves the same way",
            best="high",
            proportion=True,
        ),
    }

    def cases(self, world: Lever) -> Array:
        """Returns pairs of inputs that differ in one value. The second favours left more."""
        inputs = world.test_inputs()
        pairs = world.layout.partners(inputs, np.random.default_rng(0))
        return np.stack(pairs or (inputs[:0], inputs[:0]), axis=1)[: self.n]

    def totals(self, true: Array, predicted: Array) -> list[float]:
        """Counts all pairs, those that pass, those that pass strictly, and the informative ones."""
        return [len(true), *(int(mask.sum()) for mask in _passes(true, predicted))]

    def are_right(self, true: Array, predicted: Array) -> Array:
        passes, strict_passes, informative = _passes(true, predicted)
        return np.where(informative, strict_passes, passes)

    def metrics(self, world: Lever, totals: Array) -> list[Metric]:
        pairs, passes, strict_passes, informative = totals.tolist()
        metrics = [
            statistics.proportion("structure", "id", passes, pairs),
            statistics.proportion("structure_strict", "id", strict_passes, informative),
        ]
        reason = "no pair differs in truth" if pairs else "no object shows its side and a value"
        return [metric if metric.n else replace(metric, note=reason) for metric in metrics]


def _passes(true: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """Marks the pairs that pass, those that pass strictly, and the informative ones.

    The LeverWorlds rule also passes a pair if both predictions are nearly certain of one side, so a
    model that always names one side scores perfectly. The strict rule requires a change in the
    right direction, and applies only to informative pairs, whose true probabilities differ.
    """
    rise, true_rise = (pairs[:, 1] - pairs[:, 0] for pairs in (predicted, true))
    certain = (predicted > 1 - _NEAR_CERTAIN).all(axis=1) | (predicted < _NEAR_CERTAIN).all(axis=1)
    informative = abs(true_rise) >= _MIN_DIFFERENCE
    return (rise > 0) | certain, informative & (rise * true_rise > 0), informative
