"""Worlds whose states are real numbers, and whose sequences are observations of those states."""

import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simulators.kinds import Ability, UserError
from simulators.prefix_sets import LabelledPrefixes, PrefixSet, TransferTask
from simulators.worlds import SEQUENCES_PER_BLOCK, SequenceWorld, require_split

Floats = NDArray[np.float64]

FIRST_TIME = 2
"""The first time step that is evaluated. An acceleration takes three positions to determine."""
COPY, COAST = "copy", "coast"
EXTRAPOLATORS = {
    COPY: "repeats the last observation",
    COAST: "repeats the change between the last two observations",
}
"""The baselines that predict the next observation of any trajectory world."""

_SHORTEST_TRAJECTORY = FIRST_TIME + 2
_EXTENT_TRAJECTORIES = 200


@dataclass(frozen=True)
class Trajectories:
    """A batch of simulated trajectories, each of which follows one moving body."""

    observed: Floats
    """What a model sees, as `[trajectory, token, column]`. The columns are the observation's
    dimensions followed by the world's `markers`.
    """
    stride: int
    """The number of tokens per time step. The first of them is the moving body's."""
    states: Floats
    """The true states, as `[trajectory, time, component]`. Like `quantities`, they may be read only
    for labels and by oracles.
    """
    quantities: dict[str, Floats]

    @property
    def times(self) -> range:
        return range(FIRST_TIME, self.states.shape[1])

    def every_time(self) -> NDArray[np.int64]:
        """Returns all of `times` for each trajectory, as `[trajectory, time]`."""
        return np.tile(self.times, (len(self.states), 1))

    def select(self, systems: NDArray[np.int64]) -> Self:
        """Returns the trajectories with these indices."""
        return replace(
            self,
            observed=self.observed[systems],
            states=self.states[systems],
            quantities={name: values[systems] for name, values in self.quantities.items()},
        )

    def prefixes(self, times: NDArray[np.int64]) -> PrefixSet:
        """Returns the prefixes that end with the body's position at `times[trajectory, i]`."""
        return PrefixSet(list(self.observed), (self.stride * times + 1).tolist(), self.at(times))

    def prefixes_before(self, times: NDArray[np.int64]) -> PrefixSet:
        """Returns the prefixes that end just before the body's position at these times."""
        return PrefixSet(list(self.observed), (self.stride * times).tolist(), self.at(times - 1))

    def at(self, times: NDArray[np.int64], *quantities: str) -> Floats:
        """Returns the named quantities, or by default the states, as `[prefix, component]`.

        The rows are in the order of `prefixes(times)`.
        """
        values = np.dstack([self.quantities[n] for n in quantities]) if quantities else self.states
        return values[np.arange(len(times))[:, None], times].reshape(times.size, -1)


