"""Training a small network from random weights on a world's sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from evaluation.kinds import Method, Subject, require
from evaluation.methods.training import MAX_TOKENS, Training
from evaluation.protocols import TrainingJob, Workspace
from evaluation.training_sets import TrainingSet, spooled_sequences, streamed_sequences
from simulators.kinds import Ability, UserError, advanced
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import SequenceWorld, World

MAX_UNSTREAMED = 2_000_000
"""Worldlab 0.1 accepted this many sequences, up to MAX_TOKENS. Such sets keep their order."""


class Pretrain(Training):
    """Trains all weights to predict the next token or position, keeping the lowest `dev` loss."""

    kind: Literal["pretrain"] = "pretrain"
    title = "Pretrain"
    needs = frozenset({Ability.SEQUENCES, Ability.PRETRAINING})

    steps: int = Field(1000, ge=1, le=10_000_000)
    """Optimiser steps."""
    learning_rate: float = advanced(2e-3, gt=0, le=1e6)
    """Peak rate, reached after 3% of the steps; it falls to zero over the last 60%."""
    batch_size: int = advanced(32, ge=1, le=4096)
    """Sequences in a step."""
    samples: int = advanced(20_000, ge=1, le=1_000_000_000)
    """Training sequences. All seeds get the same ones in different orders, except for levers.
    Above 2 million sequences or 50 million tokens, they are generated during training."""
    dev_items: int = advanced(500, ge=1, le=10_000)
    """Sequences of the `dev` split on which checkpoints are compared, by loss."""
    noise: float = advanced(0.0, ge=0, le=100)
    """For trajectories: the standard deviation of noise added to the input coordinates."""
    optimiser: Literal["adamw", "muon"] = advanced("adamw")
    """`muon` updates the hidden matrices with Muon and the other weights with AdamW, at one rate.
    It usually reaches a loss in fewer steps."""

    def label(self) -> str:
        return super().label() + f" with noise {self.noise:g}" * bool(self.noise)

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        super().check(world, earlier)
        if self.noise and not isinstance(world, TrajectoryWorld):
            raise UserError("noise: it applies only to trajectories")

    def streams(self, world: SequenceWorld) -> bool:
        return self.samples > min(MAX_UNSTREAMED, MAX_TOKENS // world.training_length())

    def training_items_used(self) -> int:
        """A set that is certainly streamed takes nothing from `train`, but counts as one item.

        A later run then need not skip it, and still gets other parts if it streams too.
        """
        return self.samples if self.samples <= MAX_UNSTREAMED else 1

    def training_set(self, world: World, seed: int, items_seen: int) -> TrainingSet | None:
        if not (training_set := super().training_set(world, seed, items_seen)):
            return None
        indices = range(items_seen, items_seen + self.samples)
        return replace(training_set, indices=indices, is_streamed=self.streams(training_set.world))

    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        world, split = require(world, SequenceWorld), world.training_split(seed)
        indices = range(subject.items_seen, subject.items_seen + self.samples)
        examples = (
            streamed_sequences(world, split, indices)
            if self.streams(world)
            else spooled_sequences(world, split, indices, workspace.heartbeat)
        )
        job = self.plain_job(examples, world.sequences("dev", self.dev_items), seed)
        return replace(job, noise=self.noise, optimiser=self.optimiser)
