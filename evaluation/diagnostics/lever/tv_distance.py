from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.lever.base import LeverDiagnostic
from evaluation.kinds import require
from evaluation.protocols import Array
from evaluation.results import Metric, MetricInfo, Series
from simulators.lever.world import Lever
from simulators.worlds import CORRECT, World

_SUCCESS = 0.1


class TvDistance(LeverDiagnostic):
    """The mean distance between the model's chance of tipping left and the true one."""

    kind: Literal["tv_distance"] = "tv_distance"
    title = "TV distance"
    default_priority = 1
    card_tests = (
        CardTest(
            "predicts",
            "tv",
            "The model's probabilities are at a total variation distance of {} from the truth.",
            priority=3,
        ),
    )
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "tv": MetricInfo("TV distance", best="low", goals=(_SUCCESS, 0.05), lowest=0),
        "tv_success": MetricInfo(f"Runs with TV < {_SUCCESS}", proportion=True, of_runs=True),
        "no_answer": MetricInfo("Inputs without an answer", proportion=True),
    }

    def cases(self, world: Lever) -> Array:
        return world.test_inputs()[: self.n, None]

    def totals(self, true: Array, given: Array) -> list[float]:
        distances = _distances(true, given)
        return [
            len(true),
            float(distances.sum()),
            float((distances**2).sum()),
            int(np.isnan(given).sum()),
        ]

    def judge(self, true: Array, given: Array) -> tuple[str, float, float]:
        distance = _distances(true, given).item()
        return CORRECT if distance < _SUCCESS else "far_from_truth", 1 - distance, distance

    def metrics(self, world: Lever, totals: Array) -> list[Metric]:
        n, value = int(totals[0]), float(totals[1] / totals[0])
        tv = Metric("tv", "id", value, None, None, n, note=statistics.EXACT)
        if n < world.layout.combinations(world.layout.visible):
            variance = max(0, totals[2] / n - value**2) / max(n - 1, 1)
            spread = statistics.t_critical(n - 1) * variance**0.5 if n > 1 else 1
            tv = Metric("tv", "id", value, max(0, value - spread), min(1, value + spread), n)
        return [
            tv,
            statistics.proportion("tv_success", "id", value < _SUCCESS, 1),
            statistics.proportion("no_answer", "id", float(totals[3]), n),
        ]

    def bounds(
        self, world: World, metric: str, parameter: str, values: Sequence[float]
    ) -> list[Series]:
        """With K inputs, the naive learner's expected TV is at most √(K / (2(n + 1)))."""
        if (metric, parameter) != ("tv", "method.samples"):
            return []
        layout = require(world, Lever).layout
        counts = np.geomspace(min(values), 10 * max(values), 30)
        bound = np.sqrt(layout.combinations(layout.visible) / (2 * (counts + 1)))
        x, y = counts[bound <= 1].tolist(), bound[bound <= 1].tolist()
        series: Series = {"name": "the naive learner's bound", "x": x, "y": y, "style": "reference"}
        return [series] if x else []


def _distances(true: Array, given: Array) -> Array:
    """An input without an answer counts as 1."""
    return np.asarray(np.nan_to_num(abs(given - true), nan=1))
