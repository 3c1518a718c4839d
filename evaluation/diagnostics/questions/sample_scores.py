"""Scores several samples of each item: their mean, pass@k and the majority vote."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evaluation import statistics
from evaluation.results import Metric
from simulators.worlds import Json

MAX_SAMPLES = 100
MEAN, VOTE = "mean_accuracy", "majority_vote"
PASS_AT = {f"pass_at_{k}": k for k in (2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, MAX_SAMPLES)}
ATTEMPTS = {MEAN: 1, **PASS_AT}
"""The k of each metric that counts all of an item's samples. Their mean is pass@1."""


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """Returns the unbiased estimate (Chen et al., 2021) that one of k samples is correct."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def pass_metric(
    name: str, split: str, errors: Sequence[float | None], items: int, tolerance: float
) -> Metric:
    """Returns one of `ATTEMPTS`. `errors` holds the first item's samples, then the second's.

    An item's samples are not independent tests, so each item gives one value to the interval.
    """
    is_correct = np.array([error is not None and error <= tolerance for error in errors])
    counts, samples = is_correct.reshape(items, -1).sum(axis=1).tolist(), len(errors) // items
    scores = [pass_at_k(samples, correct, ATTEMPTS[name]) for correct in counts]
    if ATTEMPTS[name] == samples:  # each item passes or fails
        metric = statistics.proportion(name, split, sum(scores), items)
    else:
        metric = replace(statistics.mean_share(name, scores), split=split)
    return replace(metric, errors=tuple(errors))


def majority(answers: Sequence[Json], digits: int) -> list[int]:
    """Returns the positions of the samples that gave the most frequent answer.

    None stands for an unreadable reply, which does not vote. Of tied answers the one that was
    sampled first wins, which is a random choice, because samples are independent.
    """
    voters = defaultdict(list)
    for position, answer in enumerate(answers):
        if answer is not None:
            voters[_rounded(answer, digits)].append(position)
    return max(voters.values(), key=len, default=[])


def _rounded(answer: Json, digits: int) -> object:
    """Returns a hashable form of a parsed answer, with its numbers rounded."""
    if isinstance(answer, Mapping):
        return frozenset((name, _rounded(part, digits)) for name, part in answer.items())
    if isinstance(answer, list | tuple):
        return tuple(_rounded(part, digits) for part in answer)
    return float(f"{answer:.{digits}g}") if isinstance(answer, int | float) else answer
