"""Archiving and deleting runs."""

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from store.database import Database, take_turn
from store.files import RunFiles
from store.runs.lifecycle import WrongStatus, run_to_change
from store.tables import ACTIVE, Run, Study


def _ended(session: Session, run_id: str) -> Run:
    run = run_to_change(session, run_id)
    if run.status in ACTIVE:
        raise WrongStatus(f"This run is {run.status}. Cancel it first.")
    return run


def archive(session: Session, run_id: str, *, archived: bool) -> None:
    """An archived run keeps everything, but leaves the tables and lists."""
    take_turn(session)
    if session.scalar(select(Run.id).filter_by(id=run_id)):
        _ended(session, run_id).archived = archived


def delete_run(database: Database, run_id: str) -> None:
    """A study goes with its last run. The files go last, so that no row names a missing one."""
    with database.write() as session:
        run = _ended(session, run_id)
        if child := session.scalar(select(Run.id).where(Run.parent_id == run_id).limit(1)):
            raise WrongStatus(
                f"Run {child} builds on this one. Delete that first, or archive this."
            )
        session.execute(delete(Run).where(Run.id == run_id))
        is_empty = ~exists().where(Run.study_id == Study.id)
        session.execute(delete(Study).where(Study.id == run.study_id, is_empty))
    files = RunFiles(database.settings, run_id, {})
    files.storage.remove(files.root)
