"""Draws the trials of an intervention on a token world, and scores a model's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from evaluation.activations import ActivationEdit, HasActivations
from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.protocols import Array, BeyondLimits
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld

DELAYS = range(4)

_DRAWS = 30
"""How many targets and continuations are tried for each prefix and delay."""
_ROUNDING = 1e-5
"""Distances that differ by less than this are equal, so that rounding decides no trial."""


@dataclass(frozen=True)
class EditTrial:
    """After `prefix` the model's state is set to `target`, and it then reads `suffix`."""

    unit: int
    """The number of the held-out sequence from which the prefix was cut."""
    prefix: TokenSequence
    source: State
    target: State
    suffix: TokenSequence = ()

    @property
    def delay(self) -> int:
        return len(self.suffix)

    def ends(self, world: TokenWorld) -> tuple[State, State]:
        """Returns the states after the suffix, without the edit and with it."""
        return world.path(self.suffix, self.source)[-1], world.path(self.suffix, self.target)[-1]


def headline_delays(world: TokenWorld) -> range:
    """Without a delay an edit may merely move the logits, unless a board's rules must follow it."""
    return DELAYS[:1] if world.is_board else DELAYS[1:]


def draw(editor: StateEditor, split: str, count: int, delays: Sequence[int]) -> list[EditTrial]:
    """Cuts a prefix from each of the split's sequences, and gives it up to one trial per delay.

    The trials depend on the world and on the editor's training set, but not on the model.
    """
    world, trials = editor.world, []
    longest = min(world.training_length(), world.longest_sample()) - 1
    for unit, sequence in enumerate(world.sequences(split, count)):
        allowed = world.probe_lengths(sequence, "id")
        lengths = [length for length in allowed if length >= max(world.given_tokens, 1)]
        Random(f"{split}/{unit}").shuffle(lengths)
        path = world.path(sequence)
        editable = ((n, targets) for n in lengths if (targets := editor.targets(path[n])))
        length, targets = next(editable, (0, []))
        for delay in delays if targets else ():
            random = Random(f"{split}/{unit}/{delay}")
            for _ in range(_DRAWS if length + delay <= longest else 0):
                target = random.choice(targets)
                if (suffix := _suffix(world, path[length], target, delay, random)) is not None:
                    trials.append(EditTrial(unit, sequence[:length], path[length], target, suffix))
                    break
    return trials


def _suffix(
    world: TokenWorld, source: State, target: State, delay: int, random: Random
) -> TokenSequence | None:
    """Draws tokens that are likely from both states. Returns None unless the truths then differ."""
    tokens: list[int] = []
    while True:
        first, second = map(world.played_probabilities, (source, target))
        if not (np.any(first) and np.any(second)):
            return None
        if len(tokens) == delay:
            return tuple(tokens) if _distance(first, second) > world.least_difference() else None
        weights = np.multiply(first, second)
        if not (common := [t for t in np.flatnonzero(weights).tolist() if t != world.end_token()]):
            return None
        tokens += random.choices(common, weights[common].tolist())
        source, target = world.step(source, tokens[-1]), world.step(target, tokens[-1])


def _distance(first: Array, second: Array) -> Array:
    """Returns the total variation distance, along the last axis."""
    return np.asarray(abs(np.subtract(first, second)).sum(axis=-1) / 2)


def edit_for(editor: StateEditor, trials: Sequence[EditTrial]) -> ActivationEdit:
    return editor.edit(
        [len(t.prefix) for t in trials], [t.source for t in trials], [t.target for t in trials]
    )


def predictions(
    model: HasActivations, trials: Sequence[EditTrial], edit: ActivationEdit | None
) -> Array:
    """Returns the next-token probabilities after each trial's suffix, as `[trial, token]`."""
    prefixes = PrefixSet.whole([trial.prefix + trial.suffix for trial in trials])
    logits = model.activations(prefixes, "logits", edit)[0].astype(np.float64)
    if not np.isfinite(highest := logits.max(axis=1, keepdims=True)).all():
        raise BeyondLimits("the model's predictions are not finite")
    weights = np.exp(logits - highest)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Truths:
    """The true next-token probabilities of some trials, as `[trial, token]`."""

    unedited: Array
    edited: Array

    @classmethod
    def of(cls, world: TokenWorld, trials: Sequence[EditTrial]) -> "Truths":
        rows = [list(map(world.played_probabilities, trial.ends(world))) for trial in trials]
        return cls(*np.array(rows).swapaxes(0, 1))

    def successes(self, predicted: Array) -> Array:
        """Returns whether each prediction is closer to the edited truth than to the other."""
        margin = _distance(predicted, self.unedited) - _distance(predicted, self.edited)
        return np.asarray(margin > _ROUNDING)

    def errors(self, predicted: Array) -> Array:
        """Counts false positives and negatives among the top N tokens, where N tokens are legal.

        Tokens that tie for the last of the N places share it.
        """
        is_legal = self.edited > 0
        count = is_legal.sum(axis=1, keepdims=True)
        last = np.take_along_axis(np.sort(predicted, axis=1), predicted.shape[1] - count, axis=1)
        is_above, is_tied = predicted > last, predicted == last
        places_left = count - is_above.sum(axis=1, keepdims=True)
        chosen = is_above + is_tied * places_left / is_tied.sum(axis=1, keepdims=True)
        return np.asarray(abs(chosen - is_legal).sum(axis=1))
