"""What is known of a model that shows only its k likeliest continuations, as a server does.

A token outside that list has no probability, only an upper bound. Each figure is therefore
computed at its worst and at its best, and has a value only if the two nearly agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array
from evaluation.results import Metric, MetricInfo
from simulators.token_worlds import TokenSequence, TokenWorld

UNDECIDED = "undecided"
"""The verdict of an item whose outcome depends on a probability below the cut-off."""
UNDECIDED_SHARE, UNLISTED_SHARE = "top_k_undecided", "top_k_unlisted"
MEASURES = {
    UNDECIDED_SHARE: MetricInfo(
        "Left undecided by the top-k cut-off",
        "The share of tests whose outcome depends on a probability that the server did not list",
        better="low",
        share=True,
    ),
    UNLISTED_SHARE: MetricInfo(
        "True token below the top-k cut-off",
        "The share of positions at which the true next token is not among those that the server "
        "listed",
        better="low",
        share=True,
    ),
}
CASE_LABEL = "cut-off"
"""The label of a figure's worst and best case."""
TOLERANCE = 0.01
"""The most by which a figure's worst and best case may differ: a percentage point, or 0.01 nats."""
_NEGLIGIBLE = 5e-5
_SURVEYED_SEQUENCES = 30


@dataclass(frozen=True)
class TokenBounds:
    """Bounds on the probability of each of a world's tokens after one prefix.

    They are shares of everything that the model might write, not only of the world's tokens.
    """

    low: Array
    high: Array
    slack: float
    """The most by which all the probabilities together can exceed `low`."""

    def normalised(self) -> tuple[Array, Array]:
        """Returns bounds on each token's share of the world's tokens, which is what is scored."""
        gaps = self.high - self.low
        others_low = np.maximum(self.low.sum() - self.low, 0)
        others_high = others_low + np.clip(gaps.sum() - gaps, 0, self.slack)
        with np.errstate(invalid="ignore"):
            lowest = self.low / (self.low + others_high)
            highest = self.high / (self.high + others_low)
        return np.nan_to_num(lowest, nan=0), np.nan_to_num(highest, nan=1)

    def listed_shares(self) -> Array:
        """Returns each token's share of what was listed. It lies within `normalised`."""
        return np.asarray(self.low / (self.low.sum() or 1))


@runtime_checkable
class ListsTopTokens(Protocol):
    def token_bounds(
        self, world: TokenWorld, prefixes: Sequence[TokenSequence]
    ) -> list[TokenBounds]:
        """Returns what is known of the next token after each prefix."""


def within_bounds(known: Metric, worst: Metric, best: Metric) -> list[Metric]:
    """Returns a metric with its worst and best case, or without a value if those differ much.

    `known` is computed from what the server listed. Its interval is widened to cover both cases.
    """
    if best.value is None:
        return [known]
    gap = np.inf if worst.value is None else abs(worst.value - best.value)
    if gap < _NEGLIGIBLE and known.value is not None:
        return [known]
    cases = statistics.labelled([worst], **{CASE_LABEL: "at worst"})
    cases += statistics.labelled([best], **{CASE_LABEL: "at best"})
    if gap > TOLERANCE + 1e-9 or known.value is None:
        note = "the top-k cut-off leaves it open, between its worst and best case"
        return [replace(known, value=None, low=None, high=None, n=best.n, note=note), *cases]
    ends = [end for m in (known, worst, best) for end in (m.low, m.high) if end is not None]
    if known.low is not None:
        known = replace(known, low=min(ends), high=max(ends))
    return [replace(known, note=f"the top-k cut-off can move it by {gap:.2g} at most"), *cases]


def legal_tokens_to_list(world: TokenWorld) -> int:
    """Returns the smallest k that holds all legal tokens at 99% of the positions of test items."""
    counts = [
        len(world.legal(state))
        for sequence in world.sequences("id", _SURVEYED_SEQUENCES)
        for state in world.path(sequence)[world.given_tokens : -1]
    ]
    return int(np.quantile(counts or [0], 1 - TOLERANCE, method="higher"))
