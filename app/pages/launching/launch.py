"""The launch page, with its preview."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from app import problems
from app.api import studies as studies_api
from app.lab import Lab, TheLab, existing_run, existing_study, origin_of
from app.pages.launching import managing
from app.pages.launching.filling import cloned, first_visit, of_question
from app.pages.launching.launch_form import MAX_MODELS, Invalid
from app.pages.launching.preview import launch_form, preview_of, with_fitting_views
from app.pages.rendering import render, see_other
from app.pool.lanes import LAUNCHES, PREVIEWS
from app.pool.processes import Busy, OverLimit
from app.problems import Problem
from evaluation.registry import KINDS
from evaluation.specs import StudySpec
from evaluation.stored_specs import runnable_spec
from evaluation.studies import questions
from simulators.kinds import UserError
from store import queries, uploads
from store.runs import estimating, extending, launching
from store.runs.planning import Parent
from store.tables import ACTIVE, SUCCEEDED
from workers.models.hf import sources

router = APIRouter()

_MAX_FIELDS = 5000


async def _typed(request: Request, lab: TheLab) -> dict[str, str]:
    """Returns the form's values as text. A chosen file is uploaded and replaced by its id."""
    values: dict[str, str] = {}
    async with request.form(max_fields=_MAX_FIELDS) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                values[name] = value
            elif value.filename:
                values[name] = await run_in_threadpool(
                    uploads.save, lab.settings, await value.read()
                )
                values[f"{name}:name"] = value.filename
    return values


Typed = Annotated[dict[str, str], Depends(_typed)]


def _parents(lab: Lab, values: dict[str, str]) -> dict[str, Parent]:
    named = [value.strip() for name, value in values.items() if name.endswith(".run.id")]
    with lab.database.read() as session:
        return launching.parents(session, named[:MAX_MODELS])


def _page(request: Request, lab: Lab, values: dict[str, str], errors: list[Problem]) -> Response:
    form = launch_form(values, _parents(lab, values))
    with lab.database.read() as session:
        usable_runs = queries.usable_runs(session, [*ACTIVE, SUCCEEDED])
        study = existing_study(session, values["study"]) if values.get("study") else None
    return render(
        request,
        "launch.html",
        status=422 if errors else 200,
        form=form,
        study=study,
        worlds={key: kind.title for key, kind in KINDS["worlds"].items()},
        problems={form.field_of(problem): problem for problem in errors},
        references={
            "run": usable_runs,
            "endpoint": {n: f"{n} ({e.model})" for n, e in lab.settings.endpoints.items()},
        },
        local_models=sources.local_names(lab.settings.all_model_folders),
        **lab.bundled_studies(),
    )


@router.get("/launch")
def launch_page(
    request: Request,
    lab: TheLab,
    clone: str = "",
    after: str = "",
    study: str = "",
    start: str = "",
) -> Response:
    """Shows the form. `clone` fills it in from a run, and `after` also builds on that run.

    With `study`, the form adds its runs to that study, and starts from the study's first run.
    `start` fills it in from one of the questions instead.
    """
    if start and start not in questions():
        raise HTTPException(404, "There is no such question.")
    values = of_question(start) if start and not study else first_visit()
    if study:
        with lab.database.read() as session:
            oldest = queries.list_runs(
                session, queries.RunFilter(study=study), descending=False, limit=1
            )
        for first, _ in oldest:
            with suppress(UserError):  # one of its kinds may not be installed
                values = cloned(runnable_spec(first.spec))
    if clone or after:
        with lab.database.read() as session:
            run = existing_run(session, clone or after)
        values = cloned(runnable_spec(run.spec))
    if after:
        values = {name: value for name, value in values.items() if not name.startswith("method")}
        values |= {"model.0": "run", "model.0.run.id": after}
    return _page(request, lab, values | {"study": study}, [])


@router.post("/launch")
def submit(request: Request, lab: TheLab, values: Typed) -> Response:
    action, errors = values.get("action", "refresh"), []
    if action == "add":
        free = next(n for n in range(_MAX_FIELDS + 1) if f"model.{n}" not in values)
        values[f"model.{free}"] = "hf"
    elif action in ("launch", "report"):
        try:
            form = launch_form(values, parents := _parents(lab, values))
            origin = origin_of(request, values.get("key"))
            if action == "report":
                [run] = lab.launch(lab.report_spec(form.card_spec()), origin)
                return see_other(f"/runs/{run.id}/report")
            if study_id := values.get("study"):
                change = extending.add_runs(studies_api.target(lab, study_id, request), form.spec())
                lab.reconciler.nudge()
                return managing.page(request, lab, study_id, {}, verb="Launched", change=change)
            if isinstance(spec := form.spec(), StudySpec) and spec.views:
                spec = lab.pool.run(LAUNCHES, with_fitting_views, spec, parents)
            first = lab.launch(spec, origin)[0]
            if isinstance(spec, StudySpec) and (spec.stored() or (spec.grid and spec.grid.sweep)):
                return see_other(f"/studies/{first.study_id}")
            return see_other(f"/?study={first.study_id}" if first.study_id else f"/runs/{first.id}")
        except Invalid as error:
            errors = error.problems
        except UserError as error:
            errors = [problems.from_message(str(error))]
    else:
        values.pop(action.removeprefix("remove "), None)
    return _page(request, lab, values, errors)


@router.post("/launch/preview")
def preview(request: Request, lab: TheLab, values: Typed) -> Response:
    with lab.database.read() as session:
        timings = estimating.timings(session)
    try:
        parents = _parents(lab, values)
        html = lab.pool.run(PREVIEWS, preview_of, lab.settings, values, parents, timings)
    except (Busy, OverLimit) as error:  # the page shows only what comes with a 200
        return render(request, "parts/preview.html", problems=[f"There is no preview. {error}"])
    return HTMLResponse(html)
