"""Grades several sampled answers to each of a world's questions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar, Literal

from pydantic import Field

from evaluation import statistics
from evaluation.asking import Sampler, grade_reply, question_data
from evaluation.diagnostics.questions import curves
from evaluation.diagnostics.questions.sample_scores import (
    ATTEMPTS,
    MAX_SAMPLES,
    MEAN,
    PASS_AT,
    VOTE,
    majority,
    pass_metric,
)
from evaluation.kinds import ORACLE, Method, Subject, require
from evaluation.methods.linear_head import LinearHead
from evaluation.protocols import Answerer, Reply, Sampling
from evaluation.results import Figure, Item, Labels, Metric, MetricInfo, Report, UnitResult
from evaluation.split_based import SplitDiagnostic, distinct_indices, in_question_order
from simulators.kinds import Ability, UserError, advanced, digest
from simulators.worlds import CORRECT, Json, Question, QuestionWorld, World

_SEEDS = 2**31  # the most that every server accepts


class SampledAccuracy(SplitDiagnostic):
    """Samples several answers to each question, for their mean, pass@k and the majority vote."""

    kind: Literal["sampling"] = "sampling"
    title = "Sampling"
    needs = frozenset({Ability.QUESTIONS, Ability.ANSWERS, Ability.TEXT})
    stores_replies = True
    leading = 2
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        MEAN: MetricInfo(
            "Mean accuracy",
            "The share of sampled answers that are correct, averaged over the questions",
            best="high",
            share=True,
            by_tolerance=True,
        ),
        VOTE: MetricInfo(
            "Majority vote",
            "The share of questions whose most frequent sampled answer is correct",
            best="high",
            proportion=True,
            by_tolerance=True,
        ),
        **{
            name: MetricInfo(
                f"pass@{k}",
                f"The estimated share of questions for which at least one of {k} sampled answers "
                "is correct",
                best="high",
                share=True,
                by_tolerance=True,
            )
            for name, k in PASS_AT.items()
        },
    }

    samples: int = Field(8, ge=1, le=MAX_SAMPLES)
    """Replies to each question. pass@k is estimated for values of k up to this."""
    temperature: float = Field(1, ge=0, le=10)
    """The logits are divided by this. At 0 one greedy reply stands for all samples."""
    top_p: float = Field(1, gt=0, le=1)
    """Tokens are drawn from the smallest set of likeliest tokens that has this probability."""
    tolerance: float = advanced(0.05, ge=0, le=100)
    """The largest |answer − truth| / (1 + |truth|) that counts as correct. 0.01 is strict."""
    vote_digits: int = advanced(6, ge=1, le=15)
    """Answers vote together if all their numbers agree, rounded to this many significant digits."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        return [MEAN, VOTE]

    def scorer(self) -> dict[str, Json]:
        """Runs that drew their samples differently still estimate a score for the same items."""
        return {"kind": self.kind, "tolerance": self.tolerance}

    def check_method(self, method: Method) -> None:
        if method.scaffolded or isinstance(method, LinearHead):
            raise UserError(
                f"kind: the answer of {method.title} is not one reply of the model, so it cannot "
                "be sampled. Use accuracy"
            )

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)

    def units(self, world: World, subject: Subject) -> list[str]:
        """Names each unit `control/split/index`. A unit holds all samples of one question."""
        source, tests = require(world, QuestionWorld), []
        for split in self.tested_splits(world):
            for index in distinct_indices(source, split, self.n):
                subject.heartbeat()
                tests.append(f"{split}/{index}")
        return [f"{control}/{test}" for control in ("", *subject.controls) for test in tests]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source = require(world, QuestionWorld)
        for (control, split), group in groupby(units, key=lambda unit: unit.split("/")[:2]):
            answerer = require(subject.controls.get(control, subject.answerer), Answerer)
            if not (subject.is_control or isinstance(answerer, Sampler)):
                raise UserError("This method's answers cannot be sampled. Use accuracy.")
            pending, size = list(group), max(1, answerer.batch_size // self.samples)
            for batch in (pending[start : start + size] for start in range(0, len(pending), size)):
                questions = [source.question_at(split, int(u.rpartition("/")[2])) for u in batch]
                drawn, unit_result = self._draw(answerer, questions, seed), UnitResult({}, [])
                for unit, question, replies in zip(batch, questions, drawn, strict=True):
                    item = self._item(source, question, replies, _labels(control))
                    errors = [sample["error"] for sample in item.data["samples"]]
                    unit_result.units[unit] = {"error": item.error, "errors": errors}
                    unit_result.items.append(item)
                yield unit_result

    def _draw(
        self, answerer: Answerer, questions: Sequence[Question], seed: int
    ) -> list[list[Reply]]:
        """Returns each question's samples. The oracle and the baselines have only one answer."""
        if not isinstance(answerer, Sampler):
            return [[reply] * self.samples for reply in answerer.answer(questions)]

        def sampling(question: Question, number: int) -> Sampling:
            sample_seed = int(digest(seed, question.split, question.id, number), 16) % _SEEDS
            return Sampling(self.temperature, self.top_p, sample_seed)

        if not self.temperature:
            drawn = answerer.sample(questions, [[None] for _ in questions])
            return [replies * self.samples for replies in drawn]
        numbers = range(self.samples)
        return answerer.sample(questions, [[sampling(q, n) for n in numbers] for q in questions])

    def _item(
        self, world: QuestionWorld, question: Question, replies: Sequence[Reply], labels: Labels
    ) -> Item:
        """Returns the item: its score is the samples' mean, and its verdict that of the vote."""
        grades = [grade_reply(world, question, reply, self.tolerance) for reply in replies]
        if any(grade.error is not None and grade.prediction is None for grade in grades):
            raise UserError(f"{world.title} grades a reply with no `prediction` to vote with.")
        voters = majority([grade.prediction for grade in grades], self.vote_digits)
        winner = next(iter(voters), 0)
        samples = [
            {"output": reply.text, "verdict": grade.verdict, "error": grade.error}
            | {"in_majority": number in voters}
            for number, (reply, grade) in enumerate(zip(replies, grades, strict=True))
        ]
        return Item(
            id=question.id,
            split=question.split,
            prompt=replies[winner].prompt,
            gold=world.solve(question),
            output=replies[winner].text,
            verdict=grades[winner].verdict,
            score=sum(grade.verdict == CORRECT for grade in grades) / len(grades),
            error=grades[winner].error,
            labels=labels,
            data=question_data(world, question)
            | {"prediction": grades[winner].prediction, "samples": samples},
        )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        grouped = defaultdict(list)
        for unit in in_question_order(units):
            control, split, _ = unit.split("/")
            grouped[control, split].append(units[unit])
        metrics = [
            replace(metric, labels=_labels(control))
            for control in sorted({control for control, _ in grouped})
            for split in self.tested_splits(world)
            if (control, split) in grouped
            for metric in self._metrics(split, grouped[control, split])
        ]
        return Report(metrics, {"pass at k": _figure(metrics)} if self.samples > 1 else {})

    def _metrics(self, split: str, outcomes: Sequence[Json]) -> list[Metric]:
        errors = [error for outcome in outcomes for error in outcome["errors"]]
        mean, *passes = (
            pass_metric(name, split, errors, len(outcomes), self.tolerance)
            for name, k in ATTEMPTS.items()
            if k <= self.samples
        )
        hits = curves.hits(outcomes, self.tolerance)
        vote = statistics.proportion(VOTE, split, hits, len(outcomes))
        return [mean, replace(vote, errors=tuple(o["error"] for o in outcomes)), *passes]


def _labels(control: str) -> Labels:
    return {"control": control} if control else {}


def _figure(metrics: Sequence[Metric]) -> Figure:
    by_split = defaultdict(list)
    for metric in metrics:
        if metric.name in ATTEMPTS and not metric.labels:
            by_split[metric.split].append(metric)
    return {
        "title": "pass@k against k",
        "caption": "At the tolerance with which the run was launched.",
        "x_title": "k",
        "y_title": "pass@k",
        "y_percent": True,
        "series": [
            statistics.series(split, (ATTEMPTS[metric.name] for metric in points), points)
            for split, points in by_split.items()
        ],
    }
