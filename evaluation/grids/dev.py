"""Measures a candidate of `select` on `dev`, so that no test item takes part in the choice."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from math import isfinite
from typing import Self

from pydantic import PrivateAttr

from evaluation.kinds import Diagnostic, ModelKind, Subject, require
from evaluation.protocols import Workspace
from simulators.deadlines import OutOfTime, check_time
from simulators.kinds import UserError
from simulators.worlds import World

DEV_SCORE = "dev_score"
"""The provenance entry with a candidate's `metric`, its `value` and `n`, and which is `best`."""


class MeasurableOnDev(Diagnostic):
    """A diagnostic that can be measured on items of `dev` that are not among its test items."""

    _on_dev: bool = PrivateAttr(False)

    def on_dev(self) -> Self:
        """Returns a copy whose units are the items of `dev`."""
        copy = self.model_copy()
        copy._on_dev = True
        return copy

    def leaving_dev_items(self, world: World) -> Self:
        """Returns the diagnostic with fewer test items, if by default it would test every item."""
        return self

    @abstractmethod
    def has_dev_items(self, world: World) -> bool:
        """Returns whether `dev` has an item that is not a test item."""


def check_selectable(diagnostic: Diagnostic, world: World, model: ModelKind) -> None:
    """Raises UserError unless the diagnostic can choose among a model's candidates."""
    if not isinstance(diagnostic, MeasurableOnDev):
        raise UserError(
            f"select: the first diagnostic chooses, but {diagnostic.kind} cannot be measured on "
            "dev. Put accuracy, next_token, next_position or tv_distance first"
        )
    if model.recorded:
        raise UserError(f"select: {model.kind} holds no replies to the items of dev")
    if not world.names_file():  # only the worker has read the file
        with suppress(OutOfTime):
            check_time()
            _check_items(diagnostic, world)


def _check_items(diagnostic: MeasurableOnDev, world: World) -> None:
    if not diagnostic.has_dev_items(world):
        raise UserError(
            f"select: every item of dev is also a test item of {diagnostic.kind}, so none is left "
            "to choose by. Lower its n, or use a larger world"
        )


def measure_on_dev(
    diagnostic: Diagnostic, world: World, subject: Subject, seed: int, workspace: Workspace
) -> None:
    """Stores the diagnostic's headline metric on `dev` in the run's provenance. It can resume."""
    tested = require(diagnostic, MeasurableOnDev)
    _check_items(tested, world)
    on_dev, subject = tested.on_dev(), replace(subject, controls={})
    done = workspace.finished_units(DEV_SCORE)
    pending = [unit for unit in on_dev.units(world, subject) if unit not in done]
    workspace.log(f"{diagnostic.title} on dev, for select: {len(pending)} to do")
    for unit_result in on_dev.measure(world, subject, pending, seed):
        workspace.heartbeat()
        workspace.remember(DEV_SCORE, unit_result.units)
        done |= unit_result.units
    name = diagnostic.metric_names(world)[0]
    metrics = on_dev.summarise(world, done).metrics
    metric = next(metric for metric in metrics if metric.name == name and not metric.labels)
    value = metric.value if metric.value is not None and isfinite(metric.value) else None
    best = diagnostic.measures[name].best
    workspace.note({DEV_SCORE: {"metric": name, "value": value, "n": metric.n, "best": best}})
