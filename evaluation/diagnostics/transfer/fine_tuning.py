"""The shared parts of the diagnostics that fine-tune a model on new tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from evaluation.asking import reader_of
from evaluation.kinds import ORACLE, Diagnostic, Subject, require
from evaluation.protocols import Array, LearnsTasks, Task
from simulators.kinds import Ability, advanced
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.worlds import World

W = TypeVar("W", bound=World)


class FineTuning(Diagnostic):
    """The base class of diagnostics that fine-tune copies of the model, with a new output head."""

    needs = frozenset({Ability.SEQUENCES, Ability.LEARNING})

    steps: int = advanced(100, ge=1, le=1_000_000)
    """The number of optimiser steps in each fine-tune."""
    batch_size: int = advanced(128, ge=1, le=4096)
    """The maximum number of sequences in one step."""
    learning_rate: float = advanced(6e-4, gt=0, le=10)
    """The constant learning rate of AdamW."""

    def task(
        self, training_data: LabelledPrefixes, classes: int, seed: int, checks: int = 1
    ) -> Task:
        return Task(
            training_data, classes, self.steps, self.batch_size, self.learning_rate, seed, checks
        )

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE,)


class ConstantLearner:
    """Ignores its input, and predicts the mean or the class frequencies of the training labels."""

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        labels = task.training_data.labels
        prediction = (
            np.stack([(labels == label).mean(axis=0) for label in range(task.classes)], axis=-1)
            if task.classes
            else labels.mean(axis=0)
        )
        sizes = [sum(map(len, prefixes.lengths)) for prefixes in asked]
        return [
            task.reduce_predictions(
                np.broadcast_to(prediction, (size, *prediction.shape)) for size in sizes
            )
        ] * task.checks


def learn(
    subject: Subject, world: World, task: Task, asked: Sequence[PrefixSet]
) -> list[list[Array]]:
    """Fine-tunes a copy of the model on the task, and returns what `LearnsTasks.learn` returns."""
    model = subject.model
    learner = model if isinstance(model, LearnsTasks) else reader_of(model, world)
    return require(learner, LearnsTasks).learn(task, asked)


@dataclass(frozen=True)
class BiasProbe(Generic[W]):
    """The settings that the discrete and the continuous form of `inductive_bias` share."""

    world: W
    tuning: FineTuning
    splits: tuple[str, ...]
    n: int
    tasks: int
    examples: int
