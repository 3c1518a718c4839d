"""Putting questions to models, and finding the answer in what they reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evaluation.kinds import require
from evaluation.protocols import (
    Answerer,
    Example,
    Prompt,
    ReadsTokensAsText,
    Reply,
    SequenceModel,
    TextModel,
)
from simulators.reading import without_reasoning
from simulators.token_worlds import TokenWorld
from simulators.worlds import Grade, Json, Question, QuestionWorld, World

STOP_STRINGS = ("\n\n", "\nQuestion:")
"""Where the reply of a model without a chat template ends, because it runs on into a next block."""


class AsksTextModel:
    """Base of the answerers that wrap a text model, and so batch as it does."""

    model: TextModel

    @property
    def batch_size(self) -> int:
        return self.model.batch_size

    @property
    def batch_sensitive(self) -> bool:
        return self.model.batch_sensitive


@dataclass(frozen=True)
class PromptedAnswerer(AsksTextModel):
    model: TextModel
    world: QuestionWorld
    shots: tuple[Example, ...] = ()
    extra_tokens: Callable[[Question], int] = lambda _: 0
    """Tokens to allow for what comes before the answer."""

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        return self.model.generate(
            [
                Prompt(q.prompt, self.world.answer_length(q) + self.extra_tokens(q), self.shots)
                for q in questions
            ]
        )


@dataclass(frozen=True)
class RuleAnswerer:
    """Answers by a formula. It writes text all the same, to be scored like any other model."""

    world: QuestionWorld
    rule: Callable[[Question], Json]
    batch_size = 500
    batch_sensitive = False

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        return [
            Reply("" if answer is None else self.world.write(answer, exact=True), question.prompt)
            for question, answer in zip(questions, map(self.rule, questions), strict=True)
        ]


def plain_answerer(model: object, world: World) -> Answerer | None:
    """Asks the model each question as the world words it."""
    if isinstance(model, Answerer):
        return model
    if isinstance(model, TextModel) and isinstance(world, QuestionWorld):
        return PromptedAnswerer(model, world)
    return None


def sequence_model(model: object, world: TokenWorld) -> SequenceModel:
    """The model as a predictor of this world's tokens."""
    if isinstance(model, ReadsTokensAsText):
        return model.as_sequence_model(world.vocabulary())
    return require(model, SequenceModel)


def reader_of(model: object, world: World) -> object:
    """The model as it reads this world's sequences."""
    return sequence_model(model, world) if isinstance(world, TokenWorld) else model


def solved_examples(world: QuestionWorld, questions: Sequence[Question]) -> list[Example]:
    return [Example(q.prompt, world.write(world.solve(q))) for q in questions]


def before_stop(text: str) -> str:
    """The reply of a model without a chat template, up to the first of `STOP_STRINGS`."""
    for stop in STOP_STRINGS:
        text = text.lstrip().partition(stop)[0]
    return text


def final_text(reply: Reply) -> str:
    """The reply without its reasoning. Reasoning that was never closed leaves nothing."""
    return without_reasoning(reply.text, reply.prompt)


def grade_reply(world: QuestionWorld, question: Question, reply: Reply, tolerance: float) -> Grade:
    if reply.cut_off:
        return Grade("cut_off")
    if reply.failure:
        return Grade(reply.failure)
    if reply.answer is not None:
        return world.grade(question, reply.answer, tolerance)
    if not reply.text.strip():
        return Grade("unanswered")
    return world.grade(question, final_text(reply), tolerance)
