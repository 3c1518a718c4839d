"""Groups runs into configurations: sets of runs that differ only in seed, and may be pooled.

Everything here is read from what a run stored, so the run's kinds need not be installed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from evaluation.kinds import Diagnostic
from evaluation.models.prompted import PROMPT_PARAMETERS, with_prompt_parameters
from evaluation.stored_specs import installed, stored_kind
from simulators.kinds import digest
from simulators.spelling import as_text
from simulators.worlds import Json, World

RESOLVED_MODEL = "model.resolved_as"
_PROMPTS = tuple(f"model.{name}" for name in PROMPT_PARAMETERS)
_PROMPT_END = 30  # the characters shown at each end of a long prompt
_ACTIVE = ("queued", "running")


class RunRecord(NamedTuple):
    """The fields of a stored run that analysis needs."""

    id: str
    number: int
    """The run's position in launch order."""
    status: str
    imported: bool
    configuration_key: str
    """The stored key of its configuration."""
    seeds: str
    world_key: str
    world_label: str
    model_label: str
    model_caveat: str
    model_size: float | None
    method_label: str
    method_caveat: str
    stage: str | None
    done: int
    total: int
    seconds_left: float | None
    resolved_model: str
    scorer_versions: Mapping[str, str]
    """The scorer version of each diagnostic, in the order of the spec."""
    rescored_from: str
    """The id of the run whose stored replies this run scored again, if any."""


def resolved_model(provenance: Mapping[str, Json]) -> str:
    """Returns the revision that a model's name resolved to, or the model an endpoint served."""
    names = (provenance.get(key) for key in ("revision", "served_as", "model"))
    return str(next(filter(None, names), ""))


@dataclass(eq=False)
class Configuration:
    """Runs whose settings are equal except for their seeds."""

    runs: list[RunRecord]
    """One finished run for each seed or, if none has finished, the most advanced run."""
    unfinished: list[RunRecord] = field(default_factory=list)
    """The runs of other seeds, which are still active or did not succeed."""
    specs: Sequence[Mapping[str, Json]] = ()
    """The stored specs of the runs that the first of `runs` builds on, and then its own spec."""
    provenance: Mapping[str, Json] = field(default_factory=dict)
    """The provenance of the first of `runs`, which describes any kinds from plugins."""
    choice: str = ""
    """How `select` chose it, or why it has not chosen."""
    model_colour: int | None = None
    """The number of its model's colour in plots, if the study has several models."""
    family_colour: int | None = None
    """The same for a line through its model's sizes, if the study has several families."""

    added: dict[str, "Configuration"] = field(default_factory=dict)
    """For each diagnostic that was added to the study later, the finished runs that measured it."""

    def source(self, kind: str) -> "Configuration":
        """Returns the configuration whose runs measured this diagnostic."""
        return self.added.get(kind, self)

    @property
    def measuring_runs(self) -> list[RunRecord]:
        """`runs`, followed by the runs that added diagnostics to them."""
        return [run for part in (self, *self.added.values()) for run in part.runs]

    @property
    def scorer_versions(self) -> dict[str, str]:
        parts = (self, *self.added.values())
        return {kind: v for part in parts for kind, v in part.run.scorer_versions.items()}

    @property
    def run(self) -> RunRecord:
        """The first of `runs`, which represents the configuration."""
        return self.runs[0]

    @property
    def is_finished(self) -> bool:
        return self.run.status == "succeeded"

    @property
    def working(self) -> RunRecord | None:
        """A running or queued run, if there is one."""
        active = [run for run in (*self.runs, *self.unfinished) if run.status in _ACTIVE]
        return max(active, key=lambda run: run.stage is not None, default=None)

    @property
    def failed(self) -> list[RunRecord]:
        return [run for run in self.unfinished if run.status == "failed"]

    @property
    def is_smoke(self) -> bool:
        return "run.smoke" in self.settings

    @cached_property
    def is_trained(self) -> bool:
        """Whether the lab trained its model, so that another seed gives other weights."""
        return any(
            stored_kind("methods", spec["method"], self.provenance).trains for spec in self.specs
        )

    @property
    def caveats(self) -> list[str]:
        return [text for text in (self.run.model_caveat, self.run.method_caveat) if text]

    @property
    def notes(self) -> list[str]:
        """What an export must say beside its results."""
        return self.caveats + [self.choice] * bool(self.choice)

    @cached_property
    def selected(self) -> dict[str, Json]:
        """Its values of the parameters that `select` chooses, by names such as `method.steps`."""
        spec = self.specs[-1] if self.specs else {}
        paths = ((path, *path.split(".", 1)) for path in spec.get("select", ()))
        return {path: spec[part][name] for path, part, name in paths}

    @cached_property
    def world(self) -> World | None:
        """The world, or None if its kind is not installed."""
        world: World | None = installed("worlds", self.specs[-1]["world"])
        return world

    @cached_property
    def diagnostics(self) -> dict[str, Mapping[str, Json]]:
        """The stored settings of each diagnostic, by its kind."""
        specs = (part.specs[-1] for part in (self, *self.added.values()))
        return {values["kind"]: values for spec in specs for values in spec["diagnostics"]}

    def diagnostic(self, kind: str) -> Diagnostic | None:
        values = self.diagnostics.get(kind)
        diagnostic: Diagnostic | None = installed("diagnostics", values) if values else None
        return diagnostic

    def tolerance(self, kind: str) -> float | None:
        """Returns the tolerance with which the diagnostic was run, if it has one."""
        tolerance: float | None = self.diagnostics.get(kind, {}).get("tolerance")
        return tolerance

    @cached_property
    def shown_world(self) -> World:
        """The world or, if not installed, a stand-in with its titles, splits and baselines."""
        world: World = stored_kind("worlds", self.specs[-1]["world"], self.provenance)
        return world

    def split_title(self, split: str) -> str:
        return self.shown_world.split_title(split)

    def baseline_names(self, kind: str) -> tuple[str, ...]:
        """Returns the diagnostic's controls whose results do not depend on the tested model."""
        values, provenance = self.diagnostics.get(kind), self.source(kind).provenance
        references = stored_kind("diagnostics", values, provenance).references if values else ()
        return "oracle", *self.shown_world.baselines, *references

    @cached_property
    def settings(self) -> dict[str, Json]:
        """Every parameter, under names such as `method.steps` and `accuracy.tolerance`."""
        settings = spec_settings(self.specs, self.diagnostics)
        if self.is_finished:
            settings[RESOLVED_MODEL] = self.run.resolved_model
            versions = self.scorer_versions.items()
            settings |= {f"{kind}.scorer_version": version for kind, version in versions}
        return settings


