"""Ridge probes for a question world's quantities, at the last token of the prompt."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from evaluation import features, statistics
from evaluation.activations import HasActivations
from evaluation.diagnostics.probes.probing import Probing
from evaluation.kinds import Subject, require
from evaluation.protocols import Array, OpenModel
from evaluation.regression import ridge
from evaluation.results import Figure, Labels, Metric, Report, UnitResult
from simulators.lever.world import Lever
from simulators.prefix_sets import PrefixSet
from simulators.worlds import Json, World

_MODEL, _BASE, _RANDOM = "this model", "base model", "random weights"
_INPUTS, _SHUFFLED = "raw inputs", "shuffled labels"
_MEAN = "derived"


class QuantityProbe(Probing[World]):
    def units(self, subject: Subject) -> list[str]:
        changed = isinstance(subject.model, OpenModel) and bool(subject.model.original())
        return [_MODEL, _INPUTS, *[_BASE] * changed, *[_RANDOM] * self.random_weights]

    def measure(self, subject: Subject, units: Sequence[str], seed: int) -> Iterator[UnitResult]:
        model = require(subject.model, HasActivations)
        sizes = [("train", self.samples), ("dev", self.dev_items)]
        sizes += [(split, self.n) for split in self.splits]
        parts, facts = zip(*(features.labelled(self.world, *size) for size in sizes), strict=True)
        first = facts[0][0]
        names = [*first.stated, *first.derived]
        targets = [np.array([[*(f.stated | f.derived).values()] for f in part]) for part in facts]
        count = len(names)
        # Shuffled labels are further targets of the same decomposition. Tests keep the true ones.
        random = np.random.default_rng(seed)
        fitted_to = [np.hstack((values, random.permutation(values))) for values in targets[:2]]

        for unit in units:
            reader = (
                require(model, OpenModel).original() if unit == _BASE else {_MODEL: model}.get(unit)
            )
            reader = model.with_random_weights(seed) if unit == _RANDOM else reader

            def read(part: int, reader: object = reader) -> Array:
                if reader is None:
                    return np.array([[fact.inputs for fact in facts[part]]])
                if not isinstance(reader, OpenModel):
                    inputs = np.concatenate([q.given["inputs"] for q in parts[part]])
                    rows = PrefixSet.whole(require(self.world, Lever).words(inputs))
                    return require(reader, HasActivations).activations(rows)
                return features.activations(reader, parts[part])

            fits = ridge.fit_layers(read(0), fitted_to[0], read(1), fitted_to[1], subject.heartbeat)
            best = np.nan_to_num([fit.dev_score for fit in fits]).argmax(axis=0)
            columns = {unit: slice(count)} | (
                {_SHUFFLED: slice(count, None)} if unit == _MODEL else {}
            )
            outcome: dict[str, Json] = {variant: {} for variant in columns}
            for part, (split, _) in list(enumerate(sizes))[2:]:
                layers = zip(fits, read(part), strict=True)
                predicted = np.array([fit.predict(layer) for fit, layer in layers])
                for variant, own in columns.items():
                    outcome[variant][split] = _score(
                        predicted[..., own], targets[part], best[own], names, len(first.derived)
                    )
            yield UnitResult({unit: outcome}, [])

    def summarise(self, units: Mapping[str, Json]) -> Report:
        found = {variant: scores for unit in units.values() for variant, scores in unit.items()}
        order = (_MODEL, _BASE, _RANDOM, _INPUTS, _SHUFFLED)
        found = {variant: found[variant] for variant in order if variant in found}
        splits = self.splits
        metrics = [
            Metric(
                "r2", split, value, low, high, self.n, _labels(variant, quantity, layer),
                "the quantity is constant in this split" if value is None else None,
            )
            for variant, by_split in found.items()
            for split in splits
            for quantity, (value, low, high, layer) in by_split[split]["best"].items()
        ]  # fmt: skip
        figures = {f"map {split}": _map(split, found) for split in splits}
        return Report(metrics, {"controls": _comparison(splits[0], found)} | figures)


def _defined(values: Array) -> Json:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _score(predicted: Array, targets: Array, best: Json, names: list[str], derived: int) -> Json:
    """`predicted` is indexed by layer, item and quantity; the derived quantities come last."""
    chosen = predicted[best, :, np.arange(len(names))].T
    terms = statistics.squared_errors(chosen, targets)
    varying = terms[:, -derived:][:, np.ptp(targets[:, -derived:], axis=0) > 0]
    figures = {}
    columns = zip([_MEAN, *names], [varying, *terms.swapaxes(0, 1)], strict=True)
    for (name, rows), layer in zip(columns, [None, *(best + 1).tolist()], strict=True):
        figures[name] = [None, None, None, layer]
        if rows.size:
            metric = statistics.r_squared_metric(name, "", rows, "")
            figures[name] = [metric.value, metric.low, metric.high, layer]
    by_layer = np.array([statistics.r_squared(layer, targets) for layer in predicted])
    return {"best": figures, "map": _defined(by_layer.T.round(3))}


def _labels(variant: str, quantity: str, layer: int | None) -> Labels:
    labels: Labels = {} if variant == _MODEL else {"control": variant}
    if quantity != _MEAN:
        labels["quantity"] = quantity
    return labels | ({"layer": layer} if layer and variant != _INPUTS else {})


def _map(split: str, found: Mapping[str, Json]) -> Figure:
    return {
        "title": f"Probe R² on {split}, by layer and quantity",
        "caption": "Negative values, which are worse than the split's own mean, are drawn as zero.",
        "x_title": "layer",
        "maps": [
            {
                "name": variant,
                "x": list(range(1, len(by_split[split]["map"][0]) + 1)),
                "y": list(by_split[split]["best"])[1:],
                "z": by_split[split]["map"],
            }
            for variant, by_split in found.items()
            if variant in (_MODEL, _BASE, _RANDOM)
        ],
    }


def _comparison(split: str, found: Mapping[str, Json]) -> Figure:
    figure: Figure = {
        "title": f"Probe R² on {split}, beside its controls",
        "caption": "Each quantity is read at the layer that did best on dev.",
        "y_title": "R²",
        "series": [],
    }
    for variant, by_split in found.items():
        names, best = zip(*list(by_split[split]["best"].items())[1:], strict=True)
        value, low, high, _ = map(list, zip(*best, strict=True))
        figure["series"].append(
            {
                "name": variant,
                "x": list(names),
                "y": value,
                "low": low,
                "high": high,
                "style": "points",
            }
        )
    return figure
