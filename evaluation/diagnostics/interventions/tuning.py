"""Chooses the scale of an edit, and the layers that it changes, on `dev`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from evaluation.activations import HasActivations
from evaluation.diagnostics.interventions import trials
from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.protocols import BeyondLimits
from simulators.token_worlds import TokenWorld

SCALES = (1.0, 0.5, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)

_SEGMENTS = 4
_ROUNDS = 2


def layer_ranges(depth: int) -> list[tuple[int, ...]]:
    """Returns every range of neighbouring layers, the longest first. Deep models go by quarters."""
    cuts = np.unique(np.linspace(0, depth, _SEGMENTS + 1).round().astype(int)).tolist()
    return sorted((tuple(range(*ends)) for ends in combinations(cuts, 2)), key=len, reverse=True)


def check_layers(layers: Sequence[int], depth: int) -> None:
    """Raises BeyondLimits unless the model has these layers, which are counted from 0."""
    if max(layers, default=0) >= depth:
        raise BeyondLimits(f"layers names layer {max(layers) + 1}, but this model has {depth}")


def tuned_editor(
    world: TokenWorld,
    model: HasActivations,
    *,
    samples: int = 600,
    dev_items: int = 100,
    heartbeat: Callable[[], None] = lambda: None,
    scale: float | None = None,
    layers: Sequence[int] = (),
) -> StateEditor:
    """Fits an editor on `train`, and gives it the scale and layers with the best headline on `dev`.

    The search improves each in turn. A `scale` or `layers` that is given is kept, and among equal
    scores a scale of 1 and all layers come first.
    """
    editor = StateEditor.fit(world, model, samples, dev_items, heartbeat)
    check_layers(layers, editor.depth)
    scales = [scale] if scale else SCALES
    ranges = [tuple(layers)] if layers else layer_ranges(editor.depth)
    editor = replace(editor, scale=scales[0], layers=ranges[0])
    if len(scales) == len(ranges) == 1:
        return editor
    if not (dev := trials.draw(editor, "dev", dev_items, trials.headline_delays(world))):
        return editor
    truths = trials.Truths.of(world, dev)
    unit_edit = trials.edit_for(replace(editor, scale=1), dev)

    @cache
    def score(scale: float, layers: tuple[int, ...]) -> float:
        heartbeat()
        values = {layer: scale * unit_edit.values[layer] for layer in layers}
        predicted = trials.predictions(model, dev, replace(unit_edit, values=values))
        scores = -truths.errors(predicted) if world.is_board else truths.successes(predicted)
        return float(scores.mean())

    for _ in range(_ROUNDS):
        editor = replace(editor, scale=max(scales, key=lambda s: score(s, editor.layers)))
        editor = replace(editor, layers=max(ranges, key=lambda r: score(editor.scale, r)))
    return editor
