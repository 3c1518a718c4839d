"""The page that compares two runs."""

from itertools import zip_longest
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from app import comparing
from app.api.runs import Position
from app.lab import Reader, existing_run
from app.pages.rendering import render
from evaluation.analysis.matching import Group
from evaluation.stored_specs import stored_spec
from store import queries
from store.runs import rescoring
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
    """Compares the first two runs given as `run`. With fewer, the page asks for two."""
    runs = [existing_run(session, run_id) for run_id in filter(None, run[:2])]
    titles = {side.id: f"{side.method_label} · {side.model_label} · {side.id}" for side in runs}
    shown: dict[str, Any] = {
        "runs": runs,
        "titles": queries.usable_runs(session, STATUSES) | titles,
    }
    if len(runs) < 2:
        return render(request, "compare.html", **shown)
    a, b = runs
    specs = [stored_spec(side) for side in runs]
    groups, notes = comparing.comparable_groups(session, a, b)
    rows = [row for chosen in groups[group : group + 1] for row in _rows(chosen, change)]
    page = rows[offset : offset + _PAGE]
    items = [
        queries.numbered_items(session, r.id, [row[side] for row in page])
        for side, r in enumerate(runs)
    ]
    return render(
        request,
        "compare.html",
        **shown,
        worlds=[spec.world for spec in specs],
        offers=[rescoring.offer(session, r) for r in runs],
        differences=comparing.spec_differences(session, a, b),
        metrics=[
            p for p in comparing.metric_pairs(session, a, b) if all(m and not m.labels for m in p)
        ],
        groups=groups,
        notes=notes,
        kinds={diagnostic.kind: diagnostic for diagnostic in specs[0].diagnostics},
        chosen={"group": group, "change": change, "offset": offset},
        items=[(items[0].get(first), items[1].get(second)) for first, second in page],
        next_offset=offset + _PAGE if rows[offset + _PAGE :] else None,
    )


def _rows(group: Group, change: str) -> list[tuple[int, int]]:
    """Returns the numbers of the items to show side by side. 0 stands for no item."""
    if not group.is_paired:
        left, right = ([item.number for item in side] for side in (group.first, group.second))
        return list(zip_longest(left, right, fillvalue=0))
    return [
        (first.number, second.number)
        for first, second in zip(group.first, group.second, strict=True)
        if not change or (second.score - first.score) * _SIGNS[change] > 0
    ]
