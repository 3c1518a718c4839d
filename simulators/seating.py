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
"""Each names the people from the first seat to the last."""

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
    str(seat): f"(?i:(?:seat )?(?:{seat}|{word}))"
    for seat, word in zip(SEATS, ("one", "two", "three"), strict=True)
}


@cache
def _automaton() -> tuple[list[Arrangements], Dfa]:
    states, moves = [_ALL], []
    for state in states:  # which grows as states are found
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
        return _automaton()[0][state]

    def state_name(self, state: int) -> str:
        return f"{{{', '.join(sorted(self.arrangements(state)))}}}"

    def spell(self, word: TokenSequence) -> str:
        return "; ".join(_STATEMENTS[token] for token in word) or "(empty)"

    def picture(self) -> None:
        return None

    def sketch(self, given: dict[str, Json], prediction: Json) -> None:
        return None

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        random, pairs = Random(int(same_state)), list[tuple[TokenSequence, TokenSequence]]()
        while len(pairs) < count:
            first = self._some_state(random)
            second = first if same_state else self._some_state(random)
            own, other = (self._prefix(state, random) for state in (first, second))
            fits = max(len(own), len(other)) <= self.longest_prefix()
            if fits and own != other and (first == second) == same_state:
                pairs.append((own, other))
        return pairs

    def _some_state(self, random: Random) -> int:
        state = self.start()
        for _ in range(random.randint(1, 2)):
            state = self.language().moves[state][random.choice(self.legal(state))]
        return state

    def _prefix(self, state: int, random: Random) -> TokenSequence:
        true = [token for token in self.legal(state) if self.step(state, token) == state]
        word: TokenSequence = ()
        while self.path(word)[-1] != state:
            word += (random.choice(true),)
        return word

    def _listed(self, word: TokenSequence) -> str:
        return "\n".join([_SETUP, *(f"{n}. {_STATEMENTS[t]}" for n, t in enumerate(word, 1))])

    def continuation_prompt(self, prefix: TokenSequence, token: int) -> str:
        return (
            f"{self._listed(prefix)}\n\nCould the list validly go on with this statement, so that "
            f"some seating still fits them all?\n{len(prefix) + 1}. {_STATEMENTS[token]}\n\n"
            f'{_CLOSING} "ANSWER: yes" or "ANSWER: no".'
        )

    def read_verdict(self, text: str) -> bool | None:
        verdict = final_choice(text, _VERDICT_NAMES, marked=True)
        return None if verdict is None else verdict == "yes"

    def _puzzle(self, random: Random) -> TokenSequence:
        word: TokenSequence = ()
        while len(self.arrangements(state := self.path(word)[-1])) > 1:
            word += (random.choice(self.legal(state)),)
        return word

    def question_at(self, split: str, index: int) -> Question:
        random = Random(f"{split}/{index}")
        word = next(
            word for word in iter(partial(self._puzzle, random), None) if _split(word) == split
        )
        person = random.choice(PEOPLE)
        prompt = (
            f"{self._listed(word)}\n\nIn which seat is {person}?\n"
            f'{_CLOSING} "ANSWER: <seat number>".'
        )
        given = {"words": [list(word)], "person": person}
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


def _split(word: TokenSequence) -> str:
    """Short puzzles are few, so each set of statements belongs to one split."""
    return {0: "id", 1: "dev"}.get(int(digest(sorted(set(word))), 16) % 7, "train")
