"""Follows suffixes after two prefixes at once, to find where a model tells the two apart.

Each prefix is read once, and suffixes that begin alike share that work.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.protocols import Array, SequenceModel
from evaluation.ties import argmax_weights
from simulators.token_worlds import TokenSequence

Pair = tuple[TokenSequence, TokenSequence]


@dataclass(frozen=True)
class Trace:
    """A suffix, with the chance of each of its tokens after the first and the second prefix."""

    suffix: TokenSequence
    probabilities: Array
    """Indexed by prefix and token of the suffix."""

    def rejected_at(self, prefix: int, epsilon: float) -> int | None:
        places = np.flatnonzero(~(self.probabilities[prefix] > epsilon))
        return int(places[0]) if len(places) else None


class _Paths:
    """Suffixes under way. `going` holds the numbers of those that have not stopped."""

    def __init__(self, model: SequenceModel, pairs: Sequence[Pair], owners: Array) -> None:
        self._cursor = model.follow([pair[side] for side in (0, 1) for pair in pairs])
        self._rows, self._width = owners, len(pairs)
        self.going = np.arange(len(owners))
        self._steps: list[tuple[Array, Array, Array]] = []
        self._count = len(owners)

    def probabilities(self) -> Array:
        """Indexed by prefix, going path and token."""
        return self._cursor.probabilities.reshape(2, self._width, -1)[:, self._rows]

    def take(self, tokens: Array, probabilities: Array, go_on: Array) -> None:
        """`chances` are those of the tokens, indexed by prefix and going path."""
        self._steps.append((self.going, tokens, probabilities))
        self.going = self.going[go_on]
        if len(self.going):
            moves = np.stack((self._rows, tokens))[:, go_on]
            (rows, tokens), self._rows = np.unique(moves, axis=1, return_inverse=True)
            self._cursor.advance(np.r_[rows, rows + self._width], np.r_[tokens, tokens])
            self._width = len(rows)

    def traces(self) -> list[Trace]:
        shape = self._count, len(self._steps)
        lengths, tokens = np.zeros(self._count, int), np.zeros(shape, int)
        probabilities = np.zeros((2, *shape))
        for step, (paths, taken, given) in enumerate(self._steps):
            lengths[paths], tokens[paths, step], probabilities[:, paths, step] = (
                step + 1,
                taken,
                given,
            )
        return [
            Trace(tuple(tokens[path, :length].tolist()), probabilities[:, path, :length])
            for path, length in enumerate(lengths)
        ]


def draw_tokens(probabilities: Array, draws: Array, epsilon: float) -> Array:
    """A token for each row and each draw from [0, 1): any above epsilon, or else a likeliest."""
    kept = np.where(probabilities > epsilon, probabilities, 0).astype(np.float64)
    lost = np.flatnonzero(~kept.any(axis=1))
    kept[lost] = argmax_weights(np.nan_to_num(probabilities[lost]))
    edges = kept.cumsum(axis=1)
    return np.asarray((edges <= draws[:, None] * edges[:, -1:]).sum(axis=1))


def model_boundaries(
    model: SequenceModel,
    pairs: Sequence[Pair],
    draws: Array,
    epsilon: float,
    end: int | None,
) -> list[list[Trace]]:
    """Suffixes sampled after the first prefix, each up to a token rejected after the second.

    `draws` is indexed by pair, suffix and position, and its last axis sets the most tokens in a
    prefix and its suffix together. Nothing after a rejected token counts, so none is sampled.
    """
    _, suffixes, most = draws.shape
    owners = np.repeat(np.arange(len(pairs)), suffixes)
    room = np.array([most - max(map(len, pair)) for pair in pairs])[owners]
    paths, draws, step = _Paths(model, pairs, owners), draws.reshape(len(owners), most), 0
    while len(going := paths.going):
        probabilities = paths.probabilities()
        tokens = draw_tokens(probabilities[0], draws[going, step], epsilon)
        given, step = probabilities[:, range(len(going)), tokens], step + 1
        paths.take(tokens, given, (given[1] > epsilon) & (tokens != end) & (step < room[going]))
    found: list[dict[TokenSequence, Trace]] = [{} for _ in pairs]
    for owner, trace in zip(owners, paths.traces(), strict=True):
        # A model that finds no token possible, as when a game is over, has ended its suffix.
        if trace.probabilities[0, -1] != 0 and not trace.probabilities[1, -1] > epsilon:
            found[owner][trace.suffix] = trace
    return [sorted(own.values(), key=lambda t: (len(t.suffix), t.suffix)) for own in found]


def traced(
    model: SequenceModel,
    pairs: Sequence[Pair],
    suffixes: Sequence[Sequence[TokenSequence]],
    epsilon: float,
) -> list[list[Trace]]:
    """The given suffixes of each pair, each up to any token rejected after the first prefix."""
    flat = [(owner, suffix) for owner, own in enumerate(suffixes) for suffix in own]
    found: list[list[Trace]] = [[] for _ in pairs]
    size = max(1, model.batch_size // 2)
    for start in range(0, len(flat), size):
        owners, words = zip(*flat[start : start + size], strict=True)
        needed, rows = np.unique(owners, return_inverse=True)
        lengths = np.array(list(map(len, words)))
        paths, step = _Paths(model, [pairs[owner] for owner in needed], rows), 0
        while len(going := paths.going):
            tokens = np.array([words[path][step] for path in going])
            given, step = paths.probabilities()[:, range(len(going)), tokens], step + 1
            paths.take(tokens, given, (given[0] > epsilon) & (step < lengths[going]))
        for owner, trace in zip(owners, paths.traces(), strict=True):
            found[owner].append(trace)
    return found
