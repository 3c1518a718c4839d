from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences.base import SequenceDiagnostic
from evaluation.protocols import Array, SequenceModel
from evaluation.results import Figure, Item, Metric, MetricInfo, Report, Series, UnitResult
from simulators.kinds import advanced
from simulators.prefixes import Prefixes
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json, World

_SAME, _DIFFERENT = "same_state_divergence", "different_state_divergence"
_EQUAL_LENGTH, _FROM_SHORT = "equal_length_divergence", "position_divergence"
_ALL = "all"
_WORST_KEPT = 10
_FEWEST_WALKS = 10  # With five, intervals covered the truth only seven times in ten.


class SameState(SequenceDiagnostic):
    """How much predictions differ after prefixes that reach one state. They should not."""

    kind: Literal["same_state"] = "same_state"
    title = "Same state"
    scorer_version = 2
    paired = False
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        _SAME: MetricInfo("Divergence within a state"),
        _DIFFERENT: MetricInfo("Divergence between states"),
        _EQUAL_LENGTH: MetricInfo("Within a state, at equal lengths"),
        _FROM_SHORT: MetricInfo("Within a state, from training lengths"),
    }

    n: int = Field(2000, ge=1, le=100_000)
    """Pairs of prefixes, of each sort and in each range of lengths."""
    walks: int = advanced(200, ge=1, le=2000)
    """Long walks from whose prefixes the pairs are drawn."""

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return world.test_splits()

    def parts(self, world: TokenWorld) -> list[str]:
        return [_ALL]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if not units:
            return
        words = world.long_sequences(self.walks)
        prefixes, probabilities = Prefixes(world.path, words), np.concatenate(model.predict(words))
        metrics, items = [], []
        for name in self.measures:
            for split in world.test_splits():
                own = world.lengths(split)
                sort = {"same_state": name != _DIFFERENT, "equal_length": name == _EQUAL_LENGTH}
                first_lengths = world.lengths("id") if name == _FROM_SHORT else own
                pairs = prefixes.pairs(self.n, (first_lengths, own), **sort)
                values = jensen_shannon(*probabilities[pairs.T])
                walks, groups = prefixes.word_of(pairs), prefixes.groups(**sort)[pairs[:, 0]]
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
                "x": [world.split_title(metric.split) for metric in own],
                "y": [metric.value for metric in own],
                "low": [metric.low for metric in own],
                "high": [metric.high for metric in own],
                "style": "points",
            }
            for name, measure in self.measures.items()
            if (own := [m for m in metrics if m.name == name and m.value is not None])
        ]
        figure: Figure = {
            "title": "How much two predictions differ",
            "caption": "Within a state the truth gives zero, but so does a constant model.",
            "y_title": "Jensen–Shannon divergence (nats)",
            "series": series,
        }
        return Report(metrics, {"divergences": figure} if series else {})


def mean_over_walks(name: str, split: str, values: Array, walks: Array, groups: Array) -> Metric:
    """Returns the pairs' mean, with an interval over the walks, since many pairs share a walk.

    `walks` names the two walks of each pair. A walk moves the mean through the pairs that it
    starts. As a partner it only moves the mean of the group from which the partner is drawn.
    """
    if not len(values):
        return Metric(name, split, None, None, None, 0, note="no such pairs")
    value, pairs = float(values.mean()), len(values)
    first, second = np.unique(walks, return_inverse=True)[1].reshape(-1, 2).T
    groups, count = np.unique(groups, return_inverse=True)[1], len(np.unique(walks))
    if count < _FEWEST_WALKS:
        return Metric(name, split, value, None, None, pairs, note="too few walks for an interval")
    within_group = values - (np.bincount(groups, values) / np.bincount(groups))[groups]
    influence = np.bincount(first, values - value, count) + np.bincount(second, within_group, count)
    # Both walks of a pair carry that pair's own noise, which must count once.
    if squares := (influence**2).sum():
        once = max(squares - (within_group**2).sum(), ((values - value) ** 2).sum())
        influence *= np.sqrt(once / squares)
    rows = np.c_[value + influence * count / pairs, np.ones(count)]
    metric = statistics.of_totals(
        name, split, rows, if_undefined="the model's output is not finite", bounds=(0, np.log(2))
    )
    return replace(metric, n=pairs, note=metric.note or f"interval over {count:,} walks")


def jensen_shannon(first: Array, second: Array) -> Array:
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
        output=f"After A: {shared.in_words(world, probabilities[0])}. "
        f"After B: {shared.in_words(world, probabilities[1])}.",
        verdict="most_divergent",
        score=1 - value / np.log(2),
        error=value,
        data=shared.pictured(first, second),
    )
