"""Asks each question twice, as physics and as bare arithmetic, to tell which a model lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar, Literal

from evaluation import statistics
from evaluation.asking import PromptedAnswerer, grade_reply, question_data
from evaluation.kinds import ORACLE, Method, Subject, require
from evaluation.protocols import Answerer, Reply
from evaluation.results import Figure, Item, Metric, MetricInfo, Report, UnitResult
from evaluation.split_based import SplitDiagnostic, distinct_indices
from simulators.extras import HasArithmetic, MixesWordings
from simulators.kinds import Ability, UserError, advanced
from simulators.worlds import CORRECT, Json, Question, QuestionWorld, World

_BOTH, _PHYSICS, _ARITHMETIC = "arithmetic_fails_too", "only_physics_fails", "only_arithmetic_fails"
_VERDICTS = {
    (True, True): CORRECT,
    (True, False): _ARITHMETIC,
    (False, True): _PHYSICS,
    (False, False): _BOTH,
}
"""An item's verdict, by whether its physics and its arithmetic were answered correctly."""
_ONE_WORDING = "trained or prompted on the physics wording only"


class Arithmetic(SplitDiagnostic):
    """Asks each question again as bare arithmetic, and splits the errors by whether that fails."""

    kind: Literal["arithmetic"] = "arithmetic"
    title = "Physics or arithmetic"
    needs = frozenset({Ability.QUESTIONS, Ability.ARITHMETIC, Ability.ANSWERS})
    uses_seed = False
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The answer is correct both as physics and as bare arithmetic.",
        _BOTH: "The answer is wrong both as physics and as bare arithmetic.",
        _PHYSICS: "The answer is wrong as physics, but correct as bare arithmetic.",
        _ARITHMETIC: "The answer is correct as physics, but wrong as bare arithmetic.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "arithmetic_accuracy": MetricInfo(
            "Accuracy as arithmetic",
            "The share of questions answered correctly when each is asked as a bare calculation",
            best="high",
            proportion=True,
        ),
        "physics_accuracy": MetricInfo(
            "Accuracy as physics",
            "The share of questions answered correctly when each is asked in the words of physics",
            best="high",
            proportion=True,
        ),
        _BOTH: MetricInfo(
            "Errors where the arithmetic fails too",
            "Of the wrong physics answers, the share whose bare calculation the model also gets "
            "wrong",
            proportion=True,
            verdict=_BOTH,
        ),
        _PHYSICS: MetricInfo(
            "Errors where only the physics fails",
            "Of the wrong physics answers, the share whose bare calculation the model gets right",
            proportion=True,
            verdict=_PHYSICS,
        ),
    }

    tolerance: float = advanced(0.05, ge=0, le=100)
    """The largest |answer − truth| / (1 + |truth|) that counts as correct, in both wordings."""

    def check_method(self, method: Method) -> None:
        if method.scaffolded:
            raise UserError(
                f"kind: with {method.title} a harness or a tool does part of the work, so its "
                "errors cannot be split by the question's wording. Use accuracy"
            )

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)

    def units(self, world: World, subject: Subject) -> list[str]:
        """Names each unit `split/index`. A unit holds both wordings of one question."""
        source, units = require(world, QuestionWorld), []
        for split in self.tested_splits(world):
            for index in distinct_indices(source, split, self.n):
                subject.heartbeat()
                units.append(f"{split}/{index}")
        return units

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source, answerer = require(world, QuestionWorld), require(subject.answerer, Answerer)
        one_wording = _saw_only_physics(subject, world)
        for split, group in groupby(units, key=lambda unit: unit.partition("/")[0]):
            pending = list(group)
            for start in range(0, len(pending), answerer.batch_size):
                questions = {
                    unit: source.question_at(split, int(unit.partition("/")[2]))
                    for unit in pending[start : start + answerer.batch_size]
                }
                items = self._ask(source, answerer, questions)
                outcomes: dict[str, Json] = {unit: {} for unit in questions}
                for unit, item in items.items():
                    outcomes[unit] = {"verdict": item.verdict, "one_wording": one_wording}
                    outcomes[unit]["unread"] = item.data["arithmetic_prediction"] is None
                yield UnitResult(outcomes, list(items.values()))

    def _ask(
        self, world: QuestionWorld, answerer: Answerer, questions: Mapping[str, Question]
    ) -> dict[str, Item]:
        """Returns an item for each unit whose question has an arithmetic form."""
        reword = require(world, HasArithmetic).as_arithmetic
        twins = {unit: twin for unit, q in questions.items() if (twin := reword(q)) is not None}
        if not twins:
            return {}
        # Each wording has its own batch, whose prompts then share a prefix.
        replies = answerer.answer([questions[unit] for unit in twins])
        twin_replies = answerer.answer(list(twins.values()))
        return {
            unit: self._item(world, questions[unit], reply, twins[unit], twin_reply)
            for unit, reply, twin_reply in zip(twins, replies, twin_replies, strict=True)
        }

    def _item(
        self,
        world: QuestionWorld,
        question: Question,
        reply: Reply,
        twin: Question,
        twin_reply: Reply,
    ) -> Item:
        """Returns the item. It has no `error`, because its verdict rests on two."""
        physics = grade_reply(world, question, reply, self.tolerance)
        arithmetic = grade_reply(world, twin, twin_reply, self.tolerance)
        verdict = _VERDICTS[physics.verdict == CORRECT, arithmetic.verdict == CORRECT]
        details = {
            "prediction": physics.prediction,
            "physics_verdict": physics.verdict,
            "arithmetic_prompt": twin_reply.prompt,
            "arithmetic_output": twin_reply.text,
            "arithmetic_prediction": arithmetic.prediction,
            "arithmetic_verdict": arithmetic.verdict,
        }
        return Item(
            id=question.id,
            split=question.split,
            prompt=reply.prompt,
            gold=world.solve(question),
            output=reply.text,
            verdict=verdict,
            score=float(verdict == CORRECT),
            data=details | question_data(world, question),
        )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        by_split = defaultdict(list)
        for unit, outcome in units.items():
            by_split[unit.partition("/")[0]].append(outcome)
        metrics = [
            metric
            for split in self.tested_splits(world)
            if split in by_split
            for metric in _metrics(split, list(filter(None, by_split[split])))
        ]
        return Report(metrics, {"errors": self._figure(world, metrics, list(units.values()))})

    def _figure(self, world: World, metrics: Sequence[Metric], outcomes: Sequence[Json]) -> Figure:
        asked = list(filter(None, outcomes))
        sentences = [f"Wrong at the tolerance {self.tolerance:g}, with 95% intervals."]
        if any(outcome["one_wording"] for outcome in asked):
            sentences.append(
                f"This model was {_ONE_WORDING}, so it may fail the arithmetic for its unfamiliar "
                "wording alone. That is no evidence that it cannot calculate."
            )
            if isinstance(world, MixesWordings):
                sentences.append("Set the world's arithmetic_share to train on both wordings.")
        if unread := sum(outcome["unread"] for outcome in asked):
            sentences.append(
                f"Arithmetic replies with no readable answer, which count as failures: {unread:,} "
                f"of {len(asked):,}."
            )
        if skipped := len(outcomes) - len(asked):
            sentences.append(f"Questions left out, as they have no arithmetic form: {skipped:,}.")
        series = []
        for name, title in ((_BOTH, "arithmetic fails too"), (_PHYSICS, "only physics fails")):
            points = [metric for metric in metrics if metric.name == name and metric.n]
            titles = [world.split_title(metric.split) for metric in points]
            series.append(statistics.series(title, titles, points))
            series[-1]["style"] = "points"
        return {
            "title": "Wrong answers: is it the physics or the arithmetic?",
            "caption": " ".join(sentences),
            "y_title": "share of wrong physics answers",
            "y_percent": True,
            "series": series,
        }


