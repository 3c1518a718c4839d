"""Checks a launch and works out its rows. Nothing here uses the database, and it may be slow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from evaluation.analysis import report_card
from evaluation.lineage import Lineage
from evaluation.models.endpoint import Endpoint
from evaluation.plugins.world_keys import world_key
from evaluation.specs import RunSpec, StudySpec
from evaluation.stored_specs import plugin_provenance, runnable_spec
from simulators.deadlines import time_limit
from simulators.kinds import UserError, combined_abilities
from simulators.worlds import World
from store import uploads
from store.runs import endpoint_checks
from store.settings import Settings
from store.tables import CANCELLED, FAILED, new_id

SEARCH_SECONDS = 0.5
"""How long a launch spends checking that each split has items. The worker checks the rest."""


@dataclass(frozen=True)
class Parent:
    """A stored run that a new one builds on."""

    status: str
    specs: Sequence[Mapping[str, Any]]
    """The specs of the run's ancestors, the oldest first, followed by the run's spec."""

    def lineage(self) -> Lineage:
        return Lineage([runnable_spec(spec) for spec in self.specs])


@dataclass(frozen=True)
class Plan:
    """The column values of the rows that a launch inserts. A parent precedes its children."""

    runs: list[dict[str, Any]]
    study: dict[str, Any] | None

    def stored_parents(self) -> list[str]:
        """Returns the ids of the existing runs that the plan's runs build on."""
        parents = {run["parent_id"] for run in self.runs if run["parent_id"]}
        return sorted(parents - {run["id"] for run in self.runs})


def parent_ids(spec: RunSpec | StudySpec) -> set[str]:
    """Returns the ids of the earlier runs that the spec names. In a study, some may be labels."""
    runs = spec.runs if isinstance(spec, StudySpec) else (spec,)
    grids = (spec.grid, *spec.grids) if isinstance(spec, StudySpec) else ()
    models = [run.model for run in runs]
    models += [model for grid in grids if grid for model, _ in grid.swept().variants("model")]
    return {parent_id for model in models if (parent_id := model.parent_id())}


def check_parent(run_id: str, status: str | None) -> None:
    """Raises UserError unless a new run can build on this one. A missing run has status None."""
    if status is None:
        raise UserError(f"model.id: no run, or earlier label of this study, is {run_id!r}")
    if status in (FAILED, CANCELLED):
        raise UserError(f"model.id: that run's status is {status}; retry it first")


def lineage_of(spec: RunSpec, parents: Mapping[str, Parent]) -> Lineage:
    """Returns the spec's lineage, without checking the spec itself.

    Raises UserError if the spec's parent is missing, has failed or was cancelled.
    """
    if not (parent_id := spec.model.parent_id()):
        return Lineage([spec])
    parent = parents.get(parent_id)
    check_parent(parent_id, parent.status if parent else None)
    return Lineage([*parents[parent_id].lineage().specs, spec])


def resolved(runs: Sequence[RunSpec], parents: Mapping[str, Parent]) -> list[RunSpec]:
    """Returns checked runs as they are stored, with the defaults that earlier runs imply."""
    roots = {run_id: parent.lineage().root for run_id, parent in parents.items()}
    specs = []
    for run in runs:
        root = roots.get(run.model.parent_id() or "", run.model)
        if label := getattr(run, "label", None):
            roots[label] = root
        specs.append(run.continuing(root))
    return specs


def with_parent(spec: RunSpec, parent_id: str) -> RunSpec:
    return spec.model_copy(update={"model": spec.model.model_copy(update={"id": parent_id})})


def opened(settings: Settings, world: World) -> World:
    """Returns the world with its uploaded files loaded. Raises UserError if one is invalid."""
    try:
        return world.opened(partial(uploads.read, settings))
    except UserError as error:
        raise UserError(f"world.{error}") from None


