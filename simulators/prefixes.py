"""Samples pairs of prefixes that lead to the same state, or to different states."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulators.states import State, TokenSequence

Indices = NDArray[np.int64]

_CANDIDATES = 8192


class Prefixes:
    """All proper prefixes of some sequences, numbered by sequence and then by length."""

    def __init__(
        self, path: Callable[[TokenSequence], list[State]], sequences: Sequence[TokenSequence]
    ) -> None:
        self._sequences = sequences
        states: dict[State, int] = {}
        texts: dict[tuple[int, int], int] = {}
        rows = []
        for index, sequence in enumerate(sequences):
            text = 0
            for length, (token, state) in enumerate(zip(sequence, path(sequence), strict=False)):
                rows.append((index, length, states.setdefault(state, len(states)), text))
                text = texts.setdefault((text, token), len(texts) + 1)
        self._sequence_index, self._length, self._state, self._text = np.array(rows).T

    def __getitem__(self, number: Any) -> TokenSequence:
        return self._sequences[int(self._sequence_index[number])][: self._length[number]]

    def sequence_of(self, numbers: Indices) -> Indices:
        """Returns the index of the sequence from which each prefix was cut."""
        return np.asarray(self._sequence_index[numbers])

    def groups(self, *, same_state: bool, equal_length: bool) -> Indices:
        """Returns a group number for each prefix. `pairs` only pairs prefixes within a group."""
        states = self._state * same_state * (self._length.max() + 1)
        return np.asarray(states + self._length * equal_length)

    def pairs(
        self,
        count: int,
        lengths: tuple[range, range],
        *,
        same_state: bool,
        equal_length: bool = False,
        states_alike: bool = False,
    ) -> Indices:
        """Returns pairs of different prefixes as `[pair, 2]` prefix numbers.

        There are fewer than `count` rows if such pairs are rare. `lengths` holds the allowed
        lengths of the first and of the second prefix. With `states_alike`, a rare state is drawn as
        often as a common one.
        """
        firsts, seconds = (
            np.flatnonzero((self._length >= allowed.start) & (self._length < allowed.stop))
            for allowed in lengths
        )
        group = self.groups(same_state=same_state, equal_length=equal_length)
        seconds = seconds[np.argsort(group[seconds], kind="stable")]
        firsts = firsts[np.isin(group[firsts], group[seconds])]
        sampled = np.empty((0, 2), dtype=np.int64)
        if not len(firsts):
            return sampled

        def cumulative(numbers: Indices) -> NDArray[np.float64]:
            states = self._state[numbers]
            weights = 1 / np.bincount(states)[states] if states_alike else np.ones(len(numbers))
            return np.concatenate(([0], weights.cumsum()))

        def draw(numbers: Indices, start: Any, stop: Any) -> Indices:
            edges = cumulative(numbers)
            at = edges[start] + random.random(_CANDIDATES) * (edges[stop] - edges[start])
            return np.asarray(numbers[np.minimum(edges.searchsorted(at, "right"), stop) - 1])

        random = np.random.default_rng([same_state, equal_length, lengths[1].start])
        while len(sampled) < count:
            first = draw(firsts, 0, len(firsts))
            ends = (group[seconds].searchsorted(group[first], side) for side in ("left", "right"))
            second = draw(seconds, *ends)
            differing = self._text if same_state else self._state
            is_valid = differing[first] != differing[second]
            if not is_valid.any():
                break
            sampled = np.concatenate((sampled, np.stack((first, second), axis=1)[is_valid]))
        return sampled[:count]
