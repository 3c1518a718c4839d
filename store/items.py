"""Reads a run's items and their verdicts, at the run's original tolerance or at another."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, case, func, literal, select
from sqlalchemy.orm import Session

from evaluation import results
from evaluation.analysis.wrong_answers import OUTSIDE_TOLERANCE, UNJUDGED
from evaluation.kinds import Diagnostic
from evaluation.results import TASK
from simulators.worlds import CORRECT, World
from store.columns import clean
from store.tables import Item, Run

WRONG = "wrong"
_CONTROL = '"control":'


def judgement(verdict: str) -> str:
    """Returns `correct`, `wrong` for any sort of mistake, or "" for an item that is neither."""
    return "" if verdict in UNJUDGED else CORRECT if verdict == CORRECT else WRONG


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

    def tolerance_of(self, item: Item, diagnostic: Diagnostic, world: World) -> float | None:
        """Returns the tolerance on which the item's `verdict` rests, if it rests on one."""
        if not (diagnostic.error_meaning or world.has_tolerance()):
            return None
        keeps_verdict = item.error is None and item.data.get("prediction") is not None
        is_changed = item.diagnostic in self.diagnostics and not keeps_verdict
        return self.tolerance if is_changed else diagnostic.item_tolerance()


@dataclass(frozen=True)
class Selection:
    """Some of a run's items. The fields are those of a page's URL, and "" matches anything."""

    diagnostic: str = ""
    split: str = ""
    verdict: str = ""
    """A verdict, or `wrong` for every sort of mistake."""
    labels: str = ""
    """The items' `labels_key`. Without one, only the items of controls are left out."""
    task: str = ""
    prefix: str = ""
    """The start of the items' ids, by which a diagnostic tells the items of its metrics apart."""

    def but(self, **changes: str) -> "Selection":
        return replace(self, **changes)

    def query(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def conditions(self, scoring: Scoring) -> list[ColumnElement[bool]]:
        verdict = scoring.verdict
        is_wrong = verdict.not_in((CORRECT, *UNJUDGED))
        given = [
            (self.diagnostic, Item.diagnostic == self.diagnostic),
            (self.split, Item.split == self.split),
            (self.verdict, is_wrong if self.verdict == WRONG else verdict == clean(self.verdict)),
            (self.labels, Item.labels_key == self.labels),
            (not self.labels, ~Item.labels_key.contains(_CONTROL)),
            (self.prefix, Item.id.startswith(self.prefix, autoescape=True)),
        ]
        chosen = (condition for is_given, condition in given if is_given)
        return [Item.run_id == scoring.run_id, *chosen, *_of_task(self.task)]

    def matches(self, row: Any) -> bool:
        """Returns whether a row of `counts` is selected. The task is left to `counts`."""
        return (
            self.diagnostic in ("", row.diagnostic)
            and self.split in ("", row.split)
            and self.verdict in ("", row.verdict, judgement(row.verdict))
            and (self.labels == row.labels_key if self.labels else _CONTROL not in row.labels_key)
            and self.prefix in ("", row.prefix)
        )


def _of_task(task: str) -> list[ColumnElement[bool]]:
    return [Item.data[TASK].as_string() == clean(task)] if task else []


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


def counts(
    session: Session, scoring: Scoring, prefixes: Collection[str], task: str = ""
) -> Sequence[Any]:
    """Counts items by diagnostic, labels, split, verdict and the longest of the prefixes that their
    ids have, in the order of first occurrence.
    """
    longest_first = sorted(prefixes, key=lambda text: (-len(text), text))
    starts = [(Item.id.startswith(text, autoescape=True), text) for text in longest_first]
    prefix = (case(*starts, else_="") if starts else literal("")).label("prefix")
    verdict: ColumnElement[str] = scoring.verdict.label("verdict")
    judged: Any = select(Item.diagnostic, Item.labels_key, Item.split, verdict, prefix, Item.number)
    items = judged.where(Item.run_id == scoring.run_id, *_of_task(task)).subquery()
    *groups, number = items.c
    query = select(*groups, func.count().label("items")).group_by(*groups)
    return session.execute(query.order_by(func.min(number))).all()


def with_verdicts(
    session: Session, scoring: Scoring, selection: Selection, after: int = 0, limit: int = 1
) -> list[tuple[Item, str]]:
    """Returns a page of items with their verdicts."""
    query = select(Item, scoring.verdict).where(*selection.conditions(scoring), Item.number > after)
    rows = session.execute(query.order_by(Item.number).limit(limit))
    return [(item, verdict) for item, verdict in rows]


def with_verdict(session: Session, scoring: Scoring, number: int) -> tuple[Item, str] | None:
    query = select(Item, scoring.verdict).filter_by(run_id=scoring.run_id, number=number)
    return next(((item, verdict) for item, verdict in session.execute(query)), None)


def neighbours(
    session: Session, scoring: Scoring, selection: Selection, number: int
) -> tuple[int | None, int | None]:
    """Returns the numbers of the nearest selected items before and after this one."""
    selected = select(Item.number).where(*selection.conditions(scoring)).limit(1)
    return (
        session.scalar(selected.where(Item.number < number).order_by(Item.number.desc())),
        session.scalar(selected.where(Item.number > number).order_by(Item.number)),
    )


def record(item: Item, verdict: str) -> results.Item:
    """Returns a row as the item that its diagnostic made, with the verdict to show."""
    texts = item.id, item.split, item.prompt, item.gold, item.output
    return results.Item(*texts, verdict, item.score or 0, item.error, item.labels, item.data)
