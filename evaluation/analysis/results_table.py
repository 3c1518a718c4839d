"""The table of pooled results from which every page and export of several runs is made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from evaluation.analysis.configurations import (
    Configuration,
    LeftOut,
    RunRecord,
    describe_settings,
    distinguishing,
)
from evaluation.analysis.pooling import Spread, pool, spread
from evaluation.kinds import UNSEEN
from evaluation.registry import metric_info
from evaluation.results import Labels, Metric
from simulators.worlds import Json

Stored = Mapping[str, Sequence[tuple[str, Metric]]]
"""Maps a run's id to its metrics, each paired with the kind of its diagnostic."""


class MetricKey(NamedTuple):
    diagnostic: str
    name: str


@dataclass(frozen=True, slots=True)
class Result:
    """One row: a metric of one configuration on one split, pooled over its seeds."""

    configuration: Configuration
    """The configuration that the row describes or, for a baseline, whose runs stored it."""
    role: Literal["model", "control", "baseline"]
    """A control is a variant of the tested model. Baselines and the oracle do not depend on it."""
    diagnostic: str
    name: str
    split: str
    labels: Labels
    value: float | None
    low: float | None
    high: float | None
    """`low` and `high` are always the ends of a 95% interval."""
    n: int
    note: str | None
    tolerance: float | None
    values: tuple[float | None, ...]
    """The value in each of `runs`. It is empty for a metric that compares seeds."""
    runs: tuple[str, ...]
    by_run: tuple[Metric, ...] = ()
    """The metric of each of `runs`, before pooling."""

    @property
    def place(self) -> "Place":
        return self.diagnostic, self.name, self.split, self.control, self.breakdown

    @property
    def control(self) -> str:
        return str(self.labels.get("control", ""))

    @property
    def breakdown(self) -> str:
        """The labels other than `control`, such as `quantity mass`. Empty for an overall result."""
        return self.breakdown_without()

    def breakdown_without(self, *names: str) -> str:
        return ", ".join(f"{k} {v}" for k, v in self.labels.items() if k not in ("control", *names))

    @property
    def spread(self) -> Spread | None:
        return spread([value for value in self.values if value is not None])


Place = tuple[str, str, str, str, str]
"""The key of a result: its diagnostic, name, split, control and breakdown."""


def _by_place(results: Iterable[Result]) -> dict[Place, Result]:
    return {result.place: result for result in results}


@dataclass(eq=False)
class Results:
    """The results of one configuration, or one set of baselines."""

    by_place: dict[Place, Result] = field(default_factory=dict)

    def get(
        self, metric: MetricKey, split: str, control: str = "", breakdown: str = ""
    ) -> Result | None:
        return self.by_place.get((*metric, split, control, breakdown))

    def controls(self, metrics: Iterable[MetricKey]) -> list[str]:
        """Returns the controls that have an overall result for any of the metrics."""
        wanted = set(metrics)
        places = (place for place in self.by_place if place[:2] in wanted and not place[4])
        return list(dict.fromkeys(place[3] for place in places if place[3]))


@dataclass(eq=False)
class Baselines(Results):
    """Baselines that were tested on the same items, tasks and seeds as these configurations."""

    configurations: list[Configuration] = field(default_factory=list)
    name: str = ""
    """A letter that identifies this set, if the world has several sets of baselines."""

    def agrees_with(self, other: Mapping[Place, Result]) -> bool:
        """Returns whether the two sets have equal values for all results that they share."""

        def figures(result: Result) -> tuple[Json, ...]:
            return result.value, result.low, result.high, result.n, result.tolerance

        common = self.by_place.keys() & other.keys()
        return all(figures(self.by_place[place]) == figures(other[place]) for place in common)


