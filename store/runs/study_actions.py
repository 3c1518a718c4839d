"""Changes a whole study: its name and notes, and the status of all its runs at once.

Each action is one transaction with a fixed number of statements, however many runs there are.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from sqlalchemy import func, insert, select, update
from sqlalchemy.orm import Session, aliased

from evaluation.specs import Name
from simulators.kinds import Parameters
from store.columns import Now
from store.database import Database, lock_user_changes
from store.runs import launching, lifecycle
from store.runs.extension_plans import Change, Skipped
from store.runs.lifecycle import WrongStatus
from store.tables import ACTIVE, CANCELLED, FAILED, QUEUED, LogLine, Run, Study

MAX_NOTES = 2000
"""The most characters of a study's notes. A bundle holds no more."""
_STOPPED = (FAILED, CANCELLED)


def _as_typed(text: Any) -> Any:
    """Browsers send each line break as two characters, but count it as one."""
    return text.replace("\r\n", "\n").strip() if isinstance(text, str) else text


class Details(Parameters):
    """A study's new name, its new notes, or both."""

    name: Annotated[Name, BeforeValidator(_as_typed)] | None = None
    description: Annotated[str, Field(max_length=MAX_NOTES), BeforeValidator(_as_typed)] | None = (
        None
    )
    """The notes, as plain text."""


def lock_study(session: Session, study_id: str) -> Study:
    """Waits for other users' changes, and returns the study as they left it."""
    lock_user_changes(session)
    if study := session.get(Study, study_id):
        return study
    raise WrongStatus("This study has just been deleted.")


def edit(database: Database, study_id: str, details: Details) -> None:
    with database.write() as session:
        study = lock_study(session, study_id)
        for name, value in details.model_dump(exclude_none=True).items():
            setattr(study, name, value)


def cancel(database: Database, study_id: str) -> Change:
    """Cancels every run. Queued runs end at once, and running ones when their workers notice."""
    with database.write() as session:
        lock_study(session, study_id)
        active = update(Run).where(Run.study_id == study_id, Run.status.in_(ACTIVE))
        # This locks the rows, so no worker can claim one before the next statement.
        asked = session.scalars(active.values(cancel_requested=True).returning(Run.id)).all()
        ending = active.where(Run.status == QUEUED).values(status=CANCELLED, finished_at=Now())
        _log(session, session.scalars(ending.returning(Run.id)).all(), "Cancelled")
        lifecycle.cancel_orphans(session)
    return Change(list(asked), [])


def retry(database: Database, study_id: str) -> Change:
    """Queues the failed and cancelled runs again, except archived ones. They keep their work."""
    with database.write() as session:
        lock_study(session, study_id)
        parent = aliased(Run)
        query = select(
            Run.id, Run.status, Run.imported, Run.parent_id, parent.status.label("parent_status"),
            Run.configuration_key, Run.seeds, Run.world_key,
        ).outerjoin(parent, parent.id == Run.parent_id)  # fmt: skip
        query = query.where(Run.study_id == study_id, ~Run.archived).order_by(Run.number)
        change = _retriable(session.execute(query).all())
        fresh = {"crashes": 0, "cancel_requested": False, "error": None, "finished_at": None}
        session.execute(update(Run).where(Run.id.in_(change.runs)).values(status=QUEUED, **fresh))
        _log(session, change.runs, "Queued again")
        # As when one run is retried, these come back too, though they lie outside the study.
        dependants = select(Run.id).where(
            Run.parent_id.in_(change.runs), Run.study_id.is_distinct_from(study_id),
            Run.status == CANCELLED, ~Run.cancel_requested, ~Run.imported, ~Run.archived,
        )  # fmt: skip
        for run_id in session.scalars(dependants).all():
            lifecycle.retry(session, run_id)
        if change.runs:
            launching.check_queue_length(session)
    return change


def _retriable(runs: Sequence[Any]) -> Change:
    """Chooses the runs to retry from a study's runs, in which a parent precedes its children."""
    retried: dict[str, None] = {}
    skipped = []
    standing = {
        (run.configuration_key, run.seeds, run.world_key): run.id
        for run in runs
        if run.status not in _STOPPED
    }
    for run in (run for run in runs if run.status in _STOPPED):
        if twin := standing.get((run.configuration_key, run.seeds, run.world_key)):
            skipped.append(Skipped(run.id, f"run {twin} has the same settings and seed"))
        elif run.imported:
            skipped.append(Skipped(run.id, "it was imported, so add it to the study again instead"))
        elif run.parent_status in _STOPPED and run.parent_id not in retried:
            skipped.append(Skipped(run.id, f"it builds on run {run.parent_id}; retry that first"))
        else:
            retried[run.id] = None
    return Change(list(retried), skipped)


def archive(database: Database, study_id: str, *, archived: bool = True) -> Change:
    """Archives all runs, or restores them. Raises WrongStatus while any run has not ended."""
    with database.write() as session:
        lock_study(session, study_id)
        active = select(func.count()).where(Run.study_id == study_id, Run.status.in_(ACTIVE))
        if archived and (count := session.scalar(active)):
            raise WrongStatus(
                f"{count:,} of the study's runs have not ended. Wait, or cancel them."
            )
        changing = update(Run).where(Run.study_id == study_id, Run.archived != archived)
        changed = session.scalars(changing.values(archived=archived).returning(Run.id))
        return Change(list(changed), [])


def _log(session: Session, run_ids: Sequence[str], message: str) -> None:
    if run_ids:
        session.execute(insert(LogLine), [{"run_id": key, "message": message} for key in run_ids])
