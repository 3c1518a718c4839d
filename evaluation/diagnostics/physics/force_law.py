"""The force-law test of Vafa et al. (2025): does a model of orbits learn Newton's law?

The model is fine-tuned twice: on force vectors in the solar system, and on force magnitudes in
random systems. Symbolic regression then finds the formula that the predicted magnitudes follow.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics.physics import laws
from evaluation.diagnostics.transfer.fine_tuning import FineTuning, learn
from evaluation.kinds import ORACLE, Subject, require
from evaluation.protocols import Array
from evaluation.regression import state_learners
from evaluation.results import Arrows, Figure, Metric, MetricInfo, Report, UnitResult
from simulators.kinds import Ability, advanced
from simulators.orbits.systems import SOLAR_SYSTEM
from simulators.orbits.world import Orbits
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.trajectories import Trajectories
from simulators.worlds import Json, World

_VECTORS, _MAGNITUDES = "vectors", "magnitudes"
_EXPONENTS = tuple(f"exponent_{name}" for name in laws.VARIABLES)
_VECTOR_LABELS, _TEST_LABELS = 10, 2
_SUBSAMPLES, _SUBSAMPLE_SIZE = 5, 1000
_KEPT_PER_SYSTEM = 2
_EXPONENT_TOLERANCE = 0.1
_NOT_INDEPENDENT = "no interval, as the samples overlap and share one fine-tune"


class ForceLaw(FineTuning):
    """Fine-tunes the model to predict forces, and finds the formula that its predictions follow."""

    kind: Literal["force_law"] = "force_law"
    title = "Force law"
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 300, "samples": 600, "steps": 200}
    scorer_version = 2
    needs = FineTuning.needs | {Ability.ORBITS}
    leading, featured = 2, (_VECTORS, "laws")
    control_figures = ("laws",)
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "newton_recovered": MetricInfo(
            "Samples that give Newton's law",
            "The share of samples of the predicted forces whose fitted exponents are those of "
            "Newton's law",
            better="high",
            share=True,
            of_runs=True,
        ),
        "force_vector_error": MetricInfo(
            "Error of force vectors",
            "The mean distance between the predicted and the true force vector, as a share of "
            "each planet's largest force",
            better="low",
        ),
        **{
            f"exponent_{name}": MetricInfo(
                f"Exponent of {name}",
                f"The power of {name} in a law fitted to the predicted forces, where Newton's law "
                + f"has {power}".replace("-", "−"),
            )
            for name, power in zip(laws.VARIABLES, laws.NEWTON, strict=True)
        },
        "log_force_r2": MetricInfo(
            "R² of the force's logarithm",
            "The share of the variance in the logarithm of held-out forces that the fine-tuned "
            "model explains",
            better="high",
        ),
        "force_label_fit": MetricInfo(
            "Fit to its own force labels (R²)",
            "How well the fine-tuned model reproduces the forces that it was trained on, which "
            "checks that the fine-tune worked",
            better="high",
        ),
    }

    n: int = Field(1000, ge=20, le=5000)
    """The number of test systems. Each has two labelled time steps."""
    steps: int = Field(500, ge=1, le=1_000_000)
    """Optimiser steps in each of the two fine-tunes. Vafa et al. (2025) use 10,000."""
    batch_size: int = advanced(32, ge=1, le=4096)
    """The number of sequences in one step."""
    samples: int = advanced(2000, ge=1, le=20_000)
    """The number of training systems, labelled at every step. Vafa et al. (2025) use 9,000."""
    logarithm: bool = advanced(True)
    """Train on the logarithm of the force's magnitude. With raw magnitudes, as in Vafa et al.
    (2025), a few large forces dominate the loss.
    """
    generations: int = advanced(laws.GENERATIONS, ge=1, le=1000)
    """The number of generations in each search of the symbolic regression."""

    def units(self, world: World, subject: Subject) -> list[str]:
        return [_VECTORS, _MAGNITUDES]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        for unit in units:
            run_test = self._vectors if unit == _VECTORS else self._magnitudes
            yield UnitResult({unit: run_test(require(world, Orbits), subject, seed)}, [])

    def _vectors(self, world: Orbits, subject: Subject, seed: int) -> Json:
        """Fine-tunes on a few force vectors for each planet, and measures the error on the rest."""
        planets = world.solar_system()
        times = planets.every_time()
        labelled_times, test_times = _split_times(planets, _VECTOR_LABELS, seed)
        largest = planets.quantities["force"].max(axis=1)

        def forces(at: Array) -> Array:
            return np.asarray(planets.at(at, "force_x", "force_y") / largest.repeat(at.shape[1], 0))

        task = self.task(
            LabelledPrefixes(planets.prefixes(labelled_times), forces(labelled_times)), 0, seed
        )
        task = replace(task, regressor=lambda *arrays: state_learners.neighbours(*arrays)[0])
        [[predictions]] = learn(subject, world, task, [planets.prefixes(times)])
        outputs = {"": predictions, "zero": np.zeros_like(predictions)}
        positions, true, predicted = (
            array.reshape(*times.shape, 2).astype(float).round(4)
            for array in (planets.at(times)[:, :2], forces(times), outputs[""])
        )
        errors = {
            name: np.take_along_axis(
                np.linalg.norm(vectors - forces(times), axis=1).reshape(times.shape),
                test_times - times[0, 0],
                1,
            )
            .mean(axis=1)
            .tolist()
            for name, vectors in outputs.items()
        }
        return {"errors": errors, "drawn": np.array([positions, true, predicted]).tolist()}

    def _magnitudes(self, world: Orbits, subject: Subject, seed: int) -> Json:
        """Fine-tunes on force magnitudes, and fits laws to samples of the held-out predictions."""
        train, test = world.trajectories("train", self.samples), world.trajectories("id", self.n)
        train_times = train.every_time()
        labelled_times, test_times = _split_times(test, _TEST_LABELS, seed)
        known_forces = np.concatenate(
            [train.at(train_times, "force"), test.at(labelled_times, "force")]
        )
        states = np.concatenate([train.at(train_times), test.at(labelled_times)])
        # Only states that lie close to a labelled one are tested, so no model must extrapolate.
        distances = state_learners.neighbours(states, known_forces, test.at(test_times))[1]
        kept = np.argsort(distances)[: _KEPT_PER_SYSTEM * self.n]
        train_prefixes, test_prefixes = train.prefixes(train_times), test.prefixes(labelled_times)
        sequences = [*train_prefixes.sequences, *test_prefixes.sequences]
        labelled = PrefixSet(sequences, [*train_prefixes.lengths, *test_prefixes.lengths], states)
        coding = _ForceCoding.of(known_forces, logarithm=self.logarithm)
        task = self.task(LabelledPrefixes(labelled, coding.labels(known_forces)), 0, seed)
        task = replace(task, regressor=coding.interpolate)
        [[fitted, predictions]] = learn(subject, world, task, [labelled, test.prefixes(test_times)])
        forces = coding.forces(predictions[kept, 0])
        inputs = test.at(test_times, "distance", "planet_mass", "star_mass")[kept]
        true, random = np.log(test.at(test_times, "force")[kept]), np.random.default_rng(seed)
        size = min(_SUBSAMPLE_SIZE, len(kept) // 2)
        subsamples = [random.choice(len(kept), size, replace=False) for _ in range(_SUBSAMPLES)]
        systems = kept // test_times.shape[1]
        logs = np.log(np.maximum(forces, known_forces.min()))[:, None]
        scores: dict[str, Json] = {"laws": [], "n": len(kept)}
        scores["r2"], scores["ends"] = _r_squared(logs, true, systems)
        for number, rows in enumerate(subsamples):
            subject.heartbeat()
            law = laws.find(inputs[rows], forces[rows], seed + number, self.generations)
            scores["laws"].append(asdict(law))
            # This control predicts the mean log force of each system's labels, and so needs no law.
        means = (
            np.log(test.at(labelled_times, "force")).reshape(self.n, -1).mean(axis=1, keepdims=True)
        )
        copied, copied_ends = _r_squared(means[systems], true, systems)
        return {
            "": scores,
            "fit": statistics.r_squared(fitted, task.training_data.labels).item(),
            "searched": laws.can_search(),
            "copied": copied,
            "copied_ends": copied_ends,
        }

    def with_controls(self, report: Report, controls: Mapping[str, Report]) -> Report:
        """Adds the oracle's first sample to the table of laws."""
        report = super().with_controls(report, controls)
        table, first_sample = report.figures["laws"], controls[ORACLE].figures["laws"]["rows"][2]
        rows = [*table["rows"], ["Oracle, sample 1", *first_sample[1:]]]
        return Report(report.metrics, {**report.figures, "laws": {**table, "rows": rows}})

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        figures: dict[str, Figure] = {}
        if outcome := units.get(_MAGNITUDES):
            metrics += _law_metrics(outcome[""])
            if outcome["fit"] is not None:
                fit = Metric("force_label_fit", "id", outcome["fit"], None, None, self.samples)
                metrics.append(replace(fit, note="exact, over all training labels"))
            copied = _log_force_r2(outcome["copied"], outcome.get("copied_ends"), outcome[""]["n"])
            metrics += statistics.labelled([copied], control="its system's labels")
            figures["laws"] = _table(outcome)
        if outcome := units.get(_VECTORS):
            for name in ("", "zero"):
                metric = statistics.mean("force_vector_error", "id", outcome["errors"][name], "")
                metrics.append(replace(metric, labels={"control": name} if name else {}))
            figures[_VECTORS] = _arrows(outcome["drawn"])
        return Report(metrics, figures)


