"""Summarises an automaton, so that a user can check that a file was read as intended."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from simulators.automata.dfa import DEAD, Dfa
from simulators.worlds import Json

_LONGEST_COUNTED = 6
_EXAMPLES = 5


def describe(dfa: Dfa) -> dict[str, Json]:
    """Returns the alphabet, the size, the accepted strings per length, and the shortest ones."""
    counts, reached = [], Counter({0: 1})
    for _ in range(_LONGEST_COUNTED + 1):
        counts.append(sum(strings for state, strings in reached.items() if dfa.accepting[state]))
        before, reached = reached, Counter()
        for state, strings in before.items():
            for target in dfa.moves[state]:
                if target != DEAD:
                    reached[target] += strings
    return {
        "alphabet": list(dfa.symbols),
        "minimal_complete_states": dfa.complete_size(),
        "accepted_by_length": counts,
        "shortest_accepted": list(islice(_accepted_strings(dfa), _EXAMPLES)),
    }


def _accepted_strings(dfa: Dfa) -> Iterator[list[str]]:
    """Yields accepted strings, shortest first. It visits a state at most `_EXAMPLES` times."""
    waiting, visits = deque([(0, list[str]())]), Counter({0: 1})
    while waiting:
        state, string = waiting.popleft()
        if dfa.accepting[state]:
            yield string
        for symbol, target in zip(dfa.symbols, dfa.moves[state], strict=True):
            if target != DEAD and visits[target] < _EXAMPLES:
                visits[target] += 1
                waiting.append((target, [*string, symbol]))
