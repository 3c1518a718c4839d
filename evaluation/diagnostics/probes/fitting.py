"""Fits a linear probe to each layer on `train`, chooses the layer on `dev`, and scores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.probes.targets import ACCURACY, R2, ProbeSet, Target
from evaluation.protocols import Array
from evaluation.regression import ridge, softmax


@dataclass(frozen=True)
class LayerProbes:
    """One target's probes: softmax regression for classes, and ridge regression for numbers."""

    by_layer: Sequence[Callable[[Array], Array]]
    best_layer: int

    def predict(self, layers: Array) -> Array:
        """Maps activations to predictions that are indexed by layer, prefix and part."""
        return np.array([probe(layer) for probe, layer in zip(self.by_layer, layers, strict=True)])


def fit(
    layers: Array,
    dev_layers: Array,
    targets: Sequence[Target],
    values: Sequence[tuple[Array, Array]],
    heartbeat: Callable[[], None],
) -> list[LayerProbes]:
    """Returns the probes of each target, given its values on `train` and on `dev`.

    Activations are indexed by layer, prefix and feature, and values by prefix and part.
    """
    probes = []
    if targets[0].metric == ACCURACY:
        for labels, dev_labels in values:
            classifiers = [softmax.fit(layer, labels, heartbeat) for layer in layers]
            hits = LayerProbes(classifiers, 0).predict(dev_layers) == dev_labels
            probes.append(LayerProbes(classifiers, int(hits.sum(axis=(1, 2)).argmax())))
        return probes
    # All targets share one decomposition of each layer.
    on_train, on_dev = map(np.hstack, zip(*values, strict=True))
    joint, start = ridge.fit_layers(layers, on_train, dev_layers, on_dev, heartbeat), 0
    for numbers, _ in values:
        parts = slice(start, start := start + numbers.shape[1])
        fits = [ridge.Fit(f.weights[:, parts], f.bias[parts], f.dev_score[parts]) for f in joint]
        probes.append(LayerProbes([f.predict for f in fits], ridge.best_layer(fits)))
    return probes


def shuffled(values: Mapping[Target, Array], random: np.random.Generator) -> dict[Target, Array]:
    """Returns the same values, dealt to the prefixes at random."""
    order = random.permutation(len(next(iter(values.values()))))
    return {target: rows[order] for target, rows in values.items()}


def totals(target: Target, predicted: Array, test: ProbeSet) -> Array:
    """Returns the two terms of the target's metric, indexed by layer, sequence and term.

    They are the right labels and all labels, or else the two sums of squares of R².
    """
    true, sizes = test.values[target], np.array(list(map(len, test.prefixes.lengths)))
    if target.metric == ACCURACY:
        hits = (predicted == true).sum(axis=2)
        terms = np.stack((hits, np.full_like(hits, true.shape[1])), axis=-1)
    else:
        terms = statistics.squared_errors(predicted, true).sum(axis=2)
    by_sequence: Array = np.add.reduceat(terms, sizes.cumsum() - sizes, axis=1)
    # A single quantity has the world's own scale, which may be tiny. The others store compactly.
    return by_sequence if target.metric == R2 else by_sequence.round(5)
