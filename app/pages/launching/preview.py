"""Builds the launch page's preview of a spec. This runs in the process pool."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from app import costs, formats, split_lines
from app.pages.launching.launch_form import Invalid, LaunchForm
from app.pages.rendering import as_html
from evaluation.analysis import declared_views
from evaluation.kinds import require
from evaluation.methods.lora import AdapterTraining
from evaluation.methods.lora_coverage import describe_coverage
from evaluation.methods.pretrain import Pretrain
from evaluation.registry import metric_info
from evaluation.specs import Grid, RunSpec, StudySpec
from evaluation.statistics import wilson
from simulators.deadlines import OutOfTime, time_limit
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import QuestionWorld, World
from store.runs import estimating, planning
from store.runs.estimating import Timing
from store.runs.planning import Parent
from store.settings import Settings
from workers.models.hf import sources

_MAX_COVERAGES = 6
_SAMPLES_SHOWN = 6
_SLOW_ITEM = "This world's items take long to find, so none is shown here."
_UNFIT_VIEW = (
    "These choices no longer measure the question's view “{}”, so the study leaves it out."
)


def preview_of(
    settings: Settings,
    typed: dict[str, str],
    parents: Mapping[str, Parent],
    timings: Sequence[Timing] = (),
) -> str:
    """Returns the preview as HTML. It is rendered here because 2,000 runs take a while to list."""
    return as_html("parts/preview.html", _values(settings, typed, parents, timings))


def _values(
    settings: Settings,
    typed: dict[str, str],
    parents: Mapping[str, Parent],
    timings: Sequence[Timing],
) -> dict[str, Any]:
    form = launch_form(typed, parents)
    try:
        grid, spec = form.grid(), form.spec()
        first_seed = grid.model_copy(update={"seeds": (0,)}).runs()
        with time_limit(planning.SEARCH_SECONDS):
            for run in first_seed:
                planning.lineage_of(run, parents).check()
            card = planning.report_spec(form.card_spec(), parents) if grid.size() == 1 else None
        notices = planning.notices(settings, spec)
        if isinstance(spec, StudySpec) and (views := spec.views):
            spec = with_fitting_views(spec, parents)
            notices += [_UNFIT_VIEW.format(v.title) for v in views if v not in spec.views]
        world = planning.opened(settings, first_seed[0].world)
        shown = _sample(world) | {"downloads": _downloads(world, first_seed[0])}
    except Invalid as error:
        return {"problems": error.problems}
    except UserError as error:
        return {"problems": [str(error)]}
    return shown | {
        "problems": [],
        "notices": notices,
        "spec": _brief(spec),
        "size": len(runs := planning.resolved(grid.runs(), parents)),
        "runs": runs,
        "summary": formats.run_count(len(runs)),
        "time": formats.rough_time(estimating.estimate(runs, parents, timings)),
        "worlds_vary": len({run.world for run in runs}) > 1,
        "diagnostics_vary": len({run.diagnostics for run in runs}) > 1,
        "costs": costs.cost_notes(settings, runs, parents),
        "card": card,
        "coverages": _coverages(grid, settings),
        "widths": _interval_widths(first_seed),
    }


def launch_form(typed: dict[str, str], parents: Mapping[str, Parent]) -> LaunchForm:
    return LaunchForm(typed, {run_id: parent.lineage() for run_id, parent in parents.items()})


def with_fitting_views(study: StudySpec, parents: Mapping[str, Parent]) -> StudySpec:
    """Returns the study without the views of a question that its runs no longer fill.

    The form has no field for a view, so a refusal could not be mended there.
    """
    lineages, fitting = [lineage for _, lineage in planning.checked(study, parents)], []
    for view in study.views:
        with suppress(UserError):
            declared_views.check([view], lineages)
            fitting.append(view)
    return study.model_copy(update={"views": tuple(fitting)})


def _sample(world: World) -> dict[str, Any]:
    if isinstance(world, TokenWorld) and not isinstance(world, QuestionWorld):
        sequences = islice(dict.fromkeys(world.sequences("train", 100)), _SAMPLES_SHOWN)
        return {"picture": world.picture(), "samples": list(map(world.spell, sequences))}
    if isinstance(world, TrajectoryWorld) and not isinstance(world, QuestionWorld):
        starts = world.trajectories("train", _SAMPLES_SHOWN).observed[:, :_SAMPLES_SHOWN]
        samples = [" → ".join(" ".join(f"{x:.3g}" for x in row) for row in rows) for rows in starts]
        return {"picture": world.picture(), "samples": samples}
    source = require(world, QuestionWorld)
    try:
        with time_limit(planning.SEARCH_SECONDS):
            question = source.question_at("id", 0)
    except OutOfTime:
        return {"prompt": _SLOW_ITEM, "answer": ""}
    return {"prompt": question.prompt, "answer": source.write(source.solve(question))}


def _downloads(world: World, run: RunSpec) -> dict[str, list[dict[str, Any]]]:
    """Returns, for each form of the world's data, every split with its size and its query."""
    tested = run.diagnostics[0].sample_size() or split_lines.DEFAULT_COUNT
    links: dict[str, list[dict[str, Any]]] = {}
    for form in split_lines.forms(world):
        query = {"world": json.dumps(run.world.brief())} | ({"form": form} if links else {})
        sizes = dict.fromkeys(split_lines.splits(world, form), tested)
        if form == "sequences":
            sizes["train"] = Pretrain().samples
        links[form] = [{"split": s, "n": n, "query": query | {"n": n}} for s, n in sizes.items()]
    return links


def _brief(spec: RunSpec | StudySpec) -> dict[str, Any]:
    if isinstance(spec, RunSpec):
        return spec.brief()
    about = {"name": spec.name} | ({"description": spec.description} if spec.description else {})
    return about | {"grid": spec.grid and spec.grid.brief()} | (spec.stored() or {})


def _interval_widths(runs: Sequence[RunSpec]) -> list[str]:
    """Describes the interval width that each diagnostic's sample size will give."""
    return [
        f"{diagnostic.title}: with n = {size:,}, a score of 50% has the interval "
        + "{:.0%} to {:.0%}, and a score of 90% has {:.0%} to {:.0%}.".format(
            *wilson(0.5, size), *wilson(0.9, size)
        )
        for diagnostic in dict.fromkeys(d for run in runs for d in run.diagnostics)
        if (size := diagnostic.sample_size())
        for headline in diagnostic.metric_names(runs[0].world)[:1]
        if metric_info(headline, diagnostic.kind).proportion
    ]


def _coverages(grid: Grid, settings: Settings) -> list[str]:
    """Describes how much of each model an adapter's `targets` reach, which may be very little."""
    pairs = [
        (checkpoint, method)
        for model in grid.models
        if (checkpoint := model.checkpoint())
        for method in grid.methods
        if isinstance(method, AdapterTraining) and method.targets
    ]
    folders, notes = tuple(settings.all_model_folders), []
    for checkpoint, method in pairs[:_MAX_COVERAGES]:
        try:
            reach = describe_coverage(_layers(*checkpoint, folders), method.targets)
            notes.append(f"{method.title} adapts {reach} of {checkpoint.name}.")
        except UserError as error:
            notes.append(str(error))
    return notes


@lru_cache(maxsize=64)
def _layers(name: str, revision: str | None, folders: tuple[Path, ...]) -> list[str]:
    return sources.linear_layers(name, revision, folders)
