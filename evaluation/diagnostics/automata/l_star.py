"""Learns the language that a model accepts, with AALpy's implementation of Angluin's L*."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluation.protocols import Array, BeyondLimits, SequenceModel
from simulators.automata.dfa import DEAD, DeclaredAutomaton, Dfa
from simulators.token_worlds import TokenSequence


class _LimitReached(Exception):
    """Interrupts L* when it exceeds the limit on states or on queries."""


class Membership:
    """Answers membership queries from a model's next-token probabilities, and caches the answers.

    The model accepts a string if each token, and then the end token if the world has one, has a
    probability of at least `threshold`. For a model that predicts no first token, `first` gives the
    probabilities to use there.
    """

    def __init__(
        self, model: SequenceModel, threshold: float, end: int | None, first: Array | None = None
    ) -> None:
        self._model, self._threshold, self._end = model, threshold, end
        self._first = first
        self._cache: dict[TokenSequence, list[bool]] = {}

    def accepted_prefixes(self, strings: Sequence[TokenSequence]) -> list[list[bool]]:
        """Returns whether the model accepts each prefix of each string, starting with the empty
        one.
        """
        uncached = [string for string in dict.fromkeys(strings) if string not in self._cache]
        # A dummy token is appended, to get the probability of ending after the last real token.
        predictions = self._model.predict([(*string, 0) for string in uncached]) if uncached else []
        for string, probabilities in zip(uncached, predictions, strict=True):
            likely = probabilities >= self._threshold
            if self._first is not None:
                likely[0] = self._first >= self._threshold
            alive = np.logical_and.accumulate([True, *likely[range(len(string)), list(string)]])
            self._cache[string] = (
                alive if self._end is None else alive & likely[:, self._end]
            ).tolist()
        return [self._cache[string] for string in strings]


def first_disagreement(
    dfa: Dfa, string: TokenSequence, accepted: Sequence[bool]
) -> TokenSequence | None:
    """Returns the shortest prefix of the string on which the automaton differs from `accepted`.

    `accepted` has the model's verdict on each prefix. The result is None if they always agree.
    """
    state = 0
    for length, verdict in enumerate(accepted):
        if dfa.is_accepting(state) != verdict:
            return string[:length]
        state = dfa.after(state, string[length]) if length < len(string) else DEAD
    return None


@dataclass(frozen=True)
class Learned:
    """The result of running L*."""

    dfa: Dfa | None
    """The last hypothesis within the limits."""
    stopped_by: str | None
    """The limit that was reached before the hypothesis passed every test string."""


def learn(
    membership: Membership,
    true_dfa: Dfa,
    tests: Sequence[TokenSequence],
    max_states: int,
    max_queries: int,
) -> Learned:
    """Runs L* on the model until a hypothesis passes every test or a limit is reached.

    The strings in `tests` approximate equivalence queries, and go to the model in one batch. The
    model is also queried on the shortest string on which a hypothesis differs from the true
    automaton, so that a gap in the tests is not mistaken for an error of the model.
    """
    from aalpy import SUL, Oracle, run_Lstar  # slow to import

    answers = membership.accepted_prefixes(tests)
    learned, queries = Learned(None, "max_queries"), 0

    class Model(SUL):  # type: ignore[misc]
        """Answers queries on whole strings, so AALpy's three single-step methods do nothing."""

        pre = post = step = staticmethod(lambda *_: None)

        def query(self, string: TokenSequence) -> list[bool]:
            nonlocal queries
            if (queries := queries + 1) > max_queries:
                raise _LimitReached
            [accepted] = membership.accepted_prefixes([tuple(string)])
            return accepted[1:] or accepted

    class Tests(Oracle):  # type: ignore[misc]
        """The equivalence oracle, which returns the shortest counterexample that it knows."""

        def find_cex(self, hypothesis: Any) -> TokenSequence | None:
            nonlocal learned
            if hypothesis.size > max_states:
                learned = Learned(learned.dfa, "max_states")
                raise _LimitReached
            dfa = _as_dfa(hypothesis, true_dfa.symbols)
            disagreements = (
                first_disagreement(dfa, *case) for case in zip(tests, answers, strict=True)
            )
            shortest = min(filter(None, disagreements), key=len, default=None)
            if not shortest and (suspect := dfa.shortest_difference(true_dfa)):
                shortest = first_disagreement(
                    dfa, suspect, membership.accepted_prefixes([suspect])[0]
                )
            learned = Learned(dfa, "max_queries" if shortest else None)
            return shortest

    alphabet, model = list(range(len(true_dfa.symbols))), Model()
    try:
        run_Lstar(
            alphabet, model, Tests(alphabet, model), "dfa",
            all_prefixes_in_obs_table=False, cache_and_non_det_check=False, print_level=0,
        )  # fmt: skip
    except _LimitReached:
        pass
    except BeyondLimits:  # a query may be longer than every test string
        return Learned(learned.dfa, "the model's context")
    return learned


def _as_dfa(hypothesis: Any, symbols: tuple[str, ...]) -> Dfa:
    """Converts an AALpy hypothesis to a minimal `Dfa` over the given symbols."""
    # Zero-padded token numbers sort in the order of the vocabulary, whatever the symbols' names.
    arcs = [
        (state.state_id, f"{token:04}", target.state_id)
        for state in hypothesis.states
        for token, target in state.transitions.items()
    ]
    accepting = [state.state_id for state in hypothesis.states if state.is_accepting]
    minimal = DeclaredAutomaton.of([hypothesis.initial_state.state_id], accepting, arcs).minimal()
    return Dfa(symbols, minimal.moves, minimal.accepting)
