"""Measures length generalisation, by comparing predictions with the truth at each prefix length."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.sequences import agreement, explaining, length_measures
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences.base import BLOCK, MAX_SEQUENCES, SequenceDiagnostic
from evaluation.kinds import ItemFacts, Trial, require
from evaluation.models.trackers import Tracker
from evaluation.protocols import Array, SequenceModel
from evaluation.results import (
    Explanation,
    Figure,
    Item,
    Metric,
    MetricInfo,
    Report,
    Series,
    UnitResult,
)
from simulators.automata.finite import FiniteWorld
from simulators.kinds import Ability
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json, World

STATE_BLIND = "state-blind"

# The columns of the statistics kept for each prefix. Every metric is computed from their sums.
#   _COUNT: 1 if the prefix exists.
#   _EXCESS, _END_EXCESS: the KL divergence from the truth, in all and for ending or not.
#   _WRONG: 1 if the tokens that the model accepts are not exactly the legal ones.
#   _END_ERROR: the absolute error of p(end).
#   _MAY_END: 1 if the string may end here.
#   _RIGHT_TO_END, _RIGHT_TO_GO_ON: 1 if the model correctly accepts, or rejects, ending here.
#   _END_IF_MAY, _END_IF_NOT: the model's p(end) where ending is legal, or illegal.
_COUNT, _EXCESS, _END_EXCESS, _WRONG, _END_ERROR = range(5)
_MAY_END, _RIGHT_TO_END, _RIGHT_TO_GO_ON, _END_IF_MAY, _END_IF_NOT = range(5, 10)
_COLUMNS = 10


class Length(SequenceDiagnostic):
    """Compares predictions with the true probabilities, on strings up to four times as long as
    those in training.
    """

    kind: Literal["length"] = "length"
    title = "Length"
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 200}
    trivial_controls: ClassVar[Mapping[str, str]] = {
        STATE_BLIND: "A predictor that ignores the state gives"
    }
    card_tests = (
        CardTest(
            "predicts",
            "excess_cross_entropy",
            "The loss is {} nats above the oracle's.",
            priority=1,
        ),
        CardTest(
            "generalises",
            "excess_cross_entropy",
            "The loss is {} nats above the oracle's.",
            priority=1,
            shifted=True,
        ),
    )
    needs = frozenset({Ability.TOKENS, Ability.PROBABILITIES, Ability.NEXT_TOKEN})
    measures: ClassVar[Mapping[str, MetricInfo]] = length_measures.MEASURES
    verdict_meanings = length_measures.VERDICT_MEANINGS
    items_span_splits = True
    scores_first_token = True
    uses_seed = False
    references = (STATE_BLIND,)
    compared_keys = ("wrong", "lengths", "given")

    n: int = Field(1000, ge=1, le=MAX_SEQUENCES)
    """The number of long random walks. Every run is tested on the same ones, and a smaller n
    takes the first.
    """

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return world.test_splits()

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """Pairs items by their walk alone, as the prefix shown and its split depend on the
        model.
        """
        return Trial("walks", item.id)

    def explain(self, world: World, item: Item) -> Explanation:
        source = require(world, TokenWorld)
        true = np.asarray(source.probabilities(explaining.last_state(source, item)))
        return explaining.accepted_tokens(source, item, _threshold(source, true).item())

    def parts(self, world: TokenWorld) -> list[str]:
        return shared.blocks(self.n)

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        walks = world.long_sequences(self.n)
        for unit in units:
            block = walks[int(unit) : int(unit) + BLOCK]
            truths = [shared.true_distributions(world, walk) for walk in block]
            predictions = model.predict(block)
            prefix_stats = _prefix_stats(world, truths, predictions)
            cases = zip(
                block,
                truths,
                predictions,
                prefix_stats,
                _shown_lengths(world, block, prefix_stats),
                strict=True,
            )
            items = [
                _item(world, n, *case)
                for n, case in enumerate(cases, int(unit) + 1)
                if len(case[0]) > world.given_tokens
            ]
            outcome = {
                "totals": _totals(world, prefix_stats).round(7).tolist(),
                "by_length": prefix_stats.sum(axis=0).round(7).tolist(),
                "wrong": [agreement.packed(row > 0) for row in prefix_stats[..., _WRONG]],
                "lengths": list(map(len, block)),
                "given": world.given_tokens,
            }
            yield UnitResult({unit: outcome}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        outcomes = shared.in_order(units)
        totals = np.concatenate([outcome["totals"] for outcome in outcomes])
        by_length = np.sum([outcome["by_length"] for outcome in outcomes], axis=0)
        return Report(_metrics(world, totals), _figures(world, by_length))

    def reference_models(self, world: World) -> dict[str, object]:
        return {STATE_BLIND: _state_blind(require(world, TokenWorld), self.n)}

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        """Returns each walk cut to the training length, since only that part can occur in
        training.
        """
        source = require(world, TokenWorld)
        return [walk[: source.training_length()] for walk in source.long_sequences(self.n)]

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        totals = np.concatenate([outcome["totals"] for outcome in shared.in_order(units)])
        return [m for m in _metrics(require(world, TokenWorld), totals[keep]) if m.split == "id"]

    def across_seeds(self, world: World, seeds: Sequence[Mapping[str, Json]]) -> list[Metric]:
        source = require(world, TokenWorld)
        longest = _buckets(source)[-1].stop
        wrong = [
            np.array([agreement.unpacked(t, longest) for o in outcomes for t in o["wrong"]])
            for outcomes in map(shared.in_order, seeds)
        ]
        lengths = np.concatenate([outcome["lengths"] for outcome in shared.in_order(seeds[0])])
        present = np.arange(longest) < lengths[:, None]
        # A model without a start token is not scored on the first token.
        present[:, : shared.in_order(seeds[0])[0].get("given", 0)] = False
        return [
            metric
            for split, bucket in zip(source.test_splits(), _buckets(source), strict=True)
            for metric in agreement.between(
                [w[:, bucket] for w in wrong], present[:, bucket], split
            )
        ]


def _buckets(world: TokenWorld) -> list[slice]:
    """Returns the range of prefix lengths of each test split."""
    return [
        slice(lengths.start, lengths.stop) for lengths in map(world.lengths, world.test_splits())
    ]


def _prefix_stats(
    world: TokenWorld, truths: Sequence[Array], predictions: Sequence[Array]
) -> Array:
    """Returns the statistics of each prefix, as `[walk, prefix length, column]`.

    They are zero after a walk has ended, and for the tokens that the world gives as a prompt.
    """
    end = world.end_token()
    prefix_stats = np.zeros((len(truths), _buckets(world)[-1].stop, _COLUMNS))
    for walk, true, predicted in zip(prefix_stats, truths, predictions, strict=True):
        columns = walk[: len(true)].T
        columns[_COUNT], columns[_EXCESS] = 1, shared.divergence(true, predicted)
        columns[_WRONG] = (_accepted(world, true, predicted) != (true > 0)).any(axis=1)
        if end is not None:
            true_end, predicted_end = true[:, end], predicted[:, end]
            may_end, ends = true_end > 0, _accepted(world, true, predicted)[:, end]
            if isinstance(world, FiniteWorld):
                ends = predicted_end >= world.stop_chance() / 2
            others = np.delete(predicted, end, axis=1).sum(axis=1)
            columns[_END_EXCESS] = shared.divergence(
                np.c_[true_end, 1 - true_end], np.c_[predicted_end, others]
            )
            columns[_END_ERROR], columns[_MAY_END] = abs(predicted_end - true_end), may_end
            columns[_RIGHT_TO_END], columns[_RIGHT_TO_GO_ON] = may_end & ends, ~may_end & ~ends
            columns[_END_IF_MAY], columns[_END_IF_NOT] = (
                predicted_end * may_end,
                predicted_end * ~may_end,
            )
    prefix_stats[:, : world.given_tokens] = 0
    return prefix_stats


def _threshold(world: TokenWorld, true: Array) -> Array:
    """Returns half of the smallest probability of any legal token."""
    # The world may have estimated its smallest probability from a sample that missed this state.
    smallest = np.where(true > 0, true, 1).min(axis=-1, keepdims=True)
    return np.asarray(np.minimum(smallest, world.least_probability()) / 2)


def _accepted(world: TokenWorld, true: Array, predicted: Array) -> Array:
    return np.asarray(predicted >= _threshold(world, true).astype(predicted.dtype))


def _totals(world: TokenWorld, prefix_stats: Array) -> Array:
    """Sums the statistics over each split's lengths, giving `[walk, split, column]`."""
    return np.stack([prefix_stats[:, bucket].sum(axis=1) for bucket in _buckets(world)], axis=1)


