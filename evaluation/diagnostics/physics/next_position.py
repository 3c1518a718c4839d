from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES
from evaluation.kinds import Diagnostic, Subject, require
from evaluation.protocols import Array, PositionModel, is_oracle
from evaluation.results import Figure, Metric, MetricInfo, Report, Series, UnitResult
from simulators.kinds import Ability
from simulators.prefix_sets import PrefixSet
from simulators.trajectories import Trajectories, TrajectoryWorld
from simulators.worlds import Json, World

_ALL = "all"
_DRAWN = 3


class NextPosition(Diagnostic):
    """How well the body's next position is predicted, on held-out trajectories."""

    kind: Literal["next_position"] = "next_position"
    title = "Next position"
    needs = frozenset({Ability.TRAJECTORIES, Ability.COORDINATES})
    leading = 2
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "position_r2": MetricInfo("Next position: R²", best="high"),
        "position_error": MetricInfo("Next position: mean error", best="low"),
    }

    n: int = Field(500, ge=2, le=MAX_SEQUENCES)
    """Trajectories. Every run meets the same ones; a smaller n takes the first."""

    def _trajectories(self, world: World) -> Trajectories:
        return require(world, TrajectoryWorld).trajectories("id", self.n)

    def units(self, world: World, subject: Subject) -> list[str]:
        return [_ALL]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        for unit in units:
            found = self._trajectories(world)
            true = predicted = _positions(found, 0)
            if not is_oracle(subject.model):
                lengths = [[found.stride * time for time in found.times]] * self.n
                model = require(subject.model, PositionModel)
                predicted = model.next_positions(PrefixSet(list(found.observed), lengths))
                predicted = predicted.reshape(true.shape).astype(float)
            drawn = np.array([true[:_DRAWN], predicted[:_DRAWN]]).round(4).tolist()
            yield UnitResult(
                {unit: {"totals": _totals(true, predicted).tolist(), "drawn": drawn}}, []
            )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        series: list[Series] = []
        for number, paths in enumerate(np.swapaxes(units[_ALL]["drawn"], 0, 1)):
            (x, y), (at_x, at_y) = paths.mT.tolist()
            series += [
                {"name": f"true {number + 1}", "x": x, "y": y, "style": "line", "group": number},
                {"name": "predicted", "x": at_x, "y": at_y, "style": "points", "group": number},
            ]
        figure: Figure = {"title": "The first trajectories, a step ahead", "series": series}
        return Report(_metrics(np.array(units[_ALL]["totals"], float)), {"paths": figure})

    def controls(self, world: World) -> list[Metric]:
        true, last, before = (_positions(self._trajectories(world), back) for back in range(3))
        return [
            metric
            for name, guess in {"oracle": true, "copy": last, "coast": 2 * last - before}.items()
            for metric in statistics.labelled(_metrics(_totals(true, guess)), control=name)
        ]


def _positions(found: Trajectories, back: int) -> Array:
    return found.observed[:, found.stride * (np.array(found.times) - back), :2]


def _totals(true: Array, predicted: Array) -> Array:
    """Returns each trajectory's steps, and its totals of the distance and the two terms of R²."""
    misses = np.linalg.norm(predicted - true, axis=-1)
    squares = statistics.squared_errors(predicted.reshape(-1, 2), true.reshape(-1, 2))
    squares = squares.reshape(*true.shape, 2).sum(axis=2)
    return np.asarray(np.dstack([np.ones_like(misses), misses, squares]).sum(axis=1))


def _metrics(rows: Array) -> list[Metric]:
    why = "the model's output is not finite"
    return [
        statistics.r_squared_metric("position_r2", "id", rows[:, 2:], why),
        statistics.of_totals("position_error", "id", rows[:, [1, 0]], if_undefined=why),
    ]
