"""Prepares a study's views with their figures and findings, and the home page's summaries."""

import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from app import formats
from app.pages import view_figures
from evaluation.analysis.declared_views import FilledView
from evaluation.analysis.views import Section
from evaluation.declarations.views import Presentation, View
from evaluation.findings.finding import Finding, find
from evaluation.results import Figure
from store import findings, results
from store.findings import Progress
from store.queries import RunFilter
from store.tables import Study

MAX_SUMMARISED_RUNS = 3000
"""The most runs that one page reads for its summaries. Further studies show only their question."""
_MAX_CACHED = 100


class ShownView(NamedTuple):
    filled: FilledView
    figure: Figure | None
    finding: Finding


class Summary(NamedTuple):
    """A study's question and, unless the study is too large, its main figure and finding."""

    study: Study
    progress: Progress
    question: str
    figure: Figure | None = None
    finding: Finding | None = None


def shown_views(
    session: Session,
    declared: Sequence[View],
    selection: results.Selection,
    sections: Sequence[Section] = (),
) -> list[ShownView]:
    """Returns the views on which a study opens. The main view is drawn even if it is a table."""
    filled_views = findings.filled_views(session, declared, selection, sections)
    return [
        ShownView(
            filled,
            view_figures.plot(filled) or (None if position else view_figures.dots(filled)),
            find(filled, findings.errors(session, filled), formats.amount),
        )
        for position, filled in enumerate(filled_views)
    ]


_cache: dict[Hashable, tuple[Figure | None, Finding | None]] = {}
_lock = threading.Lock()


def summaries(session: Session, studies: Sequence[Study]) -> list[Summary]:
    """Summarises the studies that have runs. A summary is kept until one of its runs changes."""
    progress = findings.progress(session, [study.id for study in studies], MAX_SUMMARISED_RUNS)
    listed = []
    for study in (study for study in studies if study.id in progress):
        question = str((study.presentation or {}).get("question", ""))
        has_version = progress[study.id].version is not None
        main = _main_view(session, study, progress[study.id]) if has_version else ()
        listed.append(Summary(study, progress[study.id], question, *main))
    return listed


def _main_view(
    session: Session, study: Study, progress: Progress
) -> tuple[Figure | None, Finding | None]:
    key = study.id, progress
    with _lock:
        main = _cache.pop(key, None)
    if main is None:
        selection = results.select_runs(session, RunFilter(study=study.id))
        declared = Presentation.model_validate(study.presentation or {}).views[:1]
        shown = shown_views(session, declared, selection)
        main = (shown[0].figure, shown[0].finding) if shown else (None, None)
    with _lock:
        _cache[key] = main
        if len(_cache) > _MAX_CACHED:
            del _cache[next(iter(_cache))]
    return main
