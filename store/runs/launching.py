"""Turns specs into queued runs.

A launch has three steps: read the runs that it builds on, check it with no connection held
(`store.runs.planning`), and insert its rows in one short transaction.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, insert, select, update
from sqlalchemy.orm import Session

from evaluation.lineage import Lineage
from evaluation.specs import RunSpec, StudySpec
from evaluation.stored_specs import runnable_kind, runnable_spec
from simulators.deadlines import time_limit
from simulators.kinds import UserError, digest
from store.database import Database, lock_user_changes
from store.runs import planning
from store.runs.planning import Parent, Plan
from store.runs.planning import opened as opened
from store.settings import Settings
from store.tables import CANCELLED, FAILED, QUEUED, Run, Study

MAX_QUEUED = 10_000

Planner = Callable[[Settings, RunSpec | StudySpec, Mapping[str, Parent]], Plan]


@dataclass(frozen=True)
class Origin:
    """Who asked for a launch, and under which idempotency key."""

    user: str | None = None
    key: str | None = None
    """A repeated request with the same key and spec gets the first request's runs back."""

    def launch_key(self, request: str) -> str | None:
        return digest(self.key, self.user, request) if self.key else None


class QueueFull(UserError):
    pass


def ancestry(session: Session, run_id: str | None) -> list[Run]:
    """Returns the runs that this run builds on, the oldest first, followed by the run itself."""
    runs: list[Run] = []
    while run_id and (run := session.scalar(select(Run).where(Run.id == run_id))):
        runs.insert(0, run)
        run_id = run.parent_id
    return runs


def parents(session: Session, run_ids: Iterable[str]) -> dict[str, Parent]:
    """Returns the status and specs of each of these runs that exists, for use in planning."""
    stored: dict[str, Run] = {}
    wanted = named = set(run_ids)
    while wanted:
        generation = session.scalars(select(Run).where(Run.id.in_(wanted))).all()
        stored |= {run.id: run for run in generation}
        wanted = {run.parent_id for run in generation if run.parent_id} - stored.keys()

    def parent(run: Run) -> Parent:
        earlier = parent(stored[run.parent_id]).specs if run.parent_id in stored else []
        return Parent(run.status, [*earlier, run.spec])

    return {run_id: parent(stored[run_id]) for run_id in named & stored.keys()}


def unchecked_lineage(session: Session, spec: RunSpec) -> Lineage:
    return planning.lineage_of(spec, parents(session, planning.parent_ids(spec)))


def launch(
    database: Database,
    spec: RunSpec | StudySpec,
    origin: Origin | None = None,
    planner: Planner = planning.plan,
) -> list[Run]:
    """Queues all of the spec's runs, or none. `planner` may plan in another process."""
    origin, request = origin or Origin(), spec.model_dump_json()
    with database.read() as session:
        if first := _launched_before(session, origin.launch_key(request)):
            return _launched_with(session, first)
        stored_parents = parents(session, planning.parent_ids(spec))
    plan = planner(database.settings, spec, stored_parents)
    first = queue_once(database, partial(insert_plan, plan=plan), request, origin)
    with database.read() as session:  # 2,000 rows are read back after the lock is released
        return _launched_with(session, first)


def insert_plan(session: Session, plan: Plan) -> Run:
    """Inserts the plan's rows, and returns the first. The caller holds `lock_user_changes`."""
    _recheck_parents(session, plan.stored_parents())
    if plan.study:
        session.execute(insert(Study), [plan.study])
    session.execute(insert(Run).execution_options(render_nulls=True), plan.runs)
    return session.scalars(select(Run).filter_by(id=plan.runs[0]["id"])).one()


def _recheck_parents(session: Session, run_ids: Sequence[str]) -> None:
    """Refuses the launch if a parent has failed or been deleted since it was planned."""
    query = select(Run.id, Run.status).where(Run.id.in_(run_ids))
    statuses = dict(session.execute(query).all()) if run_ids else {}
    for run_id in run_ids:
        planning.check_parent(run_id, statuses.get(run_id))


