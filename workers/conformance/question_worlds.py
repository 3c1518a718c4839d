"""Checks that a world's questions are repeatable, held out from training, and can be answered."""

from functools import partial

import numpy as np

from evaluation.diagnostics.questions.accuracy import Accuracy
from simulators import answers
from simulators.kinds import UserError
from simulators.worlds import CORRECT, Question, QuestionWorld
from workers.conformance.trials import Check, oracle_score

_TRAIN_QUESTIONS, _ID_QUESTIONS, _SHIFTED_QUESTIONS = 2000, 200, 20
_GRADED = 20
_TOLERANCE = 0.01
_CHANCE_OVERLAP = 2
"""So many test questions may be in `train` by chance, even among a million possible ones."""


def stages(world: QuestionWorld) -> list[list[Check]]:
    return [
        [partial(_check_repeats, world)],
        [partial(_check_held_out, world), partial(_check_oracle, world)],
    ]


def _check_repeats(world: QuestionWorld) -> None:
    for split in (*world.test_splits(), "dev", "train"):
        questions = world.questions(split, 6)
        if questions[:3] != world.questions(split, 3):
            raise UserError(f"The questions of `{split}` change when they are drawn again.")
        if len({question.id for question in questions}) < len(questions):
            raise UserError(f"Two of the first questions of `{split}` have the same id.")
        if type(world).question is QuestionWorld.question:
            continue
        for seed in range(_GRADED):  # past the lab's cache, which would hide a difference
            first, second = (world.question(np.random.default_rng(seed), split) for _ in range(2))
            if first[0] != second[0] or answers.as_gold(first[1]) != answers.as_gold(second[1]):
                raise UserError(
                    f"question(rng, {split!r}) is not deterministic: with equal generators it "
                    f"returned {first!r:.120} and {second!r:.120}. Draw all randomness from `rng`."
                )


def _test_questions(world: QuestionWorld, split: str) -> list[Question]:
    return world.questions(split, _ID_QUESTIONS if split == "id" else _SHIFTED_QUESTIONS)


def _check_held_out(world: QuestionWorld) -> str | None:
    if world.repeats_are_trials:
        return None
    train = {question.prompt for question in world.questions("train", _TRAIN_QUESTIONS)}
    remark = None
    for split in world.test_splits():
        tests = _test_questions(world, split)
        if not (seen := [question for question in tests if question.prompt in train]):
            continue
        remark = (
            f"Test questions are also in `train`: {len(seen)} of the first {len(tests)} of "
            f"`{split}` are among its first {_TRAIN_QUESTIONS:,}, such as {seen[0].prompt!r:.120}. "
            "Use `split` to keep them apart, for example by drawing until a sum is divisible by 10 "
            "just for the test splits."
        )
        if len(seen) > _CHANCE_OVERLAP:
            raise UserError(remark)
    return remark


def _check_oracle(world: QuestionWorld) -> None:
    for split in world.test_splits():
        for question in world.questions(split, _GRADED):
            reply = world.write(world.solve(question))
            if (verdict := world.grade(question, reply, _TOLERANCE).verdict) != CORRECT:
                raise UserError(
                    f"The oracle does not score perfectly: its reply {reply!r:.80} to "
                    f"{question.prompt!r:.120} is graded as {verdict}. Make the gold a number, a "
                    "list of numbers or a short text on one line, and let any `grade` of your own "
                    "accept it."
                )
    if world.repeats_are_trials:  # the outcome is random, so not even the oracle always knows it
        return
    for split, share in oracle_score(Accuracy(n=_GRADED), world, "accuracy").items():
        if share != 1:
            raise UserError(
                f"The oracle does not score perfectly: its accuracy on `{split}` is {share}. Make "
                "the gold a text that stands on its own as a reply, without tags such as <think>."
            )
    golds: dict[str, object] = {}
    for question in _test_questions(world, "id"):
        if (earlier := golds.setdefault(question.prompt, gold := world.solve(question))) != gold:
            raise UserError(
                f"No model can score perfectly: {question.prompt!r:.120} has the gold "
                f"{earlier!r:.60} and also {gold!r:.60}. Put all that decides the answer into the "
                "prompt, and round a number before you compute with it."
            )
