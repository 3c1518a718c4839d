"""Training a small network from random weights on a world's sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from evaluation.kinds import Method, Subject, require
from evaluation.methods.training import MAX_SAMPLES, Training
from evaluation.protocols import TrainingJob, Workspace
from simulators.kinds import Ability, UserError, advanced
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import SequenceWorld, World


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
    samples: int = advanced(20_000, ge=1, le=10 * MAX_SAMPLES)
    """Training sequences. All seeds get the same ones in different orders, except for levers."""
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

    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        sequences = self.fresh_sequences(subject, require(world, SequenceWorld), seed)
        return replace(self.plain_job(*sequences, seed), noise=self.noise, optimiser=self.optimiser)
