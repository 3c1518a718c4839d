"""Decides where the runs of a bundle go, so that the bundles of shards merge into one study."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, delete, insert, or_, select, update
from sqlalchemy.orm import Session

from store.archives.bundle_format import Manifest, Shard
from store.database import Database, lock_user_changes
from store.runs.lifecycle import WrongStatus
from store.runs.rescoring import PROVENANCE_KEY as RESCORED_FROM
from store.tables import SUCCEEDED, Run, Study, new_id


class Destination:
    """The study that one bundle is imported into, and what the import changes in it.

    An ordinary bundle makes a new study. So does a study's first shard, which later ones join.
    """

    def __init__(self, database: Database, manifest: Manifest) -> None:
        self._manifest, self.shard = manifest, manifest.shard
        with database.read() as session:
            self._existing_id, self._held = self._read(session)
        self.study_id = self._existing_id or new_id()
        self.added = 0
        """How many runs are imported, including those that replace others."""
        self.replaced: list[str] = []
        """The ids of the lab's unsuccessful runs that give way to later attempts."""
        self.ignored = 0
        """How many runs are left out because an earlier execution of them has succeeded."""

    def _read(self, session: Session) -> tuple[str | None, dict[int | None, Run]]:
        """Returns the id of the shard's study, if the lab has it, and its runs by position."""
        if not self.shard:
            return None, {}
        study_id = session.scalar(select(Study.id).filter_by(shard_key=self.shard.key))
        query = select(Run).filter_by(study_id=study_id, shard=self.shard.number)
        return study_id, {run.shard_position: run for run in session.scalars(query)}

    def place(self, run: dict[str, Any], index: int) -> str:
        """Returns the id that the bundle's run at this index has in the lab.

        It is the new row's own id, unless the lab has this run already.
        """
        if self.shard:
            run["shard"], run["shard_position"] = self.shard.number, self.shard.positions[index]
            run["study_id"] = self.study_id
        if held := self._held.get(run.get("shard_position")):
            if held.status == SUCCEEDED:
                self.ignored += run["created_at"] != held.created_at
                return held.id
            is_later = (run["finished_at"] or 0) > (held.finished_at or 0)
            if not (is_later or run["status"] == SUCCEEDED or held.parent_id in self.replaced):
                return held.id
            self.replaced.append(held.id)
        self.added += 1
        return str(run["id"])

    def insert(self, session: Session, runs: Sequence[dict[str, Any]]) -> None:
        """Inserts the study if it is new, and the runs that `place` has accepted."""
        if self.shard:
            lock_user_changes(session)
            study_id, held = self._read(session)
            unchanged = {run.id for run in held.values()} == {r.id for r in self._held.values()}
            if study_id != self._existing_id or not unchanged:
                raise WrongStatus("The study changed during the import. Import this shard again.")
            session.execute(delete(Run).where(Run.id.in_(self.replaced)))
            session.expunge_all()  # SQLite may give a deleted row's number to a new one
        if not self._existing_id:
            facts = self._manifest.model_dump(include={"name", "description"})
            presentation = self._manifest.presentation
            facts["presentation"] = presentation and presentation.stored()
            key = self.shard.key if self.shard else None
            session.add(Study(id=self.study_id, imported=True, shard_key=key, **facts))
            session.flush()
        if runs:
            session.execute(insert(Run).execution_options(render_nulls=True), runs)
        if self._existing_id and runs:
            _restore_order(session, self.study_id)


def _restore_order(session: Session, study_id: str) -> None:
    """Swaps the numbers of a study's runs, so that they are in the order of the study's file.

    Runs that were made from them in this lab take part, because they must stay after them.
    """
    columns = select(Run.id, Run.number, Run.shard_position)
    rows = {row.id: row for row in session.execute(columns.filter_by(study_id=study_id))}
    latest = list(rows)
    while latest:
        source = Run.provenance[RESCORED_FROM].as_string()
        derived = session.execute(columns.where(or_(Run.parent_id.in_(latest), source.in_(latest))))
        further = {row.id: row for row in derived if row.id not in rows}
        rows, latest = rows | further, list(further)
    ordered = sorted(
        rows.values(), key=lambda row: (row.shard_position is None, row.shard_position, row.number)
    )
    numbers = sorted(row.number for row in ordered)
    moves = [(row.id, new) for row, new in zip(ordered, numbers, strict=True) if new != row.number]
    statement = update(Run).where(Run.id == bindparam("run")).values(number=bindparam("to"))
    for sign in (-1, 1) if moves else ():  # no two rows may share a number, even for a moment
        values = [{"run": run_id, "to": sign * number} for run_id, number in moves]
        session.connection().execute(statement, values)


def outstanding(session: Session, study_id: str, shard: Shard) -> tuple[list[int], list[int]]:
    """Returns the numbers of a study's missing shards, and of those with unsuccessful runs."""
    query = select(Run.shard, Run.status).filter_by(study_id=study_id).distinct()
    rows = [(number, status) for number, status in session.execute(query) if number]
    missing = set(range(1, shard.filled + 1)) - {number for number, _ in rows}
    return sorted(missing), sorted({number for number, status in rows if status != SUCCEEDED})
