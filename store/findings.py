"""Loads what a study's views and their findings need."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from evaluation.analysis import declared_views, views
from evaluation.analysis.declared_views import FilledView
from evaluation.declarations.views import View
from evaluation.findings import chosen_view, finding
from evaluation.findings.significance import Errors
from store import queries, results
from store.runs.recording import labels_key
from store.tables import ACTIVE, FAILED, Metric, Run, Study

MOST_PAIRED_ANSWERS = 300_000
"""A view with more answers gets unpaired tests, because reading them all would slow its page."""


def filled_views(
    session: Session,
    declared: Sequence[View],
    selection: results.Selection,
    sections: Sequence[views.Section] = (),
) -> list[FilledView]:
    """Returns the declared views with their cells or, if there are none, one chosen view.

    `sections` saves loading the study's leading metrics again, if the caller has them.
    """
    members, offered = selection.configurations, selection.offered
    if not declared:
        if not sections:
            leading = views.leading_metrics(members, offered)
            table = results.load(session, members, leading, breakdowns=False)
            sections = views.sections(table, offered)
        return list(filter(None, [chosen_view.choose(sections)]))
    metrics = sorted(declared_views.metrics_of(declared, offered.values()))
    table = results.load(session, members, metrics)
    return [declared_views.fill(view, table, metrics) for view in declared]


def errors(session: Session, filled: FilledView) -> Errors:
    """Returns the stored error of each question, for the view's results that can be paired."""
    wanted: dict[tuple[Any, ...], Any] = {
        (run, result.diagnostic, result.name, result.split, labels_key(result.labels)): result
        for result in finding.results_to_pair(filled)
        for run in result.runs
    }
    if not wanted or sum(result.n for result in wanted.values()) > MOST_PAIRED_ANSWERS:
        return {}
    columns = Metric.run_id, Metric.diagnostic, Metric.name, Metric.split, Metric.labels_key
    conditions = (
        column.in_(set(values))
        for column, values in zip(columns, zip(*wanted, strict=True), strict=True)
    )
    rows = session.connection().execute(select(*columns, Metric.errors).where(*conditions))
    return {
        (row.run_id, *result.place): row.errors
        for row in rows
        if row.errors and (result := wanted.get(tuple(row)[:-1]))
    }


class Progress(NamedTuple):
    """The counts of a study's runs that are not archived."""

    runs: int
    active: int = 0
    failed: int = 0
    version: Hashable = None
    """A value that changes with the study's results, or None if its runs were only counted."""


def progress(session: Session, study_ids: Sequence[str], most_runs: int) -> dict[str, Progress]:
    """Counts the runs of each study that has any.

    An index gives the counts. The rest needs the runs' rows, of which at most `most_runs` are read,
    for the earlier of the studies first.
    """

    def by_study(ids: Sequence[str], *columns: Any) -> dict[str, Sequence[Any]]:
        query = select(Run.study_id, func.count(), *columns).group_by(Run.study_id)
        query = query.where(Run.study_id.in_(ids), Run.archived.is_not(True))
        return {row[0]: row[1:] for row in session.execute(query)}

    counts, read = by_study(study_ids), []
    for study_id in (study_id for study_id in study_ids if study_id in counts):
        if counts[study_id][0] <= most_runs:
            most_runs -= counts[study_id][0]
            read.append(study_id)
    statuses = (
        func.count().filter(is_so) for is_so in (Run.status.in_(ACTIVE), Run.status == FAILED)
    )
    details = by_study(read, *statuses, func.sum(Run.number), func.max(Run.finished_at))
    return {key: Progress(*row) for key, row in counts.items()} | {
        key: Progress(runs, active, failed, tuple(version))
        for key, (runs, active, failed, *version) in details.items()
    }


def newest_studies(session: Session, limit: int) -> Sequence[Study]:
    """Returns the newest studies that have a run which is not archived."""
    has_runs = exists().where(Run.study_id == Study.id, Run.archived.is_not(True))
    query = select(Study).where(has_runs).order_by(Study.created_at.desc())
    return session.scalars(query.limit(limit)).all()


def newly_imported_study(session: Session, most_runs: int) -> str | None:
    """Returns the id of the study of the lab's newest run, if it was imported and is small."""
    query = select(Run.study_id, Run.imported).where(Run.archived.is_not(True))
    newest = session.execute(query.order_by(Run.number.desc()).limit(1)).first()
    if not (newest and newest.imported and newest.study_id):
        return None
    runs = queries.count_runs(session, queries.RunFilter(study=newest.study_id))
    return str(newest.study_id) if runs <= most_runs else None
