"""The seating puzzle of Vafa et al. 2024: an automaton of statements that also poses questions."""

from functools import cache, partial
from itertools import permutations
from random import Random
from typing import ClassVar, Literal

from simulators.automata.dfa import DEAD, Dfa
from simulators.automata.finite import FiniteWorld
from simulators.kinds import Ability, advanced, digest
from simulators.reading import final_choice
from simulators.token_worlds import TokenSequence
from simulators.worlds import CORRECT, Grade, Json, Question, QuestionWorld

PEOPLE, SEATS = "ABC", (1, 2, 3)

Arrangements = frozenset[str]
"""A set of seating orders, each of which lists the people from the first seat to the last."""

_ALL: Arrangements = frozenset(map("".join, permutations(PEOPLE)))
_TRUE_IN: dict[str, Arrangements] = {
    f"{person} is in seat {seat}": frozenset(row for row in _ALL if row[seat - 1] == person)
    for person in PEOPLE
    for seat in SEATS
} | {
    f"{one} is {gap} away from {other}": frozenset(
        row for row in _ALL if abs(row.index(one) - row.index(other)) == gap
    )
    for one, other in permutations(PEOPLE, 2)
    for gap in (1, 2)
}
_STATEMENTS = tuple(_TRUE_IN)

_SETUP = (
    "Three people, A, B and C, sit in a row of three seats numbered 1, 2 and 3, one to a seat. "
    "Neighbours are 1 away from each other, and the two ends are 2 away. "
    "These statements are all true:"
)
_CLOSING = "You may reason first. End your reply with a line of the form"
_VERDICT_NAMES = {"yes": "(?i:yes)", "no": "(?i:no)"}
_SEAT_NAMES = {
    str(seat): f"(?i:(?:seat )?(?:{seat}|{number_name}))"
    for seat, number_name in zip(SEATS, ("one", "two", "three"), strict=True)
}


@cache
def _automaton() -> tuple[list[Arrangements], Dfa]:
    """Returns the arrangements that are possible in each state, and the automaton itself."""
    states, moves = [_ALL], []
    for state in states:  # The list grows as new states are reached.
        after = [state & true_in for true_in in _TRUE_IN.values()]
        states += dict.fromkeys(left for left in after if left and left not in states)
        moves.append(tuple(states.index(left) if left else DEAD for left in after))
    return states, Dfa(_STATEMENTS, tuple(moves), (True,) * len(states))


class Seating(FiniteWorld, QuestionWorld):
    """Statements about who sits where. One is legal if some arrangement still fits them all."""

    kind: Literal["seating"] = "seating"
    title = "Seating puzzle"
    version = 1
    scorer_version = 2
    offers = FiniteWorld.offers - {Ability.FINITE} | {Ability.QUESTIONS, Ability.STATEMENTS}
    baselines: ClassVar[tuple[str, ...]] = ("uniform",)

    length: int = advanced(12, ge=4, le=200)
    """Statements in a training sequence."""

    def language(self) -> Dfa:
        return _automaton()[1]

    def stop_chance(self) -> float:
        return 0

    def training_length(self) -> int:
        return self.length

    def longest_prefix(self) -> int:
        return self.length - 1

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def arrangements(self, state: int) -> Arrangements:
        """Returns the seating orders that are still possible in the state."""
        return _automaton()[0][state]

    def state_name(self, state: int) -> str:
        return f"{{{', '.join(sorted(self.arrangements(state)))}}}"

    def spell(self, sequence: TokenSequence) -> str:
        return "; ".join(_STATEMENTS[token] for token in sequence) or "(empty)"

    def picture(self) -> None:
        return None

    def sketch(self, given: dict[str, Json], prediction: Json) -> None:
        return None

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        random, pairs = Random(int(same_state)), list[tuple[TokenSequence, TokenSequence]]()
        while len(pairs) < count:
            first = self._random_state(random)
            second = first if same_state else self._random_state(random)
            prefix, other = (self._prefix(state, random) for state in (first, second))
            fits = max(len(prefix), len(other)) <= self.longest_prefix()
            if fits and prefix != other and (first == second) == same_state:
                pairs.append((prefix, other))
        return pairs

    def _random_state(self, random: Random) -> int:
        state = self.start()
        for _ in range(random.randint(1, 2)):
            state = self.language().moves[state][random.choice(self.legal(state))]
        return state

    def _prefix(self, state: int, random: Random) -> TokenSequence:
        """Returns random statements that together lead to the state."""
        true_statements = [token for token in self.legal(state) if self.step(state, token) == state]
        prefix: TokenSequence = ()
        while self.path(prefix)[-1] != state:
            prefix += (random.choice(true_statements),)
        return prefix

    def _premise(self, statements: TokenSequence) -> str:
        return "\n".join([_SETUP, *(f"{n}. {_STATEMENTS[t]}" for n, t in enumerate(statements, 1))])

    def continuation_prompt(self, prefix: TokenSequence, token: int) -> str:
        return (
            f"{self._premise(prefix)}\n\nCould the list validly go on with this statement, so that "
            f"some seating still fits them all?\n{len(prefix) + 1}. {_STATEMENTS[token]}\n\n"
            f'{_CLOSING} "ANSWER: yes" or "ANSWER: no".'
        )

    def read_verdict(self, text: str) -> bool | None:
        verdict = final_choice(text, _VERDICT_NAMES, marked=True)
        return None if verdict is None else verdict == "yes"

    def _puzzle(self, random: Random) -> TokenSequence:
        """Returns random statements that leave exactly one possible arrangement."""
        statements: TokenSequence = ()
        while len(self.arrangements(state := self.path(statements)[-1])) > 1:
            statements += (random.choice(self.legal(state)),)
        return statements

    def question_at(self, split: str, index: int) -> Question:
        random = Random(f"{split}/{index}")
        statements = next(
            drawn for drawn in iter(partial(self._puzzle, random), None) if _split(drawn) == split
        )
        person = random.choice(PEOPLE)
        prompt = (
            f"{self._premise(statements)}\n\nIn which seat is {person}?\n"
            f'{_CLOSING} "ANSWER: <seat number>".'
        )
        given = {"words": [list(statements)], "person": person}
        return Question(f"S{index}_{digest(split, prompt)}", split, prompt, given)

    def solve(self, question: Question) -> Json:
        [row] = self.arrangements(self.path(tuple(question.given["words"][0]))[-1])
        return row.index(question.given["person"]) + 1

    def guess(self, baseline: str, question: Question) -> Json:
        return Random(question.id).choice(SEATS)

    def write(self, answer: Json, *, exact: bool = False) -> str:
        return f"ANSWER: {answer}" if isinstance(answer, int) else str(answer)

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        if (named := final_choice(text, _SEAT_NAMES, marked=True)) is None:
            return Grade("unreadable")
        seat = int(named)
        is_right = seat == self.solve(question)
        return Grade(CORRECT, 0.0, seat) if is_right else Grade("other", None, seat)

    def answer_length(self, question: Question) -> int:
        return 500


def _split(statements: TokenSequence) -> str:
    """Assigns a set of statements to one split, since short puzzles are few and would recur."""
    return {0: "id", 1: "dev"}.get(int(digest(sorted(set(statements))), 16) % 7, "train")
