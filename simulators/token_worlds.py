"""The protocol of worlds that are automata: tokens, states, and which tokens are legal."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from simulators.kinds import Ability
from simulators.worlds import SequenceWorld

TokenSequence = tuple[int, ...]
"""Tokens, each by its place in the world's vocabulary."""
State = Any
"""Any hashable value but None."""

# Prefix lengths, as multiples of the length that training reaches.
BUCKETS = {"id": (0, 1), "ood_2x": (1, 2), "ood_4x": (2, 4)}
_DRAWS_PER_PREFIX = 3


class TokenWorld(SequenceWorld):
    offers = frozenset({Ability.AUTOMATON})
    baselines: ClassVar[tuple[str, ...]] = ("uniform", "ngram")
    given_tokens: ClassVar[int] = 0
    """The first tokens of a sequence that set the task, and so are not scored."""

    @abstractmethod
    def vocabulary(self) -> tuple[str, ...]: ...

    @abstractmethod
    def end_token(self) -> int | None:
        """The token that nothing may follow, if there is one."""

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def step(self, state: State, token: int) -> State | None:
        """None for an illegal token."""

    @abstractmethod
    def legal(self, state: State) -> Sequence[int]: ...

    @abstractmethod
    def probabilities(self, state: State) -> NDArray[np.float64]:
        """What the oracle predicts: a probability for each token."""

    @abstractmethod
    def sequences(self, split: str, count: int) -> list[TokenSequence]: ...

    def long_sequences(self, count: int) -> list[TokenSequence]:
        """Test sequences that reach into every one of `test_splits`, where the rules allow it."""
        return self.sequences("id", count)

    @abstractmethod
    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        """The first pairs of different prefixes. Fewer if the world has none."""

    def state_name(self, state: State) -> str:
        return str(state)

    def longest_prefix(self) -> int:
        """In `prefix_pairs`."""
        return self.training_length() - 1

    def longest_sample(self) -> int:
        """Where a sequence that a model writes is cut off."""
        return self.training_length()

    def baseline_probabilities(self, baseline: str, state: State) -> NDArray[np.float64]:
        """What a baseline of this world's own predicts."""
        raise LookupError(baseline)

    def probe_labels(self, state: State) -> dict[str, Sequence[Hashable]]:
        """What probes are to read: by coding, a label for each part. The first is the headline."""
        return {"state": (state,)}

    def probe_lengths(self, word: TokenSequence, split: str) -> Sequence[int]:
        """Of the word's prefixes that may be probed."""
        within = self.lengths(split)
        return range(within.start, min(within.stop, len(word)))

    def task_state(self, state: State) -> State:
        """What the label of a new task may depend on."""
        return state

    def task_prefixes(self, split: str, count: int) -> list[TokenSequence]:
        """Different held-out prefixes, each of a length that is drawn uniformly."""
        words = (
            self.sequences(split, count) if split in ("id", "dev") else self.long_sequences(count)
        )
        within = self.lengths(split if split in BUCKETS else "id")
        random, found = Random(split), dict[TokenSequence, None]()
        for word in islice(cycle(words), _DRAWS_PER_PREFIX * count):
            if lengths := range(max(within.start, 1), min(within.stop, len(word))):
                found[word[: random.choice(lengths)]] = None
            if len(found) == count:
                break
        return list(found)

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def lengths(self, split: str) -> range:
        """Of the prefixes that belong to one of `test_splits`."""
        start, stop = (times * self.training_length() for times in BUCKETS[split])
        return range(max(start, self.given_tokens), stop)

    def split_title(self, split: str) -> str:
        lengths = self.lengths(split)
        return super().split_title(split) if split == "id" else f"Length {lengths[0]}–{lengths[-1]}"

    def path(self, word: TokenSequence, start: State | None = None) -> list[State]:
        """The state before each token and after the last. It ends early at an illegal token."""
        states = [self.start() if start is None else start]
        for token in word:
            if (state := self.step(states[-1], token)) is None:
                break
            states.append(state)
        return states

    def allows(self, state: State, suffix: TokenSequence) -> bool:
        return len(self.path(suffix, state)) > len(suffix)

    def spell(self, word: TokenSequence) -> str:
        vocabulary = self.vocabulary()
        return " ".join(vocabulary[token] for token in word) or "(empty)"
