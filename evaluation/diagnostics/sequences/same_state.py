"""Measures how much a model's predictions differ between prefixes that reach the same state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences import explaining
from evaluation.diagnostics.sequences.base import SequenceDiagnostic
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
from simulators.kinds import advanced
from simulators.prefixes import Prefixes
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json, World

_SAME, _DIFFERENT = "same_state_divergence", "different_state_divergence"
_EQUAL_LENGTH, _FROM_SHORT = "equal_length_divergence", "position_divergence"
_ALL = "all"
_WORST_KEPT = 10
_MIN_WALKS = 10  # With five walks, the 95% intervals had a coverage of only about 70%.


class SameState(SequenceDiagnostic):
    """Measures how much predictions differ after prefixes that reach one state. Ideally they
    are equal.
    """

    kind: Literal["same_state"] = "same_state"
    title = "Same state"
    scorer_version = 2
    paired = False
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        "most_divergent": "Of the tested pairs of prefixes with one state, this is among those "
        "whose predictions differ most.",
    }
    error_meaning = "the Jensen–Shannon divergence between the two predictions, in nats"
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        _SAME: MetricInfo(
            "Divergence within a state",
            "How much predictions differ after two prefixes that reach the same state, which is "
            "0 for both the oracle and a constant",
            better="low",
        ),
        _DIFFERENT: MetricInfo(
            "Divergence between states",
            "How much predictions differ after prefixes that reach different states, which "
            "ideally matches the oracle's value",
        ),
        _EQUAL_LENGTH: MetricInfo(
            "Within a state, at equal lengths",
            "How much predictions differ after two equally long prefixes that reach the same state",
            better="low",
        ),
        _FROM_SHORT: MetricInfo(
            "Within a state, from training lengths",
            "How much predictions differ between a prefix of a training length and one of this "
            "split's lengths that reach the same state",
            better="low",
        ),
    }

    n: int = Field(2000, ge=1, le=100_000)
    """The number of prefix pairs, for each metric and each range of lengths."""
    walks: int = advanced(200, ge=1, le=2000)
    """The number of long random walks from whose prefixes the pairs are drawn."""

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return world.test_splits()

    def explain(self, world: World, item: Item) -> Explanation:
        first, second = map(explaining.listed_probabilities, item.output.split("After B:", 1))
        return Explanation(columns={"After A": first, "After B": second})

    def parts(self, world: TokenWorld) -> list[str]:
        return [_ALL]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if not units:
            return
        sequences = world.long_sequences(self.walks)
        prefixes, probabilities = (
            Prefixes(world.path, sequences),
            np.concatenate(model.predict(sequences)),
        )
        metrics, items = [], []
        for name in self.measures:
            for split in world.test_splits():
                lengths = world.lengths(split)
                pairing = {"same_state": name != _DIFFERENT, "equal_length": name == _EQUAL_LENGTH}
                first_lengths = world.lengths("id") if name == _FROM_SHORT else lengths
                pairs = prefixes.pairs(self.n, (first_lengths, lengths), **pairing)
                values = jensen_shannon(*probabilities[pairs.T])
                walks, groups = prefixes.sequence_of(pairs), prefixes.groups(**pairing)[pairs[:, 0]]
                metrics.append(mean_over_walks(name, split, values, walks, groups))
                for index in np.argsort(-values)[: _WORST_KEPT * (name == _SAME)]:
                    pair = pairs[index]
                    items.append(_item(world, prefixes, pair, probabilities[pair], split, index))
        yield UnitResult({_ALL: list(map(astuple, metrics))}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        metrics = [Metric(*values) for values in units[_ALL]]
        series: list[Series] = [
            {
                "name": measure.title,
                "x": [world.split_title(metric.split) for metric in points],
                "y": [metric.value for metric in points],
                "low": [metric.low for metric in points],
                "high": [metric.high for metric in points],
                "style": "points",
            }
            for name, measure in self.measures.items()
            if (points := [m for m in metrics if m.name == name and m.value is not None])
        ]
        figure: Figure = {
            "title": "How much two predictions differ",
            "caption": "Within a state the truth gives zero, but so does a constant model.",
            "y_title": "Jensen–Shannon divergence (nats)",
            "series": series,
        }
        return Report(metrics, {"divergences": figure} if series else {})


def mean_over_walks(name: str, split: str, values: Array, walks: Array, groups: Array) -> Metric:
    """Returns the mean over pairs, with an interval that treats walks as the independent units.

    Many pairs share a walk, so pairs are not independent. `walks` holds the two walks of each pair,
    as `[pair, 2]`. A walk influences the mean through the pairs in which it comes first. Where it
    comes second, it only influences the mean of the group from which it was drawn.
    """
    if not len(values):
        return Metric(name, split, None, None, None, 0, note="no such pairs")
    value, pairs = float(values.mean()), len(values)
    first, second = np.unique(walks, return_inverse=True)[1].reshape(-1, 2).T
    groups, count = np.unique(groups, return_inverse=True)[1], len(np.unique(walks))
    if count < _MIN_WALKS:
        return Metric(name, split, value, None, None, pairs, note="too few walks for an interval")
    within_group = values - (np.bincount(groups, values) / np.bincount(groups))[groups]
    influence = np.bincount(first, values - value, count) + np.bincount(second, within_group, count)
    # A pair's noise enters the influence of both its walks, but must be counted only once.
    if squares := (influence**2).sum():
        corrected = max(squares - (within_group**2).sum(), ((values - value) ** 2).sum())
        influence *= np.sqrt(corrected / squares)
    rows = np.c_[value + influence * count / pairs, np.ones(count)]
    metric = statistics.of_totals(
        name, split, rows, if_undefined="the model's output is not finite", bounds=(0, np.log(2))
    )
    return replace(metric, n=pairs, note=metric.note or f"interval over {count:,} walks")


def jensen_shannon(first: Array, second: Array) -> Array:
    """Returns the Jensen–Shannon divergence in nats, along the last axis."""
    middle = (first.astype(np.float64) + second) / 2
    return np.asarray((shared.divergence(first, middle) + shared.divergence(second, middle)) / 2)


def _item(
    world: TokenWorld, prefixes: Prefixes, pair: Array, probabilities: Array, split: str, index: int
) -> Item:
    first, second = prefixes[pair[0]], prefixes[pair[1]]
    value, state = float(jensen_shannon(*probabilities)), world.state_name(world.path(first)[-1])
    return Item(
        id=f"{split}-pair-{index + 1}",
        split=split,
        prompt=f"A: {world.spell(first)}\nB: {world.spell(second)}",
        gold=f"Both reach {state}, so the predictions should be equal.",
        output=f"After A: {shared.describe_distribution(world, probabilities[0])}. "
        f"After B: {shared.describe_distribution(world, probabilities[1])}.",
        verdict="most_divergent",
        score=1 - value / np.log(2),
        error=value,
        data=shared.drawing_data(first, second),
    )
