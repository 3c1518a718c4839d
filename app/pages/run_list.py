"""The page that lists all runs, with filters and sorting."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.runs import Position
from app.lab import Reader
from app.pages.rendering import render
from evaluation.stored_specs import recall_metrics
from store import queries
from store.tables import STATUSES

router = APIRouter()

_PAGE = 50
_MAX_UNFOLDED = 100


@router.get("/runs")
def run_list(
    request: Request,
    session: Reader,
    q: Annotated[str, Query(max_length=200)] = "",
    status: str = "",
    study: str = "",
    world: str = "",
    archived: bool = False,
    sort: str = "launched",
    ascending: bool = False,
    offset: Position = 0,
) -> Response:
    where = queries.RunFilter(status, study, world, q, archived)
    sort = sort if sort in queries.RUN_ORDERS else "launched"
    is_plain = sort == "launched" and not (q or status or study or world or archived)
    folded = queries.studies_with_counts(session, _MAX_UNFOLDED) if is_plain else []
    unfolded = replace(where, folded=[row.id for row in folded])
    runs = queries.list_runs(
        session, unfolded, order=sort, descending=not ascending, offset=offset, limit=_PAGE
    )
    if len(runs) < _PAGE and (runs or not offset):  # a search need not read every run twice
        total = offset + len(runs)
    else:
        total = queries.count_runs(session, where) - sum(row.runs for row in folded)
    for run, _ in runs:
        recall_metrics(run.diagnostics.split(), run.provenance)
    return render(
        request,
        "runs.html",
        runs=runs,
        total=total,
        folded=folded,
        where=where,
        sort=sort,
        ascending=ascending,
        offset=offset,
        page=_PAGE,
        statuses=STATUSES,
        studies=queries.study_names(session),
        worlds=queries.worlds(session, None),
    )
