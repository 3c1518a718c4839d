"""Tests whether the Bayesian belief about a hidden state is an affine function of activations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.activations import HasActivations
from evaluation.asking import reader_of
from evaluation.checks import CardTest
from evaluation.diagnostics.beliefs import fitting
from evaluation.diagnostics.beliefs.fitting import BeliefSet
from evaluation.diagnostics.beliefs.geometry import Plane
from evaluation.diagnostics.examples import stored_cases
from evaluation.diagnostics.probes.reporting import MODEL, RANDOM
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES, drawing_data
from evaluation.kinds import ALL_SEEN, OVERLAP_MEASURES, Diagnostic, Subject, require
from evaluation.protocols import Array
from evaluation.regression import ridge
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
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.kinds import Ability, advanced
from simulators.token_worlds import TokenSequence
from simulators.worlds import CORRECT, Json, World

R2, MSE, SEEN_IN_FIT = "belief_r2", "belief_mse", "belief_prefixes_seen"
NEXT_TOKEN = "next-token probabilities"
NEW_PREFIXES = {"prefixes": "not in the fit"}
"""The label of a metric over the test prefixes on which the map was not fitted."""

_ITEMS = 25
_CLOSE_ENOUGH = 0.05
"""The total variation distance within which an item's belief counts as read correctly."""
_PREFIXES_AT_ONCE = 4096
_NOT_FINITE = "the model's activations are not finite"


