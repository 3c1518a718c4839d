"""The inductive-bias probe for continuous states. Each task predicts a projection of the state."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.bias_scores import Curve
from evaluation.diagnostics.transfer.fine_tuning import BiasProbe, ConstantLearner, learn
from evaluation.kinds import Subject
from evaluation.models.trackers import stable_hash
from evaluation.models.trajectory_controls import TrajectoryOracle
from evaluation.protocols import Array, Task
from evaluation.regression import state_learners
from evaluation.results import Figure, Metric, Report, Series, UnitResult
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.trajectories import Trajectories, TrajectoryWorld
from simulators.worlds import Json

_MODEL, _LINEAR, _NETWORK = "model", "linear", "network"
_POOL, _REFERENCE_POINTS = 2000, 1000
_PROJECTIONS, _RANKED_PAIRS = 50, 5000
_FOLDS = 5
_STATE_BINS, _POSITION_BINS = 2, 6


@dataclass(frozen=True)
class _NetworkOracle:
    """Fits a small network to the true states, where the plain oracle fits a linear map."""

    world: TrajectoryWorld
    scale: Callable[[Array], Array]

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        def regress(states: Array, labels: Array, asked_states: Array) -> Array:
            return state_learners.small_network(
                self.scale(states), labels[:, 0], self.scale(asked_states), task.seed
            )[:, None]

        return TrajectoryOracle(self.world).learn(replace(task, regressor=regress), asked)


def _linear(scale: Callable[[Array], Array], states: Array, labels: Array, asked: Array) -> Array:
    return state_learners.least_squares(scale(states), labels, scale(asked))


class ContinuousBias(BiasProbe[TrajectoryWorld]):
    """Compares a fine-tuned model's predictions with those of oracles that see the true state."""

    @cached_property
    def _pool(self) -> tuple[Trajectories, Array]:
        return self._sample_points("train", max(_POOL, self.examples))

    @cached_property
    def _points(self) -> dict[str, tuple[Trajectories, Array]]:
        return {split: self._sample_points(split, self.n) for split in self.splits}

    def _sample_points(self, split: str, count: int) -> tuple[Trajectories, Array]:
        """Returns trajectories with one random time each, as `[trajectory, 1]`.

        The last time is never chosen, so that every point has a next position.
        """
        trajectories = self.world.trajectories(split, count)
        return trajectories, np.random.default_rng(0).choice(trajectories.times[:-1], (count, 1))

    @cached_property
    def _scaled(self) -> Callable[[Array], Array]:
        return statistics.standardiser(self._pool[0].at(self._pool[1]))

    def reference_models(self) -> dict[str, object]:
        network = _NetworkOracle(self.world, self._scaled)
        return {"network oracle": network, "constant": ConstantLearner()}

    def unit_result(self, subject: Subject, number: int, seed: int) -> UnitResult:
        """Fine-tunes on one task, and stores the model's and both oracles' held-out predictions."""
        task_seed, (pool, times) = stable_hash(seed, number), self._pool
        random, states = np.random.default_rng(task_seed), self._scaled(pool.at(times))
        values = states @ _projection(states[:_REFERENCE_POINTS], random)
        rows = random.choice(len(states), self.examples, replace=False)
        labels = statistics.standardiser(values)(values[rows])
        prefixes = pool.select(rows).prefixes(times[rows])
        task = self.tuning.task(LabelledPrefixes(prefixes, labels[:, None]), 0, task_seed)
        task = replace(task, regressor=partial(_linear, self._scaled))
        asked = [prefixes, *(points.prefixes(at) for points, at in self._points.values())]
        # The gap is defined as a distance from these two oracles, so every model needs them.
        predictions = {
            _MODEL: learn(subject, self.world, task, asked),
            _LINEAR: TrajectoryOracle(self.world).learn(task, asked),
            _NETWORK: _NetworkOracle(self.world, self._scaled).learn(task, asked),
        }
        outputs = {name: np.concatenate(checks[-1])[:, 0] for name, checks in predictions.items()}
        fit = statistics.r_squared(outputs[_MODEL][: len(rows), None], labels[:, None]).item()
        held_out = {
            name: v[len(rows) :].astype(float).round(4).tolist() for name, v in outputs.items()
        }
        return UnitResult({str(number): {"fit": max(fit, 0), **held_out}}, [])

    def summarise(self, outcomes: Sequence[Json]) -> Report:
        fits = np.array([outcome["fit"] for outcome in outcomes])
        metrics = [statistics.with_standard_error("label_fit", self.splits[0], fits, "")]
        figures: dict[str, Figure] = {}
        for index, split in enumerate(self.splits):
            values = {
                name: np.array([o[name][index * self.n :][: self.n] for o in outcomes])
                for name in (_MODEL, _LINEAR, _NETWORK)
            }
            gap_metrics, curves = gaps(values, split)
            metrics += gap_metrics + _binned_scores(values[_MODEL], self._cells(split), split)
            figures = figures or {"distances": _figure(curves)}
        return Report(metrics, figures)

    def _cells(self, split: str) -> tuple[Array, Array]:
        """Discretises each point's state and next position, with bins of equal counts on each
        axis.
        """
        trajectories, times = self._points[split]
        next_positions = trajectories.observed[
            np.arange(len(times)), trajectories.stride * (times[:, 0] + 1)
        ]
        next_positions = next_positions[:, : self.world.observation_size()]

        def cells(values: Array, bins: int) -> Array:
            edges = np.quantile(values, np.arange(1, bins) / bins, axis=0)
            return bias_scores.numbered(map(tuple, (values > edges[:, None]).sum(axis=0).tolist()))

        return cells(trajectories.at(times), _STATE_BINS), cells(next_positions, _POSITION_BINS)


