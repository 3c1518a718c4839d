"""The page of one item, which shows why it is right or wrong."""

import re
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response

from app.api.takeaways import Tolerance
from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis import matching, wrong_answers
from evaluation.stored_specs import stored_spec
from store import items as stored_items
from store.items import Selection

router = APIRouter()

_DRAWN_ELSEWHERE = ("given", "prediction", "scene", "outcome")
_NOT_LISTED = (*_DRAWN_ELSEWHERE, matching.KEPT_FOR)


@router.get("/runs/{run_id}/items/{number}")
def item_page(
    request: Request,
    run_id: str,
    number: Annotated[int, Path(ge=0, lt=2**31 - 1)],
    lab: TheLab,
    session: Reader,
    share: SharedBy,
    selection: Annotated[Selection, Depends()],
    tolerance: Tolerance = None,
) -> Response:
    """`selection` is that of the list from which the reader came, and limits the links onwards."""
    run = visible_run(session, share, run_id)
    scoring = stored_items.Scoring.of(run, tolerance)
    if not (found := stored_items.with_verdict(session, scoring, number)):
        raise HTTPException(404, "This run has no such item.")
    row, verdict = found
    spec, item = stored_spec(run), stored_items.record(row, verdict)
    world = spec.world
    diagnostic = next((entry for entry in spec.diagnostics if entry.kind == row.diagnostic), None)
    if not diagnostic:
        raise HTTPException(404, "This item belongs to none of the run's diagnostics.")
    limit = scoring.tolerance_of(row, diagnostic, world)
    control = row.labels_key if "control" in row.labels else ""
    selection = selection.but(diagnostic=row.diagnostic, labels=selection.labels or control)
    neighbours = {
        verdict: stored_items.neighbours(session, scoring, selection.but(verdict=verdict), number)
        for verdict in ("", "wrong")
    }
    return render(
        request,
        "item.html",
        run=run,
        item=row,
        verdict=verdict,
        judgement=stored_items.judgement(verdict),
        scoring=scoring,
        selection=selection,
        neighbours=neighbours,
        diagnostic=diagnostic,
        split=world.split_title(row.split) if row.split in world.test_splits() else row.split,
        gold=None if item.gold is None else world.write(item.gold),
        sentence=wrong_answers.verdict_sentence(world, diagnostic, verdict),
        tolerance=limit,
        error_meaning=wrong_answers.error_meaning(world, diagnostic, item),
        numbers=[] if limit is None else wrong_answers.numbers(item, limit),
        explanation=lab.pictures.explanation(world, diagnostic, item, limit),
        bar_length=_bar_length,
        details={name: value for name, value in item.data.items() if name not in _NOT_LISTED},
    )


def _bar_length(probability: str) -> float:
    """Returns the share that a text such as "12.5%" gives, and 0 for any other text."""
    if re.fullmatch(r"[\d.]+%", probability):
        with suppress(ValueError):
            return min(1, round(float(probability[:-1]) / 100, 4))
    return 0
