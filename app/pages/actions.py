"""What the buttons of the pages do. No share link leads here."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response
from sqlalchemy.orm import Session

from app.api import runs as runs_api
from app.lab import TheLab, existing_run, existing_study
from app.pages.rendering import render, see_other
from evaluation.studies import bundled
from store import launching, shares

router = APIRouter()

Field = Annotated[str, Form()]
Subjects = Literal["runs", "studies"]


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, lab: TheLab) -> Response:
    return see_other(f"/runs/{runs_api.cancel_run(run_id, lab).id}")


@router.post("/runs/{run_id}/retry")
def retry(run_id: str, lab: TheLab) -> Response:
    return see_other(f"/runs/{runs_api.retry_run(run_id, lab).id}")


@router.post("/bundled/{name}")
def launch_bundled(name: str, lab: TheLab) -> Response:
    if name not in bundled():
        raise HTTPException(404, "There is no such bundled study.")
    first = lab.launch(bundled()[name])[0]
    return see_other(f"/?study={first.study_id}&world={first.world_key}")


@router.post("/cells")
def launch_cell(lab: TheLab, row: Field, column: Field, study: Field = "") -> Response:
    """Runs the model of one run with the methods and settings of another."""
    with lab.write() as session:
        ancestries = (
            launching.ancestry(session, existing_run(session, i).id) for i in (row, column)
        )
        family = launching.recombined(*ancestries)
        run = launching.launch_lineage(
            session, family, (study and existing_study(session, study).id) or None
        )
    return see_other(f"/?study={run.study_id or ''}&world={run.world_key}")


@router.post("/{subjects}/{key}/share")
def share(
    request: Request, subjects: Subjects, key: str, lab: TheLab, revoke: Field = ""
) -> Response:
    with lab.database.write() as session:
        subject = _subject(session, subjects, key)
        if revoke:
            shares.revoke(session, **subject)
        link = None if revoke else shares.create(session, **subject)
    return render(request, "parts/share.html", target=f"/{subjects}/{key}", link=link)


def _subject(session: Session, subjects: Subjects, key: str) -> dict[str, str]:
    if subjects == "runs":
        return {"run_id": existing_run(session, key).id}
    return {"study_id": existing_study(session, key).id}
