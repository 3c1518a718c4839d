"""The base class of token worlds whose states fit in a transition table."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import count as endless
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from simulators.automata import diagram
from simulators.automata.dfa import DEAD, Dfa
from simulators.kinds import Ability
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json, first_in_blocks

Table = NDArray[np.float64]

_BLOCK = 250


class _Tables:
    """The transition table and the next-token probabilities, both as `[state, token]`."""

    def __init__(self, dfa: Dfa, stop_probability: float) -> None:
        moves, symbols = [list(row) for row in dfa.moves], len(dfa.symbols)
        if stop_probability:
            for row, accepting in zip(moves, dfa.accepting, strict=True):
                row.append(len(dfa.moves) if accepting else DEAD)
        self.moves = [*moves, [DEAD] * len(moves[0])]
        legal = np.array(self.moves) != DEAD
        exits = legal[:, :symbols].sum(axis=1, keepdims=True)
        stop = legal[:, symbols:] * np.where(exits, stop_probability, 1)
        share = (1 - stop.sum(axis=1, keepdims=True)) / np.maximum(exits, 1)
        self.probabilities: Table = np.hstack((legal[:, :symbols] * share, stop))
        self.least_probability = float(self.probabilities[legal].min())


class FiniteWorld(TokenWorld):
    """A token world that is defined by a DFA.

    Its tokens are the DFA's symbols, followed by the end token if sequences can end. The end token
    leads to one extra state, in which nothing is legal.
    """

    offers = TokenWorld.offers | {Ability.FINITE}
    boundary_budget = None

    @abstractmethod
    def language(self) -> Dfa: ...

    @abstractmethod
    def stop_chance(self) -> float:
        """Returns the probability of the end token in an accepting state that has other moves.

        Zero means that the world has no end token.
        """

    def keeps(self, sequence: TokenSequence) -> bool:
        """Returns whether a random walk is kept as a sequence, rather than discarded."""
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
        """Returns the whole state as one label, because a DFA's state has no parts."""
        return super().probe_labels(state)

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[TokenSequence]]:
        return first_in_blocks(filter(self.keeps, self.play(split, self.training_length())), count)

    def play(self, stream: str, length: int, *, avoid_end: bool = False) -> Iterator[TokenSequence]:
        """Yields random walks. With `avoid_end`, they choose uniformly among the moves from which
        they can still reach `length`.
        """
        moves = np.array(self._tables.moves)
        is_exit = (moves != DEAD) & (np.arange(moves.shape[1]) != self.end_token())
        reach = np.zeros(len(moves), dtype=int)
        for _ in range(length * avoid_end):
            reach = np.where(is_exit, reach[moves] + 1, 0).max(axis=1)
        if reach[0] < length:  # ordinary walks, or a finite language
            return self._walks(stream, length, lambda _: self._tables.probabilities)
        beyond = np.where(is_exit, reach[moves] + 1, 0)
        return self._walks(stream, length, lambda step: np.where(beyond < length - step, 0.0, 1))

    def long_sequences(self, count: int) -> list[TokenSequence]:
        """Returns walks that avoid the end token, even if `id` is the only test split."""
        return list(islice(self.long_walks(), count))

    def pair_sources(self, count: int, length: int) -> list[TokenSequence]:
        """Adds ordinary walks, since long ones avoid the states from which a string soon ends."""
        long_walks = [walk[:length] for walk in self.long_sequences(count)]
        return long_walks + super().pair_sources(count, length)

    def _walks(
        self, stream: str, length: int, weights: Callable[[int], Table]
    ) -> Iterator[TokenSequence]:
        """Yields random walks, in separately seeded blocks so that their order is fixed.

        `weights(step)` gives the weight of each move at that step, as `[state, token]`.
        """
        moves = np.array(self._tables.moves)
        for block in endless():
            draws = np.random.default_rng([zlib.crc32(stream.encode()), block])
            states, tokens = np.zeros(_BLOCK, dtype=int), np.full((_BLOCK, length), DEAD)
            for step in range(length):
                edges = weights(step)[states].cumsum(axis=1)
                chosen = (edges <= draws.random((_BLOCK, 1)) * edges[:, -1:]).sum(axis=1)
                going = edges[:, -1] > 0
                tokens[going, step] = chosen[going]
                states[going] = moves[states[going], chosen[going]]
            yield from (tuple(row[row != DEAD].tolist()) for row in tokens)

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

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json] | None:
        """Adds the model's illegal `token`, or the state in a probe's `labels`."""
        figure = super().sketch_answer(given, prediction, tolerance)
        if not (figure and "graphs" in figure):
            return figure
        [drawn], caption = figure["graphs"], "The path that the tokens take is marked."
        if (token := self.illegal_prediction(given, prediction)) is not None:
            if diagram.add_illegal_arc(drawn, self.vocabulary()[token]):
                caption += " The dashed arc is the model's illegal token."
        elif prediction and "labels" in prediction:
            drawn["marks"] = [{"role": "probe", "name": prediction["labels"]["state"][0]}]
            caption += " The dashed ring is the state that the probe reads."
        return figure | {"caption": f"{caption} {figure['caption']}"}
