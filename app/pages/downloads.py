"""Pages as single files that open offline. Their routes belong to the API."""

from fastapi import APIRouter, Request, Response

from app import offline
from app.api.exports import attachment
from app.lab import Lab, Reader, TheLab
from app.pages import card, overview
from app.pool.lanes import DOWNLOADS

router = APIRouter()


def _offline(lab: Lab, page: Response, name: str) -> Response:
    html = lab.pool.run(DOWNLOADS, offline.standalone, bytes(page.body))
    return Response(html, headers=attachment(name), media_type="text/html")


@router.get("/studies/{study_id}/overview.html", response_class=Response)
def offline_study(request: Request, study_id: str, lab: TheLab, session: Reader) -> Response:
    """Downloads the study's overview as one HTML file that opens offline."""
    return _offline(
        lab, overview.overview(request, study_id, session, None), f"study-{study_id}.html"
    )


@router.get("/runs/{run_id}/report.html", response_class=Response)
def offline_card(request: Request, run_id: str, lab: TheLab, session: Reader) -> Response:
    """Downloads the run's report card as one HTML file that opens offline."""
    return _offline(lab, card.card(request, run_id, lab, session, None), f"report-{run_id}.html")