@dataclass
class ResultsTable:
    """The pooled results of several configurations, with their baselines."""

    configurations: list[Configuration]
    """The configurations, in launch order."""
    results: dict[Configuration, Results]
    baselines: list[Baselines]
    settings: Mapping[Configuration, Mapping[str, Json]]
    """The settings that distinguish configurations with the same world, model and method."""
    left_out: list[LeftOut] = field(default_factory=list)

    @cached_property
    def _baselines_by_configuration(self) -> dict[Configuration, Baselines]:
        return {
            member: baselines for baselines in self.baselines for member in baselines.configurations
        }

    def baselines_of(self, configuration: Configuration) -> Baselines | None:
        return self._baselines_by_configuration.get(configuration)

    def describe(self, configuration: Configuration) -> str:
        return describe_settings(self.settings[configuration])

    def title(self, configuration: Configuration) -> str:
        run, settings = configuration.run, self.describe(configuration)
        return f"{run.model_label} · {run.method_label}" + f" ({settings})" * bool(settings)

    def scored_by_older_versions(self) -> list[RunRecord]:
        """Returns the runs whose scorer is older than another's for that world and diagnostic."""
        by_version: dict[tuple[str, str], dict[str, list[RunRecord]]] = defaultdict(dict)
        for configuration in (member for member in self.configurations if member.is_finished):
            for kind, version in configuration.scorer_versions.items():
                versions = by_version[configuration.run.world_key, kind]
                versions.setdefault(version, []).extend(configuration.source(kind).runs)
        older = {
            run.id: run
            for versions in by_version.values()
            for version in sorted(versions, key=lambda version: (len(version), version))[:-1]
            for run in versions[version]
        }
        return list(older.values())

    def rows(self) -> list[Result]:
        """Returns the results of finished runs, and then the baselines."""
        parts = [self.results[member] for member in self.configurations if member.is_finished]
        return [result for part in (*parts, *self.baselines) for result in part.by_place.values()]

    def record(self, result: Result) -> dict[str, Json]:
        """Returns a row as plain values, as a CSV file or a data frame holds it."""
        configuration, seeds = result.configuration, result.spread
        run, is_baseline = configuration.run, result.role == "baseline"
        baselines = self.baselines_of(configuration)
        measured_by = configuration.source(result.diagnostic)
        return {
            "world": run.world_label,
            "model": "" if is_baseline else run.model_label,
            "method": "" if is_baseline else run.method_label,
            "settings": {} if is_baseline else dict(self.settings[configuration]),
            "role": result.role,
            "diagnostic": result.diagnostic,
            "metric": result.name,
            "split": result.split,
            "labels": result.labels,
            "value": result.value,
            "low": result.low,
            "high": result.high,
            "n": result.n,
            "tolerance": result.tolerance,
            "note": result.note,
            "seed_min": seeds and seeds.minimum,
            "seed_max": seeds and seeds.maximum,
            "seed_sd": seeds and seeds.deviation,
            "seeds": [member.seeds for member in measured_by.runs if member.id in result.runs],
            "runs": list(result.runs),
            "baselines": baselines.name if baselines else "",
            "scorer_version": measured_by.run.scorer_versions.get(result.diagnostic),
            "resolved_model": "" if is_baseline else run.resolved_model,
        }


def baseline_sources(configurations: Iterable[Configuration]) -> list[list[Configuration]]:
    """Groups the finished configurations that have the same baselines, with the newest first.

    Every run stores its baselines, and they make up most of its metrics. Reading them from only one
    configuration of each group therefore saves time.
    """
    groups = defaultdict(list)
    for configuration in configurations:
        if configuration.is_finished:
            parts = (configuration, *configuration.added.values())
            seeds = [sorted(run.seeds.split()[-1] for run in part.runs) for part in parts]
            tests = configuration.diagnostics, configuration.scorer_versions, seeds
            groups[configuration.run.world_key, repr(tests)].append(configuration)
    return [sorted(members, key=lambda member: -member.run.number) for members in groups.values()]