def _balanced_accuracy(count: Array, may_end: Array, to_end: Array, to_go_on: Array) -> Array:
    """Returns the balanced accuracy of deciding whether a string may end."""
    return np.asarray((to_end / may_end + to_go_on / (count - may_end)) / 2)


def _metrics(world: TokenWorld, totals: Array) -> list[Metric]:
    means = {"excess_cross_entropy": _EXCESS, "wrong_prefixes": _WRONG}
    means |= {"termination_error": _END_ERROR, "termination_excess": _END_EXCESS}
    metrics = []
    for name, measure in Length.measures.items():
        for split, rows in zip(world.test_splits(), totals.swapaxes(0, 1), strict=True):
            rows, note = rows[rows[:, _COUNT] > 0], "no string is this long"
            if name.startswith("termination") and world.end_token() is None:
                metrics.append(
                    Metric(name, split, None, None, None, 0, note="there is no end token")
                )
            elif name in means:
                terms = rows[:, [means[name], _COUNT]]
                metrics.append(
                    statistics.of_totals(name, split, terms, if_undefined=note, share=measure.share)
                )
            elif name == "termination_accuracy":
                terms = rows[:, [_COUNT, _MAY_END, _RIGHT_TO_END, _RIGHT_TO_GO_ON]]
                note = "all prefixes may end, or none" if len(rows) else note
                metrics.append(
                    statistics.of_totals(
                        name, split, terms, _balanced_accuracy, if_undefined=note, share=True
                    )
                )
    return metrics


