"""Works out the runs that give a study more seeds or another diagnostic. It uses no database."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evaluation.analysis.additions import PROVENANCE_KEY as ADDED
from evaluation.kinds import Diagnostic
from evaluation.lineage import Lineage
from evaluation.models.earlier_run import EarlierRun
from evaluation.specs import MAX_STUDY_RUNS, RunSpec
from simulators.deadlines import time_limit
from simulators.kinds import UserError
from store.runs import planning
from store.runs.planning import SEARCH_SECONDS, Parent
from store.settings import Settings
from store.tables import CANCELLED, FAILED, SUCCEEDED

Row = dict[str, Any]


@dataclass(frozen=True)
class Skipped:
    """A run that an action left out, with the reason."""

    run: str
    reason: str


@dataclass(frozen=True)
class Change:
    """What an action did to a study."""

    runs: list[str]
    """The ids of the runs that it launched or changed."""
    skipped: list[Skipped]


@dataclass(frozen=True)
class Member:
    """A run of the study that is not archived."""

    id: str
    parent_id: str | None
    configuration_key: str
    seeds: str
    world_key: str
    imported: bool
    is_addition: bool
    """Whether it adds a diagnostic to its parent."""
    has_files: bool
    stored: Parent

    @property
    def has_stopped(self) -> bool:
        return self.stored.status in (FAILED, CANCELLED)

    @property
    def diagnostics(self) -> list[Mapping[str, Any]]:
        return list(self.stored.specs[-1]["diagnostics"])


def for_seeds(
    settings: Settings, members: Sequence[Member], seeds: Sequence[int]
) -> tuple[list[Row], list[Skipped]]:
    """Returns a row for each configuration and seed, even if the study already has that run.

    If a configuration's runs all have their parents' seeds, a new seed gets a new parent too.
    Otherwise the new run builds on the same parent as the others.
    """
    by_id, by_key = {member.id: member for member in members}, defaultdict(list)
    for member in members:
        by_key[member.configuration_key].append(member)
    follows = {
        key: any(run.is_addition for run in runs)
        or (all(map(_has_parents_seed, runs)) and any(run.parent_id in by_id for run in runs))
        for key, runs in by_key.items()
    }
    templates: dict[tuple[str, str | None], Member] = {}

    def family(member: Member) -> tuple[str, str | None]:
        if follows[member.configuration_key]:
            return member.configuration_key, family(by_id[str(member.parent_id)])[1]
        return member.configuration_key, member.parent_id

    repeatable: set[str | None] = set()
    for member in members:  # a chain cannot be repeated from a run whose parent is archived
        if not follows[member.configuration_key] or member.parent_id in repeatable:
            repeatable.add(member.id)
            templates.setdefault(family(member), member)
    if (count := len(templates) * len(seeds)) > MAX_STUDY_RUNS:
        raise UserError(f"seeds: they make {count:,} runs, and the limit is {MAX_STUDY_RUNS:,}")
    planned: dict[tuple[object, int], tuple[Row, Lineage]] = {}
    skipped = []
    with time_limit(SEARCH_SECONDS):
        for key, member in templates.items():
            try:
                lineage = member.stored.lineage()
                _check(settings, lineage, member)
                for seed in seeds:
                    *earlier, spec = lineage.specs
                    spec = spec.model_copy(update={"seed": seed})
                    if follows[member.configuration_key]:
                        parent = planned.get((family(by_id[str(member.parent_id)]), seed))
                        if parent is None:
                            raise UserError("the run that it builds on cannot get these seeds")
                        earlier = list(parent[1].specs)
                        spec = planning.with_parent(spec, parent[0]["id"])
                    chain = Lineage([*earlier, spec])
                    planned[key, seed] = _row(chain, is_addition=member.is_addition), chain
            except UserError as error:
                skipped.append(Skipped(member.id, str(error)))
    return [row for row, _ in planned.values()], skipped


def _has_parents_seed(member: Member) -> bool:
    seeds = [spec["seed"] for spec in member.stored.specs[-2:]]
    return len(seeds) == 2 and seeds[0] == seeds[1]


def for_diagnostic(
    settings: Settings, members: Sequence[Member], diagnostic: Diagnostic
) -> tuple[list[Row], list[Skipped]]:
    """Returns a row that runs the diagnostic on each run's stored model, where that can work."""
    by_id = {member.id: member for member in members}
    originals: dict[tuple[str, str, str], Member] = {}
    # As in a table, a run that succeeded comes first, then a local one, and then the newer one.
    for member in sorted(
        (member for member in members if not member.is_addition),
        key=lambda m: (not m.has_stopped, m.stored.status == SUCCEEDED, not m.imported),
    ):
        originals[member.configuration_key, member.seeds, member.world_key] = member
    added: dict[tuple[str, str], list[Mapping[str, Any]]] = defaultdict(list)
    for member in members:
        if member.is_addition and not member.has_stopped and member.parent_id in by_id:
            parent = by_id[member.parent_id]
            added[parent.configuration_key, parent.seeds] += member.diagnostics
    chosen, rows, skipped = {member.id for member in originals.values()}, [], []
    with time_limit(SEARCH_SECONDS):
        for member in (member for member in members if member.id in chosen):
            try:
                present = member.diagnostics + added[member.configuration_key, member.seeds]
                _refuse_repeat(diagnostic, present)
                lineage = _with_diagnostic(member, diagnostic, by_id)
                _check(settings, lineage, member)
                rows.append(_row(lineage, is_addition=True))
            except UserError as error:
                reason = str(error).removeprefix("diagnostics.0")
                skipped.append(Skipped(member.id, reason.lstrip(":. ")))
    return rows, skipped


def _refuse_repeat(diagnostic: Diagnostic, present: Sequence[Mapping[str, Any]]) -> None:
    wanted = diagnostic.model_dump(mode="json")
    for stored in (entry for entry in present if entry["kind"] == diagnostic.kind):
        other = [f"{name} {value}" for name, value in stored.items() if wanted.get(name) != value]
        settings = f", with {', '.join(other)}" * bool(other)
        raise UserError(f"it already has {diagnostic.title}{settings}")


def _with_diagnostic(
    member: Member, diagnostic: Diagnostic, by_id: Mapping[str, Member]
) -> Lineage:
    if member.has_stopped:
        raise UserError(f"its status is {member.stored.status}; retry it first")
    specs = member.stored.lineage().specs
    ancestor: Member | None = member
    for spec in reversed(specs):
        if ancestor is None:
            break
        if spec.method.trains and ancestor.stored.status == SUCCEEDED and not ancestor.has_files:
            raise UserError("its trained weights are not stored, as in a bundle without weights")
        ancestor = by_id.get(ancestor.parent_id or "")
    last, model = specs[-1], EarlierRun(id=member.id)
    return Lineage(
        [*specs, RunSpec(world=last.world, model=model, diagnostics=(diagnostic,), seed=last.seed)]
    )


def _check(settings: Settings, lineage: Lineage, member: Member) -> None:
    """Raises UserError unless a worker can run the lineage on the items that the member had."""
    lineage.check()
    if (endpoint := lineage.root.endpoint_name()) is not None:
        settings.endpoint(endpoint)
    if planning.row(lineage, None, None)["world_key"] != member.world_key:
        raise UserError("its world's items have changed since it was launched")


def _row(lineage: Lineage, *, is_addition: bool) -> Row:
    row = planning.row(lineage, None, None)
    return row | {"provenance": row["provenance"] | ({ADDED: True} if is_addition else {})}
