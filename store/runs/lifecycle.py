"""Moves runs between statuses.

The run's database row is the only record of its state. Broker messages merely wake workers.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from evaluation.registry import plugin_kinds
from evaluation.stored_specs import PLUGINS
from simulators.kinds import UserError
from store.columns import Now
from store.database import lock_user_changes
from store.tables import (
    ACTIVE,
    CANCELLED,
    FAILED,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    LogLine,
    Run,
    Study,
)

MAX_CRASHES = 3
_IDLE = {"worker_id": None, "lease_until": None, "stage": None, "seconds_left": None}


class LeaseLost(Exception):
    """The run has passed to another attempt, so this one must not write."""


class WrongStatus(UserError):
    """The run's status does not allow what was asked."""


@dataclass(frozen=True)
class Claim:
    """A worker's hold on one attempt at a run."""

    run_id: str
    attempt: int


WITHOUT_BFLOAT16 = " (no bfloat16)"
"""Ends the name of a GPU on which `precision: auto` is float32, such as a T4."""


@dataclass(frozen=True)
class Device:
    """A worker's device and the memory that it has."""

    name: str
    memory_gb: float

    def needed(self, cpu_gb: Any, gpu_gb: Any) -> Any:
        """Returns whichever of a run's two memory estimates applies to this device.

        They differ only in that `precision: auto` counts as float32 in `cpu_gb`.
        """
        return cpu_gb if self.name == "cpu" or self.name.endswith(WITHOUT_BFLOAT16) else gpu_gb

    def fits(self, run: Any) -> ColumnElement[bool]:
        """Returns the SQL condition that the run is not known to need more memory than this."""
        return func.coalesce(self.needed(run.cpu_gb, run.gpu_gb), 0) <= self.memory_gb


def eligible(run: Any) -> ColumnElement[bool]:
    """Returns the SQL condition that a run is queued and any parent of it has succeeded."""
    parent = aliased(Run)
    parent_done = exists().where(parent.id == run.parent_id, parent.status == SUCCEEDED)
    return and_(run.status == QUEUED, or_(run.parent_id.is_(None), parent_done))


def needed_plugins(run: Any) -> frozenset[str]:
    """Returns the keys of the plugins' kinds without which a worker cannot take the run."""
    return frozenset(str(run.provenance.get(PLUGINS, "")).split())


def can_run_with(session: Session, run: Any, kinds: Collection[str]) -> ColumnElement[bool]:
    """Returns the condition that a queued run needs no plugin's kind but these."""
    waiting = select(Run.provenance[PLUGINS].as_string()).where(Run.status == QUEUED).distinct()
    sets = session.scalars(waiting).all() if kinds else []
    possible = [keys for keys in sets if keys and set(keys.split()) <= set(kinds)]
    return func.coalesce(run.provenance[PLUGINS].as_string(), "").in_(["", *possible])


def claim(
    session: Session,
    worker_id: str,
    lease: float,
    run_id: str | None = None,
    device: Device | None = None,
) -> Claim | None:
    """Takes the given run, or else the oldest run of the study that has waited longest.

    It passes over the runs whose plugins this process lacks and, with a device, over those that are
    known not to fit.
    """
    waiting, kinds = aliased(Run), [kind.key() for kind in plugin_kinds()]
    is_wanted = waiting.id == run_id if run_id else can_run_with(session, waiting, kinds)
    oldest = (
        select(waiting.number)
        .outerjoin(Study, Study.id == waiting.study_id)
        .where(eligible(waiting), is_wanted)
        .where(*([device.fits(waiting)] if device else []))
        .order_by(func.coalesce(Study.served_at, waiting.created_at), waiting.number)
        .limit(1)
        .with_for_update(skip_locked=True, of=waiting)
    )
    taken = session.execute(
        update(Run)
        .where(Run.number == oldest.scalar_subquery(), Run.status == QUEUED)
        .values(
            status=RUNNING,
            attempt=Run.attempt + 1,
            worker_id=worker_id,
            lease_until=Now() + lease,
            started_at=func.coalesce(Run.started_at, Now()),
        )
        .returning(Run.id, Run.attempt, Run.study_id)
    ).first()
    if taken is None:
        return None
    session.execute(update(Study).where(Study.id == taken.study_id).values(served_at=Now()))
    return Claim(taken.id, taken.attempt)


def fence(session: Session, held: Claim, **changes: Any) -> bool:
    """Locks the run's row and applies `changes`. Call it before every write of an attempt.

    It raises LeaseLost if the run has passed to another attempt, so a stale worker cannot write. It
    returns whether a user has asked to cancel the run.
    """
    cancelling = session.scalar(
        update(Run)
        .where(Run.id == held.run_id, Run.attempt == held.attempt, Run.status == RUNNING)
        .values({"updated_at": Now()} | changes)
        .returning(Run.cancel_requested)
    )
    if cancelling is None:
        raise LeaseLost
    return bool(cancelling)


