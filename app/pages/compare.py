"""The page that compares two runs."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from app import comparing
from app.api.runs import Position
from app.lab import Reader, existing_run
from app.pages.rendering import render
from evaluation.registry import KINDS
from evaluation.specs import RunSpec
from store import queries
from store.tables import STATUSES

router = APIRouter()

_PAGE = 20
_SIGNS = {"fixed": 1, "broken": -1}


@router.get("/compare")
def compare(
    request: Request,
    session: Reader,
    run: Annotated[list[str], Query(default_factory=list)],
    group: Position = 0,
    change: Literal["", "fixed", "broken"] = "",
    offset: Position = 0,
) -> Response:
    """`run` is given twice. With fewer or more, the page asks for two."""
    runs = [existing_run(session, run_id) for run_id in filter(None, run[:2])]
    titles = {each.id: f"{each.method_label} · {each.model_label} · {each.id}" for each in runs}
    shown: dict[str, Any] = {
        "runs": runs,
        "titles": queries.usable_runs(session, STATUSES) | titles,
    }
    if len(runs) < 2:
        return render(request, "compare.html", **shown)
    a, b = runs
    groups, notes = comparing.paired(session, a, b)
    numbers = [
        pair
        for own in groups[group : group + 1]
        for pair, (before, after) in zip(own.numbers, own.scores, strict=True)
        if not change or (after - before) * _SIGNS[change] > 0
    ]
    page = numbers[offset : offset + _PAGE]
    items = [
        queries.numbered_items(session, r.id, [p[side] for p in page])
        for side, r in enumerate(runs)
    ]
    return render(
        request,
        "compare.html",
        **shown,
        world=RunSpec.model_validate(a.spec).world,
        differences=comparing.spec_differences(session, a, b),
        metrics=[
            p for p in comparing.metric_pairs(session, a, b) if all(m and not m.labels for m in p)
        ],
        groups=groups,
        notes=notes,
        kinds=KINDS["diagnostics"],
        chosen={"group": group, "change": change, "offset": offset},
        items=[(items[0][first], items[1][second]) for first, second in page],
        next_offset=offset + _PAGE if numbers[offset + _PAGE :] else None,
    )