def queue_once(
    database: Database, queue: Callable[[Session], Run], request: str, origin: Origin
) -> Run:
    """Calls `queue` in a transaction, unless this request was made before under the same key.

    `queue` must only look rows up and insert them. It returns the launch's first run.
    """
    key = origin.launch_key(request)
    with database.write() as session:
        lock_user_changes(session)
        if first := _launched_before(session, key):
            return first
        last = session.scalar(select(func.max(Run.number))) or 0
        first = queue(session)
        check_queue_length(session)
        if origin.user:
            # An import is too slow to hold the lock, so imported runs may have appeared meanwhile.
            launched = update(Run).where(Run.number > last, ~Run.imported)
            session.execute(launched.values(launched_by=origin.user))
        first.launch_key = key
        return first


def check_queue_length(session: Session) -> None:
    """Raises QueueFull, which undoes the transaction, if it has queued too many runs."""
    if (session.scalar(select(func.count()).where(Run.status == QUEUED)) or 0) > MAX_QUEUED:
        raise QueueFull(
            f"At most {MAX_QUEUED:,} runs may wait at once. Launch this when more have ended."
        )


def _launched_before(session: Session, key: str | None) -> Run | None:
    return session.scalar(select(Run).filter_by(launch_key=key)) if key else None


def _launched_with(session: Session, first: Run) -> list[Run]:
    """Returns the runs of the launch whose first run is `first`."""
    if not first.study_id:
        return [first]
    later = select(Run).where(Run.study_id == first.study_id, Run.number >= first.number)
    return list(session.scalars(later.order_by(Run.number))) or [first]  # if just deleted


def recombine_lineage(model_from: Sequence[Run], methods_from: Sequence[Run]) -> Lineage:
    """Returns a lineage that applies one ancestry's methods to another ancestry's root model.

    Whether a split has items does not depend on the model, so that is not checked again.
    """
    if any("smoke" in run.spec for run in (*model_from, *methods_from)):
        raise UserError("A smoke run cannot lend its model or its method to another run.")
    # The new run is no candidate of `select`, because its rivals are not launched with it.
    first, *later = (runnable_spec({**run.spec, "select": {}}) for run in methods_from)
    model = runnable_kind("models", model_from[0].spec["model"])
    lineage = Lineage([first.model_copy(update={"model": model}), *later])
    with time_limit(0):
        for length in range(len(lineage.specs)):
            Lineage(lineage.specs[: length + 1]).check()
    lineage.configuration_key()  # computed before the transaction, as a plugin's can be slow
    return lineage


def launch_lineage(session: Session, lineage: Lineage, study_id: str | None) -> Run:
    """Queues the last run of a checked lineage, and those of its ancestors that the lab lacks."""
    spec = lineage.specs[-1]
    if len(lineage.specs) > 1:
        earlier = Lineage(lineage.specs[:-1])
        alike = select(Run).filter_by(
            configuration_key=earlier.configuration_key(), seeds=earlier.seeds(), imported=False
        )
        parent = session.scalar(alike.where(Run.status.not_in((FAILED, CANCELLED))).limit(1))
        parent = parent or launch_lineage(session, earlier, study_id)
        spec = planning.with_parent(spec, parent.id)
    return launch_run(session, spec, study_id)


def launch_run(session: Session, spec: RunSpec, study_id: str | None = None) -> Run:
    """Queues a spec that was checked before the transaction began."""
    row = planning.row(unchecked_lineage(session, spec), study_id, None)
    return insert_plan(session, Plan([row], None))


def new_run_row(lineage: Lineage, study_id: str | None, label: str | None) -> Run:
    """Returns a new, unsaved `Run` row for the last spec of the lineage."""
    return Run(**planning.row(lineage, study_id, label))
