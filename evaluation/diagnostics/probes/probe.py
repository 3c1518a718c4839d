"""Linear probes of the targets that a world declares, with the same controls in every world."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import ClassVar, Literal

import numpy as np

from evaluation.activations import HasActivations
from evaluation.asking import reader_of
from evaluation.checks import CardTest
from evaluation.diagnostics.examples import stored_cases
from evaluation.diagnostics.probes import fitting, reporting, targets
from evaluation.diagnostics.probes.reporting import BASE, MODEL, RANDOM, SHUFFLED, Scores
from evaluation.diagnostics.probes.targets import ProbeData, ProbeSet, Target
from evaluation.diagnostics.sequences.base import drawing_data
from evaluation.kinds import OVERLAP_MEASURES, Subject, require
from evaluation.protocols import Array, OpenModel
from evaluation.results import Item, Metric, MetricInfo, Report, UnitResult
from evaluation.split_based import SplitDiagnostic
from simulators.kinds import Ability, UserError, advanced
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json, World

_INPUTS = "inputs"
_ITEMS_PER_SPLIT = 25


class Probe(SplitDiagnostic):
    """Trains linear probes to decode the world's state or quantities from each layer."""

    kind: Literal["probe"] = "probe"
    title = "Probe"
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 100}
    card_tests = (
        CardTest(
            "readable",
            "state_accuracy",
            "A linear probe reads the state with {} accuracy.",
            priority=1,
        ),
        CardTest("readable", "r2", "A linear probe reads the state with an R² of {}.", priority=2),
        CardTest(
            "readable", "force_r2", "A linear probe reads the force with an R² of {}.", priority=3
        ),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        "random weights": "Random weights give",
        "last token alone": "The last token alone gives",
        "raw inputs": "The raw inputs give",
    }
    needs = frozenset({Ability.PROBE_TARGETS, Ability.HIDDEN_STATES})
    leading = 2
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The probe reads the true state from the model's activations.",
        "misread": "The probe reads another state than the true one from the activations.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "r2": MetricInfo(
            "Probe R²",
            "The share of the variance in the world's quantities that a linear probe explains "
            "from the model's activations",
            best="high",
        ),
        "state_accuracy": MetricInfo(
            "Probe accuracy",
            "How often a linear probe reads the true state, or each of its parts, from the "
            "model's activations",
            best="high",
            share=True,
        ),
        "force_r2": MetricInfo(
            "Probe R² for the force",
            "The share of the variance in the gravitational force that a linear probe explains "
            "from the model's activations",
            better="high",
        ),
        "ellipse_r2": MetricInfo(
            "Probe R² for the ellipse",
            "The share of the variance in the orbit's axes and eccentricity that a linear probe "
            "explains from the model's activations",
            better="high",
        ),
    } | OVERLAP_MEASURES
    scorer_version = 2

    samples: int = advanced(600, ge=10, le=20_000)
    """The number of `train` items on which the probes are fitted."""
    dev_items: int = advanced(150, ge=10, le=2000)
    """The number of `dev` items used to choose the layer and, for regression, the penalty."""
    random_weights: bool = advanced(True)
    """Also probe an untrained copy of the model, as a control. This doubles the memory needed."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        return targets.metric_names(world)

    def check(self, world: World) -> None:
        super().check(world)
        if "train" in self.splits:
            raise UserError("splits: probes are fitted on train, so they cannot be tested on it")

    def model_copies(self) -> int:
        return 1 + self.random_weights

    def units(self, world: World, subject: Subject) -> list[str]:
        was_changed = isinstance(subject.model, OpenModel) and bool(subject.model.original())
        return [MODEL, _INPUTS, *[BASE] * was_changed, *[RANDOM] * self.random_weights]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        sizes = [("train", self.samples), ("dev", self.dev_items)]
        sizes += [(split, self.n) for split in self.tested_splits(world)]
        data = targets.probe_data(world, subject.model, sizes)
        for unit in units:
            variants = {MODEL: [MODEL, SHUFFLED], _INPUTS: [data.inputs_name]}.get(unit, [unit])
            items: list[Item] = []
            if not data.tests:
                scores = _empty_scores(data, variants, data.if_missing)
            elif read_features := _feature_reader(world, subject.model, unit, seed):
                scores, items = _fit_and_score(
                    world, data, variants, read_features, seed, subject.heartbeat
                )
            else:
                scores = _empty_scores(
                    data, variants, "no untrained copy of this model can be made"
                )
            yield UnitResult({unit: list(map(vars, scores))}, items)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        return reporting.report(world, self.tested_splits(world), units)

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        """Returns the sequences of `id` that have a prefix to probe, in the order of the totals."""
        if not isinstance(world, TokenWorld) or "id" not in self.tested_splits(world):
            return []
        return [s for s in world.sequences("id", self.n) if world.probe_lengths(s, "id")]

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        return reporting.subset_headlines(units, keep)


def _feature_reader(
    world: World, model: object, unit: str, seed: int
) -> Callable[[ProbeSet], Array] | None:
    """Returns a function from a probe set to the unit's features, `[layer, prefix, feature]`.

    It returns None for the random-weights control if no untrained copy can be made.
    """
    if unit == _INPUTS:
        return lambda probe_set: probe_set.inputs()[None]
    model = require(model, OpenModel).original() if unit == BASE else model
    trained = require(reader_of(model, world), HasActivations)
    network = trained.with_random_weights(seed) if unit == RANDOM else trained
    return None if network is None else lambda probe_set: network.activations(probe_set.prefixes)


def _empty_scores(data: ProbeData, variants: Sequence[str], reason: str) -> list[Scores]:
    """Returns empty scores for every variant and target, with the reason to show if none follow."""
    declared = list(data.train.values) or [Target(targets.ACCURACY, "state")]
    return [
        Scores(**asdict(target), variant=variant, if_missing=reason)
        for variant in variants
        for target in declared
    ]


def _fit_and_score(
    world: World,
    data: ProbeData,
    variants: Sequence[str],
    read_features: Callable[[ProbeSet], Array],
    seed: int,
    heartbeat: Callable[[], None],
) -> tuple[list[Scores], list[Item]]:
    """Fits and tests the probes of variants that read the same features."""
    declared, values = [], []
    for variant in variants:
        train, dev = data.train.values, data.dev.values
        if variant == SHUFFLED:  # train and dev are shuffled, but the tests keep true values
            random = np.random.default_rng(seed)
            train, dev = fitting.shuffled(train, random), fitting.shuffled(dev, random)
        declared += list(train)
        values += [(train[target], dev[target]) for target in train]
    fitted = fitting.fit(
        read_features(data.train), read_features(data.dev), declared, values, heartbeat
    )
    unscored = _empty_scores(data, variants, data.if_missing)
    scores = [replace(s, best_layer=f.best_layer) for s, f in zip(unscored, fitted, strict=True)]
    items: list[Item] = []
    for split_index, (split, test) in enumerate(data.tests.items()):
        layers, decoded = read_features(test), {}
        for target, probes, stored in zip(declared, fitted, scores, strict=True):
            predicted = probes.predict(layers)
            totals = fitting.totals(target, predicted, test)
            stored.totals[split] = totals[probes.best_layer].tolist()
            if split_index or target.metric == targets.R2 or stored.variant == SHUFFLED:
                totals = totals.sum(axis=1, keepdims=True)
            stored.by_layer[split] = totals.tolist()
            if stored.variant == MODEL:
                decoded[target] = predicted[probes.best_layer]
        if decoded and isinstance(world, TokenWorld):
            items += _items(world, data, split, decoded)
    return scores, items


def _items(
    world: TokenWorld, data: ProbeData, split: str, decoded: Mapping[Target, Array]
) -> Iterator[Item]:
    """Yields an item for the middle probed prefix of each of the first sequences, and examples.

    `decoded` holds the predicted labels of each target, as `[prefix, part]`.
    """
    test, headline = data.tests[split], next(iter(decoded))
    sizes = np.array([len(lengths) for lengths in test.prefixes.lengths], int)
    starts, parts_right = np.cumsum(sizes) - sizes, decoded[headline] == test.values[headline]
    middles = (starts + sizes // 2)[:_ITEMS_PER_SPLIT].tolist()
    for row, suffix in stored_cases(parts_right.all(axis=1), middles).items():
        index = int(np.searchsorted(starts, row, side="right")) - 1
        prefix = test.prefixes.sequences[index][: test.prefixes.lengths[index][row - starts[index]]]
        labels = {
            target.name: [data.class_names[target.name][label] for label in rows[row]]
            for target, rows in decoded.items()
        }
        is_correct = parts_right[row]
        output = f"Reads {headline.name} {labels[headline.name][0]}."
        yield Item(
            id=f"{split}-prefix-{index + 1}{suffix}",
            split=split,
            prompt=world.spell(prefix),
            gold=f"It reaches {world.state_name(world.path(prefix)[-1])}.",
            output=f"Reads {is_correct.sum()} of {len(is_correct)} rightly."
            if len(is_correct) > 1
            else output,
            verdict=CORRECT if is_correct.all() else "misread",
            score=float(is_correct.mean()),
            data=drawing_data(prefix) | {"prediction": {"labels": labels}},
        )
