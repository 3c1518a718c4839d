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
_GALAXIES, _GALAXY_POINTS = 5, 1000
_KEPT_PER_SYSTEM = 2
_CLOSE_ENOUGH = 0.1
_NOT_INDEPENDENT = "no interval, as the samples overlap and share one fine-tune"


class ForceLaw(FineTuning):
    """Fine-tunes for the force, and finds the formula that the predictions follow."""

    kind: Literal["force_law"] = "force_law"
    title = "Force law"
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 300, "samples": 600, "steps": 200}
    scorer_version = 2
    needs = FineTuning.needs | {Ability.ORBITS}
    leading, featured = 2, (_VECTORS, "laws")
    control_figures = ("laws",)
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "newton_recovered": MetricInfo("Samples that give Newton's law", share=True, of_runs=True),
        "force_vector_error": MetricInfo("Error of force vectors"),
        **{f"exponent_{name}": MetricInfo(f"Exponent of {name}") for name in laws.VARIABLES},
        "log_force_r2": MetricInfo("R² of the force's logarithm"),
        "force_label_fit": MetricInfo("Fit to its own force labels (R²)"),
    }

    n: int = Field(1000, ge=20, le=5000)
    """Test systems, each with two labelled steps."""
    steps: int = Field(500, ge=1, le=1_000_000)
    """Optimiser steps of each of the two fine-tunes. The paper has 10,000."""
    batch_size: int = advanced(32, ge=1, le=4096)
    """Sequences in a step."""
    samples: int = advanced(2000, ge=1, le=20_000)
    """Systems with a label at every step. The paper has 9,000."""
    logarithm: bool = advanced(True)
    """Teach the magnitude's logarithm. Unscaled, as in the paper, a few large forces are all."""

    def units(self, world: World, subject: Subject) -> list[str]:
        return [_VECTORS, _MAGNITUDES]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        for unit in units:
            work = self._vectors if unit == _VECTORS else self._magnitudes
            yield UnitResult({unit: work(require(world, Orbits), subject, seed)}, [])

    def _vectors(self, world: Orbits, subject: Subject, seed: int) -> Json:
        found = world.solar_system()
        times, (shown, hidden) = found.every_time(), _some_times(found, _VECTOR_LABELS, seed)
        largest = found.quantities["force"].max(axis=1)

        def forces(at: Array) -> Array:
            return np.asarray(found.at(at, "force_x", "force_y") / largest.repeat(at.shape[1], 0))

        task = self.task(LabelledPrefixes(found.prefixes(shown), forces(shown)), 0, seed)
        task = replace(task, regressor=lambda *arrays: state_learners.neighbours(*arrays)[0])
        [[learned]] = learn(subject, world, task, [found.prefixes(times)])
        outputs = {"": learned, "zero": np.zeros_like(learned)}
        places, true, predicted = (
            own.reshape(*times.shape, 2).astype(float).round(4)
            for own in (found.at(times)[:, :2], forces(times), outputs[""])
        )
        errors = {
            name: np.take_along_axis(
                np.linalg.norm(own - forces(times), axis=1).reshape(times.shape),
                hidden - times[0, 0],
                1,
            )
            .mean(axis=1)
            .tolist()
            for name, own in outputs.items()
        }
        return {"errors": errors, "drawn": np.array([places, true, predicted]).tolist()}

    def _magnitudes(self, world: Orbits, subject: Subject, seed: int) -> Json:
        train, test = world.trajectories("train", self.samples), world.trajectories("id", self.n)
        every, (shown, hidden) = train.every_time(), _some_times(test, _TEST_LABELS, seed)
        known = np.concatenate([train.at(every, "force"), test.at(shown, "force")])
        states = np.concatenate([train.at(every), test.at(shown)])
        # Only states that lie close to a labelled one are tested, so no model must extrapolate.
        apart = state_learners.neighbours(states, known, test.at(hidden))[1]
        kept = np.argsort(apart)[: _KEPT_PER_SYSTEM * self.n]
        first, second = train.prefixes(every), test.prefixes(shown)
        sequences = [*first.sequences, *second.sequences]
        labelled = PrefixSet(sequences, [*first.lengths, *second.lengths], states)
        coding = _ForceCoding.of(known, logarithm=self.logarithm)
        task = self.task(LabelledPrefixes(labelled, coding.labels(known)), 0, seed)
        task = replace(task, regressor=coding.interpolate)
        [[fitted, learned]] = learn(subject, world, task, [labelled, test.prefixes(hidden)])
        forces = coding.forces(learned[kept, 0])
        inputs = test.at(hidden, "distance", "planet_mass", "star_mass")[kept]
        true, random = np.log(test.at(hidden, "force")[kept]), np.random.default_rng(seed)
        size = min(_GALAXY_POINTS, len(kept) // 2)
        galaxies = [random.choice(len(kept), size, replace=False) for _ in range(_GALAXIES)]
        systems = kept // hidden.shape[1]
        logs = np.log(np.maximum(forces, known.min()))[:, None]
        scores: dict[str, Json] = {"laws": [], "n": len(kept)}
        scores["r2"], scores["ends"] = _r_squared(logs, true, systems)
        for number, rows in enumerate(galaxies):
            subject.heartbeat()
            scores["laws"].append(asdict(laws.find(inputs[rows], forces[rows], seed + number)))
        means = np.log(test.at(shown, "force")).reshape(self.n, -1).mean(axis=1, keepdims=True)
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
        if found := units.get(_MAGNITUDES):
            metrics += _law_metrics(found[""])
            if found["fit"] is not None:
                fit = Metric("force_label_fit", "id", found["fit"], None, None, self.samples)
                metrics.append(replace(fit, note="exact, over all training labels"))
            copied = _log_force_r2(found["copied"], found.get("copied_ends"), found[""]["n"])
            metrics += statistics.labelled([copied], control="its system's labels")
            figures["laws"] = _table(found)
        if found := units.get(_VECTORS):
            for name in ("", "zero"):
                metric = statistics.mean("force_vector_error", "id", found["errors"][name], "")
                metrics.append(replace(metric, labels={"control": name} if name else {}))
            figures[_VECTORS] = _arrows(found["drawn"])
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

    def interpolate(self, states: Array, labels: Array, asked: Array) -> Array:
        """Interpolates between neighbouring states, in logarithms however labels are coded."""
        logs = np.log(self.forces(labels).clip(min=np.finfo(float).tiny))
        return self.labels(np.exp(state_learners.neighbours(states, logs, asked)[0]))


def _some_times(found: Trajectories, count: int, seed: int) -> tuple[Array, Array]:
    """For each system, the times that are labelled and the others."""
    shuffled = np.random.default_rng(seed).permuted(found.every_time(), axis=1)
    return np.sort(shuffled[:, :count]), np.sort(shuffled[:, count:])


def _is_newtons(law: Json) -> bool:
    return bool(law["exponents"]) and np.allclose(law["exponents"], laws.NEWTON, 0, _CLOSE_ENOUGH)


def _r_squared(predicted: Array, true: Array, systems: Array) -> tuple[float, list[float | None]]:
    """Returns R² and its interval's ends. The points of one system count as one unit."""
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


def _law_metrics(found: Json) -> list[Metric]:
    powers = np.array([law["exponents"] for law in found["laws"] if law["exponents"]]).reshape(
        -1, 3
    )
    recovered = sum(map(_is_newtons, found["laws"])) / _GALAXIES
    return [
        Metric("newton_recovered", "id", recovered, None, None, _GALAXIES, note=_NOT_INDEPENDENT),
        *map(_exponent, _EXPONENTS, powers.T.tolist()),
        _log_force_r2(found["r2"], found.get("ends"), found["n"]),
    ]


def _table(found: Json) -> Figure:
    def row(name: str, law: Json) -> list[str]:
        powers = ", ".join(f"{power:.2f}" for power in law["exponents"] or ()).replace("-", "−")
        fit = "–" if law["fit"] is None else f"{law['fit']:.3f}"
        return [name, law["formula"], powers or "–", fit]

    method = "Symbolic regression" if found["searched"] else "pyoperon is absent, so a power law"
    return {
        "title": "The laws that the predictions follow",
        "caption": f"{method} on five samples of predicted forces. r, the planet's mass m1, the "
        "star's m2 and the force are each divided by their median. Repeating each system's own "
        f"labels gives log-forces with an R² of {found['copied']:.4f}; "
        "near 1, Newton's law can be copied.",
        "rows": [
            ["", "Force", "Exponents of r, m1, m2", "R² on the predictions"],
            ["Newton", "m1 · m2 / r²", "−2, 1, 1", ""],
            *(row(f"Sample {n}", law) for n, law in enumerate(found[""]["laws"], 1)),
        ],
    }


def _arrows(drawn: Json) -> Figure:
    panels: list[Arrows] = []
    for name, own in zip(SOLAR_SYSTEM, np.swapaxes(np.array(drawn, float), 0, 1), strict=True):
        around = np.argsort(np.arctan2(own[0, :, 1], own[0, :, 0]) % (2 * np.pi))
        path, true, predicted = own[:, around].tolist()
        panels.append({"name": name, "path": path, "true": true, "predicted": predicted})
    return {
        "title": "The force on each planet",
        "caption": f"True in grey and predicted in colour, after {_VECTOR_LABELS} labels for each "
        "planet. Steps are in their order around the sun.",
        "arrows": panels,
    }
