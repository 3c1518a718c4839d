"""A whole study on one page: every recipe against the leading metrics, and its figures."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from sqlalchemy.orm import Session

from app import formats
from app.lab import Reader, existing_study
from app.pages import recipes, sweeps
from app.pages.recipes import Section
from app.pages.rendering import render
from app.pages.scope import SharedBy
from evaluation.diagnostics.discrete_bias import LEGAL_ALONE
from evaluation.diagnostics.length import STATE_BLIND
from store import queries, roster, shares
from store.tables import SUCCEEDED

router = APIRouter()

_MOST_FEATURED = 6
_OTHER_YARDSTICKS = (STATE_BLIND, "constant", "coin", LEGAL_ALONE)


@router.get("/studies/{study_id}")
def overview(
    request: Request, study_id: str, session: Reader, share: SharedBy, y: str = "", x: str = ""
) -> Response:
    if share and share.study_id != study_id:
        raise HTTPException(404, "There is no such study.")
    study = existing_study(session, study_id)
    runs = queries.study_runs(session, study_id)
    sections = recipes.sections(session, runs)
    metrics = {name: formats.measure(name).title for each in sections for name in each.metrics}
    parameters = {p: recipes.parameter_title(p) for each in sections for p in sweeps.swept(each)}
    return render(
        request,
        "overview.html",
        study=study,
        runs=runs,
        sections=sections,
        figures=[sweeps.figures(section, y, x) for section in sections],
        featured=_featured(session, sections),
        yardsticks=_yardsticks(session, sections),
        metrics=metrics,
        axes=parameters | metrics,
        chosen={"y": y, "x": x},
        link=not share and shares.find(session, study_id=study_id),
        no_worker=not roster.living(session),
    )


def _featured(session: Session, sections: Sequence[Section]) -> list[list[dict[str, Any]]]:
    """For each section, the figures that its diagnostics put forward, named by their recipes."""
    wanted = [
        [
            (recipe.run, f"{diagnostic.kind}/{name}")
            for recipe in section.recipes
            for diagnostic in recipe.spec.diagnostics
            for name in diagnostic.featured
        ][:_MOST_FEATURED]
        for section in sections
    ]
    keys = [(run.id, name) for own in wanted for run, name in own]
    stored = {(each.run_id, each.name): each.data for each in queries.named_figures(session, keys)}
    return [
        [
            stored[run.id, name]
            | {"caption": " · ".join((run.world_label, run.model_label, run.method_label))}
            for run, name in own
            if (run.id, name) in stored
        ]
        for own in wanted
    ]


def _yardsticks(session: Session, sections: Sequence[Section]) -> dict[str, dict[str, Any]]:
    """By world, control, metric and split, as each section's first finished run stored them."""
    finished = ([r for r in each.recipes if r.run.status == SUCCEEDED] for each in sections)
    firsts = [own[0] for own in finished if own]
    stored = queries.metrics(session, [recipe.run for recipe in firsts])
    found: dict[str, dict[str, Any]] = {}
    for recipe in firsts:
        known = "oracle", *recipe.spec.world.baselines, *_OTHER_YARDSTICKS
        for control in known:
            own = (m for m in stored[recipe.run.id] if m.labels == {"control": control})
            if row := {(metric.name, metric.split): metric for metric in own}:
                found.setdefault(recipe.run.world_key, {})[control] = row
    return found
