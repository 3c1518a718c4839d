"""Checks that a world's trajectories are repeatable, and that its oracle predicts them."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from evaluation.diagnostics.physics.next_position import NextPosition
from simulators.kinds import UserError
from simulators.trajectories import Floats, TrajectoryWorld
from workers.conformance.trials import Check, oracle_score

T = TypeVar("T")

_TRAJECTORIES = 20
_ROUNDING = 1e-6
"""The oracle's mean error may be this share of the world's extent."""


def stages(world: TrajectoryWorld) -> list[list[Check]]:
    return [
        [partial(_check_repeats, world)],
        [partial(_check_splits, world), partial(_check_oracle, world)],
    ]


def _check_repeats(world: TrajectoryWorld) -> None:
    states = world.trajectories("train", _TRAJECTORIES).states  # which checks what methods return
    if len(names := world.state_names()) != states.shape[-1]:
        raise UserError(
            f"state_names() has {len(names)} names. Return one for each of the state's "
            f"{states.shape[-1]} components."
        )
    if type(world).step is TrajectoryWorld.step:  # it has a closed form instead
        return
    for seed in range(_TRAJECTORIES):
        start = _twice("start(rng)", world.start, np.random.default_rng(seed))
        for state in states[seed].reshape(-1, *start.shape):
            _twice("step(state)", world.step, state)
            _twice("observe(state)", world.observe, state)


def _twice(name: str, method: Callable[[T], ArrayLike], argument: T) -> Floats:
    """Calls the method with two copies of the argument, and returns the result if they agree."""
    first, second = (np.array(method(deepcopy(argument)), float) for _ in range(2))
    if not np.array_equal(first, second):
        raise UserError(
            f"{name} is not deterministic: for one argument it returned {first.tolist()!r:.80} and "
            f"{second.tolist()!r:.80}. Only `start` may be random, by drawing from `rng`. Put a "
            "value that differs between trajectories into the state."
        )
    return first


def _check_splits(world: TrajectoryWorld) -> None:
    train = world.trajectories("train", _TRAJECTORIES).observed
    if not np.allclose(train[:3], world.trajectories("train", 3).observed):
        raise UserError("The first trajectories of `train` change when more are drawn.")
    if np.array_equal(train, world.trajectories("id", _TRAJECTORIES).observed):
        raise UserError(
            "The test trajectories are those of `train`. Draw the first state from `rng`."
        )


def _check_oracle(world: TrajectoryWorld) -> None:
    error = oracle_score(NextPosition(n=_TRAJECTORIES), world, "position_error")["id"]
    if error is None or error > _ROUNDING * world.extent():
        raise UserError(
            f"The oracle does not score perfectly: its mean error is {error}. Make the next "
            "observation depend on nothing but the present state."
        )
