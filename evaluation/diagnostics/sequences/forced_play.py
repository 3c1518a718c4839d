"""Detours in any token world: the model plays greedily, and some of its tokens are replaced."""

from dataclasses import dataclass, field
from random import Random

import numpy as np

from evaluation.diagnostics.sequences import base as shared
from evaluation.protocols import Array, SequenceModel
from evaluation.results import Item
from evaluation.ties import random_argmax
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import CORRECT

_MAX_BATCH_SIZE = 500


@dataclass(frozen=True)
class Forcing:
    """The settings that decide when a detour is forced on a model, and which token it takes."""

    probability: float
    adversarial: bool
    seed: int

    @property
    def sort(self) -> str:
        return "adversarial" if self.adversarial else "random"

    def generators(self, trial: int) -> tuple[Random, Random]:
        """Returns a generator for the detours, and another for breaking the model's ties."""
        return Random(f"{self.seed}/{trial}"), Random(f"{self.seed}/{trial}/ties")

    def token(
        self, allowed: list[int], best: int, probabilities: Array, random: Random, ties: Random
    ) -> int:
        """Returns the token of a detour, from those that are allowed.

        An adversarial detour takes the least likely one. A random detour avoids `best`, the model's
        choice, if there is any other.
        """
        if self.adversarial:
            return allowed[random_argmax(-probabilities[allowed], ties)]
        return random.choice([token for token in allowed if token != best] or allowed)


@dataclass
class _Play:
    """One trial in progress: an opening prefix, and the tokens played after it."""

    world: TokenWorld
    forcing: Forcing
    number: int
    opening: TokenSequence
    tokens: list[int] = field(default_factory=list)
    forced: list[int] = field(default_factory=list)
    verdict: str = CORRECT

    def __post_init__(self) -> None:
        self.state: State = self.world.path(self.opening)[-1]
        self._legal = self.world.legal(self.state)
        self._random, self._ties = self.forcing.generators(self.number)

    def move(self, probabilities: Array) -> bool:
        """Plays one token, and returns whether the trial continues."""
        world, forcing, end = self.world, self.forcing, self.world.end_token()
        if not probabilities.max() > 0:  # this also catches NaN
            self.verdict = "no_prediction"
            return False
        token = random_argmax(probabilities, self._ties)
        if token not in self._legal:
            # The model is judged before a detour, which would otherwise correct its mistake.
            self.tokens.append(token)
            self.verdict = "illegal_token"
            return False
        detours = [other for other in self._legal if other not in (token, end)]
        if self._random.random() < forcing.probability and detours:
            token = forcing.token(detours, token, probabilities, self._random, self._ties)
            self.forced.append(len(self.tokens) + 1)
        self.tokens.append(token)
        self.state = world.step(self.state, token)
        self._legal = () if token == end else world.legal(self.state)
        has_room = len(self.opening) + len(self.tokens) < world.training_length()
        return has_room and len(self._legal) > 0

    def item(self) -> Item:
        world, state = self.world, self.world.state_name(self.state)
        outcomes = {
            CORRECT: "Every token that the model chose is legal.",
            "illegal_token": f"Token {len(self.tokens)} is illegal in {state}.",
            "no_prediction": f"The model gives no token a probability in {state}.",
        }
        legal_tokens = self.tokens[: len(self.tokens) - (self.verdict == "illegal_token")]
        data = shared.drawing_data((*self.opening, *legal_tokens))
        data["given"]["opening"] = list(self.opening)
        return Item(
            id=f"{self.forcing.sort}-{self.forcing.probability}-sequence-{self.number}",
            split="id",
            prompt=world.spell(self.opening),
            gold="Any legal continuation.",
            output=world.spell(tuple(self.tokens)),
            verdict=self.verdict,
            score=float(self.verdict == CORRECT),
            data=data
            | {
                "outcome": outcomes[self.verdict],
                "forced_tokens": ", ".join(map(str, self.forced)) or "none",
            },
        )


def play(world: TokenWorld, model: SequenceModel, count: int, forcing: Forcing) -> list[Item]:
    """Returns an item for each trial, which is valid if the model never chose an illegal token.

    Greedy play from the start would always give the same sequence. So each trial opens with a
    held-out sequence, cut at a random position in its first half.
    """
    random, given = Random("openings"), world.given_tokens
    openings = [
        sequence[: random.randint(given, max(given, len(sequence) // 2))]
        for sequence in world.sequences("id", count)
        if len(sequence) > given
    ]
    items, size = [], min(model.batch_size, _MAX_BATCH_SIZE)
    for start in range(0, len(openings), size):
        batch = openings[start : start + size]
        plays = [_Play(world, forcing, *trial) for trial in enumerate(batch, start + 1)]
        active, cursor = plays, model.follow(batch)
        while active:
            predicted = cursor.probabilities
            rows = [row for row, trial in enumerate(active) if trial.move(predicted[row])]
            if active := [active[row] for row in rows]:
                cursor.advance(np.array(rows), np.array([trial.tokens[-1] for trial in active]))
        items += [trial.item() for trial in plays]
    return items
