"""Read queries for the pages and the API. Each function runs a fixed number of SQL statements."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    SQLColumnExpression,
    Subquery,
    func,
    or_,
    select,
    tuple_,
)
from sqlalchemy.orm import Session, aliased

from simulators.worlds import CORRECT
from store.columns import Now
from store.runs.scores import IS_SCORE
from store.tables import ACTIVE, FAILED, Figure, Item, LogLine, Metric, Run, Study, UnitResult

_ORDER_COLUMNS: dict[str, SQLColumnExpression[Any]] = {
    "launched": Run.number,
    "model": Run.model_label,
    "method": Run.method_label,
    "world": Run.world_label,
    "status": Run.status,
    "score": Run.score,
}
RUN_ORDERS = tuple(_ORDER_COLUMNS)
# This is longer than any transaction, so no change is already too old when it is committed.
_RECENT_SECONDS = 10


def find_run(session: Session, run_id: str) -> Run | None:
    return session.scalar(select(Run).where(Run.id == run_id))


@dataclass(frozen=True)
class RunFilter:
    """The conditions by which a list of runs is narrowed."""

    status: str | None = None
    study: str | None = None
    world: str | None = None
    text: str | None = None
    archived: bool = False
    folded: Collection[str] = ()
    """The ids of studies that are shown collapsed, and whose runs are therefore left out."""

    def conditions(self) -> list[ColumnElement[bool]]:
        exact = ((Run.status, self.status), (Run.study_id, self.study), (Run.world_key, self.world))
        searched = (
            Run.id,
            Run.label,
            Run.model_label,
            Run.method_label,
            Run.world_label,
            Run.launched_by,
        )
        return (
            [Run.archived == self.archived]
            + [or_(Run.study_id.is_(None), Run.study_id.not_in(self.folded))] * bool(self.folded)
            + [column == value for column, value in exact if value]
            + [
                or_(*(column.icontains(term, autoescape=True) for column in searched))
                for term in (self.text or "").split()
            ]
        )


def count_runs(session: Session, where: RunFilter) -> int:
    return session.scalar(select(func.count()).select_from(Run).where(*where.conditions())) or 0


def studies_with_counts(session: Session, more_than: int = 0) -> Sequence[Any]:
    """Returns the studies with over `more_than` runs, the newest first.

    Each row has the study's columns and its counts of `runs`, `active` runs and `failed` runs.
    """

    def counted(*conditions: ColumnElement[bool]) -> Subquery:
        query = select(Run.study_id, func.count().label("runs"))
        return query.where(~Run.archived, *conditions).group_by(Run.study_id).subquery()

    # Each count is a separate subquery, so that it can be answered from an index alone.
    every, active, failed = (
        counted(),
        counted(Run.status.in_(ACTIVE)),
        counted(Run.status == FAILED),
    )
    query = select(Study.__table__, every.c.runs).join(every, every.c.study_id == Study.id)
    for name, counts in (("active", active), ("failed", failed)):
        query = query.add_columns(func.coalesce(counts.c.runs, 0).label(name))
        query = query.outerjoin(counts, counts.c.study_id == Study.id)
    query = query.where(every.c.runs > more_than).order_by(Study.created_at.desc())
    return session.execute(query).all()


def list_runs(
    session: Session,
    where: RunFilter,
    *,
    order: str = "launched",
    descending: bool = True,
    offset: int = 0,
    limit: int = 50,
) -> list[tuple[Run, Metric | None]]:
    """Returns a page of runs, each with its score: the first metric of its first diagnostic.

    Scores are ranked only within a `score_group`, and runs without a score sort last.
    """
    column = _ORDER_COLUMNS[order]
    ordering: list[Any] = [Run.score_group.asc()] if order == "score" else []
    ordering.append(column.desc() if descending else column.asc())
    ordering += [Run.number.desc()] * (order != "launched")
    # The runs that are sorted and skipped are never read whole, nor joined to their metrics.
    page = select(Run.number).where(*where.conditions()).order_by(*ordering)
    numbers = session.scalars(page.offset(offset).limit(limit)).all()
    query = select(Run, Metric).outerjoin(Metric, IS_SCORE).where(Run.number.in_(numbers))
    rows = {run.number: (run, metric) for run, metric in session.execute(query)}
    return [rows[number] for number in numbers]


def specs(session: Session, run_ids: Collection[str]) -> dict[str, Any]:
    rows = session.execute(select(Run.id, Run.spec).where(Run.id.in_(run_ids)))
    return dict(rows.all())


def worlds(session: Session, study_id: str | None) -> dict[str, str]:
    """Maps the key of each world that has runs to its label, the most recently used first."""
    of_study = select(func.max(Run.number)).where(*RunFilter(study=study_id).conditions())
    newest = of_study.group_by(Run.world_key) if study_id else _newest_of_each_world()
    query = select(Run.world_key, Run.world_label).where(Run.number.in_(newest))
    return dict(session.execute(query.order_by(Run.number.desc())).all())


@cache
def _newest_of_each_world() -> Select[Any]:
    """Selects the number of each world's newest run.

    The recursive query skips through the index world by world. GROUP BY would read every run.
    """
    earlier = aliased(Run)
    last = select(earlier.number).where(earlier.archived.is_not(True)).limit(1)
    last = last.order_by(earlier.world_key.desc(), earlier.archived.desc(), earlier.number.desc())
    walk = select(last.scalar_subquery().label("number")).cte(recursive=True)
    following = last.where(earlier.world_key < Run.world_key).correlate(Run).scalar_subquery()
    step = select(following).select_from(walk).join(Run, Run.number == walk.c.number)
    return select(walk.union_all(step).c.number)


def studies(session: Session) -> Sequence[Study]:
    return session.scalars(select(Study).order_by(Study.created_at.desc())).all()


def study_names(session: Session) -> dict[str, str]:
    """Maps each study's id to its name, the newest study first."""
    query = select(Study.id, Study.name).order_by(Study.created_at.desc())
    return dict(session.connection().execute(query).all())


