from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import Field

from evaluation.diagnostics.split_based import SplitName
from evaluation.diagnostics.transfer.continuous_bias import ContinuousBias
from evaluation.diagnostics.transfer.discrete_bias import HAMMING, LEGAL_ALONE, DiscreteBias
from evaluation.diagnostics.transfer.fine_tuning import FineTuning
from evaluation.kinds import Subject, require
from evaluation.results import MetricInfo, Report, UnitResult
from simulators.kinds import Several, UserError, advanced
from simulators.othello.world import Othello
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import Json, World


class InductiveBias(FineTuning):
    """Fine-tunes on many tiny tasks that depend only on the state. Does it extrapolate by state?"""

    kind: Literal["inductive_bias"] = "inductive_bias"
    title = "Inductive bias"
    scorer_version = 2
    references = ("constant", "coin", LEGAL_ALONE)
    paired = False
    leading = 3
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "ib_gap": MetricInfo("Gap to the oracle's distances", best="low"),
        "r_ib": MetricInfo("R-IB"),
        "d_ib": MetricInfo("D-IB"),
        "label_fit": MetricInfo("Fit to its own labels", share=True),
        "d_ib_same_next": MetricInfo("D-IB, equal next tokens"),
        "d_ib_diff_next": MetricInfo("D-IB, unequal next tokens"),
        "ib_ratio": MetricInfo("R-IB / (1 − D-IB)"),
    } | {name: MetricInfo(f"Hamming correlation, {coding}") for coding, name in HAMMING.items()}

    tasks: int = Field(100, ge=2, le=1000)
    """Tasks, each with a fine-tune of its own."""
    n: int = Field(2000, ge=10, le=4000)
    """The most held-out points in each split. Every task and run meets the same ones."""
    examples: int = advanced(100, ge=2, le=10_000)
    """Sequences in a task, each with one labelled prefix."""
    splits: Several[SplitName] = advanced((), max_length=4, examples=["id, ood_2x"])
    """By default `id` and, where the world has longer sequences, `ood_2x`."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        absent = set() if isinstance(world, Othello) else set(HAMMING.values())
        absent |= {"ib_gap"} if isinstance(world, TokenWorld) else set()
        return [name for name in cls.measures if name not in absent]

    def _known_splits(self, world: World) -> tuple[str, ...]:
        return world.test_splits() if isinstance(world, TokenWorld) else ("id",)

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.splits)) or self._known_splits(world)[:2]

    def check(self, world: World) -> None:
        known = self._known_splits(world) + ("dev",) * (not isinstance(world, Othello))
        if unknown := [split for split in self.splits if split not in known]:
            raise UserError(f"splits: no split {unknown[0]!r} here; choose from {', '.join(known)}")

    def _of(self, world: World) -> DiscreteBias | ContinuousBias:
        sizes = self, self.tested_splits(world), self.n, self.tasks, self.examples
        if isinstance(world, TokenWorld):
            return DiscreteBias(world, *sizes)
        return ContinuousBias(require(world, TrajectoryWorld), *sizes)

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(map(str, range(self.tasks)))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        probe = self._of(world)
        return (probe.unit_result(subject, int(unit), seed) for unit in units)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        report = self._of(world).summarise([units[unit] for unit in sorted(units, key=int)])
        order = list(self.measures)
        return Report(sorted(report.metrics, key=lambda m: order.index(m.name)), report.figures)
