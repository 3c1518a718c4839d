"""The base class of methods that train a model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field, field_validator

from evaluation.asking import reader_of
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.protocols import (
    TRAINING,
    Answerer,
    Files,
    Trainable,
    TrainingJob,
    Workspace,
    snapshot_name,
)
from evaluation.training_sets import TrainingSet
from simulators.kinds import Several, UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import SequenceWorld, World

MAX_SAMPLES = 200_000
MAX_TOKENS = 50_000_000
MAX_EVALUATIONS = 50


def load_trained(model: object, files: Files, name: str) -> Trainable:
    """Returns the model with the trained weights that a run stored under this name."""
    return require(model, Trainable).with_trained(kept_folder(files, name))


class Training(Method):
    """Trains a model on one job, stores the result, and restores it for later runs."""

    trains = True

    steps: int = Field(600, ge=1, le=1_000_000)
    """Optimiser steps."""
    learning_rate: float = advanced(1e-3, gt=0, le=1e6)
    """Peak rate of AdamW, reached after 3% of the steps; it falls to zero over the last 60%."""
    batch_size: int = advanced(8, ge=1, le=1024)
    """Examples in a step."""
    samples: int | None = advanced(None, ge=1, le=MAX_SAMPLES)
    """Distinct training items. By default, enough that none repeats (at most 200,000)."""
    dev_items: int = advanced(32, ge=1, le=2000)
    """Items of the `dev` split on which checkpoints are compared, by loss."""
    dev_checks: int = advanced(4, ge=1, le=1000)
    """Checkpoints to compare, evenly spaced; the last is at the end."""
    micro_batch_size: int | None = advanced(None, ge=1, le=1024)
    """Examples in memory at once; gradients accumulate. It is halved whenever memory runs out."""
    evaluate_at: Several[int] = advanced((), max_length=MAX_EVALUATIONS)
    """Steps whose weights the diagnostics also test, such as `1, 100, 1000`, to draw a curve."""

    @field_validator("evaluate_at")
    @classmethod
    def _in_order(cls, steps: tuple[int, ...]) -> tuple[int, ...]:
        if steps and min(steps) < 1:
            raise ValueError(
                f"steps count from 1, so {min(steps)} is none. Write thousands without a comma"
            )
        return tuple(sorted(set(steps)))

    @property
    def result_folder(self) -> str:
        """The name of the stored folder that holds the trained weights."""
        return "weights"

    def sequence_world(self, world: World) -> SequenceWorld | None:
        """Returns the world if this method trains on its sequences, or None if on its questions."""
        return world if isinstance(world, SequenceWorld) else None

    def streams(self, world: SequenceWorld) -> bool:
        """Returns whether the sequences are generated during training, so that any number fits."""
        return False

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        # This is no validator, because the default of `steps` depends on the model.
        if late := [step for step in self.evaluate_at if step > self.steps]:
            raise UserError(
                f"evaluate_at: step {late[0]} is past the end of the training, as `steps` is "
                f"{self.steps}"
            )
        if (sequence_world := self.sequence_world(world)) and not self.streams(sequence_world):
            max_sequences = MAX_TOKENS // sequence_world.training_length()
            if self.training_items_used() > max_sequences:
                raise UserError(
                    f"samples: training data may hold {MAX_TOKENS:,} tokens, which is "
                    f"{max_sequences:,} of this world's sequences"
                )

    def label(self) -> str:
        is_default = self.samples == type(self).model_fields["samples"].default
        return self.title if is_default else f"{self.title} on {self.samples:,}"

    def training_stages(self) -> dict[str, int]:
        return {TRAINING: self.steps}

    def training_items_used(self) -> int:
        return self.samples or min(self.steps * self.batch_size, MAX_SAMPLES)

    def training_set(self, world: World, seed: int, items_seen: int) -> TrainingSet | None:
        if not isinstance(token_world := self.sequence_world(world), TokenWorld):
            return None
        indices = range(items_seen, items_seen + self.training_items_used())
        draws = self.steps * self.batch_size
        return TrainingSet(token_world, token_world.training_split(seed), indices, draws, seed)

    @abstractmethod
    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        """Returns the examples and hyperparameters with which to train."""

    def fresh_sequences(
        self, subject: Subject, world: SequenceWorld, seed: int
    ) -> tuple[list[Any], list[Any]]:
        """Returns training sequences that no earlier run has used, and the `dev` sequences."""
        train = world.sequences(
            world.training_split(seed), subject.items_seen + self.training_items_used()
        )
        return train[subject.items_seen :], world.sequences("dev", self.dev_items)

    def plain_job(self, examples: Sequence[Any], dev: Sequence[Any], seed: int) -> TrainingJob:
        """Returns a job that trains all weights with this method's settings."""
        return TrainingJob(
            name=TRAINING,
            examples=examples,
            dev_loss=lambda candidate: candidate.loss(dev),
            dev_checks=self.dev_checks,
            weights=None,
            steps=self.steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            seed=seed,
            micro_batch_size=self.micro_batch_size,
        )

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        if not workspace.kept(self.result_folder):
            sequence_world = self.sequence_world(world)
            model = reader_of(subject.model, sequence_world) if sequence_world else subject.model
            job = replace(
                self.job(subject, world, seed, workspace), snapshot_steps=self.evaluate_at
            )
            self.train(model, job, self.result_folder, workspace)

    def train(self, model: object, job: TrainingJob, name: str, workspace: Workspace) -> None:
        """Trains the model, stores the result under `name`, and deletes the job's checkpoint."""
        [trained] = require(model, Trainable).train([job], workspace)
        with workspace.keep(name) as folder:
            trained.save_trained(folder)
        workspace.discard(job.checkpoint)

    def restore(self, model: object, files: Files) -> Trainable:
        return load_trained(model, files, self.result_folder)

    def evaluation_steps(self) -> tuple[int, ...]:
        return self.evaluate_at

    def subject_at(
        self, step: int, before: Subject, world: World, seed: int, files: Files
    ) -> Subject:
        model = load_trained(before.model, files, snapshot_name(step))
        seen = before.items_seen + self.training_items_used()
        subject = replace(before, model=model, items_seen=seen)
        return replace(subject, answerer=self.snapshot_answerer(subject, world, seed, files))

    def snapshot_answerer(
        self, subject: Subject, world: World, seed: int, files: Files
    ) -> Answerer | None:
        """Returns how questions are put to a snapshot. By default, as to the final model."""
        return self.answerer(subject, world, seed, files)
