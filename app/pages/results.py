"""The home page, and the stream that keeps any page live."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import ValidationError
from sqlalchemy.orm import Session

from app import problems
from app.guard import user_of
from app.lab import Reader, TheLab, existing_study
from app.pages import table as tables
from app.pages.ranking import rank
from app.pages.rendering import render, see_other
from app.pages.scope import SharedBy
from app.pages.size_figure import size_figure
from evaluation.diagnostics.accuracy import Accuracy
from evaluation.studies import bundled
from evaluation.studies.reported import PHILLM
from simulators.kinds import UserError
from store import launching, queries, roster, shares

router = APIRouter()

_MOST_CARD_COLUMNS = 4


@router.get("/")
def results(
    request: Request,
    lab: TheLab,
    session: Reader,
    share: SharedBy,
    world: str = "",
    study: str = "",
    metric: str = "",
    tolerance: str = "",
    layout: str = "",
) -> Response:
    if share and share.run_id:
        return see_other(f"/s/{share.token}/runs/{share.run_id}")
    study_id = share.study_id if share else study or None
    chosen = existing_study(session, study_id) if study_id else None
    worlds = queries.worlds(session, study_id)
    if share and not worlds:
        raise HTTPException(404, "All of this study's runs were archived.")
    if not worlds:
        return render(request, "welcome.html", bundled=bundled(), reported=PHILLM)
    world = world if world in worlds else next(iter(worlds))
    runs = queries.table_runs(session, queries.RunFilter(study=study_id, world=world))
    try:
        limit, problem = Accuracy.model_validate({"tolerance": tolerance}).tolerance, None
    except ValidationError as error:
        limit, problem = None, tolerance.strip() and problems.describe(error.errors())
    table = tables.build(session, runs, metric, limit)
    layouts = {"grid": "Size × method", "list": "One row each"}
    usual = "grid" if len(table.columns) <= _MOST_CARD_COLUMNS else "list"
    if table.sizes:
        layouts["sizes"] = "Architecture × size"
        named = sum(map(len, table.architectures.values()))
        usual = "sizes" if 1 < named == len(table.rows) else usual
    layout = layout if layout in layouts else usual
    return render(
        request,
        "results.html",
        table=table,
        ranking=rank(session, table),
        figure=size_figure(table),
        launchable={} if share or layout != "grid" else _launchable(session, table),
        layout=layout,
        layouts=layouts,
        picture=lab.pictures.of(table.world),
        problem=problem,
        world=world,
        worlds=worlds,
        study=chosen,
        studies=[] if share else queries.studies(session),
        link=chosen and not share and shares.find(session, study_id=study_id),
        no_worker=not roster.living(session),
        reported=PHILLM if table.world.kind == "point_mass" else None,
    )


def _launchable(session: Session, table: tables.Table) -> set[tuple[str, str]]:
    """The empty cells whose run would work."""
    empty = [(row, column) for row in table.rows for column in table.columns]
    empty = [place for place in empty if place not in table.cells]
    needed: set[Any] = {run.id for r, c in empty for run in (table.rows[r], table.columns[c])}
    ancestries = {run_id: launching.ancestry(session, run_id) for run_id in needed}
    found = set()
    for row, column in empty:
        with suppress(UserError):
            launching.recombined(
                ancestries[table.rows[row].id], ancestries[table.columns[column].id]
            )
            found.add((row, column))
    return found


@router.get("/events", response_class=EventSourceResponse)
async def events(
    request: Request, lab: TheLab, share: SharedBy, of: str = ""
) -> AsyncIterator[ServerSentEvent]:
    """Says only that something changed; the page then fetches itself again."""
    user = user_of(request)
    subject, passes = of or None, {user.token_hash} if user else set()
    if share:
        subject, passes = share.run_id or share.study_id, {share.token}
    async for _ in lab.changes.of(subject, passes):
        yield ServerSentEvent(data="changed", retry=1000)
