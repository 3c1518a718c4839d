"""The inductive-bias probe of trajectories: each task is a projection of the state."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.bias_scores import Curve
from evaluation.diagnostics.transfer.fine_tuning import BiasProbe, learn
from evaluation.kinds import Subject
from evaluation.models.trackers import hashed
from evaluation.protocols import Array, is_oracle
from evaluation.regression import state_learners
from evaluation.results import Figure, Metric, Report, Series, UnitResult
from simulators.prefix_sets import LabelledPrefixes
from simulators.trajectories import Trajectories, TrajectoryWorld
from simulators.worlds import Json

_MODEL, _LINEAR, _NETWORK, _CONSTANT = "model", "linear", "network", "constant"
_POOL, _REFERENCE_POINTS = 2000, 1000
_PROJECTIONS, _RANKED_PAIRS = 50, 5000
_FOLDS = 5
_STATE_BINS, _POSITION_BINS = 2, 6


class ContinuousBias(BiasProbe[TrajectoryWorld]):
    @cached_property
    def _pool(self) -> tuple[Trajectories, Array]:
        return self._one_time_each("train", max(_POOL, self.examples))

    @cached_property
    def _points(self) -> dict[str, tuple[Trajectories, Array]]:
        return {split: self._one_time_each(split, self.n) for split in self.splits}

    def _one_time_each(self, split: str, count: int) -> tuple[Trajectories, Array]:
        """Never the last, so that each point has a next position."""
        found = self.world.trajectories(split, count)
        return found, np.random.default_rng(0).choice(found.times[:-1], (count, 1))

    @cached_property
    def _scaled(self) -> Callable[[Array], Array]:
        return statistics.standardiser(self._pool[0].at(self._pool[1]))

    def unit_result(self, subject: Subject, number: int, seed: int) -> UnitResult:
        own, (pool, times) = hashed(seed, number), self._pool
        random, states = np.random.default_rng(own), self._scaled(pool.at(times))
        values = states @ _projection(states[:_REFERENCE_POINTS], random)
        rows = random.choice(len(states), self.examples, replace=False)
        labels = statistics.standardiser(values)(values[rows])
        asked = [self._scaled(found.at(at)) for found, at in self._points.values()]
        known = states[rows], labels, np.concatenate([states[rows], *asked])
        outputs = {
            _LINEAR: state_learners.least_squares(*known),
            _NETWORK: state_learners.small_network(*known, own),
        }
        outputs[_MODEL] = outputs[_LINEAR]
        if not is_oracle(subject.model):
            taught = replace(pool, observed=pool.observed[rows]).prefixes(times[rows])
            task = self.tuning.task(LabelledPrefixes(taught, labels[:, None]), 0, own)
            sets = [taught, *(found.prefixes(at) for found, at in self._points.values())]
            outputs[_MODEL] = np.concatenate(learn(subject, self.world, task, sets)[-1])[:, 0]
        fit = statistics.r_squared(outputs[_MODEL][: len(rows), None], labels[:, None]).item()
        held_out = {
            name: v[len(rows) :].astype(float).round(4).tolist() for name, v in outputs.items()
        }
        return UnitResult({str(number): {"fit": max(fit, 0), **held_out}}, [])

    def summarise(self, outcomes: Sequence[Json]) -> Report:
        fits = np.array([outcome["fit"] for outcome in outcomes])
        metrics = [statistics.with_standard_error("label_fit", self.splits[0], fits, "")]
        figures: dict[str, Figure] = {}
        for place, split in enumerate(self.splits):
            values = {
                name: np.array([o[name][place * self.n :][: self.n] for o in outcomes])
                for name in (_MODEL, _LINEAR, _NETWORK)
            }
            gap_metrics, curves = gaps(values, split)
            cells = self._cells(split)
            metrics += gap_metrics + _binned(values[_MODEL], cells, split)
            metrics += statistics.labelled(_binned(values[_LINEAR], cells, split), control="oracle")
            figures = figures or {"distances": _figure(curves)}
        return Report(metrics, figures)

    def _cells(self, split: str) -> tuple[Array, Array]:
        """Of each point's state, and of its next position, in bins of equal counts."""
        found, times = self._points[split]
        following = found.observed[np.arange(len(times)), found.stride * (times[:, 0] + 1), :2]

        def cells(values: Array, bins: int) -> Array:
            edges = np.quantile(values, np.arange(1, bins) / bins, axis=0)
            return bias_scores.numbered(map(tuple, (values > edges[:, None]).sum(axis=0).tolist()))

        return cells(found.at(times), _STATE_BINS), cells(following, _POSITION_BINS)


