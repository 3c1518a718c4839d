"""Prefixes of sequences, with or without labels: what new tasks are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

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


@dataclass(frozen=True)
class LabelledPrefixes:
    prefixes: PrefixSet
    labels: NDArray[Any]
    """Indexed by prefix, in the order of the set, and part."""
    same_moves: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """Where the labels are a whole state: whether each guess at it allows the true moves."""
    rule: Callable[[Any], NDArray[Any]] | None = None
    """Maps a sequence of true states to their labels.

    Some tasks cannot be learned from their examples alone, such as a random bit for every state.
    The rule is of use only to a model that tracks the true state, so only the oracle applies it.
    """


@runtime_checkable
class HasTransferTasks(Protocol):
    def transfer_tasks(self) -> Mapping[str, int]:
        """The number of classes in each task; 0 where the label is a value."""

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        """Every prefix of the split's first sequences."""