def spec_settings(
    specs: Sequence[Mapping[str, Json]], diagnostics: Mapping[str, Mapping[str, Json]] | None = None
) -> dict[str, Json]:
    """Returns the parameters of the last of a chain of stored specs, by their dotted names."""
    *earlier, last = specs
    diagnostics = diagnostics or {values["kind"]: values for values in last["diagnostics"]}
    model = with_prompt_parameters(specs[0]["model"])
    parts = {"world": last["world"], "model": model, "method": last["method"]}
    for position, spec in enumerate(earlier, 1):
        parts |= {f"earlier {part} {position}": spec[part] for part in ("method", "world")}
    settings = {
        f"{part}.{name}": value
        for part, values in {**parts, **diagnostics}.items()
        for name, value in values.items()
        if name != "kind" or part not in diagnostics
    }
    settings.pop("model.spend_limit", None)  # it changes no result
    settings["run.diagnostics"] = list(diagnostics)
    return settings | ({"run.smoke": True} if any("smoke" in spec for spec in specs) else {})


def as_declared(spec: Mapping[str, Json]) -> Mapping[str, Json]:
    """Returns a stored spec with the settings that a smoke run stands in for.

    A smoke run then has the place in a table that the real run would have.
    """
    if not (replaced := spec.get("smoke")):
        return spec
    parts = {part: spec[part] | replaced[part] for part in ("model", "method") if part in replaced}
    diagnostics = [values | replaced.get(values["kind"], {}) for values in spec["diagnostics"]]
    return {**spec, **parts, "diagnostics": diagnostics}


class LeftOut(NamedTuple):
    """A finished run that is not counted in any configuration, with the reason."""

    run: RunRecord
    reason: str