def renew(session: Session, held: Claim, lease: float) -> bool:
    """Extends the attempt's lease, and returns whether a user has asked to cancel the run."""
    # `updated_at` is left unchanged, so that a renewal does not make live pages reload.
    return fence(session, held, lease_until=Now() + lease, updated_at=Run.updated_at)


def finish(session: Session, held: Claim, status: str, reason: str | None = None) -> None:
    """Ends an attempt. The status QUEUED hands the run back without counting a crash."""
    if fence(session, held) and status != FAILED:
        status, reason = CANCELLED, None
    _set_status(session, held.run_id, status, reason)


def _set_status(session: Session, run_id: str, status: str, reason: str | None) -> None:
    ended = {} if status == QUEUED else {"finished_at": Now(), "error": reason}
    session.execute(update(Run).where(Run.id == run_id).values(status=status, **_IDLE, **ended))
    log(session, run_id, status.capitalize() + (f": {reason}" if reason else ""))
    if status in (FAILED, CANCELLED):
        cancel_orphans(session)


def log(session: Session, run_id: str, message: str) -> None:
    session.add(LogLine(run_id=run_id, message=message))


def run_to_change(session: Session, run_id: str) -> Run:
    """Waits for other users' changes, and returns the locked row as they left it."""
    lock_user_changes(session)
    query = select(Run).where(Run.id == run_id).with_for_update()
    if run := session.scalar(query.execution_options(populate_existing=True)):
        return run
    raise WrongStatus("This run has just been deleted.")


def cancel(session: Session, run_id: str) -> None:
    """Cancels a run. A queued run ends at once, and a running one when its worker notices."""
    lock_user_changes(session)
    status = session.scalar(
        update(Run)
        .where(Run.id == run_id, Run.status.in_(ACTIVE))
        .values(cancel_requested=True)
        .returning(Run.status)
    )
    if status == QUEUED:
        _set_status(session, run_id, CANCELLED, None)


def retry(session: Session, run_id: str) -> None:
    """Queues a run again, with the runs that were cancelled because they build on it.

    The work that it has already stored is kept.
    """
    run = run_to_change(session, run_id)
    if run.status not in (FAILED, CANCELLED):
        raise WrongStatus(
            f"Only a failed or cancelled run can be retried; this one is {run.status}."
        )
    if run.imported:
        raise WrongStatus("An imported run cannot be retried here. Clone it instead.")
    if session.scalar(select(Run.status).where(Run.id == run.parent_id)) in (FAILED, CANCELLED):
        raise WrongStatus(f"Retry run {run.parent_id} first: this one builds on it.")
    run.status, run.crashes, run.cancel_requested = QUEUED, 0, False
    run.error = run.finished_at = None
    run.archived = False
    log(session, run_id, "Queued again")
    dependants = select(Run.id).where(
        Run.parent_id == run_id, Run.status == CANCELLED, ~Run.cancel_requested
    )
    for dependant in session.scalars(dependants).all():
        retry(session, dependant)


def cancel_orphans(session: Session) -> None:
    """Cancels the queued runs whose parent has failed or been cancelled."""
    parent = aliased(Run)
    while orphans := session.execute(
        select(Run.id, parent.id, parent.status)
        .join(parent, parent.id == Run.parent_id)
        .where(Run.status == QUEUED, parent.status.in_((FAILED, CANCELLED)))
        .with_for_update(skip_locked=True, of=Run)
    ).all():
        for run_id, parent_id, status in orphans:
            fate = "failed" if status == FAILED else "was cancelled"
            reason = f"It builds on run {parent_id}, which {fate}."
            ended = {"status": CANCELLED, "finished_at": Now(), "error": reason}
            session.execute(update(Run).where(Run.id == run_id).values(ended))


def requeue_expired(session: Session) -> None:
    """Requeues the runs whose lease has expired, and fails those that crashed too often."""
    expired = select(Run).where(Run.status == RUNNING, Run.lease_until < Now())
    for run in session.scalars(expired.with_for_update(skip_locked=True)).all():
        run.crashes += 1
        if run.cancel_requested:
            _set_status(session, run.id, CANCELLED, None)
        elif run.crashes < MAX_CRASHES:
            _set_status(session, run.id, QUEUED, "its worker stopped answering")
        else:
            reason = (
                f"Its worker crashed {MAX_CRASHES} times. The usual cause is too little memory: "
                "check the worker's log, and try a smaller model or batch size."
            )
            _set_status(session, run.id, FAILED, reason)