def plan(settings: Settings, spec: RunSpec | StudySpec, parents: Mapping[str, Parent]) -> Plan:
    """Returns the rows to insert. Raises UserError, naming the field, if any run is invalid."""
    notices(settings, spec)
    if isinstance(spec, RunSpec):
        lineage = lineage_of(spec, parents)
        with time_limit(SEARCH_SECONDS):
            lineage.check()
        return Plan([row(lineage, None, None)], None)

    study = {"id": new_id(), "name": spec.name, "description": spec.description}
    shared: dict[str, dict[str, Any]] = {}
    rows = [
        row(lineage, study["id"], getattr(lineage.specs[-1], "label", None), shared)
        | {"id": run_id}
        for run_id, lineage in checked(spec, parents)
    ]
    return Plan(rows, study | ({"presentation": shown} if (shown := spec.stored()) else {}))


def checked(spec: StudySpec, parents: Mapping[str, Parent]) -> list[tuple[str, Lineage]]:
    """Returns a new id and the lineage of each run. Raises UserError if any run is invalid."""
    runs: list[tuple[str, Lineage]] = []
    labelled: dict[str, tuple[str, Lineage]] = {}
    with time_limit(SEARCH_SECONDS):
        for number, entry in enumerate(spec.all_runs(), 1):
            try:
                if (label := entry.model.parent_id()) and label in labelled:
                    parent_id, earlier = labelled[label]
                    lineage = Lineage([*earlier.specs, with_parent(entry, parent_id)])
                else:
                    lineage = lineage_of(entry, parents)
                lineage.check()
            except UserError as error:
                raise UserError(f"{error} (run {entry.label or number} of the study)") from None
            runs.append((new_id(), lineage))
            if entry.label:
                labelled[entry.label] = runs[-1]
    return runs


def report_spec(spec: RunSpec, parents: Mapping[str, Parent]) -> RunSpec:
    """Returns the spec with every report-card diagnostic that applies to it."""
    with time_limit(SEARCH_SECONDS):
        return report_card.planned(lineage_of(spec, parents))


def notices(settings: Settings, spec: RunSpec | StudySpec) -> list[str]:
    """Returns warnings about the files that the spec names. Raises UserError if one is invalid."""
    specs = spec.all_runs() if isinstance(spec, StudySpec) else [spec]
    remarks: list[str] = []
    worlds = {world: opened(settings, world) for world in dict.fromkeys(s.world for s in specs)}
    read = partial(uploads.read, settings)
    for world, model, diagnostics in dict.fromkeys(
        (s.world, s.model, s.diagnostics) for s in specs
    ):
        if isinstance(model, Endpoint):
            remarks += endpoint_checks.check(settings, model, worlds[world], diagnostics)
        if (
            combined_abilities(world.offers) >= model.needed()
        ):  # otherwise the launch says what is missing
            try:
                remarks += model.check_uploads(worlds[world], diagnostics, read) or []
            except UserError as error:
                raise UserError(f"model.{error}") from None
    return list(dict.fromkeys(remarks))


def row(
    lineage: Lineage,
    study_id: str | None,
    label: str | None,
    shared: dict[str, dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """Returns the column values of a new run for the last spec of the lineage.

    A caller that makes many rows passes the same `shared`, which keeps each configuration's labels.
    """
    spec, key = lineage.specs[-1], lineage.configuration_key()
    shared = {} if shared is None else shared
    if key not in shared:
        shared[key] = {
            "world_key": world_key(spec.world),
            "world_label": spec.world.label(),
            "model_label": lineage.model_label(),
            "model_caveat": lineage.model_caveat(),
            "method_label": lineage.column(),
            "method_caveat": lineage.caveat(),
            "diagnostics": f" {' '.join(diagnostic.kind for diagnostic in spec.diagnostics)} ",
        }
    return shared[key] | {
        "id": new_id(),
        "study_id": study_id,
        "parent_id": spec.model.parent_id(),
        "label": label,
        "spec": spec.model_dump(mode="json", exclude={"label"}),
        "configuration_key": key,
        "seeds": lineage.seeds(),
        "provenance": plugin_provenance(lineage.specs),
    }
