"""The oracle and the baselines of trajectory worlds. They need no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.models.trackers import as_predictions
from evaluation.protocols import Array, Task
from evaluation.regression.state_learners import least_squares
from simulators.prefix_sets import PrefixSet
from simulators.trajectories import COAST, TrajectoryWorld


@dataclass(frozen=True)
class TrajectoryOracle:
    """Knows the true state after each prefix, and the law by which that state changes."""

    world: TrajectoryWorld

    def next_positions(self, prefixes: PrefixSet) -> Array:
        return self.world.next_observations(_true_states(prefixes), _observed(self.world, prefixes))

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """Applies the task's rule to the true states, or else regresses the labels on them."""
        states, examples = [_true_states(prefixes) for prefixes in asked], task.training_data
        if examples.rule:
            labels = as_predictions(task, examples.rule(np.concatenate(states)))
        else:
            regress = task.regressor or least_squares
            labels = regress(
                _true_states(examples.prefixes), examples.labels, np.concatenate(states)
            )
        return [
            task.reduce_predictions(np.split(labels, np.cumsum(list(map(len, states)))[:-1]))
        ] * task.checks


@dataclass(frozen=True)
class Extrapolator:
    """Repeats the last observation (`copy`), or the last change between two (`coast`)."""

    world: TrajectoryWorld
    name: str

    def next_positions(self, prefixes: PrefixSet) -> Array:
        last = _observed(self.world, prefixes)
        if self.name == COAST:
            last = 2 * last - _observed(self.world, prefixes, steps_back=1)
        return last[:, : self.world.observation_size()]


def _true_states(prefixes: PrefixSet) -> Array:
    if prefixes.true_states is None:
        raise TypeError("The oracle needs prefixes that were cut from the world's trajectories.")
    return prefixes.true_states


def _observed(world: TrajectoryWorld, prefixes: PrefixSet, steps_back: int = 0) -> Array:
    """Returns the body's latest observation in each prefix, or one from some steps earlier."""
    return np.concatenate(
        [
            sequence[((np.array(lengths) - 1) // world.stride - steps_back).clip(0) * world.stride]
            for sequence, lengths in zip(prefixes.sequences, prefixes.lengths, strict=True)
        ]
    )
