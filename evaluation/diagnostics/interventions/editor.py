"""Reads a token world's state from a model's activations, and builds the edits that change it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from evaluation.activations import ActivationEdit, HasActivations, Site
from evaluation.diagnostics.probes import targets
from evaluation.protocols import Array, BeyondLimits
from evaluation.regression import softmax
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import State, TokenWorld

_LEAST_EXAMPLES = 5
"""A mean over fewer prefixes would mostly describe those prefixes, and not their state."""
_MAX_MEANS = 5000
_PREFIXES_AT_ONCE = 1024

Label = tuple[int, Hashable]
"""The index of one part of a state, and its value. A state without parts is its own part 0."""


def editable_site(model: HasActivations, sequence: Sequence[Any], sites: Sequence[Site]) -> Site:
    """Returns the first site at which the model lets an edit reach later positions.

    The sequence is any input of two or more tokens. If every site is refused, this raises
    BeyondLimits, so that the run's other diagnostics still get their results.
    """
    reason = ""
    for site in sites:
        try:
            read = model.activations(PrefixSet([sequence], [[1]]), site)
            nothing = ActivationEdit([1], dict(enumerate(0 * read)), site)
            model.activations(PrefixSet([sequence], [[2]]), "logits", nothing)
        except UserError as error:
            reason = str(error).rstrip(".")
        else:
            return site
    raise BeyondLimits(reason)


@dataclass(frozen=True)
class StateProbes:
    """Linear probes of the first encoding in the world's `probe_labels`, fitted when needed."""

    model: HasActivations
    site: Site
    data: targets.ProbeData
    heartbeat: Callable[[], None]

    @property
    def target(self) -> targets.Target:
        if not self.data.class_names:
            raise BeyondLimits(self.data.if_missing)
        return next(iter(self.data.train.values))

    @property
    def class_names(self) -> Sequence[str]:
        return self.data.class_names[self.target.name]

    @cached_property
    def by_layer(self) -> list[softmax.Classifier]:
        labels = self.data.train.values[self.target]
        layers = self.model.activations(self.data.train.prefixes, self.site)
        return [softmax.fit(layer, labels, self.heartbeat) for layer in layers]

    @cached_property
    def best_layer(self) -> int:
        """The layer whose probe is the most accurate on `dev`."""
        labels = self.data.dev.values[self.target]
        pairs = zip(
            self.by_layer, self.model.activations(self.data.dev.prefixes, self.site), strict=True
        )
        return int(np.argmax([(probe(layer) == labels).sum() for probe, layer in pairs]))

    def read(
        self, prefixes: PrefixSet, edit: ActivationEdit | None = None
    ) -> list[dict[str, list[str]]]:
        """Returns the labels that the best probe reads after each prefix, by encoding."""
        layer = self.model.activations(prefixes, self.site, edit)[self.best_layer]
        names, predicted = self.class_names, self.by_layer[self.best_layer](layer)
        return [{self.target.name: [names[label] for label in row]} for row in predicted]

    def direction(self, layer: int, old: Label, new: Label) -> Array:
        """Returns the unit vector along which a part's probe turns from one label to the other."""
        weights = self.by_layer[layer].weights[new[0]]
        before, after = (weights[self.class_names.index(str(value))] for _, value in (old, new))
        return np.asarray((after - before) / (np.linalg.norm(after - before) or 1))


