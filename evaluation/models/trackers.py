"""Sequence models that need no torch: each follows a state of its own from token to token."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

import numpy as np

from evaluation.protocols import Array
from simulators.token_worlds import State, TokenWorld, Word

NGRAM_ORDER = 3
_NGRAM_SEQUENCES = 2000
_BEFORE_START = -1


@dataclass(frozen=True)
class Tracker:
    start: State
    step: Callable[[State, int], State]
    chances: Callable[[State], Array]
    batch_size = 100_000

    def predict(self, words: Sequence[Word]) -> list[Array]:
        chances, predictions = cache(self.chances), []
        for word in words:
            state, rows = self.start, []
            for token in word:
                rows.append(chances(state))
                state = self.step(state, token)
            predictions.append(np.array(rows))
        return predictions

    def follow(self, prefixes: Sequence[Word]) -> "_Cursor":
        return _Cursor(self, [reduce(self.step, prefix, self.start) for prefix in prefixes])


@dataclass
class _Cursor:
    model: Tracker
    states: list[State]

    @property
    def chances(self) -> Array:
        return np.array(list(map(cache(self.model.chances), self.states)))

    def advance(self, rows: Array, tokens: Array) -> None:
        moves = zip(rows.tolist(), tokens.tolist(), strict=True)
        self.states = [self.model.step(self.states[row], token) for row, token in moves]


def oracle(world: TokenWorld) -> Tracker:
    return _knowing(world, world.chances)


def _knowing(world: TokenWorld, chances: Callable[[State], Array]) -> Tracker:
    """Follows the true state. After an illegal token it finds no token possible."""
    nothing = np.zeros(len(world.vocabulary()))
    return Tracker(
        world.start(),
        lambda state, token: None if state is None else world.step(state, token),
        lambda state: nothing if state is None else chances(state),
    )


def uniform(world: TokenWorld) -> Tracker:
    size = len(world.vocabulary())
    return Tracker((), lambda state, _: state, lambda _: np.full(size, 1 / size))


def ngram(world: TokenWorld, order: int = NGRAM_ORDER) -> Tracker:
    """Counts from `train`, with Witten–Bell interpolation down to a uniform guess."""

    def step(context: Word, token: int) -> Word:
        return (*context, token)[1:]

    start, size = (_BEFORE_START,) * (order - 1), len(world.vocabulary())
    grams: Counter[Word] = Counter()
    for word in world.sequences("train", _NGRAM_SEQUENCES):
        grams.update(zip(*((start + word)[skip:] for skip in range(order)), strict=False))
    followers: dict[Word, Counter[int]] = defaultdict(Counter)
    for gram, count in grams.items():
        for skip in range(order):
            followers[gram[skip:-1]][gram[-1]] += count

    def chances(context: Word) -> Array:
        found = np.full(size, 1 / size)
        for skip in reversed(range(order)):
            if seen := followers.get(context[skip:]):
                found *= len(seen)
                found[list(seen)] += list(seen.values())
                found /= found.sum()
        return found

    return Tracker(start, step, chances)


def baseline(world: TokenWorld, name: str, order: int = NGRAM_ORDER) -> Tracker:
    if name in TokenWorld.baselines:
        return ngram(world, order) if name == "ngram" else uniform(world)
    return _knowing(world, partial(world.baseline_chances, name))
