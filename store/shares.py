"""Unguessable read-only links to a run or a study."""

import secrets
from collections.abc import Collection

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from store.database import lock_user_changes
from store.runs.lifecycle import WrongStatus
from store.tables import Run, Share, Study


def find(
    session: Session, *, run_id: str | None = None, study_id: str | None = None
) -> Share | None:
    return session.scalar(select(Share).filter_by(run_id=run_id, study_id=study_id).limit(1))


def create(session: Session, *, run_id: str | None = None, study_id: str | None = None) -> Share:
    """Returns the share link of the run or study, creating it if there is none."""
    lock_user_changes(session)
    if run_id and not session.scalar(select(Run.id).filter_by(id=run_id)):
        raise WrongStatus("This run has just been deleted.")
    if study_id and not session.scalar(select(Study.id).filter_by(id=study_id)):
        raise WrongStatus("This study has just been deleted, with its last run.")
    if existing := find(session, run_id=run_id, study_id=study_id):
        return existing
    share = Share(token=secrets.token_urlsafe(24), run_id=run_id, study_id=study_id)
    session.add(share)
    return share


def revoke(session: Session, *, run_id: str | None = None, study_id: str | None = None) -> None:
    lock_user_changes(session)
    session.execute(delete(Share).filter_by(run_id=run_id, study_id=study_id))


def unrevoked(session: Session, tokens: Collection[str]) -> set[str]:
    """Returns those of the share tokens that have not been revoked."""
    return set(session.scalars(select(Share.token).where(Share.token.in_(tokens))))