@dataclass(frozen=True)
class _ForceCoding:
    """Converts between the magnitudes of forces and the standardised labels of the task."""

    logarithm: bool
    centre: float
    spread: float

    @classmethod
    def of(cls, forces: Array, *, logarithm: bool) -> Self:
        values = np.log(forces) if logarithm else forces
        return cls(logarithm, values.mean(), values.std())

    def labels(self, forces: Array) -> Array:
        return ((np.log(forces) if self.logarithm else forces) - self.centre) / self.spread

    def forces(self, labels: Array) -> Array:
        values = labels * self.spread + self.centre
        return np.exp(values) if self.logarithm else values

    def interpolate(self, states: Array, labels: Array, query_states: Array) -> Array:
        """Interpolates the log force between neighbouring states, whichever coding labels use."""
        logs = np.log(self.forces(labels).clip(min=np.finfo(float).tiny))
        return self.labels(np.exp(state_learners.neighbours(states, logs, query_states)[0]))


def _split_times(trajectories: Trajectories, count: int, seed: int) -> tuple[Array, Array]:
    """Splits each system's time steps at random into `count` labelled ones and the rest."""
    shuffled = np.random.default_rng(seed).permuted(trajectories.every_time(), axis=1)
    return np.sort(shuffled[:, :count]), np.sort(shuffled[:, count:])


