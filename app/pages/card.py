"""A run's report card."""

from fastapi import APIRouter, Request, Response

from app.api import reports
from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis.verdicts import PASS_MARK
from store import queries
from store.runs import roster

router = APIRouter()


@router.get("/runs/{run_id}/report")
def card(request: Request, run_id: str, lab: TheLab, session: Reader, share: SharedBy) -> Response:
    run = visible_run(session, share, run_id)
    shown = reports.card_of(session, run)
    failures = {name: item.data for name, item in shown.failures.items()}
    sketches = lab.pictures.sketches(shown.world, failures)
    return render(
        request,
        "report.html",
        run=run,
        card=shown,
        sketches=sketches,
        mark=PASS_MARK,
        figures=[figure for figure in queries.figures(session, run_id) if "/" in figure.name],
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
    )
