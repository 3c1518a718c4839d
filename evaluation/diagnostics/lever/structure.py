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

_NEAR_CERTAIN = _LEAST_DIFFERENCE = 0.01


class Structure(LeverDiagnostic):
    """Does more weight or distance on one side make the model favour that side more?"""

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
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "structure": MetricInfo("Structure score", proportion=True),
        "structure_strict": MetricInfo("Strict structure score", best="high", proportion=True),
    }

    def cases(self, world: Lever) -> Array:
        inputs = world.test_inputs()
        pairs = world.layout.partners(inputs, np.random.default_rng(0))
        return np.stack(pairs or (inputs[:0], inputs[:0]), axis=1)[: self.n]

    def totals(self, true: Array, given: Array) -> list[float]:
        """The paper's rule passes a model that is always certain, hence the strict one."""
        rise, true_rise = (own[:, 1] - own[:, 0] for own in (given, true))
        certain = (given > 1 - _NEAR_CERTAIN).all(axis=1) | (given < _NEAR_CERTAIN).all(axis=1)
        telling = abs(true_rise) >= _LEAST_DIFFERENCE
        passes = (rise > 0) | certain, telling & (rise * true_rise > 0), telling
        return [len(true), *(int(own.sum()) for own in passes)]

    def judge(self, true: Array, given: Array) -> tuple[str, float, None]:
        _, passes, strictly, telling = self.totals(true[None], given[None])
        is_right = strictly if telling else passes
        return CORRECT if is_right else "wrong_order", float(is_right), None

    def metrics(self, world: Lever, totals: Array) -> list[Metric]:
        pairs, passes, strictly, telling = totals.tolist()
        found = [
            statistics.proportion("structure", "id", passes, pairs),
            statistics.proportion("structure_strict", "id", strictly, telling),
        ]
        why = "no pair differs in truth" if pairs else "no object shows its side and a value"
        return [metric if metric.n else replace(metric, note=why) for metric in found]
