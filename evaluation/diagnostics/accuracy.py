from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from evaluation import statistics
from evaluation.asking import grade_reply
from evaluation.kinds import Diagnostic, Subject, require
from evaluation.protocols import Answerer, Reply
from evaluation.results import Finding, Item, Measure, Metric, Report
from simulators.kinds import Ability, Several, UserError, advanced, digest
from simulators.worlds import CORRECT, Grade, Json, Question, QuestionWorld, World

DEFAULT_TOLERANCE = 0.05
_RECHECK = "recheck"

SplitName = Annotated[str, Field(max_length=40), BeforeValidator(lambda name: str(name).lower())]


class Accuracy(Diagnostic):
    """Asks questions, and counts the answers that lie within the tolerance of the truth."""

    kind: Literal["accuracy"] = "accuracy"
    title = "Accuracy"
    needs = frozenset({Ability.QUESTIONS, Ability.ANSWERS})
    measures: ClassVar[Mapping[str, Measure]] = {
        "accuracy": Measure("Accuracy", proportion=True),
        "position_mae": Measure("Position MAE", higher_is_better=False),
        "velocity_mae": Measure("Velocity MAE", higher_is_better=False),
    }

    n: int = Field(50, ge=1, le=10_000)
    """Items in each split. Every run meets the same ones; a smaller n takes the first."""
    splits: Several[SplitName] = Field((), max_length=20, examples=["id, ood_mag"])
    """Splits to test on. By default `id` and every OOD split; `dev` is for trying things out."""
    tolerance: float = advanced(DEFAULT_TOLERANCE, ge=0, le=100)
    """Greatest |answer − truth| / (1 + |truth|) that counts as correct; 0.01 is strict."""
    recheck: int = advanced(16, ge=0, le=1000)
    """In half precision, items to ask again in another batch, for `batch_disagreement`."""

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.splits)) or require(world, QuestionWorld).test_splits()

    def check(self, world: World) -> None:
        known = (*require(world, QuestionWorld).test_splits(), "dev", "train")
        for split in self.splits:
            if split not in known:
                raise UserError(f"splits: no split {split!r} here; choose from {', '.join(known)}")

    def units(self, world: World, subject: Subject) -> list[str]:
        units = [f"{split}/{i}" for split in self.tested_splits(world) for i in range(self.n)]
        sensitive = require(subject.answerer, Answerer).batch_sensitive
        return [*units, _RECHECK] if sensitive and self.recheck else units

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[Finding]:
        source, answerer = require(world, QuestionWorld), require(subject.answerer, Answerer)
        pending = [unit for unit in units if unit != _RECHECK]
        for start in range(0, len(pending), answerer.batch_size):
            batch = pending[start : start + answerer.batch_size]
            questions = [_question(source, unit) for unit in batch]
            finding = Finding({}, [])
            for unit, question, reply in zip(
                batch, questions, answerer.answer(questions), strict=True
            ):
                grade = grade_reply(source, question, reply, self.tolerance)
                finding.units[unit] = _outcome(grade) | {"text": digest(reply.text)}
                finding.items.append(_item(source, question, reply, grade))
            yield finding
        if _RECHECK in units:
            yield Finding({_RECHECK: self._ask_again(source, answerer)}, [])

    def _ask_again(self, world: QuestionWorld, answerer: Answerer) -> dict[str, str]:
        """Digests of the first replies, asked in two batches smaller than the first time."""
        units = [f"{self.tested_splits(world)[0]}/{i}" for i in range(min(self.recheck, self.n))]
        return {
            unit: digest(reply.text)
            for half in (units[::2], units[1::2])
            for unit, reply in zip(
                half, answerer.answer([_question(world, unit) for unit in half]), strict=True
            )
        }

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        by_split = defaultdict(list)
        for unit, outcome in units.items():
            if unit != _RECHECK:
                by_split[unit.partition("/")[0]].append(outcome)
        metrics = [
            metric
            for split in self.tested_splits(world)
            if split in by_split
            for metric in self._metrics(require(world, QuestionWorld), split, by_split[split])
        ]
        if again := units.get(_RECHECK):
            changed = sum(units[unit]["text"] != text for unit, text in again.items())
            split = self.tested_splits(world)[0]
            metrics.append(statistics.proportion("batch_disagreement", split, changed, len(again)))
        return Report(metrics)

    def _metrics(self, world: QuestionWorld, split: str, outcomes: Sequence[Json]) -> list[Metric]:
        errors = [outcome["error"] for outcome in outcomes]
        hits = sum(error is not None and error <= self.tolerance for error in errors)
        return [statistics.proportion("accuracy", split, hits, len(outcomes))] + [
            statistics.mean(
                name,
                split,
                [outcome[name] for outcome in outcomes if name in outcome],
                if_empty="no readable answer gives a state",
            )
            for name in world.measures
        ]

    def controls(self, world: World) -> list[Metric]:
        source = require(world, QuestionWorld)
        return [
            replace(metric, labels={"control": control})
            for split in self.tested_splits(world)
            for control, outcomes in _control_outcomes(source, split, self.n).items()
            for metric in self._metrics(source, split, outcomes)
        ]


def _question(world: QuestionWorld, unit: str) -> Question:
    split, _, index = unit.partition("/")
    return world.question(split, int(index))


def _outcome(grade: Grade) -> dict[str, Json]:
    return {"error": grade.error, **grade.measures}


def _item(world: QuestionWorld, question: Question, reply: Reply, grade: Grade) -> Item:
    return Item(
        id=question.id,
        split=question.split,
        prompt=reply.prompt,
        gold=world.solve(question),
        output=reply.text,
        verdict=grade.verdict,
        score=float(grade.verdict == CORRECT),
        error=grade.error,
        data={"given": question.given, "prediction": grade.prediction, **reply.data},
    )


@lru_cache(maxsize=64)
def _control_outcomes(world: QuestionWorld, split: str, n: int) -> dict[str, list[Json]]:
    outcomes = defaultdict(list)
    for question in world.questions(split, n):
        answers = {"oracle": world.solve(question)}
        answers |= {name: world.guess(name, question) for name in world.baselines}
        for control, answer in answers.items():
            # Only the error is read, and an endless tolerance spares the search for a verdict.
            grade = world.grade(question, world.write(answer, exact=True), float("inf"))
            outcomes[control].append(_outcome(grade))
    return outcomes
