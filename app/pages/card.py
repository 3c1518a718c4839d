"""A run's report card."""

from fastapi import APIRouter, Request, Response

from app.api import reports
from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis.verdicts import PASS_MARK
from evaluation.stored_specs import stored_spec
from store import items, queries
from store.runs import roster

router = APIRouter()


@router.get("/runs/{run_id}/report")
def card(request: Request, run_id: str, lab: TheLab, session: Reader, share: SharedBy) -> Response:
    run = visible_run(session, share, run_id)
    shown = reports.card_of(session, run)
    scoring = items.Scoring.of(run, None)
    failures = {
        name: (
            diagnostic,
            items.record(item, item.verdict),
            scoring.tolerance_of(item, diagnostic, shown.world),
        )
        for diagnostic in stored_spec(run).diagnostics
        for name, item in shown.failures.items()
        if item.diagnostic == diagnostic.kind
    }
    explained = lab.pictures.explanations(shown.world, failures)
    return render(
        request,
        "report.html",
        run=run,
        card=shown,
        sketches={name: explanation.figure for name, explanation in explained.items()},
        mark=PASS_MARK,
        figures=[figure for figure in queries.figures(session, run_id) if "/" in figure.name],
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
    )