def _saw_only_physics(subject: Subject, world: World) -> bool:
    """Returns whether the model had training or shots, and none of them in bare arithmetic."""
    worlds = list(subject.trained_in)
    knows_both = any(isinstance(w, MixesWordings) and w.trains_on_arithmetic() for w in worlds)
    shots = subject.answerer.shots if isinstance(subject.answerer, PromptedAnswerer) else ()
    if shots and isinstance(world, MixesWordings) and world.trains_on_arithmetic():
        knows_both = True
    return bool(worlds or shots) and not knows_both


def _metrics(split: str, outcomes: Sequence[Json]) -> list[Metric]:
    counts = Counter(outcome["verdict"] for outcome in outcomes)
    n, errors = len(outcomes), counts[_BOTH] + counts[_PHYSICS]
    shares = {
        "arithmetic_accuracy": (counts[CORRECT] + counts[_PHYSICS], n),
        "physics_accuracy": (n - errors, n),
        _BOTH: (counts[_BOTH], errors),
        _PHYSICS: (counts[_PHYSICS], errors),
    }

    def note(name: str, total: int) -> str | None:
        if not total:
            return "no wrong answer" if n else "no question has an arithmetic form"
        is_unfair = name != "physics_accuracy" and outcomes[0]["one_wording"]
        return _ONE_WORDING if is_unfair else None

    return [
        replace(statistics.proportion(name, split, hits, total), note=note(name, total))
        for name, (hits, total) in shares.items()
    ]
