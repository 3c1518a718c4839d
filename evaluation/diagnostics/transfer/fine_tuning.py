"""What the diagnostics that teach a model new tasks have in common."""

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
    needs = frozenset({Ability.SEQUENCES, Ability.LEARNING})

    steps: int = advanced(100, ge=1, le=1_000_000)
    """Optimiser steps of each fine-tune."""
    batch_size: int = advanced(128, ge=1, le=4096)
    """The most sequences in a step."""
    learning_rate: float = advanced(6e-4, gt=0, le=10)
    """The constant rate of AdamW."""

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
        usual = (
            np.stack([(labels == label).mean(axis=0) for label in range(task.classes)], axis=-1)
            if task.classes
            else labels.mean(axis=0)
        )
        sizes = [sum(map(len, prefixes.lengths)) for prefixes in asked]
        return [
            task.reduce_predictions(np.broadcast_to(usual, (size, *usual.shape)) for size in sizes)
        ] * task.checks


def learn(
    subject: Subject, world: World, task: Task, asked: Sequence[PrefixSet]
) -> list[list[Array]]:
    model = subject.model
    learner = model if isinstance(model, LearnsTasks) else reader_of(model, world)
    return require(learner, LearnsTasks).learn(task, asked)


@dataclass(frozen=True)
class BiasProbe(Generic[W]):
    """Base of the two forms of `inductive_bias`."""

    world: W
    tuning: FineTuning
    splits: tuple[str, ...]
    n: int
    tasks: int
    examples: int