class TrajectoryWorld(SequenceWorld):
    """A system whose state is an array of numbers, which a model sees only through observations.

    A subclass defines `start`, `step` and `observe`. Worldlab derives the sequences, the oracle,
    the baselines `copy` and `coast`, and probe targets and a transfer task from the state's
    components. A subclass may also override `training_length` and `state_names`.
    """

    offers = frozenset({Ability.TRAJECTORIES, Ability.TRANSFER})
    baselines: ClassVar[Collection[str]] = EXTRAPOLATORS
    markers: ClassVar[int] = 0
    """The number of extra input columns after the observation, with values of about unit size.
    Models read these columns but do not predict them.
    """
    stride: ClassVar[int] = 1
    """The number of tokens per time step."""
    transfer_tasks: ClassVar[Mapping[str, TransferTask]] = {
        "state": TransferTask("State", numeric=True)
    }
    """The task `state` predicts the whole state. Any other task predicts the components whose names
    begin with the task's name.
    """

    def start(self, rng: np.random.Generator) -> ArrayLike:
        """Returns an initial state, an array of any shape. Draw all randomness from `rng`."""
        raise self._missing_method("start(rng)")

    def step(self, state: Floats) -> ArrayLike:
        """Returns the state one time step later. It must depend on nothing but `state`."""
        raise self._missing_method("step(state)")

    def observe(self, state: Floats) -> ArrayLike:
        """Returns what a model sees of a state: a number, or an array of a fixed size."""
        raise self._missing_method("observe(state)")

    def training_length(self) -> int:
        """Returns the number of observations in a sequence."""
        return 32

    def state_names(self) -> tuple[str, ...]:
        """Returns a name for each component of the state, in the order of the flattened array."""
        return tuple(f"state_{index}" for index in range(_sample(self).states.shape[-1]))

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def observation_size(self) -> int:
        """Returns how many numbers a model must predict at each step."""
        return int(_sample(self).observed.shape[-1]) - self.markers

    def extent(self) -> float:
        """Returns a distance from zero within which nearly every observed coordinate lies."""
        return _extent(self)

    def trajectories(self, split: str, count: int) -> Trajectories:
        """Returns the first trajectories of `train`, `dev` or `id`.

        A world with a closed form can override this, `trajectory_blocks` and `next_observations`,
        and then needs no `start`, `step` or `observe`.
        """
        require_split(split, "trajectories")
        return _first_trajectories(self, split, count)

    def trajectory_blocks(self, split: str, count: int) -> Iterator[Trajectories]:
        """Yields the same trajectories in blocks, in constant memory."""
        for start in range(0, count, SEQUENCES_PER_BLOCK):
            yield self._simulate(split, range(start, min(start + SEQUENCES_PER_BLOCK, count)))

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[Floats]]:
        return (list(block.observed) for block in self.trajectory_blocks(split, count))

    def observations_with_states(self, split: str, count: int) -> Iterator[tuple[Floats, Floats]]:
        """Yields each sequence that a model reads, with the states behind it."""
        for block in self.trajectory_blocks(split, count):
            yield from zip(block.observed, block.states, strict=True)

    def next_observations(self, states: Floats, observations: Floats) -> Floats:
        """Returns the oracle's next observation for each row of `states` and `observations`."""
        shape, size = self._first_state("train", 0).shape, self.observation_size()
        following = (self._next_state(state.reshape(shape)) for state in states)
        return np.array([self._observation(state, size) for state in following])

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        is_label = [task == "state" or name.startswith(task) for name in self.state_names()]

        def rule(states: Floats) -> Floats:
            return states[:, is_label]

        trajectories = self.trajectories(split, count)
        times = trajectories.every_time()
        return LabelledPrefixes(
            trajectories.prefixes(times), rule(trajectories.at(times)), rule=rule
        )

    def _simulate(self, split: str, indices: Iterable[int]) -> Trajectories:
        if (length := self.training_length()) < _SHORTEST_TRAJECTORY:
            raise self._bad_result(
                "training_length()", f"{length}", f"at least {_SHORTEST_TRAJECTORY}"
            )
        reference = self._first_state("train", 0)
        size = self._observation(reference).size
        states, observed = [], []
        for index in indices:
            path = [self._first_state(split, index, reference.shape)]
            while len(path) < length:
                path.append(self._next_state(path[-1]))
            states.append(np.reshape(path, (length, -1)))
            observed.append(np.array([self._observation(state, size) for state in path]))
        return Trajectories(np.array(observed), 1, np.array(states), {})

    def _first_state(self, split: str, index: int, shape: Sequence[int] | None = None) -> Floats:
        """Returns an initial state, seeded per trajectory so that the set size has no effect."""
        rng = np.random.default_rng([zlib.crc32(split.encode()), index])
        return self._checked("start(rng)", self.start(rng), shape)

    def _next_state(self, state: Floats) -> Floats:
        # The subclass's methods get copies, so that they may change their argument in place.
        return self._checked("step(state)", self.step(state.copy()), state.shape)

    def _observation(self, state: Floats, size: int | None = None) -> Floats:
        observation = self._checked("observe(state)", self.observe(state.copy())).ravel()
        if size not in (None, observation.size):
            raise self._bad_result(
                "observe(state)", f"{observation.size} numbers", f"{size} every time"
            )
        return observation

    def _checked(self, method: str, value: Any, shape: Sequence[int] | None = None) -> Floats:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError):
            array = np.array(None)
        if array.dtype.kind not in "biuf" or not array.size:
            raise self._bad_result(method, f"{value!r:.80}", "a real number or an array of them")
        if shape is not None and array.shape != shape:
            wanted = f"the shape {shape} every time"
            raise self._bad_result(method, f"an array of shape {array.shape}", wanted)
        if not np.isfinite(array).all():
            raise self._bad_result(method, f"{value!r:.80}", "finite numbers")
        return array.astype(float)

    def _missing_method(self, method: str) -> UserError:
        return UserError(f"{type(self).__name__} must define {method}.")

    def _bad_result(self, method: str, returned: str, wanted: str) -> UserError:
        return UserError(
            f"{type(self).__name__}.{method} returned {returned}, but must return {wanted}."
        )


@lru_cache(maxsize=4)
def _first_trajectories(world: TrajectoryWorld, split: str, count: int) -> Trajectories:
    """Caches trajectories, which are slow to simulate and are shared by a run and its controls."""
    return world._simulate(split, range(count))


@lru_cache(maxsize=64)
def _sample(world: TrajectoryWorld) -> Trajectories:
    return world.trajectories("train", 1)


@lru_cache(maxsize=64)
def _extent(world: TrajectoryWorld) -> float:
    """Returns the largest coordinate in a sample, rounded so that every processor agrees on it."""
    largest = abs(world.trajectories("train", _EXTENT_TRAJECTORIES).observed).max()
    return float(f"{largest:.3g}") or 1.0
