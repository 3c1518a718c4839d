"""The launch page, with its preview."""

import json
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from sqlalchemy.orm import Session

from app import problems
from app.api import reports
from app.lab import Lab, Reader, TheLab, existing_run, origin_of
from app.pages.launch_form import FIRST_VISIT, Invalid, LaunchForm, cloned
from app.pages.rendering import render, see_other
from app.problems import Problem
from evaluation.coverage import describe_coverage
from evaluation.kinds import require
from evaluation.methods.lora import AdapterTraining
from evaluation.models.hf import HuggingFace
from evaluation.registry import KINDS
from evaluation.specs import Grid, Lineage, RunSpec, StudySpec
from evaluation.statistics import wilson
from evaluation.studies import bundled
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from simulators.worlds import QuestionWorld, World
from store import launching, queries, uploads
from store.tables import ACTIVE, SUCCEEDED
from workers.models import sources

router = APIRouter()

_MOST_FIELDS = 5000
_MOST_COVERAGES = 6
_SAMPLES_SHOWN = 6


async def _typed(request: Request, lab: TheLab) -> dict[str, str]:
    """The form's text. A chosen file is stored at once, and from then on goes by its id."""
    values: dict[str, str] = {}
    async with request.form(max_fields=_MOST_FIELDS) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                values[name] = value
            elif value.filename:
                values[name] = uploads.save(lab.settings, await value.read())
                values[f"{name}:name"] = value.filename
    return values


Typed = Annotated[dict[str, str], Depends(_typed)]


def _form(session: Session, values: dict[str, str]) -> LaunchForm:
    named = {value for name, value in values.items() if name.endswith(".run.id")}
    earlier = {
        run_id: Lineage([RunSpec.model_validate(run.spec) for run in ancestry]).offers
        for run_id in named
        if (ancestry := launching.ancestry(session, run_id))
    }
    return LaunchForm(values, earlier)


def _page(
    request: Request, lab: Lab, session: Session, values: dict[str, str], found: list[Problem]
) -> Response:
    form = _form(session, values)
    return render(
        request,
        "launch.html",
        status=422 if found else 200,
        form=form,
        worlds={key: kind.title for key, kind in KINDS["worlds"].items()},
        problems={form.field_of(problem): problem for problem in found},
        references={
            "run": queries.usable_runs(session, [*ACTIVE, SUCCEEDED]),
            "endpoint": {n: f"{n} ({e.model})" for n, e in lab.settings.endpoints.items()},
        },
        local_models=sources.local_names(lab.settings.all_model_folders),
        bundled=bundled(),
    )


@router.get("/launch")
def launch_page(
    request: Request, lab: TheLab, session: Reader, clone: str = "", after: str = ""
) -> Response:
    """`clone` fills the form from a run; `after` does so too, but builds on that run."""
    values = dict(FIRST_VISIT)
    if clone or after:
        values = cloned(RunSpec.model_validate(existing_run(session, clone or after).spec))
    if after:
        values = {name: value for name, value in values.items() if not name.startswith("method")}
        values |= {"model.0": "run", "model.0.run.id": after}
    return _page(request, lab, session, values, [])


@router.post("/launch")
def submit(request: Request, lab: TheLab, session: Reader, values: Typed) -> Response:
    action, found = values.get("action", "refresh"), []
    if action == "add":
        free = next(n for n in range(_MOST_FIELDS + 1) if f"model.{n}" not in values)
        values[f"model.{free}"] = "hf"
    elif action in ("launch", "report"):
        try:
            spec = _form(session, values).spec()
            if action == "report":
                return _report(request, lab, spec, values.get("key"))
            first = lab.launch(spec, origin_of(request, values.get("key")))[0]
            return see_other(f"/?study={first.study_id}" if first.study_id else f"/runs/{first.id}")
        except Invalid as error:
            found = error.problems
        except UserError as error:
            found = [problems.from_message(str(error))]
    else:
        values.pop(action.removeprefix("remove "), None)
    return _page(request, lab, session, values, found)


def _report(request: Request, lab: Lab, spec: RunSpec | StudySpec, key: str | None) -> Response:
    first, *others = spec.all_runs() if isinstance(spec, StudySpec) else [spec]
    if others:
        raise UserError("A report card is of one model, one method and one seed.")
    # A diagnostic that is ticked as it stands takes the card's settings, like those that are not.
    changed = [each for each in first.diagnostics if len(each.brief()) > 1]
    values = first.brief() | {"diagnostics": changed}
    own = RunSpec.model_validate({name: value for name, value in values.items() if value != []})
    [run] = lab.launch(reports.planned(lab.database, own), origin_of(request, key))
    return see_other(f"/runs/{run.id}/report")


@router.post("/launch/preview")
def preview(request: Request, lab: TheLab, session: Reader, values: Typed) -> Response:
    form = _form(session, values)
    try:
        grid, spec = form.grid(), form.spec()
        for run in grid.model_copy(update={"seeds": (0,)}).runs():
            launching.lineage(session, run)
        shown = _sample(launching.opened(lab.settings, grid.world))
    except Invalid as error:
        return render(request, "parts/preview.html", problems=error.problems)
    except UserError as error:
        return render(request, "parts/preview.html", problems=[error])
    return render(
        request,
        "parts/preview.html",
        problems=[],
        **shown,
        spec=_brief(spec),
        size=len(grid.runs()),
        coverages=_coverages(grid, lab),
        widths=_widths(grid),
        world=json.dumps(grid.world.brief()),
        splits=[*grid.world.test_splits(), "dev", "train"],
        n=grid.diagnostics[0].n or 200,
    )


def _sample(world: World) -> dict[str, Any]:
    if isinstance(world, TokenWorld) and not isinstance(world, QuestionWorld):
        words = islice(dict.fromkeys(world.sequences("train", 100)), _SAMPLES_SHOWN)
        return {"picture": world.picture(), "samples": list(map(world.spell, words))}
    source = require(world, QuestionWorld)
    question = source.question("id", 0)
    return {"prompt": question.prompt, "answer": source.write(source.solve(question))}


def _brief(spec: RunSpec | StudySpec) -> dict[str, Any]:
    if isinstance(spec, RunSpec):
        return spec.brief()
    return {"name": spec.name, "grid": spec.grid and spec.grid.brief()}


def _widths(grid: Grid) -> list[str]:
    """What each n can tell, before anything is spent on it."""
    return [
        f"{each.title}: with n = {each.n:,}, a score of 50% has the interval "
        + "{:.0%} to {:.0%}, and one of 90% {:.0%} to {:.0%}.".format(
            *wilson(0.5, each.n), *wilson(0.9, each.n)
        )
        for each in grid.diagnostics
        if each.n and each.measures[each.metric_names(grid.world)[0]].proportion
    ]


def _coverages(grid: Grid, lab: Lab) -> list[str]:
    """Named targets may miss most of a model, which users should see before they launch."""
    pairs = [
        (model, method)
        for model in grid.models
        for method in grid.methods
        if isinstance(model, HuggingFace) and isinstance(method, AdapterTraining) and method.targets
    ]
    folders, notes = tuple(lab.settings.all_model_folders), []
    for model, method in pairs[:_MOST_COVERAGES]:
        try:
            reach = describe_coverage(_layers(model.name, model.revision, folders), method.targets)
            notes.append(f"{method.title} adapts {reach} of {model.name}.")
        except UserError as error:
            notes.append(str(error))
    return notes


@lru_cache(maxsize=64)
def _layers(name: str, revision: str | None, folders: tuple[Path, ...]) -> list[str]:
    return sources.linear_layers(name, revision, folders)