def build(
    configurations: Sequence[Configuration],
    stored: Stored,
    tolerance: float | None = None,
    compared: Mapping[Configuration, Sequence[tuple[str, Metric]]] | None = None,
) -> ResultsTable:
    """Pools the stored metrics into a table.

    If `tolerance` is given, the caller must already have recomputed the metrics at that tolerance.
    `compared` holds the metrics that compare a configuration's seeds.
    """
    pooled = {
        member: _pooled(member, stored, tolerance, (compared or {}).get(member, ()))
        for member in configurations
    }
    results = {
        configuration: Results(_by_place(row for row in rows if row.role != "baseline"))
        for configuration, rows in pooled.items()
    }
    by_world: dict[str, list[Baselines]] = defaultdict(list)
    for members in baseline_sources(configurations):
        if not (rows := _by_place(row for row in pooled[members[0]] if row.role == "baseline")):
            continue
        sets = by_world[members[0].run.world_key]
        if not (
            same := next((candidate for candidate in sets if candidate.agrees_with(rows)), None)
        ):
            sets.append(same := Baselines())
        same.by_place |= rows
        same.configurations += members
    for sets in by_world.values():
        for position, baseline_set in enumerate(sets if sets[1:] else ()):
            baseline_set.name = chr(ord("A") + position % 26) + str(position // 26 or "")
    baselines = [baseline_set for sets in by_world.values() for baseline_set in sets]
    return ResultsTable(list(configurations), results, baselines, distinguishing(configurations))


def _pooled(
    configuration: Configuration,
    stored: Stored,
    tolerance: float | None,
    compared: Sequence[tuple[str, Metric]],
) -> list[Result]:
    by_place: dict[tuple[Json, ...], dict[str, Metric]] = defaultdict(dict)
    for run in configuration.measuring_runs:
        for kind, metric in stored.get(run.id, ()):
            by_place[kind, metric.name, metric.split, *sorted(metric.labels.items())][run.id] = (
                metric
            )
    baselines = {kind: configuration.baseline_names(kind) for kind in configuration.diagnostics}

    def result(kind: str, metric: Metric, seeds: Sequence[Metric], runs: Iterable[str]) -> Result:
        control, used = metric.labels.get("control"), None
        if metric_info(metric.name, kind).by_tolerance:
            used = configuration.tolerance(kind) if tolerance is None else tolerance
        # Which sequences are unseen depends on the model, so no other model shares that baseline.
        is_shared = UNSEEN.keys().isdisjoint(metric.labels)
        is_baseline = bool(seeds) and is_shared and control in baselines.get(kind, ())
        return Result(
            configuration, "baseline" if is_baseline else "control" if control else "model",
            kind, metric.name, metric.split, metric.labels, metric.value, metric.low, metric.high,
            metric.n, metric.note, used, tuple(seed.value for seed in seeds), tuple(runs),
            tuple(seeds),
        )  # fmt: skip

    rows = []
    for (kind, name, *_), by_run in by_place.items():
        seeds = list(by_run.values())
        pooled = pool(seeds, metric_info(name, kind))
        if (tested := len(configuration.source(kind).runs)) < len(configuration.runs):
            coverage = f"measured for {tested} of {len(configuration.runs)} seeds"
            pooled = replace(pooled, note="; ".join(filter(None, (pooled.note, coverage))))
        rows.append(result(kind, pooled, seeds, by_run))
    for kind, metric in compared:
        runs = [run.id for run in seeds_to_compare(configuration.source(kind))]
        rows.append(result(kind, metric, (), runs))
    return rows


MOST_COMPARED_SEEDS = 10


def seeds_to_compare(configuration: Configuration) -> list[RunRecord]:
    """Returns the earliest runs, up to a limit, because every pair of them is compared."""
    return sorted(configuration.runs, key=lambda run: run.number)[:MOST_COMPARED_SEEDS]


def offered_metrics(
    configurations: Sequence[Configuration], stored: Iterable[MetricKey]
) -> dict[str, MetricKey]:
    """Returns the metrics that a table can show, keyed by the name that URLs use for them.

    The newest run's diagnostics come first. If two diagnostics use one name, the second is keyed as
    `kind.name`.
    """
    by_kind: dict[str, dict[str, None]] = defaultdict(dict)
    seen = set()
    for configuration in sorted(configurations, key=lambda member: -member.run.number):
        for kind in configuration.diagnostics:
            if (configuration.run.world_key, kind) not in seen:
                seen.add((configuration.run.world_key, kind))
                diagnostic, world = configuration.diagnostic(kind), configuration.world
                declared = diagnostic.metric_names(world) if diagnostic and world else []
                by_kind[kind] |= dict.fromkeys(declared)
    for kind, name in stored:
        by_kind[kind][name] = None
    offered: dict[str, MetricKey] = {}
    for kind, names in by_kind.items():
        for name in names:
            offered[f"{kind}.{name}" if name in offered else name] = MetricKey(kind, name)
    return offered