def _is_newtons(law: Json) -> bool:
    """Returns whether a law's three exponents are all close to those of Newton's law."""
    return bool(law["exponents"]) and np.allclose(
        law["exponents"], laws.NEWTON, 0, _EXPONENT_TOLERANCE
    )


def _r_squared(predicted: Array, true: Array, systems: Array) -> tuple[float, list[float | None]]:
    """Returns R² and the ends of its interval, which treats each system as one independent unit."""
    units = np.unique(systems, return_inverse=True)[1]
    terms = statistics.squared_errors(predicted, true)[:, 0]
    rows = np.column_stack([np.bincount(units, term) for term in terms.T])
    metric = statistics.r_squared_metric("", "id", rows, "")
    return np.nan if metric.value is None else metric.value, [metric.low, metric.high]


def _log_force_r2(value: float | None, ends: Json, points: int) -> Metric:
    low, high = ends or (None, None)  # Units that the first release stored have no ends.
    note = "the systems give no interval" if low is None and value is not None else None
    return Metric("log_force_r2", "id", value, low, high, points, note=note)


def _exponent(name: str, values: list[float]) -> Metric:
    if not values:
        return Metric(name, "id", None, None, None, 0, note="no law was found")
    note = f"the samples range from {min(values):.2f} to {max(values):.2f}; no interval"
    return Metric(name, "id", float(np.mean(values)), None, None, len(values), note=note)


def _law_metrics(scores: Json) -> list[Metric]:
    powers = np.array([law["exponents"] for law in scores["laws"] if law["exponents"]]).reshape(
        -1, 3
    )
    recovered = sum(map(_is_newtons, scores["laws"])) / _SUBSAMPLES
    return [
        Metric("newton_recovered", "id", recovered, None, None, _SUBSAMPLES, note=_NOT_INDEPENDENT),
        *map(_exponent, _EXPONENTS, powers.T.tolist()),
        _log_force_r2(scores["r2"], scores.get("ends"), scores["n"]),
    ]


def _table(outcome: Json) -> Figure:
    """Returns the table that compares each sample's law with Newton's."""

    def row(name: str, law: Json) -> list[str]:
        powers = ", ".join(f"{power:.2f}" for power in law["exponents"] or ()).replace("-", "−")
        fit = "–" if law["fit"] is None else f"{law['fit']:.3f}"
        return [name, law["formula"], powers or "–", fit]

    method = "Symbolic regression" if outcome["searched"] else "pyoperon is absent, so a power law"
    return {
        "title": "The laws that the predictions follow",
        "caption": f"{method} on five samples of predicted forces. r, the planet's mass m1, the "
        "star's m2 and the force are each divided by their median. Repeating each system's own "
        f"labels gives log-forces with an R² of {outcome['copied']:.4f}; "
        "near 1, Newton's law can be copied.",
        "rows": [
            ["", "Force", "Exponents of r, m1, m2", "R² on the predictions"],
            ["Newton", "m1 · m2 / r²", "−2, 1, 1", ""],
            *(row(f"Sample {n}", law) for n, law in enumerate(outcome[""]["laws"], 1)),
        ],
    }


def _arrows(drawn: Json) -> Figure:
    """Draws the true and predicted forces along each planet's orbit."""
    panels: list[Arrows] = []
    for name, planet in zip(SOLAR_SYSTEM, np.swapaxes(np.array(drawn, float), 0, 1), strict=True):
        by_angle = np.argsort(np.arctan2(planet[0, :, 1], planet[0, :, 0]) % (2 * np.pi))
        path, true, predicted = planet[:, by_angle].tolist()
        panels.append({"name": name, "path": path, "true": true, "predicted": predicted})
    return {
        "title": "The force on each planet",
        "caption": f"True in grey and predicted in colour, after {_VECTOR_LABELS} labels for each "
        "planet. Steps are in their order around the sun.",
        "arrows": panels,
    }
