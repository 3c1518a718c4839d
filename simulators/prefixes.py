"""Draws pairs of prefixes that share a state, or that do not."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulators.states import State, TokenSequence

Indices = NDArray[np.int64]

_CANDIDATES = 8192


class Prefixes:
    """The prefix before each token of some words, numbered in the order of those tokens."""

    def __init__(
        self, path: Callable[[TokenSequence], list[State]], words: Sequence[TokenSequence]
    ) -> None:
        self._words = words
        states: dict[State, int] = {}
        texts: dict[tuple[int, int], int] = {}
        rows = []
        for index, word in enumerate(words):
            text = 0
            for length, (token, state) in enumerate(zip(word, path(word), strict=False)):
                rows.append((index, length, states.setdefault(state, len(states)), text))
                text = texts.setdefault((text, token), len(texts) + 1)
        self._word, self._length, self._state, self._text = np.array(rows).T

    def __getitem__(self, number: Any) -> TokenSequence:
        return self._words[int(self._word[number])][: self._length[number]]

    def word_of(self, numbers: Indices) -> Indices:
        """Returns the index of the word from which each prefix was cut."""
        return np.asarray(self._word[numbers])

    def groups(self, *, same_state: bool, equal_length: bool) -> Indices:
        """Returns a number for each prefix. `pairs` draws a partner with the same number."""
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
        """Numbers of two different prefixes, a row for each pair; fewer rows if pairs are rare.

        With `states_alike` a rare state is drawn as often as a common one.
        """
        firsts, seconds = (
            np.flatnonzero((self._length >= own.start) & (self._length < own.stop))
            for own in lengths
        )
        group = self.groups(same_state=same_state, equal_length=equal_length)
        seconds = seconds[np.argsort(group[seconds], kind="stable")]
        firsts = firsts[np.isin(group[firsts], group[seconds])]
        found = np.empty((0, 2), dtype=np.int64)
        if not len(firsts):
            return found

        def cumulative(numbers: Indices) -> NDArray[np.float64]:
            states = self._state[numbers]
            weights = 1 / np.bincount(states)[states] if states_alike else np.ones(len(numbers))
            return np.concatenate(([0], weights.cumsum()))

        def draw(numbers: Indices, start: Any, stop: Any) -> Indices:
            edges = cumulative(numbers)
            at = edges[start] + random.random(_CANDIDATES) * (edges[stop] - edges[start])
            return np.asarray(numbers[np.minimum(edges.searchsorted(at, "right"), stop) - 1])

        random = np.random.default_rng([same_state, equal_length, lengths[1].start])
        while len(found) < count:
            first = draw(firsts, 0, len(firsts))
            ends = (group[seconds].searchsorted(group[first], side) for side in ("left", "right"))
            second = draw(seconds, *ends)
            differing = self._text if same_state else self._state
            fit = differing[first] != differing[second]
            if not fit.any():
                break
            found = np.concatenate((found, np.stack((first, second), axis=1)[fit]))
        return found[:count]
