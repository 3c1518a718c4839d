"""Fine-tuning on worked solutions: unit conversions, acceleration and state updates."""

from collections.abc import Sequence
from typing import Literal

from evaluation.asking import PromptedAnswerer
from evaluation.kinds import Subject, require
from evaluation.methods.lora import ChoosesWeights
from evaluation.protocols import Example, Files, TextModel
from simulators.extras import ShowsWorking
from simulators.kinds import Ability
from simulators.worlds import Question, QuestionWorld, World


class Scratchpad(ChoosesWeights):
    """Trains the model to write out its working before the answer, with no simulator."""

    kind: Literal["scratchpad"] = "scratchpad"
    title = "Scratchpad"
    needs = ChoosesWeights.needs | {Ability.WORKING}

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        worked = require(world, ShowsWorking).worked_answer
        return [Example(question.prompt, worked(question)) for question in questions]

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> PromptedAnswerer:
        working_length = require(world, ShowsWorking).working_length
        return PromptedAnswerer(
            require(subject.model, TextModel),
            require(world, QuestionWorld),
            extra_tokens=working_length,
        )
