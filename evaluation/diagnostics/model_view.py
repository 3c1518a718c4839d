"""The three methods through which a plugin's diagnostic sees a model, the oracle or a baseline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from evaluation.activations import HasActivations
from evaluation.asking import PromptedAnswerer, final_text, reader_of
from evaluation.kinds import Subject
from evaluation.protocols import Array, Prompt, ReadsTokensAsText, Reply, SequenceModel, TextModel
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Question, World

T = TypeVar("T")

_REPLY_TOKENS = 256
"""The token limit of the reply to a prompt that is not one of the world's questions."""


class ModelView:
    """The model as a plugin's diagnostic sees it.

    Each method takes a list, and returns its results in the same order. It raises UserError if the
    model cannot do what is asked.
    """

    def __init__(self, subject: Subject, world: World) -> None:
        self._subject, self._world = subject, world
        self._reader: object = None
        self.failure: Exception | None = None
        """The last exception from the model. It stops the run even if the diagnostic catches it."""

    def next_token_probabilities(self, prefixes: Sequence[Sequence[int]]) -> Array:
        """Returns the next-token distribution after each prefix, as `[prefix, token]`."""
        method, world = "next_token_probabilities", self._world
        if not isinstance(world, TokenWorld):
            raise UserError(f"model.{method} needs a world of tokens, and {world.title} is none")
        sequences = _token_sequences(method, prefixes, world)
        if not isinstance(model := self._sequence_reader(), SequenceModel):
            raise UserError(f"model.{method} needs a model that predicts a world's tokens")
        with self._running_model():
            rows = [
                np.array(model.follow(batch).probabilities, float)
                for batch in self._batches(sequences, model.batch_size)
            ]
        return np.concatenate(rows)

    def answer(self, prompts: Sequence[str | Question]) -> list[str]:
        """Returns the reply to each prompt, without any reasoning.

        A prompt is a text, or a question from `world.question_at`. The oracle and the baselines can
        answer only the latter.
        """
        prompts = _checked_list("answer", prompts, "prompts")
        if invalid := [prompt for prompt in prompts if not isinstance(prompt, str | Question)]:
            raise UserError(f"model.answer takes texts or questions, not {invalid[0]!r:.60}")
        questions = [prompt for prompt in prompts if isinstance(prompt, Question)]
        texts = [prompt for prompt in prompts if isinstance(prompt, str)]
        question_replies, text_replies = iter(self._ask(questions)), iter(self._generate(texts))
        replies = [next(text_replies if isinstance(p, str) else question_replies) for p in prompts]
        return [final_text(reply) if reply.answer is None else reply.answer for reply in replies]

    def activations(self, prefixes: Sequence[Any]) -> Array:
        """Returns each layer's output at the end of each prefix, as `[layer, prefix, feature]`.

        A prefix is a list of tokens, the start of a trajectory, or a text for a language model.
        """
        prefixes = _checked_list("activations", prefixes, "prefixes")
        is_text = all(isinstance(prefix, str) for prefix in prefixes)
        model = self._subject.model if is_text else self._sequence_reader()
        if not isinstance(model, HasActivations):
            raise UserError("model.activations needs a model whose activations can be read")
        if is_text != isinstance(model, TextModel):
            wanted = "sequences of the world" if is_text else "texts"
            raise UserError(f"model.activations takes {wanted} for this model")
        if isinstance(self._world, TokenWorld) and not is_text:
            prefixes = _token_sequences("activations", prefixes, self._world)
        with self._running_model():
            return np.asarray(model.activations(PrefixSet.whole(prefixes)))

    def _sequence_reader(self) -> object:
        """Returns the model in the form that reads the world's sequences, and caches that form."""
        model = self._subject.model
        if self._reader is None:
            reads_tokens = isinstance(model, SequenceModel | ReadsTokensAsText)
            with self._running_model():
                self._reader = reader_of(model, self._world) if reads_tokens else model
        return self._reader

    def _ask(self, questions: Sequence[Question]) -> list[Reply]:
        if not questions:
            return []
        if not (answerer := self._subject.answerer):
            raise UserError("model.answer needs a model that answers questions")
        with self._running_model():
            batches = self._batches(questions, answerer.batch_size)
            return [reply for batch in batches for reply in answerer.answer(batch)]

    def _generate(self, texts: Sequence[str]) -> list[Reply]:
        if not texts:
            return []
        model, answerer = self._subject.model, self._subject.answerer
        if not isinstance(model, TextModel):
            raise UserError(
                "model.answer needs a language model for a plain text. To ask any model, pass "
                "it the question that world.question_at(split, index) returns"
            )
        shots = answerer.shots if isinstance(answerer, PromptedAnswerer) else ()
        prompts = [Prompt(text, _REPLY_TOKENS, shots) for text in texts]
        with self._running_model():
            batches = self._batches(prompts, model.batch_size)
            return [reply for batch in batches for reply in model.generate(batch)]

    def _batches(self, inputs: Sequence[T], size: int) -> Iterator[Sequence[T]]:
        for start in range(0, len(inputs), size):
            self._subject.heartbeat()
            yield inputs[start : start + size]

    @contextmanager
    def _running_model(self) -> Iterator[None]:
        """Records in `failure` any exception that the enclosed call of the model raises."""
        try:
            yield
        except Exception as error:
            self.failure = error
            raise


def _checked_list(method: str, inputs: Any, noun: str) -> list[Any]:
    """Returns the argument of `method` as a list, or raises UserError if it is empty or no list."""
    if isinstance(inputs, str) or not hasattr(inputs, "__iter__") or not (listed := list(inputs)):
        raise UserError(f"model.{method} takes a list of one or more {noun}, not {inputs!r:.60}")
    return listed


def _token_sequences(method: str, prefixes: Any, world: TokenWorld) -> list[TokenSequence]:
    """Returns the prefixes as tuples of token indices, or raises UserError if one is invalid."""
    size, sequences = len(world.vocabulary()), []
    for prefix in _checked_list(method, prefixes, "prefixes"):
        tokens: list[Any] = list(prefix) if hasattr(prefix, "__iter__") else [None]
        if not all(isinstance(token, Integral) and 0 <= int(token) < size for token in tokens):
            raise UserError(
                f"model.{method} takes a list of prefixes, each a list of token indices from 0 to "
                f"{size - 1}, but one is {prefix!r:.60}"
            )
        sequences.append(tuple(map(int, tokens)))
    return sequences
