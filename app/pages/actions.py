"""Handles the pages' buttons. None of these routes can be reached through a share link."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response, UploadFile
from sqlalchemy.orm import Session

from app.api import runs as runs_api
from app.api import takeaways
from app.lab import TheLab, existing_run, existing_study, origin_of
from app.pages.rendering import render, see_other
from app.pool import bundle_jobs
from app.pool.lanes import BUNDLES
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_kind
from evaluation.studies import bundled
from store import shares
from store.runs import launching, spending
from store.runs.preparing import Options
from store.tables import Run

router = APIRouter()

Field = Annotated[str, Form()]
Switch = Annotated[bool, Form()]
Subjects = Literal["runs", "studies"]


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, lab: TheLab) -> Response:
    return see_other(f"/runs/{runs_api.cancel_run(run_id, lab).id}")


@router.post("/runs/{run_id}/retry")
def retry(run_id: str, lab: TheLab, spend_limit: Field = "") -> Response:
    limit = spending.read_limit(spend_limit) if spend_limit else None
    return see_other(f"/runs/{runs_api.retry_run(run_id, lab, limit).id}")


@router.post("/runs/{run_id}/rescore")
def rescore(request: Request, run_id: str, lab: TheLab, key: Field = "") -> Response:
    return see_other(f"/runs/{runs_api.rescore_run(run_id, lab, request, key).id}")


@router.post("/runs/{run_id}/archive")
def archive(run_id: str, lab: TheLab, archived: Annotated[bool, Form()]) -> Response:
    return see_other(f"/runs/{runs_api.archive_run(run_id, lab, archived).id}")


@router.post("/runs/{run_id}/delete")
def delete(run_id: str, lab: TheLab) -> Response:
    runs_api.delete_run(run_id, lab)
    return see_other("/runs")


@router.post("/runs/{run_id}/report")
def report(request: Request, run_id: str, lab: TheLab, key: Field = "") -> Response:
    """Launches a report card for the model as that run left it."""
    with lab.database.read() as session:
        run = existing_run(session, run_id)
    values = {
        "world": runnable_kind("worlds", run.spec["world"]),
        "model": {"kind": "run", "id": run.id},
    }
    spec = lab.report_spec(RunSpec.model_validate(values))
    return see_other(f"/runs/{lab.launch(spec, origin_of(request, key))[0].id}/report")


@router.post("/examples")
def load_examples(request: Request, lab: TheLab) -> Response:
    # The lane takes one job at a time, so a second click finds them loaded.
    lab.pool.run(BUNDLES, bundle_jobs.load_examples, lab.settings, origin_of(request, None).user)
    return see_other("/")


@router.post("/bundles")
def import_study(request: Request, file: UploadFile, lab: TheLab) -> Response:
    return see_other(f"/studies/{takeaways.import_study(file, lab, request).id}")


@router.post("/bundled/{name}")
def launch_bundled(
    request: Request,
    name: str,
    lab: TheLab,
    key: Field = "",
    smoke: Switch = False,
    skip_missing: Switch = False,
) -> Response:
    if name not in bundled():
        raise HTTPException(404, "There is no such bundled study.")
    spec = bundled()[name]
    first, *others = lab.launch(spec, origin_of(request, key), Options(smoke, skip_missing))
    if spec.views or any(run.world_key != first.world_key for run in others):
        return see_other(f"/studies/{first.study_id}")
    return see_other(f"/?study={first.study_id}&world={first.world_key}")


@router.post("/cells")
def launch_cell(
    request: Request, lab: TheLab, row: Field, column: Field, study: Field = "", key: Field = ""
) -> Response:
    """Runs the model of one run with the methods and settings of another."""
    with lab.database.read() as session:
        chains = [launching.ancestry(session, existing_run(session, i).id) for i in (row, column)]
    lineage = launching.recombine_lineage(*chains)

    def queue(session: Session) -> Run:
        study_id = existing_study(session, study).id if study else None
        return launching.launch_lineage(session, lineage, study_id)

    run = launching.queue_once(
        lab.database, queue, f"{row} {column} {study}", origin_of(request, key)
    )
    lab.reconciler.nudge()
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
