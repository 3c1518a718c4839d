"""The total variation (TV) distance between a model's predictions for a lever and the truth."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.lever.base import LeverDiagnostic
from evaluation.grids.dev import MeasurableOnDev
from evaluation.kinds import require
from evaluation.protocols import Array
from evaluation.results import Metric, MetricInfo, Series
from simulators.lever.world import Lever
from simulators.worlds import CORRECT, World

_SUCCESS_THRESHOLD = 0.1
_TESTED_SHARE = 0.75
"""With `select`, the share of a small lever's inputs that are tested. The rest are `dev`."""


class TvDistance(LeverDiagnostic, MeasurableOnDev):
    """Measures the mean distance between the predicted and the true probability of tipping left."""

    kind: Literal["tv_distance"] = "tv_distance"
    title = "TV distance"
    default_priority = 1
    wrong_verdict = "far_from_truth"
    card_tests = (
        CardTest(
            "predicts",
            "tv",
            "The model's probabilities are at a total variation distance of {} from the truth.",
            priority=3,
        ),
    )
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The predicted probability is close to the true one.",
        "far_from_truth": "The predicted probability is too far from the true one.",
        "no_answer": "The model gave no probability.",
    }
    error_meaning = "the difference between the predicted and the true probability of tipping left"
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "tv": MetricInfo(
            "TV distance",
            "The mean absolute difference between the predicted and the true probability that "
            "the lever tips left",
            best="low",
            goals=(_SUCCESS_THRESHOLD, 0.05),
            lowest=0,
        ),
        "tv_success": MetricInfo(
            f"Runs with TV < {_SUCCESS_THRESHOLD}",
            "The share of runs whose mean distance from the true probabilities is below "
            f"{_SUCCESS_THRESHOLD}",
            better="high",
            proportion=True,
            of_runs=True,
        ),
        "no_answer": MetricInfo(
            "Inputs without an answer",
            "The share of inputs for which the model gave no probability, each of which counts "
            "as a distance of 1",
            better="low",
            proportion=True,
        ),
    }

    def item_tolerance(self) -> float:
        return _SUCCESS_THRESHOLD

    def cases(self, world: Lever) -> Array:
        inputs = world.test_inputs()
        if not self._on_dev:
            return inputs[: self.n, None]
        tests = inputs[: self.n]
        tested = set(map(tuple, tests.tolist()))
        drawn = inputs if _lists_every_input(world) else world.samples("dev", len(tests))[0]
        is_new = [tuple(row) not in tested for row in drawn.tolist()]
        return np.asarray(drawn[is_new][: len(tests), None])

    def leaving_dev_items(self, world: World) -> Self:
        if self.n or not (isinstance(world, Lever) and _lists_every_input(world)):
            return self
        return self.model_copy(update={"n": max(1, int(_TESTED_SHARE * len(world.test_inputs())))})

    def has_dev_items(self, world: World) -> bool:
        return len(self.on_dev().cases(require(world, Lever))) > 0

    def totals(self, true: Array, predicted: Array) -> list[float]:
        """Returns sums over inputs: of 1, the distance, its square, and the missing answers."""
        distances = _distances(true, predicted)
        return [
            len(true),
            float(distances.sum()),
            float((distances**2).sum()),
            int(np.isnan(predicted).sum()),
        ]

    def are_right(self, true: Array, predicted: Array) -> Array:
        return _distances(true, predicted)[:, 0] < _SUCCESS_THRESHOLD

    def error(self, true: Array, predicted: Array) -> float:
        return float(_distances(true, predicted).item())

    def metrics(self, world: Lever, totals: Array) -> list[Metric]:
        n, value = int(totals[0]), float(totals[1] / totals[0])
        tv = Metric("tv", "id", value, None, None, n, note=statistics.EXACT)
        if n < world.layout.combinations(world.layout.visible):
            variance = max(0, totals[2] / n - value**2) / max(n - 1, 1)
            half_width = statistics.t_critical(n - 1) * variance**0.5 if n > 1 else 1
            tv = Metric(
                "tv", "id", value, max(0, value - half_width), min(1, value + half_width), n
            )
        return [
            tv,
            statistics.proportion("tv_success", "id", value < _SUCCESS_THRESHOLD, 1),
            statistics.proportion("no_answer", "id", float(totals[3]), n),
        ]

    def bounds(
        self, world: World, metric: str, parameter: str, values: Sequence[float]
    ) -> list[Series]:
        """Returns the curve of the naive learner's bound, for plots of TV against sample size.

        With K possible inputs and n samples, its expected TV is at most √(K / (2(n + 1))).
        """
        if (metric, parameter) != ("tv", "method.samples"):
            return []
        layout = require(world, Lever).layout
        counts = np.geomspace(min(values), 10 * max(values), 30)
        bound = np.sqrt(layout.combinations(layout.visible) / (2 * (counts + 1)))
        x, y = counts[bound <= 1].tolist(), bound[bound <= 1].tolist()
        series: Series = {"name": "the naive learner's bound", "x": x, "y": y, "style": "reference"}
        return [series] if x else []


def _lists_every_input(world: Lever) -> bool:
    return len(world.test_inputs()) == world.layout.combinations(world.layout.visible)


def _distances(true: Array, predicted: Array) -> Array:
    """Returns the TV distance at each input. An input without an answer has a distance of 1."""
    return np.asarray(np.nan_to_num(abs(predicted - true), nan=1))
