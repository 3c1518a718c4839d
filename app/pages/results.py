"""The home page with its table and its studies, and the stream that keeps pages up to date."""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import product

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field, ValidationError

from app import formats, problems
from app.guard import user_of
from app.lab import Lab, Reader, TheLab, existing_study
from app.pages import findings
from app.pages.rendering import render, see_other
from app.pages.scope import SharedBy
from app.pages.size_figure import size_figure
from app.pool import jobs
from app.pool.lanes import PICTURES
from app.pool.processes import Busy, OverLimit
from app.pool.readers import release_connection
from evaluation.analysis.views import WorldView
from evaluation.registry import KINDS
from simulators.kinds import Kind
from store import findings as stored_findings
from store import queries, shares
from store import results as stored_results
from store.runs import roster

router = APIRouter()

_MAX_CARD_COLUMNS = 4
# These take a few milliseconds to check, which is not worth a wait for the pool.
_FEW_EMPTY_CELLS = 30
_MAX_CONFIGURATIONS = 24
"""The limit for the whole lab's table. A study's table shows all of its configurations."""
_MAX_BREAKDOWNS = 200
_MAX_STUDY_CARDS = 10
_MAX_OPENING_RUNS = 200
"""The largest imported study whose whole table the home page opens on."""


class _Typed(Kind):
    """Reads a tolerance as people type it, in the way that a spec's numbers are read."""

    kind: str = ""
    tolerance: float = Field(ge=0, le=100)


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
    task: str = "",
) -> Response:
    if share and share.run_id:
        return see_other(f"/s/{share.token}/runs/{share.run_id}")
    study_id = share.study_id if share else study or None
    # A figure's download adds parameters of its own, and must find the same page.
    is_opening = not (world or metric or tolerance or layout or task)
    is_front = is_opening and not share and "study" not in request.query_params
    if is_front:
        study_id = stored_findings.newly_imported_study(session, _MAX_OPENING_RUNS)
    chosen = existing_study(session, study_id) if study_id else None
    worlds = queries.worlds(session, study_id)
    if share and not worlds:
        raise HTTPException(404, "All of this study's runs were archived.")
    if not worlds:
        published = [getattr(world, "published", None) for world in KINDS["worlds"].values()]
        return render(request, "welcome.html", published=published, **lab.bundled_studies())
    world = world if world in worlds else next(iter(worlds))
    where = queries.RunFilter(study=study_id, world=world)
    in_world = queries.count_runs(session, where)
    in_all = queries.count_runs(session, queries.RunFilter(study=study_id))
    selection = stored_results.select_runs(session, where, None if chosen else _MAX_CONFIGURATIONS)
    try:
        limit, problem = _Typed.model_validate({"tolerance": tolerance}).tolerance, None
    except ValidationError as error:
        limit, problem = None, tolerance.strip() and problems.describe(error.errors())
    # The form sends the last world's metric along with a new world, so this is no error.
    missing_metric = "" if metric in selection.offered else metric[:80]
    metric = "" if missing_metric else metric
    view = stored_results.world_view(session, selection, metric, limit, task)
    layouts = {"grid": "Size × method", "list": "One row each"}
    usual = "grid" if len(view.columns) <= _MAX_CARD_COLUMNS else "list"
    if view.sizes:
        layouts["sizes"] = "Architecture × size"
        named = sum(map(len, view.architectures.values()))
        usual = "sizes" if 1 < named == len(view.rows) else usual
    layout = layout if layout in layouts else usual
    others = stored_findings.newest_studies(session, _MAX_STUDY_CARDS + 1) if is_front else []
    leading = [chosen] if chosen and is_opening else []
    cards = [other for other in others if other.id != study_id][:_MAX_STUDY_CARDS]
    summaries = findings.summaries(session, leading + cards) if leading or cards else []
    return render(
        request,
        "results.html",
        summary=summaries[0] if leading else None,
        cards=summaries[len(leading) :],
        view=view,
        table=view.table,
        metrics={name: formats.measure(key).title for name, key in view.offered.items()},
        missing_metric=missing_metric,
        missing_task="" if view.task else task[:80],
        older=max(0, in_world - len(selection.runs)),
        elsewhere=in_all - in_world,
        max_configurations=len(selection.configurations),
        max_breakdowns=_MAX_BREAKDOWNS,
        ranking=stored_results.rank(session, view),
        figure=size_figure(view),
        launchable={} if share or layout != "grid" else _launchable(lab, view),
        layout=layout,
        layouts=layouts,
        picture=view.world and lab.pictures.of(view.world),
        problem=problem,
        world=world,
        worlds=worlds,
        study=chosen,
        studies={} if share else queries.study_names(session),
        link=chosen and not share and shares.find(session, study_id=study_id),
        no_worker=not roster.live_workers(session),
        reported=view.world and view.world.published,
    )


def _launchable(lab: Lab, view: WorldView) -> set[tuple[str, str]]:
    """Returns the empty cells whose run would work, or none while the pool cannot tell."""
    chains = {c.run.id: list(c.specs) for c in view.table.configurations}
    empty = {
        (row, column): (chains[view.rows[row].id], chains[view.columns[column].id])
        for row, column in product(view.rows, view.columns)
        if (row, column) not in view.cells
    }
    release_connection()
    if len(empty) <= _FEW_EMPTY_CELLS:
        return jobs.launchable(empty)
    with suppress(Busy, OverLimit):
        return lab.pool.run(PICTURES, jobs.launchable, empty)
    return set()


@router.get("/events", response_class=EventSourceResponse)
async def events(
    request: Request, lab: TheLab, share: SharedBy, of: str = ""
) -> AsyncIterator[ServerSentEvent]:
    """Sends an event whenever something changes. The page then fetches itself again."""
    user = user_of(request)
    subject, credentials = of or None, {user.token_hash} if user else set()
    if share:
        subject, credentials = share.run_id or share.study_id, {share.token}
    async for _ in lab.changes.of(subject, credentials):
        yield ServerSentEvent(data="changed", retry=1000)
