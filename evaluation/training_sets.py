"""Records which sequences a model was trained on, so that a test can leave them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from evaluation.protocols import Array
from simulators.token_worlds import TokenSequence, TokenWorld


def shuffled(size: int, seed: int) -> Iterator[int]:
    """Yields the indices of training examples in the order of training, epoch after epoch."""
    for epoch in count():
        yield from np.random.default_rng([seed, epoch]).permutation(size).tolist()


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

    def sequences(self) -> Iterator[TokenSequence]:
        """Yields the sequences that training reached, in the order of its first epoch."""
        available = self.world.sequences(self.split, self.indices.stop)[self.indices.start :]
        order = islice(shuffled(len(available), self.seed), min(self.draws, len(available)))
        return (available[index] for index in order)


def seen_in(training_sets: Sequence[TrainingSet], sequences: Sequence[TokenSequence]) -> Array:
    """Returns, for each sequence, whether it occurs in full in any of the training sets."""
    unseen = set(sequences)
    for training_set in training_sets:
        unseen.difference_update(training_set.sequences())
    return np.array([sequence not in unseen for sequence in sequences], bool)
