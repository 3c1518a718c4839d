"""Tables, pages and whole studies as files; and a study from another lab."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse

from app import offline, tabular
from app.api import shapes
from app.api.exports import attachment
from app.api.runs import zip_download
from app.api.shapes import StudyShape
from app.lab import Lab, Reader, TheLab, existing_study, origin_of
from app.pages import card, overview
from app.pages import table as tables
from app.pool import bundle_jobs
from app.pool.lanes import BUNDLES, DOWNLOADS
from store import queries

router = APIRouter()

_TABLES: dict[str, tuple[Callable[[tables.Table], str], str]] = {
    "csv": (lambda table: "\ufeff" + tabular.as_csv(table), "text/csv"),
    "md": (tabular.as_markdown, "text/markdown"),
    "tex": (tabular.as_latex, "text/x-tex"),
}


@router.get("/table.{form}", response_class=Response)
def table(
    form: Literal["csv", "md", "tex"],
    session: Reader,
    study: str = "",
    world: str = "",
    metric: str = "",
    tolerance: Annotated[float | None, Query(ge=0, le=100)] = None,
) -> Response:
    """The results page's table, with the same parameters."""
    world = world or next(iter(queries.worlds(session, study)), "")
    if not (runs := queries.table_runs(session, queries.RunFilter(study=study, world=world))):
        raise HTTPException(404, "No run is of this study and world.")
    built, (write, kind) = tables.build(session, runs, metric, tolerance), _TABLES[form]
    return Response(write(built), headers=attachment(f"{built.metric}.{form}"), media_type=kind)


def _offline(lab: Lab, page: Response, name: str) -> Response:
    html = lab.pool.run(DOWNLOADS, offline.standalone, bytes(page.body))
    return Response(html, headers=attachment(name), media_type="text/html")


@router.get("/studies/{study_id}/overview.html", response_class=Response)
def offline_study(request: Request, study_id: str, lab: TheLab, session: Reader) -> Response:
    """The study's overview as one file that opens offline."""
    return _offline(
        lab, overview.overview(request, study_id, session, None), f"study-{study_id}.html"
    )


@router.get("/runs/{run_id}/report.html", response_class=Response)
def offline_card(request: Request, run_id: str, lab: TheLab, session: Reader) -> Response:
    """The run's report card as one file that opens offline."""
    return _offline(lab, card.card(request, run_id, lab, session, None), f"report-{run_id}.html")


@router.get("/studies/{study_id}/bundle.zip", response_class=StreamingResponse)
def export_study(
    study_id: str, session: Reader, lab: TheLab, weights: bool = True
) -> StreamingResponse:
    """All that another lab needs to hold the study. Its runs must have ended."""
    study = existing_study(session, study_id)
    with tempfile.NamedTemporaryFile() as named:
        path = Path(named.name)
        lab.pool.run(BUNDLES, bundle_jobs.write, lab.settings, study.id, path, weights=weights)
        archive = path.open("rb")  # the stream closes it, and it outlives its name
    archive.seek(0, os.SEEK_END)
    return zip_download(archive, f"study-{study.id}.zip")


@router.post("/bundles", status_code=201)
def import_study(file: UploadFile, lab: TheLab, request: Request) -> StudyShape:
    """Adds the study of a bundle, whole or not at all, under new ids and marked as imported."""
    with tempfile.NamedTemporaryFile() as named:
        shutil.copyfileobj(file.file, named)
        named.flush()
        user = origin_of(request, None).user
        study_id = lab.pool.run(BUNDLES, bundle_jobs.read, lab.settings, Path(named.name), user)
    with lab.database.read() as session:
        return shapes.study(session, study_id)