def metrics(session: Session, runs: Iterable[Any]) -> dict[str, list[Metric]]:
    """Maps run ids to their metrics, in diagnostic order. A method's metrics come last."""
    orders = {run.id: run.diagnostics.split() for run in runs}

    def place(metric: Metric) -> tuple[int, int]:
        return [*orders[metric.run_id], metric.diagnostic].index(metric.diagnostic), metric.number

    by_run = defaultdict(list)
    for metric in sorted(
        session.scalars(select(Metric).where(Metric.run_id.in_(orders))), key=place
    ):
        by_run[metric.run_id].append(metric)
    return by_run


def hits_within(
    session: Session, run_ids: Collection[str], tolerance: float
) -> dict[tuple[str, ...], tuple[int, int]]:
    """Returns (items within the tolerance, all items) by run, diagnostic, split and labels."""
    groups = Item.run_id, Item.diagnostic, Item.split, Item.labels_key
    counts = func.count().filter(Item.error <= tolerance), func.count()
    query = select(*groups, *counts).where(Item.run_id.in_(run_ids)).group_by(*groups)
    return {tuple(key): (hits, n) for *key, hits, n in session.execute(query)}


def items(
    session: Session, run_id: str, where: Mapping[str, str | None], after: int, limit: int
) -> Sequence[Item]:
    """Returns a page of a run's items, starting after the item number `after`.

    `where` maps column names to required values, and a value of None matches anything.
    """
    filters = {name: value for name, value in where.items() if value is not None}
    query = select(Item).filter_by(run_id=run_id, **filters).where(Item.number > after)
    return session.scalars(query.order_by(Item.number).limit(limit)).all()


def numbered_items(session: Session, run_id: str, numbers: Collection[int]) -> dict[int, Item]:
    rows = session.scalars(select(Item).where(Item.run_id == run_id, Item.number.in_(numbers)))
    return {item.number: item for item in rows}


def worst_item(
    session: Session, run_id: str, diagnostic: str, split: str | None, stem: str
) -> Item | None:
    """Returns the lowest-scoring failed item whose id begins with `stem`.

    Ties go to the shortest prompt.
    """
    query = select(Item).filter_by(run_id=run_id, diagnostic=diagnostic, labels_key="")
    query = query.where(Item.verdict != CORRECT, Item.id.startswith(stem))
    query = query.where(Item.split == split) if split else query
    return session.scalar(
        query.order_by(Item.score, func.length(Item.prompt), Item.number).limit(1)
    )


def usable_runs(
    session: Session, statuses: Collection[str], world: str = "", limit: int = 200
) -> dict[str, str]:
    """Maps ids to titles for the newest runs that another run could build on.

    `world`, if given, is the title of a kind of world.
    """
    query = select(Run.id, Run.model_label, Run.method_label)
    query = query.where(
        Run.status.in_(statuses),
        ~Run.archived,
        *([Run.world_label.startswith(world)] if world else []),
    )
    rows = session.execute(query.order_by(Run.number.desc()).limit(limit))
    return {
        run_id: f"{method} · {model.rpartition('/')[2]} · {run_id}"
        for run_id, model, method in rows
    }


def figures(session: Session, run_id: str) -> Sequence[Figure]:
    return session.scalars(select(Figure).filter_by(run_id=run_id).order_by(Figure.name)).all()


def named_figures(session: Session, wanted: Collection[tuple[str, str]]) -> Sequence[Figure]:
    """Returns the figures that the (run id, figure name) pairs identify."""
    return session.scalars(
        select(Figure).where(tuple_(Figure.run_id, Figure.name).in_(wanted))
    ).all()


def log_lines(session: Session, run_id: str, limit: int = 500) -> list[LogLine]:
    newest = select(LogLine).filter_by(run_id=run_id).order_by(LogLine.number.desc()).limit(limit)
    return list(session.scalars(newest))[::-1]


def recent_changes(session: Session) -> set[tuple[str, str | None, float]]:
    """Returns (run id, study id, time of change) for each run that changed recently."""
    since = (session.scalar(select(Now())) or 0) - _RECENT_SECONDS
    query = select(Run.id, Run.study_id, Run.updated_at).where(Run.updated_at > since)
    return {(run_id, study_id, at) for run_id, study_id, at in session.execute(query)}


def unit_results(session: Session, run_ids: Collection[str], diagnostic: str) -> Iterable[Any]:
    """Yields (run id, units) for each unit result. They are large, so they are streamed."""
    query = select(UnitResult.run_id, UnitResult.units).where(UnitResult.run_id.in_(run_ids))
    return session.execute(query.filter_by(diagnostic=diagnostic).execution_options(yield_per=50))
