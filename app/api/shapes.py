"""The response schemas of the API and of `worldlab run --json`. Their fields are public."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.analysis.results_table import seeds_to_compare
from store import queries, results
from store.runs import roster
from store.tables import Run, Study


class _Shape(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class MetricShape(_Shape):
    diagnostic: str
    name: str
    split: str
    labels: dict[str, Any]
    value: float | None
    low: float | None
    high: float | None
    n: int
    note: str | None


class Progress(_Shape):
    done: int
    total: int
    stage: str | None
    seconds_left: float | None


class RunShape(_Shape):
    id: str
    status: str
    spec: dict[str, Any]
    study_id: str | None
    label: str | None
    model: str
    method: str
    launched_by: str | None
    archived: bool
    imported: bool
    waiting: str | None
    attempt: int
    progress: Progress
    error: str | None
    metrics: list[MetricShape]
    provenance: dict[str, Any]
    files: list[str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class RunPage(_Shape):
    runs: list[RunShape]
    next: str | None


class SeedGroup(_Shape):
    runs: list[str]
    metrics: list[MetricShape]


class StudyShape(_Shape):
    id: str
    name: str
    description: str
    question: str = ""
    views: list[dict[str, Any]] = []
    imported: bool
    runs: list[RunShape]
    across_seeds: list[SeedGroup]


class ItemShape(_Shape):
    id: str
    diagnostic: str
    split: str
    labels: dict[str, Any]
    prompt: str
    gold: Any
    output: str
    verdict: str
    score: float | None
    error: float | None
    data: dict[str, Any]


class ItemPage(_Shape):
    items: list[ItemShape]
    next: str | None


def downloads(run: Run) -> list[str]:
    """Returns the names of the run's stored folders that users can download."""
    return sorted(name for name in run.files if not name.startswith("checkpoint"))


def runs(session: Session, run_ids: Sequence[str]) -> list[RunShape]:
    by_id = {run.id: run for run in session.scalars(select(Run).where(Run.id.in_(run_ids)))}
    return of(session, [by_id[run_id] for run_id in run_ids if run_id in by_id])


def of(session: Session, rows: Sequence[Run]) -> list[RunShape]:
    """Returns the runs as the API shows them, with their metrics and any reason for waiting."""
    metrics, reasons = queries.metrics(session, rows), roster.reasons_to_wait(session, rows)
    return [
        RunShape.model_validate(
            vars(run)
            | {"model": run.model_label, "method": run.method_label, "progress": run}
            | {"metrics": metrics[run.id], "files": downloads(run), "waiting": reasons.get(run.id)}
        )
        for run in rows
    ]


def study(session: Session, study_id: str | None) -> StudyShape:
    row = session.get_one(Study, study_id)
    members = session.scalars(select(Run).filter_by(study_id=study_id).order_by(Run.number)).all()
    shown = of(session, members)
    return StudyShape.model_validate(
        vars(row)
        | (row.presentation or {})
        | {"runs": shown, "across_seeds": _seed_groups(session, row.id)}
    )


def _seed_groups(session: Session, study_id: str) -> list[dict[str, Any]]:
    chosen = results.select_runs(session, queries.RunFilter(study=study_id)).configurations
    kinds = dict.fromkeys(kind for configuration in chosen for kind in configuration.diagnostics)
    return [
        {
            "runs": [run.id for run in seeds_to_compare(configuration.source(kind))],
            "metrics": [vars(metric) | {"diagnostic": kind} for _, metric in metrics],
        }
        for kind in kinds
        for configuration, metrics in results.across_seeds(session, chosen, [kind]).items()
    ]
