"""Few-shot prompting."""

from random import Random
from typing import Literal

from pydantic import Field

from evaluation.asking import PromptedAnswerer, solved_examples
from evaluation.kinds import Method, Subject, require
from evaluation.protocols import Files, TextModel
from simulators.kinds import Ability
from simulators.worlds import QuestionWorld, World

_POOL = 100_000


class FewShot(Method):
    """Shows solved training items before each question. The run's seed chooses them."""

    kind: Literal["few_shot"] = "few_shot"
    title = "Few-shot"
    needs = frozenset({Ability.QUESTIONS, Ability.TEXT})

    shots: int = Field(4, ge=1, le=1000)
    """How many solved items to show."""

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> PromptedAnswerer:
        source = require(world, QuestionWorld)
        chosen = [
            source.question_at("train", i) for i in Random(seed).sample(range(_POOL), self.shots)
        ]
        return PromptedAnswerer(
            require(subject.model, TextModel), source, tuple(solved_examples(source, chosen))
        )
