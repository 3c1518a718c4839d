"""Archiving and deleting runs."""

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from store.database import Database, lock_user_changes
from store.files import RunFiles
from store.runs.lifecycle import WrongStatus, run_to_change
from store.tables import ACTIVE, Run, Study


def _lock_ended_run(session: Session, run_id: str) -> Run:
    run = run_to_change(session, run_id)
    if run.status in ACTIVE:
        raise WrongStatus(f"This run is {run.status}. Cancel it first.")
    return run


def archive(session: Session, run_id: str, *, archived: bool) -> None:
    """Archives or restores a run. An archived run keeps its data, but is hidden from lists."""
    lock_user_changes(session)
    if session.scalar(select(Run.id).filter_by(id=run_id)):
        _lock_ended_run(session, run_id).archived = archived


def delete_run(database: Database, run_id: str) -> None:
    """Deletes a run, and its study too if that was the study's last run.

    The files are removed last, so that no row ever refers to a missing file.
    """
    with database.write() as session:
        run = _lock_ended_run(session, run_id)
        if child := session.scalar(select(Run.id).where(Run.parent_id == run_id).limit(1)):
            raise WrongStatus(
                f"Run {child} builds on this one. Delete that first, or archive this."
            )
        session.execute(delete(Run).where(Run.id == run_id))
        is_empty = ~exists().where(Run.study_id == Study.id)
        session.execute(delete(Study).where(Study.id == run.study_id, is_empty))
    files = RunFiles(database.settings, run_id, {})
    files.storage.remove(files.root)
