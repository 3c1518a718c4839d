"""What the diagnostics that teach a model new tasks have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from evaluation.asking import reader_of
from evaluation.diagnostics.probes.probing import W
from evaluation.kinds import Diagnostic, Subject, require
from evaluation.protocols import Array, LearnsTasks, Task
from simulators.kinds import Ability, advanced
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.worlds import World


class FineTuning(Diagnostic):
    needs = frozenset({Ability.SEQUENCES, Ability.LEARNING})

    steps: int = advanced(100, ge=1, le=1_000_000)
    """Optimiser steps of each fine-tune."""
    batch_size: int = advanced(128, ge=1, le=4096)
    """The most sequences in a step."""
    learning_rate: float = advanced(6e-4, gt=0, le=10)
    """The constant rate of AdamW."""

    def task(self, taught: LabelledPrefixes, classes: int, seed: int, checks: int = 1) -> Task:
        return Task(taught, classes, self.steps, self.batch_size, self.learning_rate, seed, checks)


def learn(
    subject: Subject, world: World, task: Task, asked: Sequence[PrefixSet]
) -> list[list[Array]]:
    return require(reader_of(subject.model, world), LearnsTasks).learn(task, asked)


@dataclass(frozen=True)
class BiasProbe(Generic[W]):
    """Base of the two forms of `inductive_bias`."""

    world: W
    tuning: FineTuning
    splits: tuple[str, ...]
    n: int
    tasks: int
    examples: int
