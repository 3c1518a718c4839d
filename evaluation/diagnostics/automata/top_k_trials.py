"""Myhill–Nerode trials of a model that shows only its k likeliest continuations.

The test asks only whether a probability is above epsilon, which a bound often decides. A trial
that needs an answer which the bounds do not give is undecided: it neither passes nor fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.automata import suffixes
from evaluation.diagnostics.automata.suffixes import Pair, Trace
from evaluation.diagnostics.sequences import top_k
from evaluation.diagnostics.sequences.top_k import ListsTopTokens, TokenBounds
from evaluation.protocols import Array
from evaluation.results import Metric
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json

EXPLANATION = "The top-k cut-off hides whether the model accepts a token that this trial needs."
BOUND_NOTE = " A probability below the top-k cut-off is shown as its upper bound."


class _Undecided(Exception):
    """The tokens from which a suffix is to be sampled are not known."""


@dataclass(frozen=True)
class DecidedTokens:
    """A sequence model whose probability is NaN wherever the bounds lie on both sides of epsilon.

    It follows one pair of prefixes at a time, so that an undecided trial can end at once.
    """

    model: ListsTopTokens
    world: TokenWorld
    epsilon: float
    is_sampled: bool = False
    batch_size = 512

    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        return [self.after([tokens[:end] for end in range(len(tokens))]) for tokens in sequences]

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, list(prefixes))

    def after(self, prefixes: Sequence[TokenSequence]) -> Array:
        rows = np.array(list(map(self._decide, self.model.token_bounds(self.world, prefixes))))
        after_first = rows[: len(rows) // 2]
        if self.is_sampled and (
            np.isnan(after_first).any() or not (after_first > self.epsilon).any(axis=1).all()
        ):
            raise _Undecided
        return rows

    def _decide(self, bounds: TokenBounds) -> Array:
        lowest, highest = bounds.normalised()
        values = np.where(bounds.low > 0, bounds.listed_shares(), highest)
        return np.where((lowest > self.epsilon) | (highest <= self.epsilon), values, np.nan)

    def sampled_boundary(self, pair: Pair, draws: Array) -> list[Trace] | None:
        """Returns a sample of the model's boundary, or None if the cut-off hides a part of it."""
        sampler = DecidedTokens(self.model, self.world, self.epsilon, is_sampled=True)
        try:
            [traces] = suffixes.model_boundaries(
                sampler, [pair], draws[None], self.epsilon, self.world.end_token()
            )
        except _Undecided:
            return None
        is_open = [bool(np.isnan(trace.probabilities).any()) for trace in traces]
        return None if any(is_open) else traces

    def traces(self, pair: Pair, true_suffixes: Sequence[TokenSequence]) -> list[Trace] | None:
        """Returns the true boundary's traces, or None if the cut-off hides the fate of one."""
        [traces] = suffixes.trace_suffixes(self, [pair], [true_suffixes], self.epsilon)
        for first, second in (trace.probabilities for trace in traces):
            is_open_after_second = np.isnan(second).any() and not (second <= self.epsilon).any()
            if np.isnan(first).any() or (is_open_after_second and (first > self.epsilon).all()):
                return None
        return traces


class _Cursor:
    def __init__(self, model: DecidedTokens, prefixes: list[TokenSequence]) -> None:
        self._model, self._prefixes = model, prefixes
        self.probabilities = model.after(prefixes)

    def advance(self, rows: Array, tokens: Array) -> None:
        moves = zip(rows.tolist(), tokens.tolist(), strict=True)
        self._prefixes = [(*self._prefixes[row], token) for row, token in moves]
        self.probabilities = self._model.after(self._prefixes)


def with_undecided(metrics: Sequence[Metric], units: Mapping[str, Json]) -> list[Metric]:
    """Takes the metrics of the decided trials, and adds what the undecided ones leave open."""
    outcomes, bounded = [units[unit] for unit in sorted(units)], list[Metric]()
    undecided = [name for outcome in outcomes for name in outcome[top_k.UNDECIDED]]
    for metric in metrics:
        if not (count := undecided.count(metric.name)):
            bounded.append(metric)
        elif not metric.labels:
            scores = [o[metric.name] for o in outcomes if o.get(metric.name) is not None]
            worst, best = (
                statistics.mean_share(metric.name, scores + [score] * count) for score in (0.0, 1.0)
            )
            bounded += top_k.within_bounds(metric, worst, best)
    shares = [float(bool(outcome[top_k.UNDECIDED])) for outcome in outcomes]
    return [*bounded, statistics.mean_share(top_k.UNDECIDED_SHARE, shares)]
