"""The explorer on a run's page: one step of a sequence, as the world and the model see it.

The pool works out the truth, so that it is shown even where the interactive worker cannot answer.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from app.lab import Lab, Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from app.pool import jobs
from app.pool.lanes import EXPLORER
from app.rates import EXPLORER_STEPS
from evaluation.exploring.steps import MAX_CHARACTERS, MAX_EDIT_CHARACTERS, MAX_TOKENS, Step
from evaluation.stored_specs import stored_lineage, stored_spec, why_read_only
from simulators.kinds import Ability, UserError, digest
from simulators.token_worlds import TokenWorld
from store import predictions
from store.runs import launching
from store.tables import ACTIVE, FAILED, QUEUED, RUNNING, JsonObject, Run

router = APIRouter()

WAIT_SECONDS = 0.3
"""How long a response waits for the model. After that it shows the truth, and the page polls."""
_POLL_SECONDS = 0.008
_WAKE_AFTER_SECONDS = 0.15
"""A worker that holds a model looks for requests by itself, and has found one by then."""

Count = Annotated[int | None, Query(ge=0, le=MAX_TOKENS)]


def can_explore(run: Run) -> bool:
    return run.status not in ACTIVE and isinstance(stored_spec(run).world, TokenWorld)


@router.get("/runs/{run_id}/explorer")
def explorer(
    request: Request,
    run_id: str,
    lab: TheLab,
    session: Reader,
    share: SharedBy,
    tokens: Annotated[str, Query(max_length=MAX_CHARACTERS)] = "",
    at: Count = None,
    edit: Annotated[str, Query(max_length=MAX_EDIT_CHARACTERS)] = "",
    edit_at: Count = None,
    probe: bool = False,
    waiting: bool = False,
) -> Response:
    lab.rates.count(EXPLORER_STEPS, request)
    run = visible_run(session, share, run_id)
    if not can_explore(run):
        raise HTTPException(404, "The explorer needs a finished run on a token world.")
    missing = _why_no_model(launching.ancestry(session, run.id))
    view = lab.pool.run(
        EXPLORER, jobs.explorer_view, lab.settings, stored_spec(run).world, tokens, at
    )
    edit_at = len(view["tokens"]) if edit_at is None else edit_at
    step = Step(tuple(view["tokens"][: view["at"]]), wants_probe=probe, is_shared=bool(share))
    if edit and edit_at <= view["at"]:
        step = replace(step, edit=edit, edit_at=edit_at)
    try:
        answer = {"error": missing} if missing else _answer(lab, run, step, waiting)
    except UserError as error:
        answer = {"error": str(error), "may_recover": True}
    if view["figure"]:
        _add_overlays(view["figure"], answer)
    return render(
        request,
        "parts/explorer.html",
        view=view,
        answer=answer,
        text=tokens if view["problem"] else " ".join(view["words"]),
        edit=edit if edit_at <= len(view["tokens"]) else "",
        edit_at=edit_at,
        wants_probe=probe,
        knows_probabilities=Ability.PROBABILITIES in stored_spec(run).world.offers,
        MAX_TOKENS=MAX_TOKENS,
        MAX_CHARACTERS=MAX_CHARACTERS,
    )


def _add_overlays(figure: JsonObject, answer: JsonObject) -> None:
    """Gives the figure's first drawing the places to click, and the rings around named nodes."""
    drawings = figure.get("boards") or figure.get("graphs") or [figure.get("atlas", {})]
    moves = figure.pop("picks", [])
    drawing, marks = drawings[0], answer.get("marks", [])
    names = {*drawing.get("names", ()), *(node["label"] for node in drawing.get("nodes", ()))}
    drawing["marks"] = [mark for mark in marks if mark["name"] in names]
    drawing["picks"] = moves + answer.get("picks", [])
    figure |= {"can_play": bool(moves), "rings": [mark["role"] for mark in drawing["marks"]]}


def _why_no_model(ancestry: Sequence[Run]) -> str | None:
    """Returns why the last run's model cannot be asked and what to do, or None if it may be."""
    if reason := why_read_only(ancestry):
        return reason
    lineage = stored_lineage(ancestry)
    if lineage.root.parent_id():
        return "The run that this one builds on is not in this lab. Import or launch its study."
    if Ability.NEXT_TOKEN not in lineage.offers:
        return (
            f"“{lineage.root.label()}” gives no probability for each token. To see predictions, "
            "explore a run whose model the lab loads itself."
        )
    for run, method in zip(ancestry, lineage.methods, strict=True):
        if method.trains and not run.files:
            whose = "This run" if run is ancestry[-1] else "The run that this one builds on"
            why = "was imported without its weights" if run.imported else "has no stored weights"
            return f"{whose} {why}. Clone it to train the model here, and explore the new run."
    return None


def _answer(lab: Lab, run: Run, step: Step, is_poll: bool) -> JsonObject:
    """Returns the worker's answer, or what it has so far with `is_pending` set."""
    question = {"run": run.id, "step": asdict(step)}
    key = f"step-{digest(question, run.finished_at)}"

    def look() -> tuple[str | None, JsonObject]:
        with lab.database.read() as session:
            prediction = predictions.find(session, key)
            return (prediction.status, prediction.result) if prediction else (None, {})

    status, result = look()
    # A new visit tries again, also because a worker may have died while it was answering.
    if status is None or (not is_poll and status in (FAILED, RUNNING)):
        limit = predictions.MAX_WAITING_FOR_GUESTS if step.is_shared else predictions.MAX_WAITING
        predictions.ask_by_key(lab.database, key, question, limit)
        status = QUEUED
    start, has_woken = time.monotonic(), is_poll
    while status in ACTIVE and (waited := time.monotonic() - start) < WAIT_SECONDS:
        if status == QUEUED and not has_woken and waited > _WAKE_AFTER_SECONDS:
            lab.reconciler.nudge()
            has_woken = True
        time.sleep(WAIT_SECONDS if is_poll else _POLL_SECONDS)
        status, result = look()
    if status in ACTIVE:
        with lab.database.read() as session:
            predictions.require_worker(session)
    return result | {"is_pending": status in (*ACTIVE, None), "may_recover": status == FAILED}
