"""Renews the example results from the lab in WORLDLAB_HOME.

It first executes the studies that the lab lacks, which takes over an hour on a CPU for all of them.
It can be interrupted and started again.
"""

import argparse
import io
import json
import zipfile
from collections import defaultdict
from pathlib import Path

import typer
from sqlalchemy import select

from app import foreground
from app.commands.context import opened_lab
from app.examples import FOLDER, STUDIES
from evaluation.specs import StudySpec
from evaluation.studies import bundled
from simulators.kinds import UserError
from store.archives import bundles
from store.archives.bundle_format import MANIFEST
from store.database import Database
from store.runs import launching, planning, study_actions
from store.tables import SUCCEEDED, Run


def renew(database: Database, spec: StudySpec, items: int, path: Path) -> None:
    """Replaces the bundle at `path`. After an interruption, a second call goes on from there."""
    study_id = _study_with_runs_of(database, spec)
    study_id = study_id or str(launching.launch(database, spec)[0].study_id)
    if _unfinished(database, study_id):
        study_actions.retry(database, study_id)
        foreground.execute(database, _unfinished(database, study_id), lambda: None, quiet=False)
    for run in _unfinished(database, study_id)[:1]:
        raise UserError(f"Run {run.id} has the status {run.status}. {run.error or ''}".strip())
    exported = io.BytesIO()
    bundles.write(database, study_id, exported, weights=False, items=items, every_example=True)
    path.write_bytes(_presented_as(spec, exported))


def _study_with_runs_of(database: Database, spec: StudySpec) -> str | None:
    """Returns the id of the lab's newest own study that has exactly the spec's runs."""
    lineages = (lineage for _, lineage in planning.checked(spec, {}))
    wanted = {(lineage.configuration_key(), lineage.seeds()) for lineage in lineages}
    query = select(Run.study_id, Run.configuration_key, Run.seeds).order_by(Run.number.desc())
    by_study = defaultdict(set)
    with database.read() as session:
        for study_id, key, seeds in session.execute(
            query.filter_by(imported=False, archived=False)
        ):
            by_study[study_id].add((key, seeds))
    return next((study for study, runs in by_study.items() if study and runs == wanted), None)


def _unfinished(database: Database, study_id: str) -> list[Run]:
    query = select(Run).filter_by(study_id=study_id, archived=False).order_by(Run.number)
    with database.read() as session:
        return list(session.scalars(query.where(Run.status != SUCCEEDED)))


def _presented_as(spec: StudySpec, bundle: io.BytesIO) -> bytes:
    """Returns the bundle with the spec's texts and views, which may be newer than its runs."""
    facts = {"name": spec.name, "description": spec.description, "presentation": spec.stored()}
    with (
        zipfile.ZipFile(bundle) as source,
        zipfile.ZipFile(copy := io.BytesIO(), "w") as target,
    ):
        contents = {name: source.read(name) for name in source.namelist()}
        contents[MANIFEST] = json.dumps(json.loads(contents[MANIFEST]) | facts).encode()
        for name, content in contents.items():  # without a date, equal results give equal files
            target.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return copy.getvalue()


def _main() -> None:
    parser = argparse.ArgumentParser("make examples", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Of {', '.join(STUDIES)}.")
    names = parser.parse_args().names or list(STUDIES)
    if unknown := [name for name in names if name not in STUDIES]:
        parser.error(f"NAME: {unknown[0]} is not one of {', '.join(STUDIES)}")
    try:
        with opened_lab() as database:
            for name in names:
                print(name, end=": ", flush=True)
                renew(database, bundled()[name], STUDIES[name], path := FOLDER / f"{name}.zip")
                print(f"{path.stat().st_size / 1000:,.0f} KB")
    except typer.Exit as stop:
        raise SystemExit(stop.exit_code) from None


if __name__ == "__main__":
    _main()
