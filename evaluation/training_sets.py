"""Which sequences a model is trained on, and in which order. A test can then leave them out."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from evaluation.protocols import Array
from evaluation.streaming.examples import SpooledExamples, StreamedExamples
from simulators.kinds import UserError
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import SequenceWorld

# Changing these changes the data of every streamed training.
_TOKENS_PER_PART, _PART_SIZES = 200_000, (50, 2000)
_INDICES_AT_ONCE = 2**14
_BATCH = 1000


def shuffled(size: int, seed: int, start: int = 0) -> Iterator[int]:
    """Yields the indices of training examples in the order of training, from place `start` on."""
    first_epoch, skipped = divmod(start, size)
    for epoch in count(first_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(size)
        for first in range(skipped, size, _INDICES_AT_ONCE):
            yield from order[first : first + _INDICES_AT_ONCE].tolist()
        skipped = 0


def batches(
    examples: Sequence[Any], size: int, seed: int, start: int, log: Callable[[str], None]
) -> Generator[list[int], None, None]:
    """Yields the indices of each batch for ever, after `start` examples have been drawn."""
    if isinstance(examples, StreamedExamples):
        yield from examples.batches(size, seed, start, log)
        return
    order = shuffled(len(examples), seed, start)
    while True:
        yield list(islice(order, size))


def spooled_sequences(
    world: SequenceWorld, split: str, indices: range, heartbeat: Callable[[], None]
) -> Sequence[Any]:
    """Returns these sequences of a split. They are in memory only if no temporary file has room."""
    try:
        return SpooledExamples(_sequences_at(world, split, indices, heartbeat))
    except OSError:
        pass  # leaving the handler frees the file
    return list(_sequences_at(world, split, indices, heartbeat))


def streamed_sequences(world: SequenceWorld, split: str, indices: range) -> StreamedExamples:
    """Returns `len(indices)` sequences, drawn like the split's but in separately seeded parts.

    Each run of a chain has its own `indices.start`, and therefore its own parts.
    """
    stream = f"{split}/after{indices.start}" if indices.start else split
    part_size = int(np.clip(_TOKENS_PER_PART // world.training_length(), *_PART_SIZES))
    return StreamedExamples(partial(_part, world, stream), len(indices), part_size)


def _part(world: SequenceWorld, stream: str, number: int, size: int) -> list[Any]:
    sequences = world.sequences(f"{stream}/part{number}", size)
    if len(sequences) != size:
        raise UserError(
            f"samples: this world ran out of training sequences after {len(sequences):,} of a "
            f"part's {size:,}. Allow longer sequences, or train on fewer."
        )
    return sequences


def _sequences_at(
    world: SequenceWorld, split: str, indices: range, heartbeat: Callable[[], None]
) -> Iterator[Any]:
    def from_start() -> Iterator[Any]:
        for block in _blocks(world, split, indices.stop):
            heartbeat()
            yield from block

    return islice(from_start(), indices.start, None)


def _blocks(world: SequenceWorld, split: str, size: int) -> Iterator[list[Any]]:
    """A world that was written for Worldlab 0.1 may define `sequences` instead of its blocks."""
    for base in type(world).__mro__:
        if "sequence_blocks" in vars(base):
            break
        if "sequences" in vars(base):
            return iter([world.sequences(split, size)])
    return world.sequence_blocks(split, size)


@dataclass(frozen=True)
class TrainingSet:
    """The sequences of a split that a model was trained on."""

    world: TokenWorld
    split: str
    indices: range
    """Which sequences of the split were set aside for training."""
    draws: int
    """How many examples training drew. A short training may not reach all of `indices`."""
    seed: int = 0
    is_streamed: bool = False
    _is_seen: dict[TokenSequence, bool] = field(default_factory=dict, init=False, compare=False)

    def sequences(
        self, heartbeat: Callable[[], None] = lambda: None
    ) -> Generator[TokenSequence, None, None]:
        """Yields the sequences that training reached, in the order of its first epoch."""
        source = self.world, self.split, self.indices
        examples = (
            streamed_sequences(*source)
            if self.is_streamed
            else spooled_sequences(*source, heartbeat)
        )
        left = min(self.draws, len(examples))
        with closing(batches(examples, _BATCH, self.seed, 0, lambda _: None)) as order:
            for first in range(0, left, _BATCH):
                heartbeat()
                yield from (examples[row] for row in next(order)[: left - first])

    def among(
        self, sequences: set[TokenSequence], heartbeat: Callable[[], None]
    ) -> set[TokenSequence]:
        """Returns those that training reached. The answers are kept, as diagnostics share tests."""
        if unseen := sequences - self._is_seen.keys():
            with closing(self.sequences(heartbeat)) as trained_on:
                for sequence in trained_on:
                    if sequence in unseen:
                        self._is_seen[sequence] = True
                        unseen.remove(sequence)
                        if not unseen:
                            break
            self._is_seen.update(dict.fromkeys(unseen, False))
        return {sequence for sequence in sequences if self._is_seen[sequence]}


def seen_in(
    training_sets: Sequence[TrainingSet],
    sequences: Sequence[TokenSequence],
    heartbeat: Callable[[], None] = lambda: None,
) -> Array:
    """Returns, for each sequence, whether it occurs in full in any of the training sets."""
    unseen = set(sequences)
    for training_set in training_sets:
        unseen -= training_set.among(unseen, heartbeat)
    return np.array([sequence not in unseen for sequence in sequences], bool)
