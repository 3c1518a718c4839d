"""Prefixes of sequences, with or without labels: what new tasks are made of."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

from numpy.typing import NDArray


@dataclass(frozen=True)
class PrefixSet:
    sequences: Sequence[Any]
    lengths: Sequence[Sequence[int]]
    """For each sequence, those of its prefixes that belong to the set, the shortest first."""
    true_states: NDArray[Any] | None = None
    """The simulator's state after each prefix, where it cannot be worked out from the sequence.

    Only the oracle may read it.
    """

    @classmethod
    def whole(cls, sequences: Sequence[Any]) -> "PrefixSet":
        return cls(sequences, [[len(sequence)] for sequence in sequences])

    def blocks(self, size: int) -> Iterator[tuple[slice, "PrefixSet"]]:
        """Yields sets of whole sequences with about `size` prefixes, and their rows in this set."""
        first = start = stop = 0
        for done, lengths in enumerate(self.lengths, 1):
            stop += len(lengths)
            if stop - start >= size or done == len(self.lengths):
                rows = slice(start, stop)
                states = None if self.true_states is None else self.true_states[rows]
                yield rows, PrefixSet(self.sequences[first:done], self.lengths[first:done], states)
                first, start = done, stop


@dataclass(frozen=True)
class LabelledPrefixes:
    prefixes: PrefixSet
    labels: NDArray[Any]
    """Indexed by prefix, in the order of the set, and part."""
    same_moves: Callable[[NDArray[Any], slice], NDArray[Any]] | None = None
    """Where the labels are a whole state: whether guesses at these rows allow the true moves."""
    rule: Callable[[Any], NDArray[Any]] | None = None
    """Maps a sequence of true states to their labels.

    Some tasks cannot be learned from their examples alone, such as a random bit for every state.
    The rule is of use only to a model that tracks the true state, so only the oracle applies it.
    """
    classes: int = 0
    """In a set for a transfer task, how many classes each part has; 0 where labels are values."""


@dataclass(frozen=True)
class TransferTask:
    """A function of the state that a world declares for the `transfer` diagnostic."""

    title: str
    numeric: bool = False
    """Whether its labels are values, which are scored by R², or else classes."""
    exact_metrics: Mapping[str, str] = field(default_factory=dict)
    """With `same_moves`: names and titles for the shares of exact labels and of exact moves."""


class UndefinedTask(Exception):
    """A transfer task has no meaning in a world. The message becomes the note of its metrics."""


@runtime_checkable
class HasTransferTasks(Protocol):
    transfer_tasks: ClassVar[Mapping[str, TransferTask]]

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        """Labels every prefix of the split's first sequences. Raises UndefinedTask."""
