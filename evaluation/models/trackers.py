"""The oracle and baselines of token worlds: models that track a state from token to token."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial, reduce
from hashlib import blake2b
from itertools import accumulate

import numpy as np

from evaluation.protocols import Array, Task
from evaluation.training_sets import TrainingSet
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld

NGRAM_ORDER = 3
_NGRAM_SEQUENCES = 2000
_BEFORE_START = -1
_CACHED_PREFIXES = 2**15


@dataclass(frozen=True)
class Tracker:
    """A sequence model given by a start state, a transition and each state's distribution."""

    start: State
    step: Callable[[State, int], State]
    probabilities: Callable[[State], Array]
    batch_size = 100_000

    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        probabilities, predictions = cache(self.probabilities), []
        for sequence in sequences:
            state, rows = self.start, []
            for token in sequence:
                rows.append(probabilities(state))
                state = self.step(state, token)
            predictions.append(np.array(rows))
        return predictions

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, [reduce(self.step, prefix, self.start) for prefix in prefixes])

    @cached_property
    def _final_state(self) -> Callable[[TokenSequence], State]:
        """Returns the state after a prefix. It is cached, as hundreds of tasks share prefixes."""
        return lru_cache(_CACHED_PREFIXES)(lambda prefix: reduce(self.step, prefix, self.start))

    def states_after(self, prefixes: PrefixSet) -> list[State]:
        """Returns this model's state after each prefix of the set."""
        states = []
        for sequence, lengths in zip(prefixes.sequences, prefixes.lengths, strict=True):
            if len(lengths) == 1:
                states.append(self._final_state(sequence[: lengths[0]]))
            else:
                path = list(accumulate(sequence, self.step, initial=self.start))
                states += [path[length] for length in lengths]
        return states

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """Learns a task by counting the labels in each state, which is all that it can see."""
        predict = lookup_predictor(task, self.states_after(task.training_data.prefixes))
        return [task.reduce_predictions(predict(self.states_after(p)) for p in asked)] * task.checks


class _Oracle(Tracker):
    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """Follows each prefix through the world's rules, and labels the state that it reaches."""
        if (rule := task.training_data.rule) is None:
            return super().learn(task, asked)
        return [
            task.reduce_predictions(as_predictions(task, rule(self.states_after(p))) for p in asked)
        ] * task.checks


def as_predictions(task: Task, labels: Array) -> Array:
    """Returns labels in the form of predictions: classes become one-hot probabilities."""
    return np.eye(task.classes, dtype=np.uint8)[labels] if task.classes else labels


def stable_hash(*parts: object) -> int:
    """Returns a pseudo-random number that depends only on the parts, in every process."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=4).digest())


def lookup_predictor(task: Task, seen: Sequence[Hashable]) -> Callable[[Sequence[Hashable]], Array]:
    """Returns the predictor of a learner that sees only a key of each prefix, and counts labels.

    A tie between classes, as for an unseen key, is broken by a hash of the key. In a regression
    task it predicts the key's mean label, or the mean of all labels for an unseen key.
    """
    numbers = {key: number for number, key in enumerate(dict.fromkeys(seen))}
    labels, parts = task.training_data.labels, np.arange(task.training_data.labels.shape[1])
    rows, unseen = np.array([numbers[key] for key in seen]), len(numbers)
    if task.classes:
        table = np.ones((unseen + 1, len(parts), task.classes))
        np.add.at(table, (rows[:, None], parts, labels), 1)
    else:
        sums = np.column_stack([np.bincount(rows, column) for column in labels.T])
        table = np.vstack((sums / np.bincount(rows)[:, None], labels.mean(axis=0)))

    def predict(keys: Sequence[Hashable]) -> Array:
        chosen = table[[numbers.get(key, unseen) for key in keys]]
        if not task.classes:
            return np.asarray(chosen)
        tie_breakers = {
            key: stable_hash(task.seed, key) % task.classes for key in dict.fromkeys(keys)
        }
        chosen[range(len(keys)), :, [tie_breakers[key] for key in keys]] += 1e-6
        return np.asarray(chosen / chosen.sum(axis=-1, keepdims=True))

    return predict


@dataclass
class _Cursor:
    model: Tracker
    states: list[State]

    @property
    def probabilities(self) -> Array:
        return np.array(list(map(cache(self.model.probabilities), self.states)))

    def advance(self, rows: Array, tokens: Array) -> None:
        moves = zip(rows.tolist(), tokens.tolist(), strict=True)
        self.states = [self.model.step(self.states[row], token) for row, token in moves]


def oracle(world: TokenWorld) -> Tracker:
    """Returns the model that knows the world's true state and next-token probabilities."""
    return _Oracle(**vars(_true_state_tracker(world, world.probabilities)))


def _true_state_tracker(world: TokenWorld, probabilities: Callable[[State], Array]) -> Tracker:
    """Returns a tracker of the true state. After an illegal token, all probabilities are 0."""
    nothing = np.zeros(len(world.vocabulary()))
    return Tracker(
        world.start(),
        lambda state, token: None if state is None else world.step(state, token),
        lambda state: nothing if state is None else probabilities(state),
    )


def uniform(world: TokenWorld) -> Tracker:
    size = len(world.vocabulary())
    return Tracker((), lambda state, _: state, lambda _: np.full(size, 1 / size))


def ngram_training_set(world: TokenWorld) -> TrainingSet:
    return TrainingSet(world, "train", range(_NGRAM_SEQUENCES), _NGRAM_SEQUENCES)


def ngram(world: TokenWorld, order: int = NGRAM_ORDER) -> Tracker:
    """Returns an n-gram model of `train`, with Witten–Bell interpolation down to uniform."""

    def step(context: TokenSequence, token: int) -> TokenSequence:
        return (*context, token)[1:]

    start, size = (_BEFORE_START,) * (order - 1), len(world.vocabulary())
    grams: Counter[TokenSequence] = Counter()
    for sequence in ngram_training_set(world).sequences():
        grams.update(zip(*((start + sequence)[skip:] for skip in range(order)), strict=False))
    followers: dict[TokenSequence, Counter[int]] = defaultdict(Counter)
    for gram, count in grams.items():
        for skip in range(order):
            followers[gram[skip:-1]][gram[-1]] += count

    def probabilities(context: TokenSequence) -> Array:
        distribution = np.full(size, 1 / size)
        for skip in reversed(range(order)):
            if seen := followers.get(context[skip:]):
                distribution *= len(seen)
                distribution[list(seen)] += list(seen.values())
                distribution /= distribution.sum()
        return distribution

    return Tracker(start, step, probabilities)


def baseline(world: TokenWorld, name: str, order: int = NGRAM_ORDER) -> Tracker:
    """Returns a generic baseline, or one of the world's, which tracks the true state."""
    if name in TokenWorld.baselines:
        return ngram(world, order) if name == "ngram" else uniform(world)
    return _true_state_tracker(world, partial(world.baseline_probabilities, name))
