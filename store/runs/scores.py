"""Copies each run's score to its row, so that a list can be sorted by it through an index.

A run's score is the first metric of its first diagnostic. Whatever writes metrics calls `refresh`.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select, update

from simulators.kinds import digest
from store.scorers import stored_version
from store.tables import UNSCORED, Metric, Run

IS_SCORE = and_(
    Metric.run_id == Run.id,
    Metric.number == 0,
    Run.diagnostics.startswith(" " + Metric.diagnostic + " "),
)

# Neither changes the items of the split that a score belongs to.
_IGNORED_SETTINGS = ("splits", "recheck")
_LABEL_LENGTH = 40


def refresh(connection: Connection, *conditions: ColumnElement[bool]) -> None:
    """Updates the runs that meet the conditions."""
    query = select(
        Run.number, Run.world_key, Run.world_label, Run.spec, Run.provenance, Run.score,
        Run.score_group, Metric.diagnostic, Metric.name, Metric.split, Metric.labels_key,
        Metric.n, Metric.value,
    )  # fmt: skip
    changes = [
        {"run": row.number, "score": row.value, "score_group": group}
        for row in connection.execute(query.outerjoin(Metric, IS_SCORE).where(*conditions))
        if (row.value, group := _group(row)) != (row.score, row.score_group)
    ]
    if changes:
        statement = update(Run).where(Run.number == bindparam("run"))
        connection.execute(statement.values(updated_at=Run.updated_at), changes)


def _group(row: Any) -> str:
    """Returns a key that is equal for scores of one metric on the same items by the same scorer."""
    if row.value is None:
        return UNSCORED
    first = row.spec["diagnostics"][0]
    settings = {name: value for name, value in first.items() if name not in _IGNORED_SETTINGS}
    scorer = stored_version(row.provenance, row.diagnostic)
    test = digest(row.world_key, settings, scorer, row.name, row.split, row.labels_key, row.n)
    # The digit sorts before UNSCORED in every collation, and the label keeps a world together.
    return f"0 {row.world_label[:_LABEL_LENGTH]} {test}"
