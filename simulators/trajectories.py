"""The protocol of worlds whose sequences are positions, and whose states are real numbers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from simulators.prefix_sets import PrefixSet
from simulators.worlds import SequenceWorld

Floats = NDArray[np.float64]

FIRST_TIME = 2
"""Before three positions are known, not even an acceleration is."""


@dataclass(frozen=True)
class Trajectories:
    """Systems of one moving body. Each array is indexed by system first."""

    observed: Floats
    """Then by token, and by column: x, y and the world's `markers`."""
    stride: int
    """Tokens for each time, of which the body's is the first."""
    states: Floats
    """Then by time and component. Like `quantities`, it is for labels and oracles alone."""
    quantities: dict[str, Floats]

    @property
    def times(self) -> range:
        return range(FIRST_TIME, self.states.shape[1])

    def every_time(self) -> NDArray[np.int64]:
        return np.tile(self.times, (len(self.states), 1))

    def prefixes(self, times: NDArray[np.int64] | Sequence[Sequence[int]]) -> PrefixSet:
        """Those that end with the body's position at these times of each system."""
        lengths = [[self.stride * int(time) + 1 for time in own] for own in times]
        return PrefixSet(list(self.observed), lengths)

    def at(self, times: NDArray[np.int64], *quantities: str) -> Floats:
        """The states or else the named quantities, a row for each of the `prefixes`."""
        values = np.dstack([self.quantities[n] for n in quantities]) if quantities else self.states
        return values[np.arange(len(times))[:, None], times].reshape(times.size, -1)


class TrajectoryWorld(SequenceWorld):
    markers: ClassVar[int]
    """Columns of an observation beside x and y, each of about unit size."""

    @abstractmethod
    def extent(self) -> float:
        """Nearly every coordinate lies within this distance of zero."""

    @abstractmethod
    def trajectories(self, split: str, count: int) -> Trajectories:
        """The first of `train`, `dev` or `id`."""

    def sequences(self, split: str, count: int) -> list[Floats]:
        return list(self.trajectories(split, count).observed)
