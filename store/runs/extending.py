"""Adds runs, seeds or a diagnostic to a study, and launches only the runs that it lacks.

Like a launch, each addition reads, plans with no connection held, and then inserts in one short
transaction. Only that transaction decides what is missing, so a repeated request adds nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from evaluation.analysis.additions import PROVENANCE_KEY as ADDED
from evaluation.specs import DiagnosticSpec, Name, RunSpec, Seed, StudySpec
from simulators.kinds import Parameters, Several, UserError
from store.database import Database
from store.runs import extension_plans, launching, planning, preparing
from store.runs.extension_plans import Change, Member, Row, Skipped
from store.runs.planning import Plan
from store.runs.study_actions import lock_study
from store.tables import CANCELLED, FAILED, Run

MAX_RUNS = 5000
"""The most runs to which a study can grow. A bundle holds no more."""
ALREADY_THERE = "the study already has this run"


class MoreRuns(StudySpec):
    """Runs to add, written as for a new study. Its name, description and views are ignored."""

    name: Name = "More runs"


class MoreSeeds(Parameters):
    seeds: Several[Seed] = Field(min_length=1, max_length=1000)
    """The seeds that every configuration of the study should have."""


class AnotherDiagnostic(Parameters):
    diagnostic: DiagnosticSpec


@dataclass(frozen=True)
class Target:
    """The study to extend, and on whose behalf."""

    database: Database
    study_id: str
    user: str | None = None
    call: Callable[..., Any] = lambda function, *arguments: function(*arguments)
    """Calls a planning function with its arguments, perhaps in another process."""


def add_runs(
    target: Target,
    spec: RunSpec | StudySpec,
    *,
    skip_missing: bool = False,
    notify: Callable[[str], object] | None = None,
) -> Change:
    """Launches the spec's runs that the study lacks. They may name its runs by their labels.

    `notify` is given each notice about the runs before they are launched.
    """
    if isinstance(spec, StudySpec):
        spec = spec.model_copy(update={"views": ()})
    named = planning.parent_ids(spec)
    with target.database.read() as session:
        query = select(Run.label, Run.id).filter_by(study_id=target.study_id, archived=False)
        query = query.where(Run.label.in_(named)).order_by(Run.number)
        labels = {str(label): run_id for label, run_id in session.execute(query)}
        parents = launching.parents(session, [*named, *labels.values()])
    parents |= {label: parents[run_id] for label, run_id in labels.items() if run_id in parents}
    settings, options = target.database.settings, preparing.Options(skip_missing=skip_missing)
    if notify:
        spec, notices = preparing.ready(settings, spec, parents, options)
        for notice in notices + planning.notices(settings, spec):
            notify(notice)
    plan: Plan = target.call(preparing.plan, options, settings, spec, parents)
    return _insert_missing(target, plan.runs, [], labels)


def add_seeds(target: Target, more: MoreSeeds) -> Change:
    """Launches every configuration of the study with each of these seeds that it lacks."""
    seeds, settings = list(dict.fromkeys(more.seeds)), target.database.settings
    rows, skipped = target.call(extension_plans.for_seeds, settings, _members(target), seeds)
    return _insert_missing(target, rows, skipped, {})


def add_diagnostic(target: Target, another: AnotherDiagnostic) -> Change:
    """Launches, for each run of the study, a run of the diagnostic on its stored model."""
    arguments = target.database.settings, _members(target), another.diagnostic
    rows, skipped = target.call(extension_plans.for_diagnostic, *arguments)
    return _insert_missing(target, rows, skipped, {})


def _members(target: Target) -> list[Member]:
    with target.database.read() as session:
        query = select(Run).filter_by(study_id=target.study_id, archived=False)
        runs = session.scalars(query.order_by(Run.number)).all()
        stored = launching.parents(session, [run.id for run in runs])
    if not runs:
        raise UserError("study: all of its runs are archived. Restore them first")
    return [
        Member(
            run.id, run.parent_id, run.configuration_key, run.seeds, run.world_key, run.imported,
            ADDED in run.provenance, bool(run.files), stored[run.id],
        )
        for run in runs
        if run.id in stored
    ]  # fmt: skip


def _insert_missing(
    target: Target, rows: Sequence[Row], skipped: list[Skipped], labels: Mapping[str, str]
) -> Change:
    with target.database.write() as session:
        lock_study(session, target.study_id)
        missing, present = _missing(session, target.study_id, rows, labels)
        if missing:
            size = select(func.count()).where(Run.study_id == target.study_id)
            if (total := (session.scalar(size) or 0) + len(missing)) > MAX_RUNS:
                raise UserError(f"study: it can hold {MAX_RUNS:,} runs, and this makes {total:,}")
            shared = {"study_id": target.study_id, "launched_by": target.user}
            launching.insert_plan(session, Plan([row | shared for row in missing], None))
            launching.check_queue_length(session)
    return Change([row["id"] for row in missing], skipped + present)


def _missing(
    session: Session, study_id: str, rows: Sequence[Row], labels: Mapping[str, str]
) -> tuple[list[Row], list[Skipped]]:
    """Splits planned rows into those to insert, and the study's runs that stand for the others.

    An archived run does not count. A failed or cancelled one does, because a retry keeps its work,
    unless it was imported and so cannot be retried.
    """
    identity = Run.configuration_key, Run.seeds, Run.world_key
    query = select(*identity, Run.id, Run.status, Run.label, Run.imported).order_by(Run.number)
    present: dict[tuple[str, ...], str] = {}
    stopped: dict[str, str] = {}
    taken_labels = set()
    for *key, run_id, status, label, imported in session.execute(
        query.filter_by(study_id=study_id, archived=False)
    ):
        if status not in (FAILED, CANCELLED):
            present[tuple(key)] = run_id
        elif imported:
            continue
        else:
            stopped[run_id] = status
            present.setdefault(tuple(key), run_id)
        taken_labels.add(label)
    missing, skipped, ids = list[Row](), dict[str, Skipped](), dict(labels)
    stored = set(present.values())
    for row in rows:
        parent_id = ids.get(row["parent_id"], row["parent_id"])
        place = row["configuration_key"], row["seeds"], row["world_key"]
        if twin := present.get(place):
            ids[row["id"]] = twin
            reason = f", but its status is {stopped[twin]}; retry it" if twin in stopped else ""
            if twin in stored:
                skipped.setdefault(twin, Skipped(twin, ALREADY_THERE + reason))
        elif parent_id in stopped:
            ids[row["id"]] = parent_id  # so that the rows that build on this one wait too
            reason = f"new runs build on it, but its status is {stopped[parent_id]}; retry it first"
            skipped[parent_id] = Skipped(parent_id, reason)
        elif row["label"] and row["label"] in taken_labels:
            raise UserError(f"label: a different run of this study is labelled {row['label']!r}")
        else:
            present[place] = row["id"]
            model = row["spec"]["model"] | ({"id": parent_id} if parent_id else {})
            missing.append(row | {"parent_id": parent_id, "spec": row["spec"] | {"model": model}})
    return missing, list(skipped.values())
