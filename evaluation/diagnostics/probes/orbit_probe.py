"""Ridge probes on orbits: does a network hold the force (Newton) or the ellipse (Kepler)?"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from evaluation import statistics
from evaluation.activations import HasActivations
from evaluation.diagnostics.probes.probing import Probing
from evaluation.kinds import Subject, require
from evaluation.protocols import Array
from evaluation.regression import ridge
from evaluation.results import Figure, Metric, Report, Series, UnitResult
from simulators.orbits.world import Orbits
from simulators.worlds import Json

TARGETS = {
    "force_r2": ("acceleration", "acceleration_x", "acceleration_y"),
    "ellipse_r2": ("major_axis", "minor_axis", "eccentricity_x", "eccentricity_y"),
}

_MODEL, _RANDOM = "this model", "random weights"
_TIMES_EACH = 6
# Close passes make accelerations so uneven that a few points would decide R².
_KEPT_QUANTILE = 0.98


class OrbitProbe(Probing[Orbits]):
    def units(self, subject: Subject) -> list[str]:
        return [_MODEL, *[_RANDOM] * self.random_weights]

    def measure(self, subject: Subject, units: Sequence[str], seed: int) -> Iterator[UnitResult]:
        sizes = [
            ("train", self.samples),
            ("dev", self.dev_items),
            *((s, self.n) for s in self.splits),
        ]
        sets = [self.world.trajectories(*size) for size in sizes]
        # From the later half, by when a long context has shown the ellipse.
        later = np.linspace(sets[0].times.stop // 2, sets[0].times[-1], _TIMES_EACH).astype(int)
        times = [np.tile(later, (len(each.states), 1)) for each in sets]
        for unit in units:
            model = require(subject.model, HasActivations)
            model = (
                require(model.with_random_weights(seed), HasActivations)
                if unit == _RANDOM
                else model
            )
            prefixes = (each.prefixes(at) for each, at in zip(sets, times, strict=True))
            hidden = [model.activations(own) for own in prefixes]
            outcome = {}
            for name, quantities in TARGETS.items():
                values = [each.at(at, *quantities) for each, at in zip(sets, times, strict=True)]
                limit = np.quantile(abs(values[0]), _KEPT_QUANTILE, axis=0)
                scaled = statistics.standardiser(values[0].clip(-limit, limit))
                targets = [scaled(own.clip(-limit, limit)) for own in values]
                fits = ridge.fit_layers(
                    hidden[0], targets[0], hidden[1], targets[1], subject.heartbeat
                )
                outcome[name] = {
                    "best": ridge.best_layer(fits),
                    "totals": [
                        [
                            _totals(fit.predict(layer), true)
                            for fit, layer in zip(fits, layers, strict=True)
                        ]
                        for layers, true in zip(hidden[2:], targets[2:], strict=True)
                    ],
                }
            yield UnitResult({unit: outcome}, [])

    def summarise(self, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        series: list[Series] = []
        for unit in (unit for unit in (_MODEL, _RANDOM) if unit in units):
            for name in TARGETS:
                found = units[unit][name]
                curves = [
                    [_r_squared(name, split, rows) for rows in layers]
                    for split, layers in zip(self.splits, found["totals"], strict=True)
                ]
                chosen = [curve[found["best"]] for curve in curves]
                metrics += chosen if unit == _MODEL else statistics.labelled(chosen, control=unit)
                title = f"{name.removesuffix('_r2')}, {unit}"
                series.append(statistics.series(title, range(1, len(curves[0]) + 1), curves[0]))
        figure: Figure = {
            "title": "The force and the ellipse, read from each layer",
            "caption": "The metrics use the layer that did best on dev.",
            "x_title": "layer",
            "x_ticks": [(layer, str(layer)) for layer in series[0]["x"]],
            "y_title": "R²",
            "series": series,
        }
        return Report(metrics, {"layers": figure})


def _totals(predicted: Array, true: Array) -> Json:
    """Returns each trajectory's totals of the two terms of R²."""
    squares = statistics.squared_errors(predicted, true)
    return squares.reshape(-1, _TIMES_EACH * true.shape[1], 2).sum(axis=1).round(5).tolist()


def _r_squared(name: str, split: str, rows: Json) -> Metric:
    totals = np.array(rows, float)
    return statistics.r_squared_metric(name, split, totals, "the targets are constant")