def _projection(states: Array, random: np.random.Generator) -> Array:
    """Of some random ones, that which best keeps the order of distances between states."""
    from scipy.stats import rankdata  # slow to import

    first, second = states[random.integers(len(states), size=(2, _RANKED_PAIRS))]
    candidates = random.normal(size=(_PROJECTIONS, states.shape[1]))
    apart = np.vstack(
        (np.linalg.norm(first - second, axis=1), abs(candidates @ (first - second).T))
    )
    return np.asarray(candidates[np.corrcoef(rankdata(apart, axis=1))[0, 1:].argmax()])


def _binned(values: Array, cells: tuple[Array, Array], split: str) -> list[Metric]:
    return bias_scores.scores(values > np.median(values, axis=1, keepdims=True), *cells, split)


def gaps(values: dict[str, Array], split: str) -> tuple[list[Metric], dict[str, Curve]]:
    """Returns `ib_gap` against each oracle, its controls, and the model's curves.

    Intervals are the jackknife's, which leaves out each fifth of the tasks in turn.
    """
    tasks = len(values[_MODEL])
    folds = np.array_split(np.arange(tasks), min(_FOLDS, tasks))
    left_outs = [None, *range(len(folds))] if len(folds) > 1 else [None]
    learners = [(_LINEAR, name) for name in (*values, _CONSTANT)] + [(_NETWORK, _MODEL)]

    def blocks() -> Iterator[tuple[Hashable, Array, Array]]:
        streams = (bias_scores.distance_blocks(v[f]) for v in values.values() for f in folds)
        for pieces in zip(*streams, strict=True):
            parts = np.reshape(pieces, (len(values), len(folds), -1))
            totals = parts.sum(axis=1)
            for fold in left_outs:
                kept = totals if fold is None else totals - parts[:, fold]
                count = tasks if fold is None else tasks - len(folds[fold])
                means = dict(zip(values, kept / count, strict=True))
                means[_CONSTANT] = np.zeros(totals.shape[1])
                for oracle, learner in learners:
                    yield (oracle, learner, fold), means[oracle], means[learner]

    curves = Curve.of_blocks(blocks)

    def curve(oracle: str, learner: str, left_out: int | None = None) -> Curve:
        return curves[oracle, learner, left_out]

    def gap(oracle: str, learner: str, **labels: str) -> Metric:
        value = curve(oracle, learner).gap
        metric = Metric("ib_gap", split, value, None, None, tasks, dict(labels))
        if len(folds) < 2:
            return replace(metric, note="one task gives no interval")
        others = [curve(oracle, learner, fold).gap for fold in range(len(folds))]
        reach = statistics.student(len(folds) - 1) * float(np.std(others)) * (len(folds) - 1) ** 0.5
        return replace(metric, low=max(0, value - reach), high=value + reach)

    metrics = [
        gap(_LINEAR, _MODEL),
        gap(_NETWORK, _MODEL, against="the network oracle"),
        gap(_LINEAR, _LINEAR, control="oracle"),
        gap(_LINEAR, _NETWORK, control="network oracle"),
        gap(_LINEAR, _CONSTANT, control="constant"),
    ]
    return metrics, {oracle: curve(oracle, _MODEL) for oracle in (_LINEAR, _NETWORK)}


def _figure(curves: dict[str, Curve]) -> Figure:
    ends = [0, max(float(curve.oracle.max()) for curve in curves.values())]
    series: list[Series] = [
        {
            "name": f"against the {name} oracle",
            "x": c.oracle.tolist(),
            "y": c.model.tolist(),
            "style": "path",
        }
        for name, c in curves.items()
    ]
    return {
        "title": "How differently two points are treated",
        "caption": "A model that extrapolates by the state lies on the diagonal.",
        "x_title": "by the oracle",
        "y_title": "by the model",
        "series": [*series, {"name": "ideal", "x": [*ends], "y": [*ends], "style": "reference"}],
    }