class Belief(Diagnostic):
    """Fits an affine map from all layers' activations to the true belief about the hidden state."""

    kind: Literal["belief"] = "belief"
    title = "Belief"
    needs = frozenset({Ability.BELIEFS, Ability.HIDDEN_STATES})
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 500}
    card_tests = (
        CardTest("readable", R2, "An affine map reads the belief with an R² of {}.", priority=4),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        RANDOM: "Random weights give",
        NEXT_TOKEN: "The optimal next-token probabilities alone give",
    }
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: f"The belief that is read is within {_CLOSE_ENOUGH} of the true one, in total "
        "variation.",
        "misread": f"The belief that is read is more than {_CLOSE_ENOUGH} from the true one, in "
        "total variation.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        R2: MetricInfo(
            "Belief R²",
            "The share of the variance in the Bayesian belief about the hidden state that an "
            "affine map explains from the model's activations",
            best="high",
        ),
        MSE: MetricInfo(
            "Belief squared error",
            "The mean squared difference between the Bayesian belief and the belief that an "
            "affine map reads from the model's activations",
            best="low",
            lowest=0,
        ),
        SEEN_IN_FIT: MetricInfo(
            "Test prefixes seen in the fit",
            "The share of test prefixes on which the affine map was also fitted",
            share=True,
        ),
    } | OVERLAP_MEASURES
    featured = ("beliefs",)
    paired = False

    n: int = Field(2000, ge=1, le=MAX_SEQUENCES)
    """The number of test sequences. Up to 12 prefixes of each are read."""
    samples: int = advanced(1000, ge=10, le=20_000)
    """The number of `train` sequences on which the maps are fitted."""
    dev_items: int = advanced(200, ge=10, le=2000)
    """The number of `dev` sequences on which the ridge penalty is chosen."""
    random_weights: bool = advanced(True)
    """Also read an untrained copy of the model, as a control. This doubles the memory needed."""

    def explain(self, world: World, item: Item) -> Explanation:
        source = require(world, BeliefWorld)
        true, read = map(source.described_probabilities, (item.gold, item.output))
        return Explanation({"belief": read}, {"Truth": true, "Read from the model": read})

    def units(self, world: World, subject: Subject) -> list[str]:
        return [MODEL, NEXT_TOKEN, *[RANDOM] * self.random_weights]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source = require(world, BeliefWorld)
        train, dev, test = self._sets(source)
        for unit in units:
            predicted: Array | str
            if not (train.tokens and dev.tokens and test.tokens):
                predicted = "no sequence has a prefix to read"
            elif unit == NEXT_TOKEN:
                fit = ridge.fit(train.next_token, train.beliefs, dev.next_token, dev.beliefs)
                predicted = fit.predict(test.next_token)[None]
            else:
                trained = require(reader_of(subject.model, source), HasActivations)
                network = trained.with_random_weights(seed) if unit == RANDOM else trained
                predicted = self._read(source, network, test, subject.heartbeat)
            if isinstance(predicted, str):
                metrics = [
                    Metric(name, "id", None, None, None, 0, note=predicted) for name in (R2, MSE)
                ]
                yield UnitResult({unit: {"metrics": list(map(asdict, metrics))}}, [])
                continue
            items = list(_items(source, test, predicted[0])) if unit == MODEL else []
            yield UnitResult({unit: _outcome(source, train, test, predicted, unit)}, items)

    def _sets(self, world: BeliefWorld) -> list[BeliefSet]:
        sizes = {"train": self.samples, "dev": self.dev_items, "id": self.n}
        return [fitting.belief_set(world, *size) for size in sizes.items()]

    def _read(
        self,
        world: BeliefWorld,
        network: HasActivations | None,
        test: BeliefSet,
        heartbeat: Callable[[], None],
    ) -> Array | str:
        """Returns `[map, prefix, hidden state]` beliefs, with the joint map first, or why not."""
        if network is None:
            return "no untrained copy of this model can be made"
        if not (maps := fitting.fit_maps(world, network, self.samples, self.dev_items, heartbeat)):
            return _NOT_FINITE
        predicted = np.empty((1 + len(maps.by_layer), *test.beliefs.shape))
        for rows, block in test.prefixes.blocks(_PREFIXES_AT_ONCE):
            heartbeat()
            layers = network.activations(block)
            alone = [fit.predict(layer) for fit, layer in zip(maps.by_layer, layers, strict=True)]
            predicted[:, rows] = [maps.predict(layers), *alone]
        return predicted if np.isfinite(predicted).all() else _NOT_FINITE

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        source = require(world, BeliefWorld)
        variants = [name for name in (MODEL, RANDOM, NEXT_TOKEN) if name in units]
        scores = {
            name: [Metric(**fields) for fields in units[name]["metrics"]] for name in variants
        }
        metrics = [metric for name in variants for metric in _of_variant(scores[name], name)]
        points = {name: units[name]["points"] for name in variants if "points" in units[name]}
        if MODEL not in points:
            return Report(metrics)
        plane = Plane(source.hidden_states(), fitting.belief_set(source, "id", self.n))
        titled = {_panel_title(name, scores[name][0]): places for name, places in points.items()}
        return Report(metrics, {"beliefs": plane.figure(titled), "layers": _layer_curves(scores)})

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        source = require(world, BeliefWorld)
        return [s for s in source.sequences("id", self.n) if fitting.read_lengths(source, s)]

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        test = fitting.belief_set(require(world, BeliefWorld), "id", self.n)
        return [
            metric
            for name in (MODEL, RANDOM, NEXT_TOKEN)
            if (errors := units.get(name, {}).get("errors"))
            for metric in _of_variant(
                _scores(test, np.array(errors), keep[test.sequence_numbers], ALL_SEEN), name
            )
        ]


def _of_variant(metrics: list[Metric], variant: str) -> list[Metric]:
    return metrics if variant == MODEL else statistics.labelled(metrics, control=variant)


def _by_sequence(test: BeliefSet, values: Array) -> Array:
    """Adds up a value of each prefix over each sequence."""
    return np.bincount(test.sequence_numbers, values)


def _scores(test: BeliefSet, errors: Array, counted: Array, if_none: str = "") -> list[Metric]:
    """Returns R² and the mean squared error over the prefixes that `counted` marks.

    `errors` holds each sequence's squared error, summed over those prefixes and the hidden states.
    """
    if not counted.any():
        return [Metric(name, "id", None, None, None, 0, note=if_none) for name in (R2, MSE)]
    true, spread = test.beliefs[counted], np.zeros(len(counted))
    spread[counted] = statistics.squared_errors(true, true)[..., 1].sum(axis=1)
    sizes = _by_sequence(test, counted) * true.shape[1]
    rows = np.c_[errors, _by_sequence(test, spread), sizes][sizes > 0]
    return [
        statistics.r_squared_metric(R2, "id", rows[:, :2], "the belief is the same everywhere"),
        statistics.of_totals(MSE, "id", rows[:, ::2], if_undefined=_NOT_FINITE),
    ]


