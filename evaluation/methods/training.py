"""What the methods that train share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import Field

from evaluation.asking import reader_of
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.protocols import TRAINING, Files, Trainable, TrainingJob, Workspace
from evaluation.training_sets import TrainingSet
from simulators.kinds import UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import SequenceWorld, World

MAX_SAMPLES = 200_000
MAX_TOKENS = 50_000_000


def load_trained(model: object, files: Files, name: str) -> Trainable:
    return require(model, Trainable).with_trained(kept_folder(files, name))


class Training(Method):
    trains = True
    keeps: ClassVar[str]
    """Names the folder that holds the result."""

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

    def sequence_world(self, world: World) -> SequenceWorld | None:
        """The world, if this method teaches its sequences and not its questions."""
        return world if isinstance(world, SequenceWorld) else None

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        if tokens := self.sequence_world(world):
            most = MAX_TOKENS // tokens.training_length()
            if self.training_items_used() > most:
                raise UserError(
                    f"samples: training data may hold {MAX_TOKENS:,} tokens, which is "
                    f"{most:,} of this world's sequences"
                )

    def label(self) -> str:
        is_usual = self.samples == type(self).model_fields["samples"].default
        return self.title if is_usual else f"{self.title} on {self.samples:,}"

    def training_stages(self) -> dict[str, int]:
        return {TRAINING: self.steps}

    def training_items_used(self) -> int:
        return self.samples or min(self.steps * self.batch_size, MAX_SAMPLES)

    def training_set(self, world: World, seed: int, items_seen: int) -> TrainingSet | None:
        if not isinstance(tokens := self.sequence_world(world), TokenWorld):
            return None
        indices = range(items_seen, items_seen + self.training_items_used())
        draws = self.steps * self.batch_size
        return TrainingSet(tokens, tokens.training_split(seed), indices, draws, seed)

    @abstractmethod
    def job(
        self, subject: Subject, world: World, seed: int, workspace: Workspace
    ) -> TrainingJob: ...

    def fresh_sequences(
        self, subject: Subject, world: SequenceWorld, seed: int
    ) -> tuple[list[Any], list[Any]]:
        """Of `train`, after those that earlier runs used; and of `dev`."""
        train = world.sequences(
            world.training_split(seed), subject.items_seen + self.training_items_used()
        )
        return train[subject.items_seen :], world.sequences("dev", self.dev_items)

    def plain_job(self, examples: Sequence[Any], dev: Sequence[Any], seed: int) -> TrainingJob:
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
        if not workspace.kept(self.keeps):
            tokens = self.sequence_world(world)
            model = reader_of(subject.model, tokens) if tokens else subject.model
            self.train(model, self.job(subject, world, seed, workspace), self.keeps, workspace)

    def train(self, model: object, job: TrainingJob, name: str, workspace: Workspace) -> None:
        [trained] = require(model, Trainable).train([job], workspace)
        with workspace.keep(name) as folder:
            trained.save_trained(folder)
        workspace.discard(job.checkpoint)

    def restore(self, model: object, files: Files) -> Trainable:
        return load_trained(model, files, self.keeps)
