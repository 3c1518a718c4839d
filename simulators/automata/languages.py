"""Languages that need no file: Tomita's, counters, random ones and regular expressions."""

import re
from random import Random
from string import digits

from simulators.automata.dfa import (
    DEAD,
    MAX_STATES,
    DeclaredAutomaton,
    Dfa,
    refuse_oversize,
    table_arcs,
)
from simulators.automata.labels import as_symbol
from simulators.kinds import UserError

# Each entry holds the targets of 0 and 1 from every state, and then the accepting states.
_TOMITA = {
    "tomita_1": ([(DEAD, 0)], [0]),
    "tomita_2": ([(DEAD, 1), (0, DEAD)], [0]),
    "tomita_3": ([(0, 1), (2, 0), (3, DEAD), (2, 3)], [0, 1, 3]),
    "tomita_4": ([(1, 0), (2, 0), (DEAD, 0)], [0, 1, 2]),
    "tomita_5": ([(1, 2), (0, 3), (3, 0), (2, 1)], [0]),
    "tomita_6": ([(1, 2), (2, 0), (0, 1)], [0]),
    "tomita_7": ([(0, 1), (2, 1), (2, 3), (DEAD, 3)], [0, 1, 2, 3]),
}
_ILLEGAL_SHARE = 0.25
_MOST_DRAWS = 500
_REGEX_PART = re.compile(r"\\.|\[[^\]]*\]|\{[\d,-]*\}|.", re.DOTALL)


def tomita(name: str) -> Dfa:
    moves, accepting = _TOMITA[name]
    return DeclaredAutomaton.of([0], accepting, table_arcs("01", moves), "01").minimal()


def counter(modulus: int, remainder: int) -> Dfa:
    """Returns the DFA of binary strings whose count of 1s is `remainder` modulo `modulus`."""
    moves = [(count, (count + 1) % modulus) for count in range(modulus)]
    return DeclaredAutomaton.of([0], [remainder], table_arcs("01", moves)).minimal()


def at_random(size: int, symbols: int, seed: int) -> Dfa:
    """Returns a random minimal DFA with exactly `size` live states.

    A cycle runs through all the states, so that each can be reached.
    """
    random, alphabet = Random(seed), digits[:symbols]

    def below(limit: int) -> int:
        return int(random.random() * limit)  # only `random` is the same in every Python

    for _ in range(_MOST_DRAWS):
        moves = [
            [DEAD if random.random() < _ILLEGAL_SHARE else below(size) for _ in alphabet]
            for _ in range(size)
        ]
        for state, row in enumerate(moves):
            row[below(symbols)] = (state + 1) % size
        accepting = [state for state in range(size) if random.random() < 0.5]
        dfa = DeclaredAutomaton.of([0], accepting, table_arcs(alphabet, moves), alphabet).minimal()
        if accepting and len(dfa.moves) == size:
            return dfa
    raise UserError("found no minimal automaton of this size; try another seed")


def from_regex(typed: str) -> Dfa:
    from automata.base.exceptions import AutomatonException, RegexException
    from automata.fa.nfa import NFA

    written = _REGEX_PART.findall("".join(typed.split()))
    parts = [part for piece in written for part in ([piece] if as_symbol(piece) else "()")]
    # Anchors are redundant, because the whole string must match.
    parts = parts[parts[:1] == ["^"] : len(parts) - (parts[-1:] == ["$"])]
    _refuse_blow_up(parts)
    regex = "".join(parts)
    # Without an explicit alphabet, automata-lib takes the digits and commas of {2,3} for symbols.
    literals = {part for part in parts if len(part) == 1 and part not in "*+?|().[]{}"}
    try:
        nfa = NFA.from_regex(regex, input_symbols=literals)
    except (AutomatonException, RegexException, ValueError, IndexError) as error:
        raise UserError(f"it is no regular expression ({str(error).rstrip('.')[:100]})") from None
    return DeclaredAutomaton.of([nfa.initial_state], nfa.final_states, (
        (source, symbol, target) for source, target, symbol in nfa.iter_transitions()
    ), nfa.input_symbols).minimal()  # fmt: skip


def _refuse_blow_up(parts: list[str]) -> None:
    """Refuses a regex that is unsupported, or too large once its repeats are expanded.

    automata-lib expands repeats before any limit on states could be checked.
    """
    groups, last = [0], 0
    for part in parts:
        if part in "&^":
            raise UserError(f"{part} is not supported; write \\{part} for the symbol itself")
        if part.startswith("["):
            for low, high in re.findall(r"(.)-\\?(.)", part[1:-1]):
                refuse_oversize(0, map(chr, range(ord(low), ord(high) + 1)))
        if part == "(":
            groups.append(0)
        elif part == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif part.startswith("{"):
            if re.fullmatch(r"\{(\d*,)?0+\}", part):  # which automata-lib would read as "?"
                raise UserError(f"{part} is not supported; leave that part out")
            copies = max([1, *map(int, re.findall(r"\d+", part))])
            groups[-1] += last * (copies - 1)
            last *= copies
        elif part not in "*+?|":
            groups[-1] += 1
            last = 1
        if sum(groups) > MAX_STATES // 4:
            raise UserError(f"with its repeats written out it has over {MAX_STATES // 4} symbols")
