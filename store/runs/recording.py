"""Writes a run's results. Callers open each transaction with `lifecycle.fence`."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from evaluation import results
from simulators.worlds import Json
from store.database import Database
from store.runs import scores
from store.tables import Figure, Item, Metric, Run, UnitResult


def labels_key(labels: Mapping[str, Json]) -> str:
    """Returns the labels as canonical JSON, or "" if there are none."""
    return json.dumps(labels, sort_keys=True) if labels else ""


def add_unit_result(
    database: Database,
    session: Session,
    run_id: str,
    diagnostic: str,
    unit_result: results.UnitResult,
) -> None:
    """Stores finished units and their items.

    It is safe to repeat, which is necessary when a connection breaks during the commit.
    """
    session.add(UnitResult(run_id=run_id, diagnostic=diagnostic, units=unit_result.units))
    if not unit_result.items:
        return
    last = session.scalar(select(func.max(Item.number)).where(Item.run_id == run_id)) or 0
    shared = {"run_id": run_id, "diagnostic": diagnostic}
    session.execute(
        # Without this option, a gold of None would be left out instead of being stored as null.
        database.insert(Item).on_conflict_do_nothing().execution_options(render_nulls=True),
        [
            vars(item) | shared | {"number": number, "labels_key": labels_key(item.labels)}
            for number, item in enumerate(unit_result.items, last + 1)
        ],
    )


def finished_units(session: Session, run_id: str, diagnostic: str) -> dict[str, Json]:
    """Returns the stored outcome of each unit of work that the diagnostic has finished."""
    stored = select(UnitResult.units).filter_by(run_id=run_id, diagnostic=diagnostic)
    return {unit: outcome for units in session.scalars(stored) for unit, outcome in units.items()}


def forget(session: Session, run_id: str, diagnostic: str) -> None:
    """Removes all that one diagnostic has stored for the run."""
    for table in (UnitResult, Item, Metric):
        session.execute(delete(table).filter_by(run_id=run_id, diagnostic=diagnostic))
    is_its_figure = Figure.name.startswith(f"{diagnostic}/", autoescape=True)
    session.execute(delete(Figure).where(Figure.run_id == run_id, is_its_figure))
    scores.refresh(session.connection(), Run.id == run_id)


def set_report(session: Session, run_id: str, diagnostic: str, report: results.Report) -> None:
    """Replaces the diagnostic's stored metrics and figures with those of the report."""
    shared = {"run_id": run_id, "diagnostic": diagnostic}
    session.execute(delete(Metric).filter_by(**shared))
    rows = [
        vars(finite_or_undefined(metric))
        | shared
        | {"number": number, "labels_key": labels_key(metric.labels)}
        for number, metric in enumerate(report.metrics)
    ]
    if rows:
        session.execute(insert(Metric), rows)
    scores.refresh(session.connection(), Run.id == run_id)
    for name, figure in report.figures.items():
        set_figure(session, run_id, f"{diagnostic}/{name}", figure)


def finite_or_undefined(metric: results.Metric) -> results.Metric:
    if metric.value is None or math.isfinite(metric.value):
        return metric
    return replace(metric, value=None, note=metric.note or "the value is not finite")


def set_figure(session: Session, run_id: str, name: str, figure: results.Figure) -> None:
    session.merge(Figure(run_id=run_id, name=name, data=figure))
