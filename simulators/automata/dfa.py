"""Finite automata, both as a source declares them and in canonical minimal form."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import or_
from typing import Any

from simulators.kinds import UserError
from simulators.token_worlds import TokenSequence

DEAD = -1
EMPTY_MOVE = ""
MAX_STATES = 2000
MAX_ARCS = 200_000
MAX_SYMBOLS = 256
MAX_SYMBOL_LENGTH = 40
# Few subsets, each of them large, can take as long as many small ones.
_MOST_SUBSET_WORK = 10_000_000

Arc = tuple[str, str, str]
"""A transition, as source state, symbol and target state."""


@dataclass(frozen=True)
class Dfa:
    """A deterministic finite automaton. It starts in state 0, and a move to `DEAD` rejects."""

    symbols: tuple[str, ...]
    moves: tuple[tuple[int, ...], ...]
    """The transition table: `moves[state][symbol]` is the next state."""
    accepting: tuple[bool, ...]

    def after(self, state: int, symbol: int) -> int:
        return DEAD if state == DEAD else self.moves[state][symbol]

    def is_accepting(self, state: int) -> bool:
        return state != DEAD and self.accepting[state]

    def accepts(self, string: TokenSequence) -> bool:
        state = 0
        for symbol in string:
            state = self.after(state, symbol)
        return self.is_accepting(state)

    def complete_size(self) -> int:
        """Returns the number of states, including the dead state if any move leads there."""
        return len(self.moves) + (any(self.accepting) and any(DEAD in row for row in self.moves))

    def shortest_difference(self, other: "Dfa") -> TokenSequence | None:
        """Returns the first string in shortlex order that only one of the automata accepts."""
        paths: dict[tuple[int, int], TokenSequence] = {(0, 0): ()}
        waiting = deque(paths)
        while waiting:
            state, other_state = pair = waiting.popleft()
            if self.is_accepting(state) != other.is_accepting(other_state):
                return paths[pair]
            for symbol in range(len(self.symbols)):
                if (
                    after := (self.after(state, symbol), other.after(other_state, symbol))
                ) not in paths:
                    paths[after] = (*paths[pair], symbol)
                    waiting.append(after)
        return None


@dataclass(frozen=True)
class DeclaredAutomaton:
    """An automaton as its source gives it, which may be partial and nondeterministic."""

    starts: frozenset[str]
    accepting: frozenset[str]
    arcs: frozenset[Arc]
    symbols: frozenset[str]
    """The alphabet, which may include symbols that no arc reads."""

    @classmethod
    def of(
        cls,
        starts: Iterable[object],
        accepting: Iterable[object],
        arcs: Iterable[tuple[object, object, object]],
        symbols: Iterable[object] = (),
    ) -> "DeclaredAutomaton":
        """Builds an automaton from names of any type. Raises UserError if it has too many arcs."""
        listed = list(islice(arcs, MAX_ARCS + 1))
        if len(listed) > MAX_ARCS:
            raise UserError(f"it has more transitions than the limit of {MAX_ARCS:,}")
        named = frozenset((str(source), str(read), str(target)) for source, read, target in listed)
        alphabet = frozenset(map(str, symbols)) | {symbol for _, symbol, _ in named}
        return cls(
            frozenset(map(str, starts)), frozenset(map(str, accepting)), named,
            alphabet - {EMPTY_MOVE},
        )  # fmt: skip

    def minimal(self) -> Dfa:
        """Returns the minimal DFA without dead states, numbered in breadth-first order."""
        symbols = sorted(self.symbols)
        dfa = self._determinised()

        def is_live(state: Any) -> bool:
            return state in dfa.final_states or bool({*dfa.transitions[state].values()} - {state})

        order = [dfa.initial_state]
        numbers = {dfa.initial_state: 0} if is_live(dfa.initial_state) else {}
        moves = []
        for state in order:
            targets = [dfa.transitions[state].get(symbol) for symbol in symbols]
            for target in targets:
                if target is not None and target not in numbers and is_live(target):
                    numbers[target] = len(order)
                    order.append(target)
            moves.append(tuple(numbers.get(target, DEAD) for target in targets))
        return Dfa(tuple(symbols), tuple(moves), tuple(s in dfa.final_states for s in order))

    def _determinised(self) -> Any:
        """Returns the minimised result of the subset construction, as an automata-lib DFA.

        Each set of states is held as the bits of an integer. automata-lib's construction is not
        used, because it has no size limit and takes minutes when there are many empty moves.
        """
        from automata.fa.dfa import DFA  # slow to import, and most processes never need it

        states = self.starts | self.accepting | {state for arc in self.arcs for state in arc[::2]}
        refuse_oversize(len(states), self.symbols)
        numbers = {state: number for number, state in enumerate(states)}
        closures = self._closures(numbers)
        moves: list[dict[str, int]] = [defaultdict(int) for _ in states]
        for source, symbol, target in self.arcs:
            if symbol != EMPTY_MOVE:
                moves[numbers[source]][symbol] |= closures[numbers[target]]
        subsets = [reduce(or_, (closures[numbers[state]] for state in self.starts), 0)]
        subset_numbers, work = {subsets[0]: 0}, 0
        transitions: dict[int, dict[str, int]] = {}
        for number, subset in enumerate(subsets):
            reached: dict[str, int] = defaultdict(int)
            for member in _members(subset):
                work += len(moves[member])
                for symbol, targets in moves[member].items():
                    reached[symbol] |= targets
            for targets in reached.values():
                if subset_numbers.setdefault(targets, len(subsets)) == len(subsets):
                    subsets.append(targets)
            transitions[number] = {symbol: subset_numbers[to] for symbol, to in reached.items()}
            if len(subsets) > MAX_STATES + 1 or work > _MOST_SUBSET_WORK:
                raise UserError(
                    f"it is too large to make deterministic; the limit is {MAX_STATES:,} states"
                )
        accepting = sum(1 << numbers[state] for state in self.accepting)
        return DFA(
            states=set(transitions),
            input_symbols=self.symbols,
            transitions=transitions,
            initial_state=0,
            final_states={number for number, subset in enumerate(subsets) if subset & accepting},
            allow_partial=True,
        ).minify()

    def _closures(self, numbers: dict[str, int]) -> list[int]:
        """Returns each state's ε-closure as a bit set, computed by Warshall's algorithm."""
        closures = [1 << number for number in range(len(numbers))]
        for source, symbol, target in self.arcs:
            if symbol == EMPTY_MOVE:
                closures[numbers[source]] |= 1 << numbers[target]
        leaving = [number for number, closure in enumerate(closures) if closure != 1 << number]
        for middle in leaving:
            bit = 1 << middle
            for number in leaving:
                if closures[number] & bit:
                    closures[number] |= closures[middle]
        return closures


def _members(subset: int) -> list[int]:
    return [number for number, bit in enumerate(reversed(f"{subset:b}")) if bit == "1"]


def refuse_oversize(states: int, symbols: Iterable[str]) -> None:
    """Raises UserError if the states or the symbols exceed the limits."""
    if states > MAX_STATES:
        raise UserError(f"it has {states:,} states; the limit is {MAX_STATES:,}")
    for count, symbol in enumerate(symbols, 1):
        if count > MAX_SYMBOLS:
            raise UserError(f"it has more symbols than the limit of {MAX_SYMBOLS}")
        if len(symbol) > MAX_SYMBOL_LENGTH or not symbol.isprintable():
            raise UserError(
                f"the symbol {symbol!r:.60} must be printable, and at most "
                f"{MAX_SYMBOL_LENGTH} characters long"
            )


def table_arcs(symbols: Iterable[object], moves: Iterable[Iterable[int]]) -> Iterator[Arc]:
    """Yields the arcs of a transition table that is indexed by state and symbol."""
    names = list(map(str, symbols))
    for source, row in enumerate(moves):
        for symbol, target in zip(names, row, strict=True):
            if target != DEAD:
                yield str(source), symbol, str(target)
