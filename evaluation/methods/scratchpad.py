"""Fine-tuning on worked solutions: unit conversions, acceleration and state updates."""

from collections.abc import Sequence
from typing import Literal

from evaluation.asking import PromptedAnswerer
from evaluation.kinds import Method, Subject, require
from evaluation.methods.lora import ChoosesWeights
from evaluation.protocols import Example, Files, TextModel
from simulators.extras import ShowsWorking, WorksInColumns
from simulators.kinds import Ability, UserError
from simulators.worlds import Question, QuestionWorld, World


class Scratchpad(ChoosesWeights):
    """Trains the model to write out its working before the answer, with no simulator."""

    kind: Literal["scratchpad"] = "scratchpad"
    title = "Scratchpad"
    needs = ChoosesWeights.needs | {Ability.WORKING}

    working: Literal["plain", "columns"] = "plain"
    """`columns` is column arithmetic, lowest digit first, for a network with coupled positions."""

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        super().check(world, earlier)
        if self.working == "columns":
            has_columns = isinstance(world, WorksInColumns)
            reason = require(world, WorksInColumns).columns_refusal() if has_columns else None
            if reason or not has_columns:
                raise UserError(f"working: {reason or 'this world has no working in columns'}")

    def label(self) -> str:
        return super().label() + ", in columns" * (self.working == "columns")

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        if self.working == "columns":
            columns = map(require(world, WorksInColumns).columns, questions)
            return [
                Example(question.prompt, working.text, unscored=working.unscored)
                for question, working in zip(questions, columns, strict=True)
            ]
        worked = require(world, ShowsWorking).worked_answer
        return [Example(question.prompt, worked(question)) for question in questions]

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> PromptedAnswerer:
        working_length = (
            require(world, WorksInColumns).columns_length
            if self.working == "columns"
            else require(world, ShowsWorking).working_length
        )
        return PromptedAnswerer(
            require(subject.model, TextModel),
            require(world, QuestionWorld),
            extra_tokens=working_length,
        )
