"""Adds a run that was carried out elsewhere, such as in a notebook, to the lab."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.results import UnitResult
from store import uploads
from store.archives.backup_format import is_checkpoint
from store.database import Database, lock_user_changes
from store.files import RunFiles
from store.runs import launching, lifecycle, planning, recording
from store.tables import SUCCEEDED, Run, Study

_DESCRIPTION = "Saved from Python."


class Transcript(MemoryWorkspace):
    """A workspace that keeps a run's results in memory, so that they can be saved later."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.unit_results: list[tuple[str, UnitResult]] = []
        self.stages: dict[str, tuple[int, int]] = {}
        """The units of work as (done, total), for each stage."""
        self.started_at = self.finished_at = time.time()

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        self.stages = dict(stages)

    def advance(self, stage: str, done: int) -> None:
        self.stages[stage] = done, self.stages[stage][1]

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        super().record(diagnostic, unit_result)
        self.unit_results.append((diagnostic, unit_result))
        self.advance(diagnostic, len(self.units[diagnostic]))

    def totals(self) -> tuple[int, int]:
        stages = self.stages.values()
        return sum(done for done, _ in stages), sum(total for _, total in stages)


def save(database: Database, name: str, lineage: Lineage, transcript: Transcript) -> str:
    """Stores the lineage's last run, completely or not at all, and returns its id.

    Runs that are saved under one name make one study.
    """
    run = launching.new_run_row(lineage, None, None)
    run.status, run.attempt, run.provenance = SUCCEEDED, 1, run.provenance | transcript.facts
    run.model_size = run.provenance.get("parameters")
    run.done, run.total = transcript.totals()
    run.started_at, run.finished_at = transcript.started_at, transcript.finished_at
    run.created_at, run.files = transcript.started_at, {}
    for upload_id in uploads.named_in(run.spec):
        uploads.save(database.settings, transcript.upload(upload_id))
    files = RunFiles(database.settings, run.id, {})
    try:
        for kept, source in transcript.folders.items():
            if not is_checkpoint(kept):
                with files.new_folder(kept, run.attempt) as folder:
                    shutil.copytree(source, folder, dirs_exist_ok=True)
                run.files[kept] = folder.name
        with database.write() as session:
            lock_user_changes(session)
            if run.parent_id:
                status = session.scalar(select(Run.status).filter_by(id=run.parent_id))
                planning.check_parent(run.parent_id, status)
            run.study_id = _study_named(session, name)
            session.add(run)
            session.flush()
            _add_results(database, session, run.id, transcript)
    except BaseException:
        files.storage.remove(files.root)
        raise
    return run.id


def adopt(database: Database, name: str, run_id: str) -> None:
    """Puts a stored run in the study of this name, unless it already belongs to one."""
    with database.write() as session:
        run = lifecycle.run_to_change(session, run_id)
        run.study_id = run.study_id or _study_named(session, name)


def _study_named(session: Session, name: str) -> str:
    study = session.scalar(
        select(Study).filter_by(name=name, description=_DESCRIPTION, imported=False)
    )
    if study is None:
        session.add(study := Study(name=name, description=_DESCRIPTION))
        session.flush()
    return study.id


def _add_results(database: Database, session: Session, run_id: str, transcript: Transcript) -> None:
    for line in (*transcript.lines, _DESCRIPTION):
        lifecycle.log(session, run_id, line)
    for diagnostic, unit_result in transcript.unit_results:
        recording.add_unit_result(database, session, run_id, diagnostic, unit_result)
    for name, figure in transcript.figures.items():
        recording.set_figure(session, run_id, name, figure)
    for diagnostic, report in transcript.reports.items():
        recording.set_report(session, run_id, diagnostic, report)
