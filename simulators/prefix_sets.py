"""Sets of sequence prefixes, with or without labels, on which models learn new tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

from numpy.typing import NDArray


@dataclass(frozen=True)
class PrefixSet:
    """Selected prefixes of some sequences, ordered by sequence and then by length."""

    sequences: Sequence[Any]
    lengths: Sequence[Sequence[int]]
    """For each sequence, the lengths of the prefixes that belong to the set, in rising order."""
    true_states: NDArray[Any] | None = None
    """The simulator's state after each prefix, if the sequence alone does not determine it.

    Only the oracle may read it.
    """

    @classmethod
    def whole(cls, sequences: Sequence[Any]) -> "PrefixSet":
        """Returns the set whose only prefixes are the complete sequences."""
        return cls(sequences, [[len(sequence)] for sequence in sequences])

    def blocks(self, size: int) -> Iterator[tuple[slice, "PrefixSet"]]:
        """Splits the set, between sequences, into blocks of about `size` prefixes.

        Yields each block together with the rows that its prefixes have in this set.
        """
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
    """The labels as `[prefix, label part]`, with prefixes in the order of the set."""
    same_moves: Callable[[NDArray[Any], slice], NDArray[Any]] | None = None
    """For labels that are a whole state: tells whether the predicted states for the given rows have
    the same legal moves as the true states.
    """
    rule: Callable[[Any], NDArray[Any]] | None = None
    """Maps a sequence of true states to their labels.

    Some tasks cannot be learned from their examples alone, such as a random bit for every state.
    The rule is of use only to a model that tracks the true state, so only the oracle applies it.
    """
    classes: int = 0
    """In a transfer task, the number of classes of each label part, or 0 for real values."""


@dataclass(frozen=True)
class TransferTask:
    """A function of the state that a world declares for the `transfer` diagnostic."""

    title: str
    numeric: bool = False
    """Whether the labels are real values, which are scored by R², rather than classes."""
    exact_metrics: Mapping[str, str] = field(default_factory=dict)
    """For a task with `same_moves`, the names and titles of two metrics: the share of exactly
    correct labels, and the share with exactly the correct legal moves.
    """


class UndefinedTask(Exception):
    """A transfer task is undefined in this world. The message is shown beside its metrics."""


@runtime_checkable
class HasTransferTasks(Protocol):
    transfer_tasks: ClassVar[Mapping[str, TransferTask]]

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        """Labels every prefix of the split's first sequences. Raises UndefinedTask."""
