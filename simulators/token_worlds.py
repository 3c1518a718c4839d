"""The base class of worlds that are automata: tokens, states, and which tokens are legal."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import cycle, islice
from random import Random
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from simulators import token_tasks
from simulators.kinds import Ability, UserError, is_plugin
from simulators.prefix_sets import LabelledPrefixes, TransferTask
from simulators.prefixes import Prefixes
from simulators.states import State as State
from simulators.states import TokenSequence as TokenSequence
from simulators.states import in_fixed_order
from simulators.worlds import SAMPLED_SPLITS, Json, SequenceWorld, first_in_blocks, require_split

TOKEN_BASELINES = {
    "uniform": "finds all tokens equally likely",
    "ngram": "counts what followed the last few tokens",
}

# The range of prefix lengths in each split, in multiples of the training length.
BUCKETS = {"id": (0, 1), "ood_2x": (1, 2), "ood_4x": (2, 4)}

_ROUNDING = 1e-5
_DRAWS_PER_PREFIX = 3
_STEPS_LISTED = 8
_PREFIX_SOURCES = 1000
_SURVEYED_SEQUENCES = 100
_SURVEYED_WALKS = 200
_NUMBERED_SEQUENCES = 500
_CACHED_CHOICES = 2**19  # tokens in total, so a large vocabulary caches fewer states


class TokenWorld(SequenceWorld):
    """A world whose sequences are tokens, each of which leads from one state to the next.

    A token is an index into the vocabulary, and a state is any hashable value except None. A
    subclass defines `vocabulary`, `start` and `step`. It may override `legal`, `end_token`,
    `probabilities`, `training_length`, `test_splits`, `state_name` and `probe_labels`. States are
    reached by playing and never listed, so there may be any number of them.
    """

    offers = frozenset({Ability.TOKENS, Ability.AUTOMATON, Ability.PROBABILITIES, Ability.TRANSFER})
    baselines: ClassVar[Collection[str]] = TOKEN_BASELINES
    given_tokens: ClassVar[int] = 0
    """The number of leading tokens that state the task, and so are not scored."""
    is_board: ClassVar[bool] = False
    """Whether an intervention edits a part along its probe's direction, and scores the next move.

    A board also defines `probe_labels` and `edited_states`.
    """
    boundary_budget: ClassVar[int | None] = 10_000
    """The most steps to spend on counting a Myhill–Nerode boundary before sampling it instead."""
    transfer_tasks: ClassVar[Mapping[str, TransferTask]] = token_tasks.DEFAULT_TASKS
    hamming_metrics: ClassVar[Mapping[str, str]] = {}
    """Maps an encoding in `probe_labels` to the name of the metric that relates a model's inductive
    bias to the Hamming distance between states in that encoding.
    """

    @abstractmethod
    def vocabulary(self) -> Sequence[str]:
        """Returns the name of each token."""

    @abstractmethod
    def start(self) -> State:
        """Returns the state before the first token."""

    @abstractmethod
    def step(self, state: State, token: int) -> State | None:
        """Returns the state after the token, or None if the token is illegal in this state."""

    def legal(self, state: State) -> Sequence[int]:
        """Returns the tokens that `step` accepts, in rising order. Override this only for speed."""
        tokens = range(len(self.vocabulary()))
        return [token for token in tokens if self.step(state, token) is not None]

    def end_token(self) -> int | None:
        """Returns the token that ends a sequence, if there is one. Nothing is legal after it."""
        return None

    def probabilities(self, state: State) -> NDArray[np.float64]:
        """Returns the probability of each token, which must be positive exactly for legal tokens.

        Sequences are drawn from these probabilities, and the oracle predicts them. By default all
        legal tokens are equally likely.
        """
        legal, probabilities = list(self.legal(state)), np.zeros(len(self.vocabulary()))
        probabilities[legal] = 1 / max(len(legal), 1)
        return probabilities

    def training_length(self) -> int:
        """Returns the maximum length of a training sequence. Longer play is cut off there."""
        return 32

    def test_splits(self) -> tuple[str, ...]:
        """Returns `id`, and the splits of prefixes up to two and four times the training length."""
        return tuple(BUCKETS)

    def state_name(self, state: State) -> str:
        """Returns the text by which pages and downloads show the state."""
        return str(in_fixed_order(state))

    def probe_labels(self, state: State) -> dict[str, Sequence[Hashable]]:
        """Returns the probe targets: for each encoding of the state, a label for each part.

        The first encoding gives the headline result. By default the whole state is one label, so a
        world with many states should name its parts, as in `{"board": state.squares}`.
        """
        return {"state": (self.state_name(state),)}

    def edited_states(self, state: State) -> Sequence[State]:
        """Returns the states to which an intervention may change this one, in a fixed order.

        Each differs from the state only in one label of the first encoding in `probe_labels`. In a
        world that does not override this, a state is replaced whole by another that training shows.
        """
        return ()

    # The members below are internal. Built-in worlds override some, for speed or to follow a paper.

    def full_state_name(self, state: State) -> str:
        """Returns the state's name in training data, for a world whose `state_name` abbreviates."""
        return self.state_name(state)

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[TokenSequence]]:
        return first_in_blocks(self.play(split, self.training_length()), count)

    def sequences(self, split: str, count: int) -> list[TokenSequence]:
        """Returns the first sequences of `train`, `dev`, `id` or one of `longer_splits`."""
        if split in SAMPLED_SPLITS or split.startswith("train/"):
            return super().sequences(split, count)
        require_split(split, "sequences", ("id", *self.longer_splits(), "dev", "train"))
        return list(islice(self.cut_walks(split), count))

    def longer_splits(self) -> list[str]:
        """Returns the test splits beyond `id`, without those that the world's games end before."""
        if self.test_splits() == ("id",):
            return []
        longest = max(map(len, self.long_sequences(_SURVEYED_WALKS)))
        return [split for split in self.test_splits()[1:] if longest > self.lengths(split).start]

    def cut_walks(self, split: str) -> Iterator[TokenSequence]:
        """The longer splits test prefixes of one set of walks, so each cuts those at its end."""
        return (walk[: self.lengths(split).stop] for walk in self.long_walks())

    def play(self, stream: str, length: int, *, avoid_end: bool = False) -> Iterator[TokenSequence]:
        """Yields random sequences endlessly. Each stops at `length`, or where nothing is legal.

        `stream` seeds the draws. With `avoid_end`, the end token is drawn only if nothing else is
        legal.
        """
        random, end = Random(stream), self.end_token()

        @lru_cache(maxsize=_CACHED_CHOICES // max(len(self.vocabulary()), 32))
        def choices(state: State) -> tuple[list[int], list[float]]:
            weights = np.array(self.probabilities(state), float)
            if avoid_end and end is not None and np.count_nonzero(weights) > 1:
                weights[end] = 0
            tokens = np.flatnonzero(weights)
            return tokens.tolist(), weights[tokens].cumsum().tolist()

        if not choices(self.start())[0]:
            raise UserError("world: no token is legal in the state that `start` returns")
        while True:
            state, sequence = self.start(), list[int]()
            while len(sequence) < length:
                tokens, cumulative = choices(state)
                if not tokens:
                    break
                sequence += random.choices(tokens, cum_weights=cumulative)
                if (after := self.step(state, sequence[-1])) is None:
                    raise UserError(
                        f"world: “{self.spell((sequence[-1],))}” has a probability in the state "
                        f"{self.state_name(state)}, but `step` returns None for it"
                    )
                if sequence[-1] == end:
                    break
                state = after
            yield tuple(sequence)

    def long_sequences(self, count: int) -> list[TokenSequence]:
        """Returns test sequences long enough for all `test_splits`, where the rules allow it."""
        if self.test_splits() == ("id",):
            return self.sequences("id", count)
        return list(islice(self.long_walks(), count))

    def long_walks(self) -> Iterator[TokenSequence]:
        """Yields sequences for ever, each played up to the end of the last of `test_splits`."""
        return self.play("long", self.lengths(self.test_splits()[-1]).stop, avoid_end=True)

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        """Returns `count` pairs of different prefixes, or fewer if random play finds too few.

        The two prefixes of a pair lead to the same state exactly if `same_state` is set.
        """
        lengths = range(self.given_tokens, self.longest_prefix() + 1)
        prefixes = Prefixes(self.path, self.pair_sources(_PREFIX_SOURCES, lengths.stop))
        pairs = prefixes.pairs(count, (lengths, lengths), same_state=same_state, states_alike=True)
        return [(prefixes[first], prefixes[second]) for first, second in pairs]

    def pair_sources(self, count: int, length: int) -> list[TokenSequence]:
        """Returns the sequences from whose prefixes `prefix_pairs` draws."""
        return list(islice(self.play("short", length), count))

    def longest_prefix(self) -> int:
        """Returns the length limit in `prefix_pairs`, which leaves room for a suffix."""
        return self.training_length() // 2

    def longest_sample(self) -> int:
        """Returns the length at which a sequence sampled from a model is cut off."""
        return self.training_length()

    def least_probability(self) -> float:
        """Returns a lower bound on the probability of a legal token.

        The bound is certain for uniform play. Otherwise it is estimated from a sample of states.
        """
        return self._least_probability

    @cached_property
    def _least_probability(self) -> float:
        least = 1 / len(self.vocabulary())
        for sequence in self.sequences("train", _SURVEYED_SEQUENCES):
            for state in self.path(sequence)[self.given_tokens : -1]:
                probabilities = np.asarray(self.probabilities(state))
                least = min(least, float(probabilities[probabilities > 0].min()))
        return least

    def played_probabilities(self, state: State) -> NDArray[np.float64]:
        """Returns the next-token distribution of the training sequences, as far as it is known."""
        return self.probabilities(state)

    def least_difference(self) -> float:
        """Returns the total variation by which two states' `played_probabilities` must differ
        before a model can be expected to predict differently from them.
        """
        return _ROUNDING

    def baseline_probabilities(self, baseline: str, state: State) -> NDArray[np.float64]:
        """Returns the next-token probabilities of a baseline that this world defines itself."""
        raise LookupError(baseline)

    def probe_lengths(self, sequence: TokenSequence, split: str) -> Sequence[int]:
        """Returns the lengths of the sequence's prefixes that may be probed in this split."""
        within = self.lengths(split)
        return range(within.start, min(within.stop, len(sequence)))

    def task_state(self, state: State) -> State:
        """Returns the part of the state on which the labels of a new task may depend."""
        return in_fixed_order(state)

    def task_labeller(self, task: str) -> tuple[token_tasks.Labeller, int]:
        """Returns the function that labels states in a transfer task, and its number of classes."""
        if task == token_tasks.LEGAL_COUNT:
            return lambda state: [len(self.legal(state))], 0
        sequences, first = self.sequences("train", _NUMBERED_SEQUENCES), self.given_tokens
        states = (state for sequence in sequences for state in self.path(sequence)[first:-1])
        return token_tasks.by_numbering(
            lambda state: next(iter(self.probe_labels(state).values())), states
        )

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        labeller, classes = self.task_labeller(task)
        sequences, shortest = self.sequences(split, count), max(self.given_tokens, 1)
        return token_tasks.label_prefixes(sequences, self.path, shortest, labeller, classes)

    def task_splits(self) -> tuple[str, ...]:
        """Returns the splits for which `task_prefixes` gives separate prefixes."""
        return (*self.test_splits(), "dev")

    def task_prefixes(self, split: str, count: int) -> list[TokenSequence]:
        """Returns up to `count` distinct held-out prefixes, with uniformly drawn lengths."""
        sequences = (
            self.sequences(split, count) if split in ("id", "dev") else self.long_sequences(count)
        )
        within = self.lengths(split if split in BUCKETS else "id")
        random, prefixes = Random(split), dict[TokenSequence, None]()
        for sequence in islice(cycle(sequences), _DRAWS_PER_PREFIX * count):
            if lengths := range(max(within.start, 1), min(within.stop, len(sequence))):
                prefixes[sequence[: random.choice(lengths)]] = None
            if len(prefixes) == count:
                break
        return list(prefixes)

    def lengths(self, split: str) -> range:
        """Returns the range of prefix lengths that belongs to one of `test_splits`."""
        start, stop = (times * self.training_length() for times in BUCKETS[split])
        return range(max(start, self.given_tokens), stop)

    def split_title(self, split: str) -> str:
        lengths = self.lengths(split)
        return super().split_title(split) if split == "id" else f"Length {lengths[0]}–{lengths[-1]}"

    def path(self, sequence: TokenSequence, start: State | None = None) -> list[State]:
        """Returns the states before each token and after the last, up to any illegal token."""
        states = [self.start() if start is None else start]
        for token in sequence:
            if (state := self.step(states[-1], token)) is None:
                break
            states.append(state)
        return states

    def allows(self, state: State, suffix: TokenSequence) -> bool:
        """Returns whether the whole suffix is legal from the state."""
        return len(self.path(suffix, state)) > len(suffix)

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json] | None:
        """A world without a drawing lists the last states of each sequence."""
        if (figure := self.sketch(given, prediction)) or "words" not in given:
            return figure
        rows, vocabulary = [["Step", "Token", "State"]], self.vocabulary()
        for name, words in zip("AB", given["words"], strict=False):
            tokens = ["", *(vocabulary[token] for token in words)]
            steps = list(enumerate(self.path(tuple(words))))[-_STEPS_LISTED:]
            label = f"{name}: " if given["words"][1:] else ""
            rows += [[f"{label}{n}", tokens[n], self.state_name(state)] for n, state in steps]
        if (token := self.illegal_prediction(given, prediction)) is not None:
            rows.append(["Predicted", vocabulary[token], "illegal"])
        return {"title": "The true state after each token", "rows": rows}

    def illegal_prediction(self, given: dict[str, Json], prediction: Json) -> int | None:
        """Returns the `token` that an item's prediction holds, if it is illegal."""
        if not (isinstance(prediction, dict) and "token" in prediction):
            return None
        legal = self.legal(self.path(tuple(given["words"][0]))[-1])
        return None if prediction["token"] in legal else int(prediction["token"])

    def spell(self, sequence: TokenSequence) -> str:
        """Returns the sequence as text for display."""
        vocabulary = self.vocabulary()
        # Built-in worlds keep their text, by which the items of stored runs are paired.
        needs_commas = is_plugin(self.kind) and any(" " in name for name in vocabulary)
        separator = ", " if needs_commas else " "
        return separator.join(vocabulary[token] for token in sequence) or "(empty)"
