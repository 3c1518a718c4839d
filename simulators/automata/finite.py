"""Base of the worlds whose states fit in a table."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import count as endless

import numpy as np
from numpy.typing import NDArray

from simulators.automata import diagram
from simulators.automata.dfa import DEAD, Dfa
from simulators.kinds import Ability
from simulators.prefixes import Prefixes
from simulators.token_worlds import BUCKETS, TokenSequence, TokenWorld
from simulators.worlds import Json

Table = NDArray[np.float64]

_BLOCK = 250
_PREFIX_SOURCES = 1000


class _Tables:
    """Each is indexed by state and token."""

    def __init__(self, dfa: Dfa, stop_chance: float) -> None:
        moves, symbols = [list(row) for row in dfa.moves], len(dfa.symbols)
        if stop_chance:
            for row, accepting in zip(moves, dfa.accepting, strict=True):
                row.append(len(dfa.moves) if accepting else DEAD)
        self.moves = [*moves, [DEAD] * len(moves[0])]
        legal = np.array(self.moves) != DEAD
        exits = legal[:, :symbols].sum(axis=1, keepdims=True)
        stop = legal[:, symbols:] * np.where(exits, stop_chance, 1)
        share = (1 - stop.sum(axis=1, keepdims=True)) / np.maximum(exits, 1)
        self.probabilities: Table = np.hstack((legal[:, :symbols] * share, stop))
        self.least_probability = float(self.probabilities[legal].min())


class FiniteWorld(TokenWorld):
    """Its tokens are the language's symbols and then, if sequences end, the end token.

    That token leads to one more state, in which nothing is legal.
    """

    offers = TokenWorld.offers | {Ability.PROBABILITIES, Ability.FINITE}

    @abstractmethod
    def language(self) -> Dfa: ...

    @abstractmethod
    def stop_chance(self) -> float:
        """Of the end token, in an accepting state with exits. Zero if there is no such token."""

    def keeps(self, word: TokenSequence) -> bool:
        """Whether a walk of the training length counts as a sequence."""
        return True

    @cached_property
    def _tables(self) -> _Tables:
        return _Tables(self.language(), self.stop_chance())

    def vocabulary(self) -> tuple[str, ...]:
        symbols, end = self.language().symbols, "end"
        while end in symbols:
            end = f"<{end}>"
        return (*symbols, end) if self.stop_chance() else symbols

    def end_token(self) -> int | None:
        return len(self.language().symbols) if self.stop_chance() else None

    def start(self) -> int:
        return 0

    def step(self, state: int, token: int) -> int | None:
        target = self._tables.moves[state][token]
        return None if target == DEAD else target

    def legal(self, state: int) -> Sequence[int]:
        return [token for token, target in enumerate(self._tables.moves[state]) if target != DEAD]

    def probabilities(self, state: int) -> NDArray[np.float64]:
        return np.asarray(self._tables.probabilities[state])

    def least_probability(self) -> float:
        return self._tables.least_probability

    def state_name(self, state: int) -> str:
        return f"q{state}"

    def probe_labels(self, state: int) -> dict[str, Sequence[Hashable]]:
        """Pages show what a probe read beside the true state, so both must use the same name."""
        return {"state": (self.state_name(state),)}

    def test_splits(self) -> tuple[str, ...]:
        return tuple(BUCKETS)

    def longest_prefix(self) -> int:
        """Half the training length, which leaves the other half for suffixes."""
        return self.training_length() // 2

    def sequences(self, split: str, count: int) -> list[TokenSequence]:
        return self._walks(
            split, count, self.training_length(), lambda _: self._tables.probabilities, self.keeps
        )

    def long_sequences(self, count: int) -> list[TokenSequence]:
        """Walks that choose alike among the exits from which they can reach their full length."""
        length = self.lengths(self.test_splits()[-1]).stop
        moves = np.array(self._tables.moves)
        is_exit = (moves != DEAD) & (np.arange(moves.shape[1]) != self.end_token())
        reach = np.zeros(len(moves), dtype=int)
        for _ in range(length):
            reach = np.where(is_exit, reach[moves] + 1, 0).max(axis=1)
        if reach[0] < length:  # a finite language
            return self._walks("long", count, length, lambda _: self._tables.probabilities)
        beyond = np.where(is_exit, reach[moves] + 1, 0)
        return self._walks(
            "long", count, length, lambda done: np.where(beyond < length - done, 0.0, 1)
        )

    def _walks(
        self,
        stream: str,
        count: int,
        length: int,
        weights: Callable[[int], Table],
        keeps: Callable[[TokenSequence], bool] = lambda _: True,
    ) -> list[TokenSequence]:
        """Drawn in blocks with seeds of their own, so that fewer are the first of more."""
        moves, found = np.array(self._tables.moves), list[TokenSequence]()
        for block in endless():
            if len(found) >= count:
                break
            draws = np.random.default_rng([zlib.crc32(stream.encode()), block])
            states, tokens = np.zeros(_BLOCK, dtype=int), np.full((_BLOCK, length), DEAD)
            for done in range(length):
                edges = weights(done)[states].cumsum(axis=1)
                chosen = (edges <= draws.random((_BLOCK, 1)) * edges[:, -1:]).sum(axis=1)
                going = edges[:, -1] > 0
                tokens[going, done] = chosen[going]
                states[going] = moves[states[going], chosen[going]]
            found += filter(keeps, (tuple(row[row != DEAD].tolist()) for row in tokens))
        return found[:count]

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        lengths = range(self.longest_prefix() + 1)
        words = [word[: lengths.stop] for word in self.long_sequences(_PREFIX_SOURCES)]
        # Long walks shun the states from which a string must soon end.
        words += self._walks(
            "short", _PREFIX_SOURCES, lengths.stop, lambda _: self._tables.probabilities
        )
        prefixes = Prefixes(self, words)
        pairs = prefixes.pairs(count, (lengths, lengths), same_state=same_state, states_alike=True)
        return [(prefixes[first], prefixes[second]) for first, second in pairs]

    def picture(self) -> dict[str, Json] | None:
        return self.sketch({"words": []}, None)

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json] | None:
        paths = list(map(tuple, given["words"]))
        caption = "A double ring marks a state in which a string may end. " * bool(
            self.stop_chance()
        )
        drawn = diagram.graph(self.language(), "", self.state_name, paths)
        for node in drawn["nodes"]:
            node["double"] &= bool(self.stop_chance())
        return {
            "title": "The true automaton",
            "caption": caption + "A token without an arc is illegal.",
            "graphs": [drawn],
        }
