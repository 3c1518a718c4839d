"""Decides what a request may see: the whole lab, or only the run or study of a share link."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request
from sqlalchemy.orm import Session

from app.lab import TheLab, existing_run
from store.tables import Run, Share


def _share(request: Request, lab: TheLab) -> Share | None:
    if "token" not in request.path_params:
        return None
    with lab.database.read() as session:
        if share := session.get(Share, request.path_params["token"]):
            return share
    raise HTTPException(404, "This link was revoked, or never existed.")


SharedBy = Annotated[Share | None, Depends(_share)]


def visible_run(session: Session, share: Share | None, run_id: str) -> Run:
    """Returns the run, or raises a 404 error if it is missing or outside the share link."""
    run = existing_run(session, run_id)
    if share and (share.run_id or share.study_id) not in (run.id, run.study_id):
        raise HTTPException(404, "There is no such run.")
    return run