@dataclass(frozen=True)
class StateEditor:
    """Moves a model's activations from one state to another.

    An edit adds `scale` times the difference between the two states' mean activations on `train`.
    On a board it adds only the component of that difference along the probe's direction.
    """

    world: TokenWorld
    model: HasActivations
    site: Site
    means: Mapping[Label, Array]
    """The mean activation, as `[layer, feature]`, of each label that training shows often."""
    probes: StateProbes
    layers: tuple[int, ...]
    scale: float = 1

    @classmethod
    def fit(
        cls,
        world: TokenWorld,
        model: HasActivations,
        samples: int,
        dev_items: int,
        heartbeat: Callable[[], None],
    ) -> Self:
        """Returns an editor of all layers. Raises BeyondLimits if nothing can be edited."""
        data = targets.probe_data(world, model, [("train", samples), ("dev", dev_items)])
        prefixes = data.train.prefixes
        longest = max(prefixes.sequences, key=len, default=())
        if len(longest) < 2:
            raise BeyondLimits("the sequences are too short to go on after an edit")
        # A board's probes are fitted at the edited site, and Mamba's state is too wide for them.
        sites: tuple[Site, ...] = ("residual", "state") if world.is_board else ("state", "residual")
        site = editable_site(model, longest, sites)
        if not (means := _mean_activations(world, model, site, prefixes, heartbeat)):
            raise BeyondLimits(
                f"no state occurs {_LEAST_EXAMPLES} times on train; raise samples, or let the "
                "world's edited_states change one part of a state"
            )
        probes = StateProbes(model, site if world.is_board else "residual", data, heartbeat)
        depth = len(next(iter(means.values())))
        return cls(world, model, site, means, probes, tuple(range(depth)))

    @property
    def depth(self) -> int:
        """The number of the model's layers."""
        return len(next(iter(self.means.values())))

    def knows(self, state: State) -> bool:
        """Returns whether training shows the state, or each of its parts, often enough."""
        return all(label in self.means for label in _labels(self.world, state))

    def targets(self, state: State) -> list[State]:
        """Returns the states to which this one can be changed, in a fixed order."""
        if not edits_parts(self.world):
            return [other for _, other in self.means if other != state] if self.knows(state) else []
        declared = self.world.edited_states(state)
        return [t for t in declared if all(label in self.means for label in self.change(state, t))]

    def change(self, state: State, target: State) -> tuple[Label, Label]:
        """Returns the label in which the two states differ, before and after the edit."""
        pairs = zip(_labels(self.world, state), _labels(self.world, target), strict=True)
        if len(changes := [(old, new) for old, new in pairs if old != new]) != 1:
            raise UserError(
                f"world: each of edited_states must change one label of the first encoding in "
                f"probe_labels, but one changes {len(changes)} in {self.world.state_name(state)}"
            )
        return changes[0]

    def changed_part(self, state: State, target: State) -> int:
        return self.change(state, target)[0][0]

    def edit(
        self, lengths: Sequence[int], sources: Sequence[State], targets: Sequence[State]
    ) -> ActivationEdit:
        """Returns the edit that turns each sequence's state, after that length, into its target."""
        changes = list(map(self.change, sources, targets))

        def vector(layer: int, old: Label, new: Label) -> Array:
            difference: Array = self.means[new][layer] - self.means[old][layer]
            if not self.world.is_board:
                return difference
            direction = self.probes.direction(layer, old, new)
            return np.asarray(direction * abs(direction @ difference))

        values = {
            layer: self.scale * np.array([vector(layer, *change) for change in changes])
            for layer in self.layers
        }
        return ActivationEdit(lengths, values, self.site)


def edits_parts(world: TokenWorld) -> bool:
    return type(world).edited_states is not TokenWorld.edited_states


def _labels(world: TokenWorld, state: State) -> list[Label]:
    if not edits_parts(world):
        return [(0, state)]
    return list(enumerate(next(iter(world.probe_labels(state).values()))))


def _mean_activations(
    world: TokenWorld,
    model: HasActivations,
    site: Site,
    prefixes: PrefixSet,
    heartbeat: Callable[[], None],
) -> dict[Label, Array]:
    """Returns the mean activation of each common label, in the order of first occurrence."""
    from scipy.sparse import csc_array  # slow to import

    shortest, labels = max(world.given_tokens, 1), []
    for sequence, lengths in zip(prefixes.sequences, prefixes.lengths, strict=True):
        path = world.path(sequence)
        labels += [_labels(world, path[length]) if length >= shortest else [] for length in lengths]
    counts = Counter(label for row in labels for label in row)
    common = {label for label, count in counts.most_common(_MAX_MEANS) if count >= _LEAST_EXAMPLES}
    numbers = {label: number for number, label in enumerate(filter(common.__contains__, counts))}
    if not numbers:
        return {}
    cells = [
        (numbers[label], prefix, 1 / counts[label])
        for prefix, row in enumerate(labels)
        for label in row
        if label in numbers
    ]
    rows, columns, shares = zip(*cells, strict=True)
    weights = csc_array((shares, (rows, columns)), (len(numbers), len(labels)), np.float32)
    means: Any = 0
    for block_rows, block in prefixes.blocks(_PREFIXES_AT_ONCE):
        heartbeat()
        block_weights = weights[:, block_rows]
        means += np.stack([block_weights @ layer for layer in model.activations(block, site)], 1)
    if not np.isfinite(means).all():
        raise BeyondLimits("the model's activations are not finite")
    return dict(zip(numbers, means, strict=True))
