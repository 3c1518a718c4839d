"""Breaks ties fairly when a model gives several outcomes the same probability.

`argmax` always takes the first of them, so its score would depend on the order of the vocabulary.
"""

from random import Random

import numpy as np

from evaluation.protocols import Array


def argmax_weights(scores: Array) -> Array:
    """Shares a weight of 1 equally among the highest scores along the last axis.

    A score that is summed with these weights is its expectation when ties are broken at random.
    The weights are NaN where a score is NaN.
    """
    is_best = scores == scores.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.asarray(is_best / is_best.sum(axis=-1, keepdims=True))


def expected_hits(scores: Array, labels: Array) -> Array:
    """Returns the probability that each label is chosen. `scores` has a last axis of classes."""
    is_best = scores == scores.max(axis=-1, keepdims=True)
    label_is_best = np.take_along_axis(is_best, labels[..., None], -1)[..., 0]
    with np.errstate(invalid="ignore"):
        return np.asarray(label_is_best / is_best.sum(axis=-1, dtype=np.uint32))


def random_argmaxes(scores: Array, random: np.random.Generator) -> Array:
    """Returns the `argmax` along the last axis, with each tie broken by a draw."""
    is_best = scores == scores.max(axis=-1, keepdims=True)
    choices, is_tied = scores.argmax(axis=-1), is_best.sum(axis=-1, dtype=np.uint32) > 1
    tied = is_best[is_tied]
    choices[is_tied] = (tied * (1 + random.random(tied.shape, np.float32))).argmax(axis=-1)
    return np.asarray(choices)


def random_argmax(scores: Array, random: Random) -> int:
    """Returns the index of the highest score, and draws one if several are the highest."""
    first = int(scores.argmax())
    tied = np.flatnonzero(scores == scores[first])
    return int(random.choice(tied)) if len(tied) > 1 else first