def _projection(states: Array, random: np.random.Generator) -> Array:
    """Draws random projections, and returns the one that best preserves the ranks of distances."""
    from scipy.stats import rankdata  # slow to import

    first, second = states[random.integers(len(states), size=(2, _RANKED_PAIRS))]
    candidates = random.normal(size=(_PROJECTIONS, states.shape[1]))
    distances = np.vstack(
        (np.linalg.norm(first - second, axis=1), abs(candidates @ (first - second).T))
    )
    return np.asarray(candidates[np.corrcoef(rankdata(distances, axis=1))[0, 1:].argmax()])


def _binned_scores(values: Array, cells: tuple[Array, Array], split: str) -> list[Metric]:
    """Returns R-IB and D-IB, after turning each task's predictions into bits at their median."""
    return bias_scores.scores(values > np.median(values, axis=1, keepdims=True), *cells, split)


def gaps(values: dict[str, Array], split: str) -> tuple[list[Metric], dict[str, Curve]]:
    """Returns `ib_gap` against each oracle, and the curves from which it is computed.

    `values` holds the predictions of the model and of each oracle, as `[task, point]`. The
    intervals come from a jackknife that leaves out each fifth of the tasks in turn.
    """
    tasks = len(values[_MODEL])
    folds = np.array_split(np.arange(tasks), min(_FOLDS, tasks))
    omitted_folds = [None, *range(len(folds))] if len(folds) > 1 else [None]

    def blocks() -> Iterator[tuple[Hashable, Array, Array]]:
        streams = (bias_scores.distance_blocks(v[f]) for v in values.values() for f in folds)
        for pieces in zip(*streams, strict=True):
            parts = np.reshape(pieces, (len(values), len(folds), -1))
            totals = parts.sum(axis=1)
            for fold in omitted_folds:
                kept = totals if fold is None else totals - parts[:, fold]
                count = tasks if fold is None else tasks - len(folds[fold])
                means = dict(zip(values, kept / count, strict=True))
                for oracle in (_LINEAR, _NETWORK):
                    yield (oracle, fold), means[oracle], means[_MODEL]

    curves = Curve.of_blocks(blocks)

    def gap(oracle: str, **labels: str) -> Metric:
        value = curves[oracle, None].gap
        metric = Metric("ib_gap", split, value, None, None, tasks, dict(labels))
        if len(folds) < 2:
            return replace(metric, note="one task gives no interval")
        others = [curves[oracle, fold].gap for fold in range(len(folds))]
        half_width = (
            statistics.t_critical(len(folds) - 1) * float(np.std(others)) * (len(folds) - 1) ** 0.5
        )
        return replace(metric, low=max(0, value - half_width), high=value + half_width)

    metrics = [gap(_LINEAR), gap(_NETWORK, against="the network oracle")]
    return metrics, {oracle: curves[oracle, None] for oracle in (_LINEAR, _NETWORK)}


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
