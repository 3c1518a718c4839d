"""Puts a world's questions to models, and grades their replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from evaluation.kinds import require
from evaluation.protocols import (
    Answerer,
    Example,
    FormatsPrompts,
    Prompt,
    ReadsTokensAsText,
    Reply,
    Sampling,
    SequenceModel,
    TextModel,
)
from evaluation.results import SCENE, TASK
from simulators.extras import HasTasks, SharesScenes
from simulators.kinds import UserError
from simulators.reading import without_reasoning
from simulators.token_worlds import TokenWorld
from simulators.worlds import Grade, Json, Question, QuestionWorld, World

STOP_STRINGS = ("\n\n", "\nQuestion:")
"""The reply of a model without a chat template is cut here, before it invents a next question."""


Draws = Sequence[Sequence[Sampling | None]]
"""How to draw each sample of each question. None asks for the greedy reply."""


@runtime_checkable
class Sampler(Protocol):
    def sample(self, questions: Sequence[Question], draws: Draws) -> list[list[Reply]]:
        """Returns each question's replies, one for each of its draws."""


class AsksTextModel:
    """The base class of answerers that wrap a text model and use its batch settings."""

    model: TextModel

    @property
    def batch_size(self) -> int:
        return self.model.batch_size

    @property
    def batch_sensitive(self) -> bool:
        return self.model.batch_sensitive

    def as_read(self, text: str) -> str:
        """Returns a prompt as the model reads it, for an answer that does not come from a reply."""
        return self.model.as_read(text) if isinstance(self.model, FormatsPrompts) else text


@dataclass(frozen=True)
class PromptedAnswerer(AsksTextModel):
    """Answers by prompting a text model with each question, after any few-shot examples."""

    model: TextModel
    world: QuestionWorld
    shots: tuple[Example, ...] = ()
    extra_tokens: Callable[[Question], int] = lambda _: 0
    """Returns how many tokens to allow for working that comes before the answer."""

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        return self.model.generate(list(map(self._prompt, questions)))

    def sample(self, questions: Sequence[Question], draws: Draws) -> list[list[Reply]]:
        prompts = [
            replace(prompt, sampling=sampling)
            for prompt, samplings in zip(map(self._prompt, questions), draws, strict=True)
            for sampling in samplings
        ]
        replies = iter(self.model.generate(prompts))
        return [[next(replies) for _ in samplings] for samplings in draws]

    def _prompt(self, question: Question) -> Prompt:
        length = self.world.answer_length(question) + self.extra_tokens(question)
        return Prompt(question.prompt, length, self.shots)


@dataclass(frozen=True)
class RuleAnswerer:
    """Answers by a formula, and writes the answer as text so that it is scored like any reply."""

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
    """Returns an answerer that asks each question unchanged, or None if the model cannot answer."""
    if isinstance(model, Answerer):
        return model
    if isinstance(model, TextModel) and isinstance(world, QuestionWorld):
        return PromptedAnswerer(model, world)
    return None


def sequence_model(model: object, world: TokenWorld) -> SequenceModel:
    """Returns the model as a predictor of this world's tokens."""
    if isinstance(model, ReadsTokensAsText):
        return model.as_sequence_model(world.vocabulary())
    return require(model, SequenceModel)


def reader_of(model: object, world: World) -> object:
    """Returns the model as a sequence model in a token world, and unchanged in any other."""
    return sequence_model(model, world) if isinstance(world, TokenWorld) else model


def solved_examples(world: QuestionWorld, questions: Sequence[Question]) -> list[Example]:
    """Returns each question's prompt with its correct answer."""
    return [Example(q.prompt, world.write(world.solve(q))) for q in questions]


def task_of(world: QuestionWorld, question: Question) -> str | None:
    """Returns the name of the question's task, or None if the world gives it none."""
    task: object = world.task_of(question) if isinstance(world, HasTasks) else None
    if task is None or (isinstance(task, str) and 0 < len(task) <= 40 and task.isprintable()):
        return task
    raise UserError(
        f"{type(world).__name__}.task_of returned {task!r:.80}, but must return None or a name "
        "of 1 to 40 characters on one line."
    )


def question_data(world: QuestionWorld, question: Question) -> dict[str, Json]:
    """Returns what an item stores about its question: its facts, its scene's key and its task."""
    scene = world.scene_key(question) if isinstance(world, SharesScenes) else None
    keys = {SCENE: scene, TASK: task_of(world, question)}
    return {"given": question.given} | {name: key for name, key in keys.items() if key}


def before_stop(text: str) -> str:
    """Returns the reply of a model without a chat template, up to the first of `STOP_STRINGS`."""
    for stop in STOP_STRINGS:
        text = text.lstrip().partition(stop)[0]
    return text


def final_text(reply: Reply) -> str:
    """Returns the reply without its reasoning. Reasoning that was never closed leaves no text."""
    return without_reasoning(reply.text, reply.prompt)


def grade_reply(world: QuestionWorld, question: Question, reply: Reply, tolerance: float) -> Grade:
    """Grades a reply, using the answer or failure of a tool or scaffold if there is one."""
    if reply.cut_off:
        return Grade("cut_off")
    if reply.failure:
        return Grade(reply.failure)
    if reply.answer is not None:
        return world.grade(question, reply.answer, tolerance)
    if not reply.text.strip():
        return Grade("unanswered")
    return world.grade(question, final_text(reply), tolerance)