def _state_blind(world: TokenWorld, n: int) -> Tracker:
    """Returns a baseline that always predicts the mean true distribution of the prefix's split."""
    walks, buckets = world.long_sequences(n), _buckets(world)
    guesses = np.zeros((buckets[-1].stop, len(world.vocabulary())))
    for walk in walks:
        guesses[: len(walk)] += shared.true_distributions(world, walk)
    for bucket in buckets:
        guesses[bucket] = guesses[bucket].sum(axis=0) / max(guesses[bucket].sum(), 1)
    return Tracker(0, lambda length, _: length + 1, lambda length: guesses[length])


def _shown_lengths(
    world: TokenWorld, walks: Sequence[TokenSequence], prefix_stats: Array
) -> list[int]:
    """Returns the length of the prefix that each walk's item shows.

    This is the walk's first wrong prefix, or its longest if none is wrong. A model that errs early
    would then show no error on long strings. So for each range of lengths that has errors but shows
    none, one walk shows its first error in that range instead.
    """
    wrong, buckets = prefix_stats[..., _WRONG] > 0, _buckets(world)
    shown = np.where(wrong.any(axis=1), wrong.argmax(axis=1), [len(walk) - 1 for walk in walks])
    for index, bucket in enumerate(buckets):
        ranges = np.searchsorted([earlier.stop for earlier in buckets], shown, side="right")
        shows_error = wrong[np.arange(len(walks)), shown]
        examples = np.bincount(ranges[shows_error], minlength=len(buckets))
        spare = np.flatnonzero(wrong[:, bucket].any(axis=1) & (examples[ranges] > 1))
        if not examples[index] and len(spare):
            shown[spare[-1]] = bucket.start + wrong[spare[-1], bucket].argmax()
    return list(map(int, shown))


def _item(
    world: TokenWorld,
    number: int,
    walk: TokenSequence,
    truths: Array,
    predictions: Array,
    prefix_stats: Array,
    shown_length: int,
) -> Item:
    """Returns an item that scores the whole walk, and shows its prefix of `shown_length` tokens."""
    wrong = np.flatnonzero(prefix_stats[:, _WRONG])
    accepted = _accepted(world, truths[shown_length], predictions[shown_length])
    mistakes = np.flatnonzero(accepted != (truths[shown_length] > 0)).tolist()
    verdict = "wrong_symbol" if mistakes else CORRECT
    if world.end_token() in mistakes:
        verdict = "ends_illegally" if accepted[world.end_token()] else "refuses_to_end"
    state = world.state_name(world.path(walk[:shown_length])[-1])
    return Item(
        id=f"walk-{number}",
        split=next(split for split in world.test_splits() if shown_length in world.lengths(split)),
        prompt=world.spell(walk[:shown_length]),
        gold=f"In {state}, after {shown_length} tokens: "
        f"{shared.describe_distribution(world, truths[shown_length])}",
        output=shared.describe_distribution(world, predictions[shown_length]),
        verdict=verdict,
        score=1 - len(wrong) / len(walk),
        data=shared.drawing_data(walk[:shown_length]),
    )


def _figures(world: TokenWorld, by_length: Array) -> dict[str, Figure]:
    """Plots the excess cross-entropy, and p(end) if there is an end token, against length."""

    def curve(name: str, column: int, counts: Array) -> Series:
        lengths = np.flatnonzero(counts)
        means = by_length[lengths, column] / counts[lengths]
        return {"name": name, "x": lengths.tolist(), "y": means.round(5).tolist(), "style": "line"}

    def figure(title: str, y_title: str, curves: list[Series], *more: Series) -> Figure:
        curves = [line for line in curves if line["x"]]
        top = max(y or 0 for line in (*curves, *more) for y in line["y"])
        edge: Series = {"name": "end of training lengths", "style": "reference", "y": [0, top]}
        edge["x"] = [world.training_length() - 0.5] * 2
        series = [*curves, edge, *more]
        return {"title": title, "x_title": "prefix length", "y_title": y_title, "series": series}

    counts, may_end = by_length[:, _COUNT], by_length[:, _MAY_END]
    losses = [curve("in all", _EXCESS, counts)]
    figures = {}
    if world.end_token() is not None:
        losses.append(curve("from termination", _END_EXCESS, counts))
        truth: list[Series] = []
        if isinstance(world, FiniteWorld):  # in other worlds it may differ from state to state
            ends, level = [0, len(counts) - 1], world.stop_chance()
            truth = [{"name": "true", "x": [*ends], "y": [level, level], "style": "reference"}]
        figures["termination"] = figure(
            "The predicted probability of ending, against length",
            "mean p(end)",
            [
                curve("where a string may end", _END_IF_MAY, may_end),
                curve("where it may not", _END_IF_NOT, counts - may_end),
            ],
            *truth,
        )
    return figures | {"excess": figure("Excess cross-entropy against length", "nats", losses)}
