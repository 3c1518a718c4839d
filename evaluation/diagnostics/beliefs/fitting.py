"""Fits affine maps from a network's activations to the true belief."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from random import Random

import numpy as np

from evaluation.activations import HasActivations
from evaluation.protocols import Array
from evaluation.regression import ridge
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence

MAX_JOINT_FEATURES = 2048
"""Past this many features in all layers together, each layer is reduced before they are joined."""
_PREFIXES_PER_SEQUENCE = 12
_DECIMALS = 12


@dataclass(frozen=True)
class BeliefSet:
    """Prefixes of a split's sequences, with the truth after each."""

    prefixes: PrefixSet
    beliefs: Array
    """`[prefix, hidden state]`."""
    next_token: Array
    """The optimal next-token probabilities, as `[prefix, token]`."""

    @cached_property
    def tokens(self) -> list[TokenSequence]:
        """The tokens of each prefix."""
        rows = zip(self.prefixes.sequences, self.prefixes.lengths, strict=True)
        return [sequence[:length] for sequence, lengths in rows for length in lengths]

    @cached_property
    def sequence_numbers(self) -> Array:
        """For each prefix, the index of its sequence."""
        sizes = list(map(len, self.prefixes.lengths))
        return np.repeat(np.arange(len(sizes)), sizes)


def read_lengths(world: BeliefWorld, sequence: TokenSequence) -> list[int]:
    """Returns the lengths of the prefixes that may be read.

    Training never shows a network a whole sequence as its input, so only shorter prefixes count.
    """
    return [length for length in world.probe_lengths(sequence, "id") if length]


@lru_cache(maxsize=6)
def belief_set(world: BeliefWorld, split: str, count: int) -> BeliefSet:
    """Returns the prefixes of the split's first sequences: all of them, or 12 of a long one."""
    random, sequences, lengths, states = Random(split), [], [], []
    for sequence in world.sequences(split, count):
        allowed = read_lengths(world, sequence)
        if chosen := sorted(random.sample(allowed, min(len(allowed), _PREFIXES_PER_SEQUENCE))):
            sequences.append(sequence[: chosen[-1]])
            lengths.append(chosen)
            path = world.path(sequences[-1])
            states += [path[length] for length in chosen]
    # Standardising would magnify the rounding noise of a constant into a feature or a target.
    beliefs = world.checked_beliefs(states).round(_DECIMALS)
    next_token = np.array(list(map(world.probabilities, states)), float).round(_DECIMALS)
    return BeliefSet(PrefixSet(sequences, lengths), beliefs, next_token)


@dataclass(frozen=True)
class BeliefMaps:
    """Affine maps to the belief, from all layers together and from each layer alone."""

    joint: ridge.Fit
    by_layer: Sequence[ridge.Fit]
    reductions: Sequence[Array] | None = None
    """In a wide network, each layer's projection onto the features that `joint` reads."""

    def predict(self, layers: Array) -> Array:
        """Maps `[layer, prefix, feature]` activations to `[prefix, hidden state]` beliefs."""
        return self.joint.predict(_joined(layers, self.reductions))


def fit_maps(
    world: BeliefWorld,
    network: HasActivations,
    samples: int,
    dev_items: int,
    heartbeat: Callable[[], None] = lambda: None,
) -> BeliefMaps | None:
    """Fits the maps on `train`, with penalties chosen on `dev`.

    Returns None if the network's activations are not finite.
    """
    train, dev = belief_set(world, "train", samples), belief_set(world, "dev", dev_items)
    layers, dev_layers = network.activations(train.prefixes), network.activations(dev.prefixes)
    if not (np.isfinite(layers).all() and np.isfinite(dev_layers).all()):
        return None
    by_layer = ridge.fit_layers(layers, train.beliefs, dev_layers, dev.beliefs, heartbeat)
    if len(layers) == 1:
        return BeliefMaps(by_layer[0], by_layer)
    reductions = None
    if len(layers) * layers.shape[2] > MAX_JOINT_FEATURES:
        reductions = []
        for layer, fit in zip(layers, by_layer, strict=True):
            heartbeat()
            reductions.append(_reduction(layer, fit, MAX_JOINT_FEATURES // len(layers)))
    features, dev_features = _joined(layers, reductions), _joined(dev_layers, reductions)
    joint = ridge.fit(features, train.beliefs, dev_features, dev.beliefs)
    return BeliefMaps(joint, by_layer, reductions)


def _joined(layers: Array, reductions: Sequence[Array] | None) -> Array:
    if reductions is None:
        return np.hstack(list(layers))
    return np.hstack([layer @ matrix for layer, matrix in zip(layers, reductions, strict=True)])


def _reduction(layer: Array, fit: ridge.Fit, components: int) -> Array:
    """Returns the layer's leading principal directions, and those that its own map reads.

    With the latter, the joint map can always do as well as the best layer alone.
    """
    spread = np.where(np.ptp(layer, axis=0) > 0, layer.std(axis=0, dtype=np.float64), np.inf)
    standardised = (layer - layer.mean(axis=0, dtype=np.float64)) / spread
    _, directions = np.linalg.eigh(standardised.T @ standardised)
    return np.hstack((directions[:, -components:] / spread[:, None], fit.weights))
