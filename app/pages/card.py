"""A run's report card."""

from fastapi import APIRouter, Request, Response

from app.api import reports
from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis import report_card
from evaluation.specs import RunSpec
from store import queries
from store.runs import roster

router = APIRouter()


@router.get("/runs/{run_id}/report")
def card(request: Request, run_id: str, lab: TheLab, session: Reader, share: SharedBy) -> Response:
    run = visible_run(session, share, run_id)
    world = RunSpec.model_validate(run.spec).world
    ladder = reports.ladder(session, run)
    return render(
        request,
        "report.html",
        run=run,
        world=world,
        ladder=[
            (rung, item, item and lab.pictures.sketch(world, item.data)) for rung, item in ladder
        ],
        mark=report_card.PASS_MARK,
        figures=[each for each in queries.figures(session, run_id) if "/" in each.name],
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
    )
