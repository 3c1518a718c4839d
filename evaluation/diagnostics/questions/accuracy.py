"""Grades a model's answers to a world's questions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import ClassVar, Literal

from evaluation import statistics
from evaluation.asking import RuleAnswerer, grade_reply, question_data, task_of
from evaluation.checks import CardTest
from evaluation.diagnostics.questions import curves
from evaluation.grids.dev import MeasurableOnDev
from evaluation.kinds import ORACLE, Subject, require
from evaluation.methods import calling
from evaluation.protocols import Answerer, Reply
from evaluation.results import TASK, Item, Labels, Metric, MetricInfo, Report, UnitResult
from evaluation.split_based import (
    SplitDiagnostic,
    dev_indices,
    distinct_indices,
    in_question_order,
)
from simulators.extras import AltersLaw
from simulators.kinds import Ability, advanced, digest
from simulators.worlds import CORRECT, Grade, Json, Question, QuestionWorld, World

_RECHECK = "recheck"
_USUAL_LAW = "usual_law"


class Accuracy(SplitDiagnostic, MeasurableOnDev):
    """Asks questions, and counts the answers that lie within the tolerance of the truth."""

    kind: Literal["accuracy"] = "accuracy"
    title = "Accuracy"
    default_priority = 2
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 100}
    card_tests = (
        CardTest(
            "predicts", "accuracy", "The model answers {} of the questions correctly.", priority=4
        ),
        CardTest(
            "generalises",
            "accuracy",
            "The model answers {} of the questions correctly.",
            priority=2,
            shifted=True,
        ),
    )
    needs = frozenset({Ability.QUESTIONS, Ability.ANSWERS})
    uses_seed = False
    stores_replies = True
    references = (_USUAL_LAW,)
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "accuracy": MetricInfo(
            "Accuracy",
            "The share of questions answered correctly, which for numbers means within the "
            "tolerance of the gold",
            best="high",
            proportion=True,
            by_tolerance=True,
        ),
        "position_mae": MetricInfo(
            "Position MAE",
            "The mean absolute error of the predicted positions in metres, over the readable "
            "answers only",
            better="low",
            lowest=0,
        ),
        "velocity_mae": MetricInfo(
            "Velocity MAE",
            "The mean absolute error of the predicted velocities in metres per second, over the "
            "readable answers only",
            better="low",
            lowest=0,
        ),
        "force_mape": MetricInfo(
            "Force MAPE (%)",
            "The mean error of the predicted forces as a percentage of the true ones, over the "
            "readable answers only",
            best="low",
            lowest=0,
        ),
        "force_mae": MetricInfo(
            "Force MAE",
            "The mean absolute error of the predicted forces, over the readable answers only",
            better="low",
            lowest=0,
        ),
        "force_rmse": MetricInfo(
            "Force RMSE",
            "The root mean squared error of an answer's predicted forces, averaged over the "
            "readable answers only",
            better="low",
            lowest=0,
        ),
        "call_rate": MetricInfo(
            "Call rate",
            "The share of questions on which the model called the simulator",
            proportion=True,
        ),
        "selection_gain": MetricInfo(
            "Gain over random calling",
            "The accuracy that the model gains by choosing when to call the simulator, over "
            "calling it as often at random",
            better="high",
        ),
        "batch_disagreement": MetricInfo(
            "Batch disagreement",
            "The share of replies that change when their questions are asked again in another "
            "batch, through rounding at half precision",
            better="low",
            proportion=True,
        ),
    }

    tolerance: float = advanced(0.05, ge=0, le=100)
    """The largest |answer − truth| / (1 + |truth|) that counts as correct. 0.01 is strict."""
    recheck: int = advanced(16, ge=0, le=1000)
    """How many items a half-precision model is asked again in a different batch, to measure
    `batch_disagreement`.
    """

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        return ["accuracy", *world.measures]

    def _dev_indices(self, world: QuestionWorld) -> Iterator[int]:
        return dev_indices(world, self.tested_splits(world), self.n)

    def has_dev_items(self, world: World) -> bool:
        return next(self._dev_indices(require(world, QuestionWorld)), None) is not None

    def units(self, world: World, subject: Subject) -> list[str]:
        """Names each unit `control/split/index`. The control is empty for the run's own model."""
        source, tests = require(world, QuestionWorld), []
        if self._on_dev:
            return [f"/dev/{index}" for index in self._dev_indices(source)]
        for split in self.tested_splits(world):
            for index in distinct_indices(source, split, self.n):
                subject.heartbeat()
                tests.append(f"{split}/{index}")
        units = [f"{control}/{test}" for control in ("", *subject.controls) for test in tests]
        sensitive = require(subject.answerer, Answerer).batch_sensitive
        return [*units, _RECHECK] if sensitive and self.recheck else units

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source, model_answerer = require(world, QuestionWorld), require(subject.answerer, Answerer)
        pending = (unit for unit in units if unit != _RECHECK)
        # A batch stays within one split, because its prompts and answers have similar lengths.
        for (control, _), group in groupby(pending, key=lambda unit: unit.split("/")[:2]):
            answerer, remaining = subject.controls.get(control, model_answerer), list(group)
            for start in range(0, len(remaining), answerer.batch_size):
                yield self._ask(
                    source, answerer, remaining[start : start + answerer.batch_size], control
                )
        if _RECHECK in units:
            yield UnitResult({_RECHECK: self._ask_again(source, model_answerer)}, [])

    def _ask(
        self, world: QuestionWorld, answerer: Answerer, units: Sequence[str], control: str
    ) -> UnitResult:
        """Asks and grades one batch of questions."""
        questions = [_question(world, unit) for unit in units]
        unit_result = UnitResult({}, [])
        for unit, question, reply in zip(units, questions, answerer.answer(questions), strict=True):
            grade = grade_reply(world, question, reply, self.tolerance)
            unit_result.units[unit] = (
                _outcome(grade)
                | {"text": digest(reply.text), "shifts": world.shift_sizes(question)}
                | {TASK: task_of(world, question)}
                | calling.outcome(world, question, reply, self.tolerance)
            )
            unit_result.items.append(_item(world, question, reply, grade, _labels(control)))
        return unit_result

    def _ask_again(self, world: QuestionWorld, answerer: Answerer) -> dict[str, str]:
        """Asks the first questions again in reverse order and in different batches, and returns
        a digest of each reply by its unit.
        """
        split = self.tested_splits(world)[0]
        first = list(islice(distinct_indices(world, split, self.n), self.recheck + 1))
        units = [f"/{split}/{index}" for index in reversed(first[: self.recheck])]
        size = max(1, len(units) // 2) if len(units) == len(first) else len(units)
        return {
            unit: digest(reply.text)
            for part in (units[start : start + size] for start in range(0, len(units), size))
            for unit, reply in zip(
                part, answerer.answer([_question(world, unit) for unit in part]), strict=True
            )
        }

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        source = require(world, QuestionWorld)
        splits = ("dev",) if self._on_dev else self.tested_splits(world)
        grouped: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
        for unit in in_question_order(unit for unit in units if unit != _RECHECK):
            (control, split, _), outcome = unit.split("/"), units[unit]
            if TASK not in outcome:  # an earlier release stored it, before an interruption
                outcome = outcome | {TASK: task_of(source, _question(source, unit))}
            grouped[control][split].append(outcome)
        by_split = {split: grouped[""][split] for split in splits if split in grouped[""]}
        metrics = [
            replace(metric, labels=_labels(control) | metric.labels)
            for control in sorted(grouped)
            for split in splits
            if split in grouped[control]
            for metric in _metrics(source, split, grouped[control][split], self.tolerance)
        ]
        if rechecked := units.get(_RECHECK):
            changed = sum(units[unit]["text"] != text for unit, text in rechecked.items())
            metrics.append(
                statistics.proportion("batch_disagreement", splits[0], changed, len(rechecked))
            )
        calls = calling.summarise(by_split)
        return Report(metrics + calls.metrics, curves.figures(source, by_split) | calls.figures)

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)

    def reference_models(self, world: World) -> dict[str, object]:
        """Returns the habit that an altered law tests for, which is at times within tolerance."""
        rule = world.usual_law() if isinstance(world, AltersLaw) else None
        return {_USUAL_LAW: RuleAnswerer(require(world, QuestionWorld), rule)} if rule else {}