def group(runs: Iterable[RunRecord]) -> tuple[list[Configuration], list[LeftOut]]:
    """Returns the configurations in launch order, and the finished runs that were left out.

    Of two runs with the same seed, a local run is preferred to an imported one, and then the newer
    run; the score never decides. Runs with different scorer versions or resolved models are pooled
    separately. A run that was scored again is replaced by the new run.
    """
    by_configuration = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.number):
        by_configuration[run.configuration_key].append(run)
    configurations, left_out = list[Configuration](), list[LeftOut]()
    for members in by_configuration.values():
        finished: dict[tuple[str, ...], dict[str, RunRecord]] = defaultdict(dict)
        unfinished: dict[str, RunRecord] = {}
        successors = {run.rescored_from: run for run in members if run.status == "succeeded"}
        for run in sorted(members, key=lambda run: (run.imported, -run.number)):
            if (successor := successors.get(run.id)) and successor.number > run.number:
                reason = f"its replies were scored again as run {successor.id}"
                left_out.append(LeftOut(run, reason))
            elif run.status == "succeeded":
                seeds = finished[run.resolved_model, *run.scorer_versions.values()]
                if (counted := seeds.setdefault(run.seeds, run)) is not run:
                    reason = f"run {counted.id} has the same settings and seed"
                    left_out.append(LeftOut(run, reason))
            elif run.seeds not in unfinished or run.status in _ACTIVE:
                unfinished[run.seeds] = run
        pooled = [Configuration(list(seeds.values())) for seeds in finished.values()]
        if not pooled:
            furthest = max(unfinished.values(), key=_progress)
            pooled = [Configuration([unfinished.pop(furthest.seeds)])]
        covered = {run.seeds for run in pooled[0].runs}
        pooled[0].unfinished = [
            run for run in unfinished.values() if run.status in _ACTIVE or run.seeds not in covered
        ]
        configurations += reversed(pooled)
    return configurations, left_out


def _progress(run: RunRecord) -> tuple[bool, int, bool]:
    return run.status in _ACTIVE, run.done, run.stage is not None


def differing(configurations: Sequence[Configuration]) -> list[str]:
    """Returns the names of settings that all configurations have, but with different values."""
    first, *others = (configuration.settings for configuration in configurations)
    return [
        name
        for name, value in first.items()
        if any(settings.get(name, value) != value for settings in others)
        and all(name in settings for settings in others)
    ]


def distinguishing(configurations: Sequence[Configuration]) -> dict[Configuration, dict[str, Json]]:
    """Returns the settings that distinguish configurations with equal world, model and method."""
    alike = defaultdict(list)
    for configuration in configurations:
        run = configuration.run
        alike[run.world_key, run.model_label, run.method_label].append(configuration)
    described: dict[Configuration, dict[str, Json]] = {}
    for members in alike.values():
        shared = differing(members) if members[1:] else []
        twins = defaultdict(list)
        for member in members:
            described[member] = {name: member.settings[name] for name in shared} | member.selected
            twins[repr(described[member])].append(member)
        # Members that still look the same differ only in settings that not all members have.
        for same in (same for same in twins.values() if same[1:]):
            names = differing(same)
            for member in same:
                more = {name: member.settings[name] for name in names}
                described[member] |= more or {"run.id": member.run.id}
    # A difference in prompts would otherwise look like one between models or methods.
    for name in _PROMPTS:
        prompts = {c: c.settings[name] for c in configurations if name in c.settings}
        if len(set(prompts.values())) > 1:
            for member in filter(prompts.get, prompts):
                described[member][name] = prompts[member]
    return described


def setting_title(name: str) -> str:
    part, _, parameter = name.partition(".")
    title = parameter.replace("_", " ")
    return f"{part} {title}" if part.startswith("earlier ") or name == "run.id" else title


def describe_settings(settings: Mapping[str, Json]) -> str:
    """Returns settings as text for display.

    A tolerance is marked "launched with", because a table may show the run at another tolerance.
    """
    return ", ".join(
        "launched with " * name.endswith(".tolerance")
        + f"{setting_title(name)} {setting_text(name, value)}"
        for name, value in settings.items()
    )


def setting_text(name: str, value: Json) -> str:
    """Returns a value on one line. A shortened prompt ends in a hash, which keeps it distinct."""
    if name not in _PROMPTS:
        return _shortened(as_text(value)) or "–"
    if not value:
        return "none"
    line = value.replace("\n", " ↵ ")
    if len(line) <= 3 * _PROMPT_END:
        return f"“{line}”"
    return f"“{line[:_PROMPT_END]} … {line[-_PROMPT_END:]}” #{digest(value)[:6]}"


def _shortened(text: str) -> str:
    is_hash = len(text) > 12 and not text.strip("0123456789abcdef")
    return text[:12] if is_hash else text
