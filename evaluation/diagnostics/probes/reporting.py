"""Computes metrics and figures from the totals that the probes stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.probes.targets import (
    ACCURACY,
    LAST_OBSERVATION,
    LAST_TOKEN,
    R2,
    RAW_INPUTS,
)
from evaluation.kinds import ALL_SEEN
from evaluation.protocols import Array
from evaluation.results import Figure, Labels, Metric, Report, Series
from simulators.worlds import Json, World

MODEL, BASE, RANDOM, SHUFFLED = "this model", "base model", "random weights", "shuffled labels"
_NETWORKS = MODEL, BASE, RANDOM
_INPUTS = RAW_INPUTS, LAST_TOKEN, LAST_OBSERVATION
_ORDER = *_NETWORKS, *_INPUTS, SHUFFLED
_CONSTANT = "the quantity is constant in this split"


@dataclass(frozen=True)
class Scores:
    """The stored results of one target's probes. The first three fields are those of `Target`."""

    metric: str
    name: str
    in_headline: bool
    variant: str
    """`MODEL` for the run's model, or else the name of a control."""
    if_missing: str
    """The note to show for a split that has no totals."""
    best_layer: int = 0
    totals: dict[str, Json] = field(default_factory=dict)
    """For each split, the best layer's two sums (see `fitting.totals`), as `[sequence, 2]`."""
    by_layer: dict[str, Json] = field(default_factory=dict)
    """For each split, the sums of every layer, as `[layer, sequence, 2]`. If no figure needs an
    interval for each layer, the sequences are added up into one row.
    """

    def rows(self, split: str) -> Array:
        return np.reshape(self.totals.get(split, []), (-1, 2))

    def to_metric(self, split: str, rows: Array) -> Metric:
        """Returns the metric computed from these rows, labelled with the control if there is
        one.
        """
        note = _CONSTANT if len(rows) else self.if_missing
        if self.metric == ACCURACY:
            metric = statistics.of_totals(ACCURACY, split, rows, if_undefined=note, share=True)
        else:
            metric = statistics.r_squared_metric(self.metric, split, rows, note)
        return replace(metric, labels={} if self.variant == MODEL else {"control": self.variant})


def _stored_scores(units: Mapping[str, Json]) -> list[Scores]:
    scores = (Scores(**fields) for unit in units.values() for fields in unit)
    return sorted(scores, key=lambda target: _ORDER.index(target.variant))


def report(world: World, splits: Sequence[str], units: Mapping[str, Json]) -> Report:
    """Returns the metrics of every variant and split, and figures that compare the layers."""
    scores = _stored_scores(units)
    groups = [list(group) for _, group in groupby(scores, lambda s: (s.variant, s.metric))]
    metrics = [m for group, split in product(groups, splits) for m in _metrics(group, split)]
    splits = [split for split in splits if scores and split in scores[0].totals]
    if not splits:
        return Report(metrics)
    if scores[0].metric == R2:
        maps = {f"map {split}": _heat_maps(split, groups) for split in splits}
        return Report(metrics, {"controls": _comparison(splits[0], metrics)} | maps)
    first, layers = scores[0], scores[0].by_layer[splits[0]]
    if (first.metric, first.variant) == (ACCURACY, MODEL) and len(layers) > 1:
        metrics.append(
            replace(first.to_metric(splits[0], np.array(layers[-1])), labels={"layer": "last"})
        )
    return Report(metrics, {"layers": _layer_curves(world, splits[0], scores)})


def subset_headlines(units: Mapping[str, Json], keep: Array) -> list[Metric]:
    """Returns the headline metrics on `id`, using only the sequences that `keep` marks."""
    return [
        replace(target, if_missing=ALL_SEEN).to_metric("id", target.rows("id")[keep])
        for target in _stored_scores(units)
        if target.in_headline and "id" in target.totals
    ]


def _metrics(targets: Sequence[Scores], split: str) -> Iterator[Metric]:
    """Yields the headline of one variant and metric, and then a labelled metric for each target."""
    counted = [target.rows(split) for target in targets if target.in_headline]
    varying = [rows for rows in counted if rows[:, 1].any()]
    rows = np.stack(varying, axis=1) if len(varying) > 1 else (varying or counted)[0]
    yield targets[0].to_metric(split, rows)
    for target in targets:
        labels: Labels = {"coding": target.name} if len(targets) > 1 else {}
        if target.metric == R2:
            labels = {"quantity": target.name}
            labels |= {} if target.variant in _INPUTS else {"layer": target.best_layer + 1}
        if labels and split in target.totals:
            yield from statistics.labelled([target.to_metric(split, target.rows(split))], **labels)


def _layer_curves(world: World, split: str, scores: Sequence[Scores]) -> Figure:
    """Plots each variant's score against the layer."""
    names = list(dict.fromkeys(target.name for target in scores))
    depth, series = len(scores[0].by_layer[split]), list[Series]()
    for target in (t for t in scores if t.variant != SHUFFLED and split in t.totals):
        name = f"{target.variant}, {target.name}" if len(names) > 1 else target.variant
        curve = [target.to_metric(split, np.array(rows)) for rows in target.by_layer[split]]
        if target.variant in _INPUTS:
            level = [curve[0].value] * 2
            series.append({"name": name, "x": [0.5, depth + 0.5], "y": level, "style": "reference"})
        else:
            series.append(statistics.series(name, range(1, len(curve) + 1), curve))
    is_accuracy = scores[0].metric == ACCURACY
    figure: Figure = {
        "title": f"The {'state' if is_accuracy else ' and the '.join(names)}, read from each layer",
        "caption": f"{world.split_title(split)}. The metrics use the layer that did best on dev.",
        "x_title": "layer",
        "x_ticks": [(layer, str(layer)) for layer in range(1, depth + 1, depth // 10 + 1)],
        "series": series,
    }
    axis: Figure = {"y_percent": True} if is_accuracy else {"y_title": "R²"}
    return figure | axis


def _heat_maps(split: str, groups: Sequence[Sequence[Scores]]) -> Figure:
    """Draws R² by layer and quantity, as one heat map for each network."""

    def r_squared(target: Scores) -> list[float | None]:
        terms = (summed for [summed] in target.by_layer[split])
        return [round(1 - error / spread, 3) if spread else None for error, spread in terms]

    return {
        "title": f"Probe R² on {split}, by layer and quantity",
        "caption": "Negative values, which are worse than the split's own mean, are drawn as zero.",
        "x_title": "layer",
        "maps": [
            {
                "name": targets[0].variant,
                "x": list(range(1, len(targets[0].by_layer[split]) + 1)),
                "y": [target.name for target in targets],
                "z": list(map(r_squared, targets)),
            }
            for targets in groups
            if targets[0].variant in _NETWORKS and split in targets[0].totals
        ],
    }


def _comparison(split: str, metrics: Sequence[Metric]) -> Figure:
    """Plots each quantity's R² at its best layer, for the model and for its controls."""
    shown = [metric for metric in metrics if metric.split == split and "quantity" in metric.labels]
    series: list[Series] = []
    for variant, group in groupby(shown, lambda metric: str(metric.labels.get("control", MODEL))):
        points = list(group)
        names = [metric.labels["quantity"] for metric in points]
        series.append(statistics.series(variant, names, points) | {"style": "points"})
    return {
        "title": f"Probe R² on {split}, beside its controls",
        "caption": "Each quantity is read at the layer that did best on dev.",
        "y_title": "R²",
        "series": series,
    }
