"""The inductive-bias probe of Vafa et al. (2025), for both discrete and continuous states."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import Field

from evaluation.checks import CardTest
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.continuous_bias import ContinuousBias
from evaluation.diagnostics.transfer.discrete_bias import LEGAL_ALONE, DiscreteBias
from evaluation.diagnostics.transfer.fine_tuning import FineTuning
from evaluation.kinds import Subject, require
from evaluation.results import Metric, MetricInfo, Report, Series, UnitResult
from evaluation.split_based import SplitName
from simulators.kinds import Several, UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import CORRECT, Json, World

# If fine-tuning fits the training labels worse than this, a failure says little about the model.
_MIN_LABEL_FIT = 0.9


class InductiveBias(FineTuning):
    """Fine-tunes on many tiny tasks whose labels depend only on the state, and tests whether
    the model's predictions on new inputs follow the state too.
    """

    kind: Literal["inductive_bias"] = "inductive_bias"
    title = "Inductive bias"
    card_settings: ClassVar[Mapping[str, Json]] = {
        "tasks": 20, "n": 500, "steps": 40, "learning_rate": 0.002, "splits": "id",
    }  # fmt: skip
    card_tests = (
        CardTest(
            "learns_by_state",
            "ib_gap",
            "Fine-tuned copies extrapolate with a gap of {} to the oracle.",
            priority=1,
        ),
        CardTest(
            "learns_by_state",
            "r_ib",
            "Fine-tuned copies treat equal states alike with an R-IB of {}.",
            priority=2,
            floor=0,
            # A coin tells everything apart without knowing the state, so D-IB is measured from 0.
            companion=CardTest(
                "learns_by_state",
                "d_ib",
                "Fine-tuned copies tell different states apart with a D-IB of {}.",
                floor=0,
                can_fail=True,
            ),
        ),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        "constant": "A constant prediction gives",
        "coin": "A coin gives",
    }
    scorer_version = 2
    references = ("constant", "coin", LEGAL_ALONE)
    paired = False
    leading = 3
    control_figures = ("plane",)
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "This fine-tuned copy gives the same label to test prefixes that share a state.",
        "splits_one_state": "The two prefixes reach the same state, but this fine-tuned copy "
        "labels them differently.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "ib_gap": MetricInfo(
            "Gap to the oracle's distances",
            "How far the differences between fine-tuned predictions lie from those of an oracle "
            "that learns from the true state",
            best="low",
        ),
        "r_ib": MetricInfo(
            "R-IB",
            "How alike fine-tuned copies treat inputs with the same state, which is 0 for a coin "
            "and 1 for both the oracle and a constant",
            better="high",
        ),
        "d_ib": MetricInfo(
            "D-IB",
            "How differently fine-tuned copies treat inputs with different states, which is 0 "
            "for a constant and about 1 for both the oracle and a coin",
            better="high",
        ),
        "label_fit": MetricInfo(
            "Fit to its own labels",
            "How well fine-tuned copies reproduce the labels that they were trained on, which "
            "checks that the fine-tunes worked",
            better="high",
            share=True,
        ),
        "d_ib_same_next": MetricInfo(
            "D-IB, equal next tokens",
            "D-IB over different states that have the same legal next tokens, which a model of "
            "next tokens alone cannot tell apart",
            better="high",
        ),
        "d_ib_diff_next": MetricInfo(
            "D-IB, unequal next tokens",
            "D-IB over different states whose legal next tokens differ too",
            better="high",
        ),
        "ib_ratio": MetricInfo(
            "R-IB / (1 − D-IB)",
            "R-IB and D-IB combined into one number, which is 1 for a model that gives every "
            "input the same label",
            better="high",
        ),
    }

    tasks: int = Field(100, ge=2, le=1000)
    """The number of tasks. Each has a separate fine-tune."""
    n: int = Field(2000, ge=10, le=4000)
    """The maximum number of held-out points in each split. All tasks and runs share them."""
    examples: int = advanced(100, ge=2, le=10_000)
    """The number of training sequences in a task, each with one labelled prefix."""
    splits: Several[SplitName] = advanced((), max_length=4, examples=["id, ood_2x"])
    """The splits to test. By default `id`, and `ood_2x` if the world has longer sequences."""

    def failure_caveat(self, metrics: Sequence[Metric]) -> str | None:
        fit = next((metric.value or 0 for metric in metrics if metric.name == "label_fit"), 1)
        if fit >= _MIN_LABEL_FIT:
            return None
        return (
            f"The fine-tuned copies fit only {fit:.0%} of their training labels, "
            "so give them more steps."
        )

    @classmethod
    def measures_declared_by(cls, world: type[World]) -> Mapping[str, MetricInfo]:
        names = world.hamming_metrics if issubclass(world, TokenWorld) else {}
        return {
            name: MetricInfo(
                f"Hamming correlation, {coding}",
                "How strongly fine-tuned copies disagree more on states that differ in more "
                f"parts, when states are coded as {coding}",
                better="high",
            )
            for coding, name in names.items()
        }

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        names = [*cls.measures, *cls.measures_declared_by(type(world))]
        return [name for name in names if name != "ib_gap" or not isinstance(world, TokenWorld)]

    def _known_splits(self, world: World) -> tuple[str, ...]:
        return world.test_splits() if isinstance(world, TokenWorld) else ("id",)

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.splits)) or self._known_splits(world)[:2]

    def check(self, world: World) -> None:
        known = world.task_splits() if isinstance(world, TokenWorld) else ("id", "dev")
        if unknown := [split for split in self.splits if split not in known]:
            raise UserError(f"splits: no split {unknown[0]!r} here; choose from {', '.join(known)}")

    def _probe_for(self, world: World) -> DiscreteBias | ContinuousBias:
        sizes = self, self.tested_splits(world), self.n, self.tasks, self.examples
        if isinstance(world, TokenWorld):
            return DiscreteBias(world, *sizes)
        return ContinuousBias(require(world, TrajectoryWorld), *sizes)

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(map(str, range(self.tasks)))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        probe = self._probe_for(world)
        return (probe.unit_result(subject, int(unit), seed) for unit in units)

    def reference_models(self, world: World) -> dict[str, object]:
        return self._probe_for(world).reference_models()

    def with_controls(self, report: Report, controls: Mapping[str, Report]) -> Report:
        """Keeps only the controls' bias scores, and adds the controls to the R-IB/D-IB plot."""
        figures = dict(report.figures)
        if plane := figures.get("plane"):
            points: list[Series] = [
                {**control.figures["plane"]["series"][0], "name": name, "style": "points"}
                for name, control in controls.items()
            ]
            figures["plane"] = {**plane, "series": [*plane["series"], *points]}
        metrics = [
            metric
            for metric in super().with_controls(report, controls).metrics
            if "control" not in metric.labels or metric.name in ("ib_gap", *bias_scores.NAMES)
        ]
        order = list(dict.fromkeys([*self.measures, *(metric.name for metric in metrics)]))
        return Report(sorted(metrics, key=lambda metric: order.index(metric.name)), figures)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        report = self._probe_for(world).summarise([units[unit] for unit in sorted(units, key=int)])
        order = self.metric_names(world)
        return Report(sorted(report.metrics, key=lambda m: order.index(m.name)), report.figures)
