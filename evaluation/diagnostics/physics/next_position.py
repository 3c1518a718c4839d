"""Scores a model's one-step predictions of a trajectory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES
from evaluation.grids.dev import MeasurableOnDev
from evaluation.kinds import ORACLE, Subject, require
from evaluation.protocols import Array, PositionModel
from evaluation.results import Figure, Metric, MetricInfo, Report, Series, UnitResult
from simulators.kinds import Ability
from simulators.trajectories import EXTRAPOLATORS, FIRST_TIME, TrajectoryWorld
from simulators.worlds import Json, World

_ALL = "all"
_PATHS_DRAWN = 3
_ROUNDING = 1e-10
"""An error below this share of the world's extent is due to rounding, and counts as zero."""


class NextPosition(MeasurableOnDev):
    """Measures how well the model predicts the next position on held-out trajectories."""

    kind: Literal["next_position"] = "next_position"
    title = "Next position"
    default_priority = 5
    card_tests = (
        CardTest("predicts", "position_error", "The error in the next position is {}.", priority=6),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        "copy": "Copying the last position gives",
        "coast": "Coasting in a straight line gives",
    }
    needs = frozenset({Ability.TRAJECTORIES, Ability.COORDINATES})
    leading = 2
    uses_seed = False
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "position_r2": MetricInfo(
            "Next position: R²",
            "The share of the variance in the next position that the model's one-step "
            "predictions explain",
            best="high",
        ),
        "position_error": MetricInfo(
            "Next position: mean error",
            "The mean distance between the predicted and the true next position",
            best="low",
        ),
    }

    n: int = Field(500, ge=2, le=MAX_SEQUENCES)
    """The number of trajectories. Every run is tested on the same ones, and a smaller n takes
    the first.
    """

    def has_dev_items(self, world: World) -> bool:
        return True

    def units(self, world: World, subject: Subject) -> list[str]:
        return [_ALL]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source, model = require(world, TrajectoryWorld), require(subject.model, PositionModel)
        for unit in units:
            tests = source.trajectories("dev" if self._on_dev else "id", self.n)
            columns = tests.stride * np.array(tests.times)
            true = tests.observed[:, columns, : source.observation_size()]
            predicted = model.next_positions(tests.prefixes_before(tests.every_time()))
            predicted = predicted.reshape(true.shape).astype(float)
            is_exact = abs(predicted - true) < _ROUNDING * source.extent()
            predicted = np.where(is_exact, true, predicted)
            drawn = np.array([true[:_PATHS_DRAWN], predicted[:_PATHS_DRAWN]]).round(4).tolist()
            yield UnitResult(
                {unit: {"totals": _totals(true, predicted).tolist(), "drawn": drawn}}, []
            )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        totals, drawn = np.array(units[_ALL]["totals"], float), np.array(units[_ALL]["drawn"])
        return Report(_metrics(totals), {"paths": _paths_figure(drawn)})

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *EXTRAPOLATORS)


def _paths_figure(drawn: Array) -> Figure:
    """Plots true and predicted paths, given as `[true or predicted, trajectory, time,
    dimension]`.
    """
    figure: Figure = {"title": "The first trajectories, a step ahead"}
    if drawn.shape[-1] == 1:
        steps = np.broadcast_to(FIRST_TIME + np.arange(drawn.shape[2])[:, None], drawn.shape)
        drawn = np.concatenate([steps, drawn], axis=-1)
        figure |= {"x_title": "step", "y_title": "observation"}
    elif drawn.shape[-1] > 2:
        figure["caption"] = f"The first two of the observation's {drawn.shape[-1]} dimensions."
    series: list[Series] = []
    for number, paths in enumerate(np.swapaxes(drawn[..., :2], 0, 1)):
        (x, y), (predicted_x, predicted_y) = paths.mT.tolist()
        series += [
            {"name": f"true {number + 1}", "x": x, "y": y, "style": "line", "group": number},
            {
                "name": "predicted",
                "x": predicted_x,
                "y": predicted_y,
                "style": "points",
                "group": number,
            },
        ]
    figure["series"] = series
    return figure


def _totals(true: Array, predicted: Array) -> Array:
    """Reduces arrays of `[trajectory, time, dimension]` to a row for each trajectory.

    A row holds the number of steps, the summed distance from the truth, and the residual and total
    sums of squares from which R² is computed.
    """
    distances = np.linalg.norm(predicted - true, axis=-1)
    size = true.shape[-1]
    squares = statistics.squared_errors(predicted.reshape(-1, size), true.reshape(-1, size))
    squares = squares.reshape(*true.shape, 2).sum(axis=2)
    return np.asarray(np.dstack([np.ones_like(distances), distances, squares]).sum(axis=1))


def _metrics(rows: Array) -> list[Metric]:
    reason = "the model's output is not finite"
    return [
        statistics.r_squared_metric("position_r2", "id", rows[:, 2:], reason),
        statistics.of_totals("position_error", "id", rows[:, [1, 0]], if_undefined=reason),
    ]
