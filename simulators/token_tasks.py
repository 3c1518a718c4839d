"""Transfer tasks for any token world, whose labels are functions of the state."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from simulators.prefix_sets import LabelledPrefixes, PrefixSet, TransferTask, UndefinedTask
from simulators.states import State, TokenSequence

TRUE_STATE, LEGAL_COUNT = "true_state", "legal_count"
DEFAULT_TASKS = {
    TRUE_STATE: TransferTask("True state"),
    # Next-token prediction already needs this information, so it is a reference for other tasks.
    LEGAL_COUNT: TransferTask("Number of legal tokens", numeric=True),
}

Labeller = Callable[[State], Sequence[float]]
"""Maps a state to its label, which has one class or real value for each part."""

_MOST_CLASSES = 250
_CACHED_STATES = 2**12


def by_numbering(
    names: Callable[[State], Sequence[Hashable]], states: Iterable[State]
) -> tuple[Labeller, int]:
    """Assigns a class to each name in these states. Returns a labeller and the number of classes.

    The last class stands for every name that does not occur in these states.
    """
    numbers: dict[Hashable, int] = {}
    for state in states:
        for name in names(state):
            numbers.setdefault(name, len(numbers))
        if len(numbers) > _MOST_CLASSES:
            raise UndefinedTask(
                f"the state has over {_MOST_CLASSES} values; name its parts in `probe_labels`"
            )
    other = len(numbers)
    return lambda state: [numbers.get(name, other) for name in names(state)], other + 1


def label_prefixes(
    sequences: Sequence[TokenSequence],
    path: Callable[[TokenSequence], list[State]],
    shortest: int,
    labeller: Labeller,
    classes: int,
) -> LabelledPrefixes:
    """Labels every proper prefix that has at least `shortest` tokens."""
    label = lru_cache(_CACHED_STATES)(labeller)

    def rule(states: Sequence[State]) -> NDArray[np.generic]:
        return np.array(list(map(label, states)), np.uint8 if classes else float)

    if not (kept := [sequence for sequence in sequences if len(sequence) > shortest]):
        raise UndefinedTask("no sequence is long enough to have a prefix to label")
    labels = np.concatenate([rule(path(sequence)[shortest:-1]) for sequence in kept])
    prefixes = PrefixSet(kept, [range(shortest, len(sequence)) for sequence in kept])
    return LabelledPrefixes(prefixes, labels, rule=rule, classes=classes)
