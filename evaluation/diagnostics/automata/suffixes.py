"""Follows suffixes after two prefixes at once, to find where a model tells the prefixes apart.

The model reads each prefix once, and suffixes with a common beginning share their computation.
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
    """A suffix, with the probability of each of its tokens after each of the two prefixes."""

    suffix: TokenSequence
    probabilities: Array
    """`[prefix, position in the suffix]`."""

    def rejected_at(self, prefix: int, epsilon: float) -> int | None:
        """Returns the position of the first token that is rejected after prefix 0 or 1, or None."""
        positions = np.flatnonzero(~(self.probabilities[prefix] > epsilon))
        return int(positions[0]) if len(positions) else None


class _SuffixBatch:
    """A batch of suffixes that are extended one token at a time, after both prefixes of a pair.

    `pair_indices` gives each suffix's pair. `active` holds the indices of the unfinished suffixes.
    """

    def __init__(self, model: SequenceModel, pairs: Sequence[Pair], pair_indices: Array) -> None:
        self._cursor = model.follow([pair[side] for side in (0, 1) for pair in pairs])
        self._rows, self._width = pair_indices, len(pairs)
        self.active = np.arange(len(pair_indices))
        self._steps: list[tuple[Array, Array, Array]] = []
        self._count = len(pair_indices)

    def probabilities(self) -> Array:
        """Returns the next-token probabilities, as `[prefix, active suffix, token]`."""
        return self._cursor.probabilities.reshape(2, self._width, -1)[:, self._rows]

    def extend(self, tokens: Array, probabilities: Array, continues: Array) -> None:
        """Appends one token to each active suffix, and keeps active those that `continues` marks.

        `probabilities` are those of the appended tokens, as `[prefix, active suffix]`.
        """
        self._steps.append((self.active, tokens, probabilities))
        self.active = self.active[continues]
        if len(self.active):
            moves = np.stack((self._rows, tokens))[:, continues]
            (rows, tokens), self._rows = np.unique(moves, axis=1, return_inverse=True)
            self._cursor.advance(np.r_[rows, rows + self._width], np.r_[tokens, tokens])
            self._width = len(rows)

    def traces(self) -> list[Trace]:
        """Returns every suffix so far with its probabilities, in the original order."""
        shape = self._count, len(self._steps)
        lengths, tokens = np.zeros(self._count, int), np.zeros(shape, int)
        probabilities = np.zeros((2, *shape))
        for step, (paths, taken, token_probabilities) in enumerate(self._steps):
            lengths[paths], tokens[paths, step], probabilities[:, paths, step] = (
                step + 1,
                taken,
                token_probabilities,
            )
        return [
            Trace(tuple(tokens[path, :length].tolist()), probabilities[:, path, :length])
            for path, length in enumerate(lengths)
        ]


def draw_tokens(probabilities: Array, draws: Array, epsilon: float) -> Array:
    """Samples a token from each row of `[row, token]`, given a uniform draw from [0, 1) for it.

    Only tokens above epsilon are sampled. A row that has none gives one of its likeliest tokens.
    """
    kept = np.where(probabilities > epsilon, probabilities, 0).astype(np.float64)
    empty_rows = np.flatnonzero(~kept.any(axis=1))
    kept[empty_rows] = argmax_weights(np.nan_to_num(probabilities[empty_rows]))
    cumulative = kept.cumsum(axis=1)
    return np.asarray((cumulative <= draws[:, None] * cumulative[:, -1:]).sum(axis=1))


def model_boundaries(
    model: SequenceModel,
    pairs: Sequence[Pair],
    draws: Array,
    epsilon: float,
    end: int | None,
) -> list[list[Trace]]:
    """Returns a sample of the model's boundary for each pair, with the shortest suffixes first.

    A suffix is sampled after the first prefix, and belongs to the boundary once one of its tokens
    is rejected after the second prefix. Sampling stops at that token.

    `draws` is `[pair, suffix, position]`. The size of its last axis is the maximum length of a
    prefix and its suffix together.
    """
    _, suffix_count, max_length = draws.shape
    pair_indices = np.repeat(np.arange(len(pairs)), suffix_count)
    room = np.array([max_length - max(map(len, pair)) for pair in pairs])[pair_indices]
    paths, draws, step = (
        _SuffixBatch(model, pairs, pair_indices),
        draws.reshape(len(pair_indices), max_length),
        0,
    )
    while len(active := paths.active):
        probabilities = paths.probabilities()
        tokens = draw_tokens(probabilities[0], draws[active, step], epsilon)
        token_probabilities, step = probabilities[:, range(len(active)), tokens], step + 1
        paths.extend(
            tokens,
            token_probabilities,
            (token_probabilities[1] > epsilon) & (tokens != end) & (step < room[active]),
        )
    boundaries: list[dict[TokenSequence, Trace]] = [{} for _ in pairs]
    for pair_index, trace in zip(pair_indices, paths.traces(), strict=True):
        # If no token is possible, as when a game is over, the suffix has ended unrejected.
        if trace.probabilities[0, -1] != 0 and not trace.probabilities[1, -1] > epsilon:
            boundaries[pair_index][trace.suffix] = trace
    return [
        sorted(boundary.values(), key=lambda t: (len(t.suffix), t.suffix))
        for boundary in boundaries
    ]


def trace_suffixes(
    model: SequenceModel,
    pairs: Sequence[Pair],
    suffixes: Sequence[Sequence[TokenSequence]],
    epsilon: float,
) -> list[list[Trace]]:
    """Returns the model's probabilities for the given suffixes of each pair.

    A trace ends early at the first token that the model rejects after the first prefix.
    """
    flat = [
        (pair_index, suffix)
        for pair_index, pair_suffixes in enumerate(suffixes)
        for suffix in pair_suffixes
    ]
    traces_by_pair: list[list[Trace]] = [[] for _ in pairs]
    size = max(1, model.batch_size // 2)
    for start in range(0, len(flat), size):
        pair_indices, batch = zip(*flat[start : start + size], strict=True)
        needed, rows = np.unique(pair_indices, return_inverse=True)
        lengths = np.array(list(map(len, batch)))
        paths, step = _SuffixBatch(model, [pairs[pair_index] for pair_index in needed], rows), 0
        while len(active := paths.active):
            tokens = np.array([batch[path][step] for path in active])
            token_probabilities, step = (
                paths.probabilities()[:, range(len(active)), tokens],
                step + 1,
            )
            paths.extend(
                tokens,
                token_probabilities,
                (token_probabilities[0] > epsilon) & (step < lengths[active]),
            )
        for pair_index, trace in zip(pair_indices, paths.traces(), strict=True):
            traces_by_pair[pair_index].append(trace)
    return traces_by_pair
