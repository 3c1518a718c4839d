"""Reads a run's items and their verdicts, at the run's original tolerance or at another."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, case, func, select
from sqlalchemy.orm import Session

from evaluation.results import TASK
from simulators.worlds import CORRECT
from store.tables import Item, Run

OUTSIDE_TOLERANCE = "outside_tolerance"
"""The verdict of every wrong item at another tolerance. The more specific verdicts hold only at the
run's original tolerance.
"""


@dataclass(frozen=True)
class Scoring:
    """The tolerance at which a run is shown."""

    run_id: str
    tolerance: float | None
    diagnostics: Sequence[str]
    """The diagnostics that were run with a different tolerance, whose verdicts must change."""

    @classmethod
    def of(cls, run: Run, tolerance: float | None) -> "Scoring":
        changed = [
            settings["kind"]
            for settings in run.spec["diagnostics"]
            if tolerance is not None and settings.get("tolerance") not in (None, tolerance)
        ]
        return cls(run.id, tolerance, changed)

    @property
    def verdict(self) -> SQLColumnExpression[str]:
        if not self.diagnostics:
            return Item.verdict
        unchanged = Item.diagnostic.not_in(self.diagnostics) | Item.error.is_(None)
        within = Item.error <= self.tolerance
        return case((unchanged, Item.verdict), (within, CORRECT), else_=OUTSIDE_TOLERANCE)


def _of_task(task: str) -> list[ColumnElement[bool]]:
    return [Item.data[TASK].as_string() == task] if task else []


def errors(
    session: Session, run_ids: Collection[str], diagnostic: str, split: str, task: str = ""
) -> dict[str, dict[str, float | None]]:
    """Returns each item's error by run id and item id, leaving out the items of controls."""
    query = select(Item.run_id, Item.id, Item.error)
    query = query.where(Item.run_id.in_(run_ids), *_of_task(task))
    by_run: dict[str, dict[str, float | None]] = defaultdict(dict)
    for run_id, name, error in session.execute(
        query.filter_by(diagnostic=diagnostic, split=split, labels_key="")
    ):
        by_run[run_id][name] = error
    return by_run


def counts(session: Session, scoring: Scoring, task: str = "") -> Sequence[Any]:
    """Counts items by diagnostic, labels, split and verdict, in the order of first occurrence."""
    judged: Any = select(
        Item.diagnostic, Item.labels_key, Item.split, scoring.verdict.label("verdict"), Item.number
    )
    items = judged.where(Item.run_id == scoring.run_id, *_of_task(task)).subquery()
    *groups, number = items.c
    query = select(*groups, func.count().label("items")).group_by(*groups)
    return session.execute(query.order_by(func.min(number))).all()


def with_verdicts(
    session: Session,
    scoring: Scoring,
    where: Mapping[str, Any],
    after: int = 0,
    limit: int = 1,
    task: str = "",
) -> list[tuple[Item, str]]:
    """Returns a page of items with their verdicts.

    `where` maps column names to required values, and a value of None matches anything.
    """
    conditions = [
        (scoring.verdict if name == "verdict" else getattr(Item, name)) == value
        for name, value in where.items()
        if value is not None
    ]
    query = select(Item, scoring.verdict).where(Item.run_id == scoring.run_id, *conditions)
    query = query.where(Item.number > after, *_of_task(task)).order_by(Item.number).limit(limit)
    return [(item, verdict) for item, verdict in session.execute(query)]