def _metrics(
    world: QuestionWorld, split: str, outcomes: Sequence[Json], tolerance: float
) -> list[Metric]:
    """Returns the accuracy on one split, the world's mean errors, and each task's accuracy."""

    def accuracy(counted: Sequence[Json], labels: Labels) -> Metric:
        hits = curves.hits(counted, tolerance)
        metric = statistics.proportion("accuracy", split, hits, len(counted), labels)
        if world.has_tolerance():  # the errors let a table recompute accuracy at any tolerance
            return replace(metric, errors=tuple(outcome["error"] for outcome in counted))
        return metric

    by_task = [
        accuracy([outcome for outcome in outcomes if outcome[TASK] == task], {TASK: task})
        for task in sorted({outcome[TASK] for outcome in outcomes} - {None})
    ]
    means = [
        statistics.mean(
            name,
            split,
            [outcome[name] for outcome in outcomes if name in outcome],
            if_empty="no readable answer",
        )
        for name in world.measures
    ]
    return [accuracy(outcomes, {}), *means, *by_task]


def _labels(control: str) -> Labels:
    return {"control": control} if control else {}


def _question(world: QuestionWorld, unit: str) -> Question:
    _, split, index = unit.split("/")
    return world.question_at(split, int(index))


def _outcome(grade: Grade) -> dict[str, Json]:
    return {"error": grade.error, **grade.measures}


def _item(
    world: QuestionWorld, question: Question, reply: Reply, grade: Grade, labels: Labels
) -> Item:
    return Item(
        id=question.id,
        split=question.split,
        prompt=reply.prompt,
        gold=world.solve(question),
        output=reply.text,
        verdict=grade.verdict,
        score=float(grade.verdict == CORRECT),
        error=grade.error,
        labels=labels,
        data=question_data(world, question) | {"prediction": grade.prediction, **reply.data},
    )
