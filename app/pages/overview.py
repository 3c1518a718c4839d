"""A study's overview page: the main metrics of every configuration, and the study's figures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from sqlalchemy.orm import Session

from app import formats
from app.lab import Reader, existing_study
from app.pages import findings, sweeps
from app.pages.rendering import render
from app.pages.scope import SharedBy
from evaluation.analysis import training_curves, views
from evaluation.analysis.configurations import setting_title
from evaluation.analysis.sweeps import swept
from evaluation.declarations.views import Presentation
from evaluation.results import Figure
from store import queries, results, shares
from store.runs import roster
from store.tables import ACTIVE

router = APIRouter()

_MAX_FEATURED = 6


@router.get("/studies/{study_id}")
def overview(
    request: Request, study_id: str, session: Reader, share: SharedBy, y: str = "", x: str = ""
) -> Response:
    if share and share.study_id != study_id:
        raise HTTPException(404, "There is no such study.")
    study = existing_study(session, study_id)
    selection = results.select_runs(session, queries.RunFilter(study=study_id))
    offered = selection.offered
    wanted = {
        *views.leading_metrics(selection.configurations, offered),
        *(metric for pair in sweeps.correlated(offered) for metric in pair),
        *(offered[name] for name in (x, y) if name in offered),
    }
    table = results.load(session, selection.configurations, wanted, breakdowns=False)
    table.left_out = selection.left_out
    sections = views.sections(table, offered)
    measures = {name: formats.measure(metric) for name, metric in offered.items()}
    metrics = {name: info.title for name, info in measures.items() if not info.across_seeds}
    parameters = {name: setting_title(name) for section in sections for name in swept(section)}
    presentation = Presentation.model_validate(study.presentation or {})
    statuses = Counter(run.status for run in selection.runs)
    return render(
        request,
        "overview.html",
        study=study,
        question=presentation.question,
        shown_views=findings.shown_views(session, presentation.views, selection, sections),
        has_smoke=any(member.is_smoke for member in selection.configurations),
        total=statuses.total(),
        active=sum(statuses[status] for status in ACTIVE),
        table=table,
        sections=sections,
        figures=[sweeps.figures(section, y, x) for section in sections],
        curves=[_training_curves(session, section) for section in sections],
        plotted=[sweeps.plotted_curves(section, y, x) for section in sections],
        featured=_featured(session, sections),
        metrics=metrics,
        axes=parameters | metrics,
        chosen={"y": y, "x": x},
        link=not share and shares.find(session, study_id=study_id),
        no_worker=not roster.live_workers(session),
    )


def _training_curves(session: Session, section: views.Section) -> list[Figure]:
    if not (members := list(filter(training_curves.has_curves, section.configurations))):
        return []
    metrics = training_curves.headlines(members, section.offered)
    table = results.load(session, members, metrics)
    table.settings = section.table.settings  # so that a line has the name of its row
    return training_curves.of_study(table, members, metrics)


def _featured(session: Session, sections: Sequence[views.Section]) -> list[list[dict[str, Any]]]:
    """Returns, for each section, the figures that its diagnostics mark as featured."""
    wanted = [
        [
            (configuration, (configuration.source(kind).run.id, f"{kind}/{name}"))
            for configuration in section.configurations
            for kind in configuration.diagnostics
            if (diagnostic := configuration.diagnostic(kind))
            for name in diagnostic.featured
        ][:_MAX_FEATURED]
        for section in sections
    ]
    keys = [key for pairs in wanted for _, key in pairs]
    stored = {(row.run_id, row.name): row.data for row in queries.named_figures(session, keys)}
    return [
        [
            stored[key] | {"caption": f"{config.run.world_label} · {section.table.title(config)}"}
            for config, key in pairs
            if key in stored
        ]
        for section, pairs in zip(sections, wanted, strict=True)
    ]
