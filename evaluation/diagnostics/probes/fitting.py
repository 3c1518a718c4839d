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
    """The probes of one target, one for each layer.

    They use softmax regression for classes, and ridge regression for numbers.
    """

    by_layer: Sequence[Callable[[Array], Array]]
    best_layer: int

    def predict(self, layers: Array) -> Array:
        """Maps activations `[layer, prefix, feature]` to predictions `[layer, prefix, part]`."""
        return np.array([probe(layer) for probe, layer in zip(self.by_layer, layers, strict=True)])


def fit(
    layers: Array,
    dev_layers: Array,
    targets: Sequence[Target],
    values: Sequence[tuple[Array, Array]],
    heartbeat: Callable[[], None],
) -> list[LayerProbes]:
    """Returns the probes of each target, given its values on `train` and on `dev`.

    Activations are `[layer, prefix, feature]`, and values are `[prefix, part]`. A part is one
    component of a target, such as one square of a board.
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
    """Returns the same values, assigned to the prefixes in a random order."""
    order = random.permutation(len(next(iter(values.values()))))
    return {target: rows[order] for target, rows in values.items()}


def totals(target: Target, predicted: Array, test: ProbeSet) -> Array:
    """Returns the two sums from which the target's metric is computed, as `[layer, sequence, 2]`.

    For accuracy they count the correct labels and all labels. For R² they are the residual and the
    total sum of squares.
    """
    true, sizes = test.values[target], np.array(list(map(len, test.prefixes.lengths)))
    if target.metric == ACCURACY:
        hits = (predicted == true).sum(axis=2)
        terms = np.stack((hits, np.full_like(hits, true.shape[1])), axis=-1)
    else:
        terms = statistics.squared_errors(predicted, true).sum(axis=2)
    by_sequence: Array = np.add.reduceat(terms, sizes.cumsum() - sizes, axis=1)
    # Rounding saves storage, but a single quantity is not standardised, so its sums may be tiny.
    return by_sequence if target.metric == R2 else by_sequence.round(5)
