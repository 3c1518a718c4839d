"""Finite automata as they are declared, and in their one minimal form."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from simulators.kinds import UserError
from simulators.token_worlds import Word

DEAD = -1
EMPTY_MOVE = ""
MAX_STATES = 2000
MAX_ARCS = 200_000
MAX_SYMBOLS = 256
MAX_SYMBOL_LENGTH = 40
# Few subsets, each of them large, can take as long as many small ones.
_MOST_SUBSET_WORK = 100_000_000

Arc = tuple[str, str, str]
"""Source, symbol and target."""


@dataclass(frozen=True)
class Dfa:
    """It starts in state 0. A move to `DEAD` rejects."""

    symbols: tuple[str, ...]
    moves: tuple[tuple[int, ...], ...]
    """Indexed by state and symbol."""
    accepting: tuple[bool, ...]

    def after(self, state: int, symbol: int) -> int:
        return DEAD if state == DEAD else self.moves[state][symbol]

    def is_accepting(self, state: int) -> bool:
        return state != DEAD and self.accepting[state]

    def accepts(self, word: Word) -> bool:
        state = 0
        for symbol in word:
            state = self.after(state, symbol)
        return self.is_accepting(state)

    def complete_size(self) -> int:
        """Counts the dead state too, if any move leads there."""
        return len(self.moves) + (any(self.accepting) and any(DEAD in row for row in self.moves))

    def shortest_difference(self, other: "Dfa") -> Word | None:
        """The first string, by length and then by symbols, that only one of the two accepts."""
        paths: dict[tuple[int, int], Word] = {(0, 0): ()}
        waiting = deque(paths)
        while waiting:
            own, others = pair = waiting.popleft()
            if self.is_accepting(own) != other.is_accepting(others):
                return paths[pair]
            for symbol in range(len(self.symbols)):
                if (after := (self.after(own, symbol), other.after(others, symbol))) not in paths:
                    paths[after] = (*paths[pair], symbol)
                    waiting.append(after)
        return None


@dataclass(frozen=True)
class Declared:
    """An automaton as its source gives it, which may be partial and nondeterministic."""

    starts: frozenset[str]
    accepting: frozenset[str]
    arcs: frozenset[Arc]
    symbols: frozenset[str]
    """May hold symbols that no arc reads."""

    @classmethod
    def of(
        cls,
        starts: Iterable[object],
        accepting: Iterable[object],
        arcs: Iterable[tuple[object, object, object]],
        symbols: Iterable[object] = (),
    ) -> "Declared":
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
        """Without dead states, and numbered in the order in which strings first reach them."""
        symbols = sorted(self.symbols)
        found = self._determinised()

        def is_live(state: Any) -> bool:
            return state in found.final_states or bool(
                {*found.transitions[state].values()} - {state}
            )

        order = [found.initial_state]
        numbers = {found.initial_state: 0} if is_live(found.initial_state) else {}
        moves = []
        for state in order:
            targets = [found.transitions[state].get(symbol) for symbol in symbols]
            for target in targets:
                if target is not None and target not in numbers and is_live(target):
                    numbers[target] = len(order)
                    order.append(target)
            moves.append(tuple(numbers.get(target, DEAD) for target in targets))
        return Dfa(tuple(symbols), tuple(moves), tuple(s in found.final_states for s in order))

    def _determinised(self) -> Any:
        from automata.fa.dfa import DFA  # slow to import, and most processes never need it
        from automata.fa.nfa import NFA

        states = self.starts | self.accepting | {state for arc in self.arcs for state in arc[::2]}
        refuse_oversize(len(states), self.symbols)
        root = object()  # leads to every start state
        moves: dict[object, dict[str, set[str]]] = {s: defaultdict(set) for s in (*states, root)}
        for source, symbol, target in (*self.arcs, *((root, EMPTY_MOVE, s) for s in self.starts)):
            moves[source][symbol].add(target)
        subsets = work = 0

        class Bounded(NFA):
            """automata-lib has no limit of its own, and asks this once for each subset."""

            def _iterate_through_symbol_path_pairs(self, current_states: Any) -> Any:
                nonlocal subsets, work
                steps = list(super()._iterate_through_symbol_path_pairs(current_states))
                subsets += 1
                work += len(current_states) * sum(len(targets) for _, targets in steps)
                if subsets > MAX_STATES + 1 or work > _MOST_SUBSET_WORK:
                    raise UserError(
                        f"it is too large to make deterministic; the limit is {MAX_STATES:,} states"
                    )
                return steps

        return DFA.from_nfa(
            Bounded(
                states=set(moves),
                input_symbols=self.symbols,
                transitions={state: dict(own) for state, own in moves.items()},
                initial_state=root,
                final_states=self.accepting,
            )
        )


def refuse_oversize(states: int, symbols: Iterable[str]) -> None:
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
    """The arcs of a table that is indexed by state and symbol."""
    names = list(map(str, symbols))
    for source, row in enumerate(moves):
        for symbol, target in zip(names, row, strict=True):
            if target != DEAD:
                yield str(source), symbol, str(target)
