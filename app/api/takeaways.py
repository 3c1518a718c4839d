"""API routes that export results tables and study bundles, and import bundles."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse

from app import latex, tabular
from app.api import shapes
from app.api.exports import attachment
from app.api.runs import zip_download
from app.api.shapes import StudyShape
from app.lab import Reader, TheLab, existing_study, origin_of
from app.pool import bundle_jobs
from app.pool.lanes import BUNDLES
from evaluation.analysis import sweeps, views
from evaluation.analysis.results_table import Result, ResultsTable
from simulators.kinds import UserError
from store import queries, results

router = APIRouter()

Form = Literal["csv", "md", "tex"]
Tolerance = Annotated[float | None, Query(ge=0, le=100)]


def _table_file(
    name: str,
    form: Form,
    table: ResultsTable,
    rows: Sequence[Result],
    grid: Callable[[], tabular.Grid],
    text_columns: int,
) -> Response:
    if form == "csv":
        text, kind = "\ufeff" + tabular.as_csv(table, rows), "text/csv"
    elif form == "md":
        text, kind = tabular.as_markdown(grid()), "text/markdown"
    else:
        text, kind = latex.table(grid(), text_columns), "text/x-tex"
    name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)  # a bundle may name a metric anything
    return Response(text, headers=attachment(f"{name}.{form}"), media_type=kind)


@router.get("/table.{form}", response_class=Response)
def table(
    form: Form,
    session: Reader,
    study: str = "",
    world: str = "",
    metric: str = "",
    tolerance: Tolerance = None,
    task: str = "",
) -> Response:
    """Exports the results page's table, given the same parameters as that page.

    A metric or a task that the runs lack is refused.
    """
    world = world or next(iter(queries.worlds(session, study)), "")
    selection = results.select_runs(session, queries.RunFilter(study=study, world=world))
    if not selection.runs:
        raise HTTPException(404, "There are no runs in this study and world.")
    view = results.world_view(session, selection, metric, tolerance, task)
    session.close()
    if task != view.task:
        names = ", ".join(view.tasks) or "none"
        raise UserError(f"task: {view.chosen} is not stored for {task[:80]!r}. Its tasks: {names}.")
    grid = partial(tabular.world_grid, view)
    return _table_file(view.chosen, form, view.table, tabular.results_of(view), grid, 2)


@router.get("/studies/{study_id}/table.{form}", response_class=Response)
def study_table(
    study_id: str,
    form: Form,
    session: Reader,
    metric: str = "",
    tolerance: Tolerance = None,
    against: str = "",
) -> Response:
    """Exports one row for each pooled result of the study, in all its worlds and diagnostics.

    By default it has every metric, each at the tolerance that its run used. With `against`, a
    swept parameter such as `method.samples`, the CSV holds the points of one metric's curve.
    """
    study = existing_study(session, study_id)
    selection = results.select_runs(session, queries.RunFilter(study=study.id))
    results.check_offered(selection, metric)
    wanted = {selection.offered[metric]} if metric else set(selection.offered.values())
    pooled = results.load(session, selection.configurations, wanted, tolerance)
    session.close()
    if against:
        sections = views.sections(pooled, selection.offered)
        parameters = dict.fromkeys(name for section in sections for name in sweeps.swept(section))
        if against not in parameters:
            names = ", ".join(parameters) or "none"
            raise UserError(
                f"against: {against[:80]!r} is not swept here. Those that are: {names}."
            )
        if form != "csv" or not metric:
            raise UserError("against: a curve is exported as CSV, and needs a metric.")
        text = tabular.curves_as_csv(sections, selection.offered[metric], against)
        headers = attachment(f"curve-{study.id}.csv")
        return Response("\ufeff" + text, headers=headers, media_type="text/csv")
    grid = partial(tabular.long_grid, pooled, pooled.rows())
    return _table_file(f"study-{study.id}", form, pooled, pooled.rows(), grid, 5)


@router.get("/studies/{study_id}/bundle.zip", response_class=StreamingResponse)
def export_study(
    study_id: str, session: Reader, lab: TheLab, weights: bool = True
) -> StreamingResponse:
    """Exports the study as a bundle that another lab can import. Its runs must have ended."""
    study = existing_study(session, study_id)
    with tempfile.NamedTemporaryFile() as named:
        path = Path(named.name)
        lab.pool.run(BUNDLES, bundle_jobs.write, lab.settings, study.id, path, weights=weights)
        archive = path.open("rb")  # it stays readable after deletion, and the stream closes it
    archive.seek(0, os.SEEK_END)
    return zip_download(archive, f"study-{study.id}.zip")


@router.post("/bundles", status_code=201)
def import_study(file: UploadFile, lab: TheLab, request: Request) -> StudyShape:
    """Imports a bundle's study, completely or not at all. Its runs get new ids."""
    with tempfile.NamedTemporaryFile() as named:
        shutil.copyfileobj(file.file, named)
        named.flush()
        user = origin_of(request, None).user
        study_id = lab.pool.run(BUNDLES, bundle_jobs.read, lab.settings, Path(named.name), user)
    with lab.database.read() as session:
        return shapes.study(session, study_id)
