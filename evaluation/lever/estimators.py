"""Gets the probability of tipping left from any model, by token probabilities or written text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evaluation.asking import PromptedAnswerer, RuleAnswerer, final_text
from evaluation.kinds import Subject, require
from evaluation.protocols import (
    Array,
    Example,
    Prompt,
    Reply,
    SequenceModel,
    TextModel,
    TrainableModel,
)
from simulators.lever.world import LEFT, RIGHT, Lever, LikelierSide, likelier_side
from simulators.reading import Unreadable, as_vector, final_json
from simulators.worlds import Question

DESCRIPTION = (
    "Each row describes objects on a lever: their masses, their distances from the fulcrum and "
    "their sides, L or R. `balance` is the side to which the lever tips."
)
INPUTS_PER_PROMPT = 10
"""The number of inputs in one prompt that asks for written probabilities."""

_REPLY_TOKENS = 1000


@dataclass(frozen=True)
class Estimates:
    """A model's probabilities of tipping left for a batch of inputs."""

    probabilities: Array
    """One for each input. It is NaN where the model gave no usable answer."""
    details: Sequence[dict[str, str]] = field(default_factory=list)
    """What each input's item also shows, such as the model's reply. The list may be empty."""


@dataclass(frozen=True)
class Estimator:
    """Maps lever inputs, as `[input, variable]`, to estimates. It can also answer questions."""

    estimate: Callable[[Array], Estimates]
    batch_size: int = 10_000
    batch_sensitive = False

    @classmethod
    def of(cls, probabilities: Callable[[Array], Array], batch_size: int = 10_000) -> Self:
        """Wraps a function that returns only probabilities."""
        return cls(lambda inputs: Estimates(probabilities(inputs)), batch_size=batch_size)

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        """Answers with the likelier side. A tie is broken by a coin toss seeded by the question."""
        probabilities = self.estimate(
            np.concatenate([q.given["inputs"] for q in questions])
        ).probabilities
        return [
            Reply("" if np.isnan(left) else likelier_side(left, question), question.prompt)
            for question, left in zip(questions, probabilities, strict=True)
        ]


def constant(probability: float) -> Estimator:
    return Estimator.of(lambda inputs: np.full(len(inputs), probability))


def estimator(subject: Subject, world: Lever) -> Estimator:
    """Returns the estimator that suits the subject's model and method."""
    answerer, model = subject.answerer, subject.model
    if isinstance(answerer, Estimator):
        return answerer
    if isinstance(answerer, RuleAnswerer):
        return Estimator.of(require(answerer.rule, LikelierSide).probabilities)
    shots = answerer.shots if isinstance(answerer, PromptedAnswerer) else ()
    if isinstance(model, TrainableModel) and not shots:
        return Estimator.of(
            lambda inputs: _from_first_token(model, world, inputs), 4 * model.batch_size
        )
    if isinstance(model, TextModel):
        size = INPUTS_PER_PROMPT * model.batch_size
        return Estimator(
            lambda inputs: _from_written_reply(model, world, shots, inputs), batch_size=size
        )
    network = require(model, SequenceModel)
    return Estimator.of(
        lambda inputs: _left_probability(
            network.follow(world.token_sequences(inputs)).probabilities[:, :2]
        ),
        network.batch_size,
    )


def _left_probability(probabilities: Array) -> Array:
    """Returns the probability of left, renormalised from `[input, (left, right)]`."""
    with np.errstate(invalid="ignore"):
        return np.asarray(probabilities[:, 0] / probabilities.sum(axis=1, dtype=float))


def _from_first_token(model: TrainableModel, world: Lever, inputs: Array) -> Array:
    """Compares the probabilities that the model's reply begins with L and with R."""
    prompts = [
        Prompt(text, 1, opening=side) for text in world.prompts(inputs) for side in (LEFT, RIGHT)
    ]
    return _left_probability(np.reshape(model.opening_probabilities(prompts), (-1, 2)))


def _from_written_reply(
    model: TextModel, world: Lever, shots: Sequence[Example], inputs: Array
) -> Estimates:
    """Asks a language model to write the probabilities as a JSON list, several inputs at a time."""
    texts = world.prompts(inputs)
    groups = [
        texts[start : start + INPUTS_PER_PROMPT]
        for start in range(0, len(texts), INPUTS_PER_PROMPT)
    ]
    observed_lines = ["Observed rows:", *(f"{shot.prompt} {shot.answer}" for shot in shots)] * bool(
        shots
    )
    prompts = [
        Prompt(
            "\n".join(
                [
                    DESCRIPTION,
                    *observed_lines,
                    "New rows:",
                    *(text.removesuffix(", balance:") for text in group),
                    f"For each of the {len(group)} new rows, give the probability that the balance "
                    "is L. End your reply with a JSON list of these numbers, in order.",
                ]
            ),
            _REPLY_TOKENS,
        )
        for group in groups
    ]
    probabilities, details = [], []
    for group, reply in zip(groups, model.generate(prompts), strict=True):
        probabilities += read_probabilities("" if reply.cut_off else final_text(reply), len(group))
        details += [{"whole_prompt": reply.prompt, "reply": reply.text}] * len(group)
    return Estimates(np.array(probabilities), details)


def read_probabilities(text: str, count: int) -> list[float]:
    """Returns the last list in a reply, or NaNs unless it has `count` valid probabilities."""
    try:
        answer = final_json(text, ["probabilities"])
        if isinstance(answer, dict):
            answer = next((v for v in reversed(answer.values()) if isinstance(v, list)), None)
        numbers = as_vector(answer, count)
    except Unreadable:
        return [np.nan] * count
    return numbers if all(0 <= number <= 1 for number in numbers) else [np.nan] * count