def _outcome(
    world: BeliefWorld, train: BeliefSet, test: BeliefSet, predicted: Array, variant: str
) -> Json:
    """Returns what is stored of one variant's `[map, prefix, hidden state]` predictions."""
    joint, *layers = ((predicted - test.beliefs) ** 2).sum(axis=2)
    fitted_on, everything = set(train.tokens), np.ones(len(joint), bool)
    is_new = np.array([tokens not in fitted_on for tokens in test.tokens])
    metrics = _scores(test, _by_sequence(test, joint), everything)
    if variant == MODEL:
        rows = np.c_[_by_sequence(test, ~is_new), _by_sequence(test, everything)]
        metrics.append(statistics.of_totals(SEEN_IN_FIT, "id", rows, if_undefined="", share=True))
    none_new = "the map was fitted on every test prefix"
    on_new = _scores(test, _by_sequence(test, joint * is_new), is_new, none_new)
    metrics += statistics.labelled(on_new, **NEW_PREFIXES)
    for number, errors in enumerate(layers, 1):
        alone = _scores(test, _by_sequence(test, errors), everything)
        metrics += statistics.labelled(alone, layer=number)
    return {
        "metrics": list(map(asdict, metrics)),
        "errors": [float(f"{error:.6g}") for error in _by_sequence(test, joint)],
        "points": Plane(world.hidden_states(), test).points(predicted[0]),
    }


def _items(world: BeliefWorld, test: BeliefSet, predicted: Array) -> Iterator[Item]:
    """Yields an item for the longest prefix of each of the first sequences, and examples."""
    last_rows = np.cumsum(list(map(len, test.prefixes.lengths[:_ITEMS]))) - 1
    distances = abs(predicted - test.beliefs).sum(axis=1) / 2
    for row, suffix in stored_cases(distances <= _CLOSE_ENOUGH, last_rows.tolist()).items():
        distance = float(distances[row])
        yield Item(
            id=f"prefix-{test.sequence_numbers[row] + 1}{suffix}",
            split="id",
            prompt=world.spell(test.tokens[row]),
            gold=f"The belief is {world.describe_belief(test.beliefs[row].tolist())}.",
            output=f"The map reads {world.describe_belief(predicted[row].tolist())}.",
            verdict=CORRECT if distance <= _CLOSE_ENOUGH else "misread",
            score=max(0.0, 1 - distance),
            data=drawing_data(test.tokens[row]),
        )


def _panel_title(variant: str, r_squared: Metric) -> str:
    return variant if r_squared.value is None else f"{variant}, R² {r_squared.value:.3f}"


def _layer_curves(scores: Mapping[str, Sequence[Metric]]) -> Figure:
    """Plots R² for each layer alone, and then for all layers together."""
    depth = max(int(metric.labels.get("layer", 0)) for metric in scores[MODEL])
    series: list[Series] = []
    for variant, (joint, *others) in scores.items():
        if alone := [metric for metric in others if metric.name == R2 and "layer" in metric.labels]:
            series.append(statistics.series(variant, range(1, depth + 2), [*alone, joint]))
        elif joint.value is not None:
            ends, level = [0.5, depth + 1.5], joint.value
            series.append(
                {"name": variant, "x": [*ends], "y": [level, level], "style": "reference"}
            )
    ticks: list[tuple[float, str]] = [(n, str(n)) for n in range(1, depth + 1, depth // 10 + 1)]
    return {
        "title": "The belief, read from each layer",
        "caption": "A score above the dashed line shows more than knowledge of the next token.",
        "x_title": "layer",
        "y_title": "R²",
        "x_ticks": [*ticks, (depth + 1, "all")],
        "series": series,
    }
