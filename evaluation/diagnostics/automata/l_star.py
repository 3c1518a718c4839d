"""Learns the language that a model accepts, with AALpy's L*."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluation.protocols import SequenceModel
from simulators.automata.dfa import DEAD, Declared, Dfa
from simulators.token_worlds import TokenSequence


class _LimitReached(Exception):
    pass


class Membership:
    """A model accepts a string if each token, and then any end token, is likely enough."""

    def __init__(self, model: SequenceModel, threshold: float, end: int | None) -> None:
        self._model, self._threshold, self._end = model, threshold, end
        self._known: dict[TokenSequence, list[bool]] = {}

    def of_prefixes(self, words: Sequence[TokenSequence]) -> list[list[bool]]:
        """For each word, whether each of its prefixes is accepted, from the empty one on."""
        new = [word for word in dict.fromkeys(words) if word not in self._known]
        # One more token, because the chance of ending is read after the last.
        predictions = self._model.predict([(*word, 0) for word in new]) if new else []
        for word, probabilities in zip(new, predictions, strict=True):
            likely = probabilities >= self._threshold
            alive = np.logical_and.accumulate([True, *likely[range(len(word)), list(word)]])
            self._known[word] = (
                alive if self._end is None else alive & likely[:, self._end]
            ).tolist()
        return [self._known[word] for word in words]


def first_dispute(dfa: Dfa, word: TokenSequence, accepted: Sequence[bool]) -> TokenSequence | None:
    """The shortest prefix on which the automaton differs from `accepted`."""
    state = 0
    for length, verdict in enumerate(accepted):
        if dfa.is_accepting(state) != verdict:
            return word[:length]
        state = dfa.after(state, word[length]) if length < len(word) else DEAD
    return None


@dataclass(frozen=True)
class Learned:
    dfa: Dfa | None
    """The last hypothesis within the limits."""
    stopped_by: str | None
    """The limit that was reached before the hypothesis passed every test string."""


def learn(
    membership: Membership,
    true: Dfa,
    tests: Sequence[TokenSequence],
    max_states: int,
    max_queries: int,
) -> Learned:
    """`tests` stand in for equivalence queries; they are asked in one batch.

    The model is also asked about the shortest string on which a hypothesis departs from the
    truth, so that a gap in the tests is not taken for the model's error.
    """
    from aalpy import SUL, Oracle, run_Lstar  # slow to import

    answers = membership.of_prefixes(tests)
    learned, queries = Learned(None, "max_queries"), 0

    class Model(SUL):  # type: ignore[misc]
        """Answers whole words, so AALpy's three methods for single steps have no work."""

        pre = post = step = staticmethod(lambda *_: None)

        def query(self, word: TokenSequence) -> list[bool]:
            nonlocal queries
            if (queries := queries + 1) > max_queries:
                raise _LimitReached
            [accepted] = membership.of_prefixes([tuple(word)])
            return accepted[1:] or accepted

    class Tests(Oracle):  # type: ignore[misc]
        def find_cex(self, hypothesis: Any) -> TokenSequence | None:
            nonlocal learned
            if hypothesis.size > max_states:
                learned = Learned(learned.dfa, "max_states")
                raise _LimitReached
            dfa = _as_dfa(hypothesis, true.symbols)
            disputes = (first_dispute(dfa, *case) for case in zip(tests, answers, strict=True))
            shortest = min(filter(None, disputes), key=len, default=None)
            if not shortest and (suspect := dfa.shortest_difference(true)):
                shortest = first_dispute(dfa, suspect, membership.of_prefixes([suspect])[0])
            learned = Learned(dfa, "max_queries" if shortest else None)
            return shortest

    alphabet, model = list(range(len(true.symbols))), Model()
    with suppress(_LimitReached):
        run_Lstar(
            alphabet, model, Tests(alphabet, model), "dfa",
            all_prefixes_in_obs_table=False, cache_and_non_det_check=False, print_level=0,
        )  # fmt: skip
    return learned


def _as_dfa(hypothesis: Any, symbols: tuple[str, ...]) -> Dfa:
    # Numbers of equal width sort as the symbols stand, whatever those are called.
    arcs = [
        (state.state_id, f"{token:04}", target.state_id)
        for state in hypothesis.states
        for token, target in state.transitions.items()
    ]
    accepting = [state.state_id for state in hypothesis.states if state.is_accepting]
    found = Declared.of([hypothesis.initial_state.state_id], accepting, arcs).minimal()
    return Dfa(symbols, found.moves, found.accepting)
