"""Exports one study as a bundle, and imports such a bundle into another lab."""

import json
import marshal
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from sqlalchemy import insert, select
from sqlalchemy.orm import Session, undefer

from evaluation.protocols import StorageFailure
from evaluation.specs import MAX_CHAIN, Lineage, RunSpec
from evaluation.stored_specs import StandIn, imported_spec, stored_spec
from simulators.kinds import UserError
from store import uploads
from store.archives import bundle_format as shapes
from store.archives.backup_format import DAMAGE, is_checkpoint
from store.archives.bundle_format import FORMAT, MANIFEST, RECORD, RECORDS, Manifest, RunRecord
from store.archives.shards import Destination
from store.database import Database
from store.files import RunFiles
from store.runs import launching, planning, scores
from store.runs.lifecycle import WrongStatus
from store.runs.recording import labels_key
from store.storage import Storage
from store.tables import ACTIVE, Figure, Item, LogLine, Metric, Run, Study, UnitResult

MAX_RECORD_BYTES, MAX_RECORDS_BYTES, MAX_BYTES = 64 * 2**20, 2**30, 20 * 2**30
MAX_RUNS, MAX_FILES = 5000, 50_000

# Real results never compress by this ratio, but a zip bomb does.
_MAX_COMPRESSION = 200
_MAX_EXCESS_BYTES = 16 * 2**20
"""How far a bundle's files may exceed that ratio in total, as small files sometimes do."""
_ROWS_AT_ONCE = 1000
_TABLES: dict[Any, Any] = {
    shapes.MetricRecord: Metric,
    shapes.FigureRecord: Figure,
    shapes.LogRecord: LogLine,
    shapes.UnitResultRecord: UnitResult,
    shapes.ItemRecord: Item,
}


def write(
    database: Database,
    study_id: str,
    file: IO[bytes],
    *,
    weights: bool = True,
    items: int | None = None,
    shard: shapes.Shard | None = None,
) -> None:
    """Writes a study to `file` as a bundle, together with the runs that the study builds on.

    If `items` is given, the bundle is trimmed to that many items for each diagnostic and split, and
    keeps only the unit results that are needed to compare seeds.
    """
    with database.read() as session:
        if not (study := session.get(Study, study_id)):
            raise WrongStatus("This study has been deleted.")
        members = session.scalars(select(Run).filter_by(study_id=study_id)).all()
        earlier = [a for run in members for a in launching.ancestry(session, run.parent_id)]
        runs = sorted({*members, *earlier}, key=lambda run: run.number)
    if active := sum(run.status in ACTIVE for run in runs):
        raise WrongStatus(f"{active} of the study's runs have not ended. Wait, or cancel them.")
    # Runs are read one at a time, so a deletion or a retry meanwhile could leave one incomplete.
    try:
        _write_archive(database, study, runs, file, shard, weights=weights, items=items)
    except UserError:
        _refuse_if_changed(database, runs)
        raise
    _refuse_if_changed(database, runs)


def _refuse_if_changed(database: Database, runs: Sequence[Run]) -> None:
    query = select(Run.id, Run.status, Run.attempt).where(Run.id.in_([run.id for run in runs]))
    with database.read() as session:
        present = set(map(tuple, session.execute(query)))
    for run in runs:
        if (run.id, run.status, run.attempt) not in present:
            raise WrongStatus(
                f"Run {run.id} was deleted or retried during the export. Export the study again."
            )


def _write_archive(
    database: Database,
    study: Study,
    runs: Sequence[Run],
    file: IO[bytes],
    shard: shapes.Shard | None,
    *,
    weights: bool,
    items: int | None,
) -> None:
    key_by_path: dict[str, str] = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        count = 0
        with archive.open(RECORDS, "w", force_zip64=True) as lines:
            for run in runs:
                record = RunRecord.model_validate(run)
                record.member = run.study_id == study.id
                files = RunFiles(database.settings, run.id, run.files)
                for name in (n for n in run.files if weights and not is_checkpoint(n)):
                    keys = {key.rpartition("/")[2]: key for key in files.keys(name)}
                    if not keys:
                        raise UserError(
                            f"The lab's storage has lost the {name} of run {run.id}. "
                            "Export the study without weights."
                        )
                    record.kept[name] = list(keys)
                    key_by_path |= {
                        f"runs/{run.id}/{name}/{file_name}": key for file_name, key in keys.items()
                    }
                with database.read() as session:
                    results = list(_results(session, run, items))
                for entry in (record, *results):
                    lines.write(entry.model_dump_json().encode() + b"\n")
                    count += 1
        upload_ids = sorted({u for run in runs for u in uploads.named_in(run.spec)})
        key_by_path |= {key: key for key in (f"{uploads.FOLDER}/{name}" for name in upload_ids)}
        storage = Storage(database.settings)
        for path, key in key_by_path.items():
            try:
                with archive.open(path, "w", force_zip64=True) as copy:
                    storage.copy(key, copy)
            except FileNotFoundError:
                raise UserError(f"The lab's storage has lost {key}.") from None
        facts = {"name": study.name, "description": study.description, "records": count}
        facts |= {"presentation": study.presentation} if study.presentation else {}
        facts |= {"shard": shard.model_dump()} if shard else {}
        archive.writestr(MANIFEST, json.dumps({"format": FORMAT, "uploads": upload_ids} | facts))


def _results(session: Session, run: Run, items: int | None) -> Iterator[shapes.Result]:
    diagnostics = stored_spec(run).diagnostics
    compared = [d.kind for d in diagnostics if d.compared_keys or isinstance(d, StandIn)]
    seen = Counter[tuple[str, str]]()
    for shape, table in _TABLES.items():
        query = select(table).filter_by(run_id=run.id).order_by(*table.__table__.primary_key)
        if items is not None and table is UnitResult:
            query = query.where(UnitResult.diagnostic.in_(compared))
        for row in session.scalars(query.options(undefer("*"))):
            if items is not None and table is Item:
                seen[row.diagnostic, row.split] += 1
                if seen[row.diagnostic, row.split] > items:
                    continue
            record = shape.model_validate(row)
            if items is not None and table is Metric:  # `errors` has a value for every item
                record = record.model_copy(update={"errors": None})
            yield record


def read(database: Database, file: IO[bytes], user: str | None = None) -> str:
    """Imports a bundle, completely or not at all, and returns the id of its study."""
    return add(database, file, user).study_id


def add(database: Database, file: IO[bytes], user: str | None = None) -> Destination:
    """Imports a bundle as a new study, or a shard's bundle into the study of the other shards."""
    storage, runs = Storage(database.settings), dict[str, Run]()
    try:
        with _opened(file) as archive, tempfile.TemporaryFile() as parsed:
            manifest = _manifest(archive)
            destination = Destination(database, manifest)
            # Everything is checked first, so that the database is locked only for the writing.
            runs, paths = _new_runs(archive, manifest, destination, user)
            contents = (archive.read(f"{uploads.FOLDER}/{name}") for name in manifest.uploads)
            if list(map(uploads.id_of, contents)) != manifest.uploads:
                raise ValueError("an upload is not what its id says")
            for path, key in paths.items():
                with archive.open(path) as source:
                    storage.write(key, source)
            batches = [
                (table, parsed.write(marshal.dumps(rows))) for table, rows in _rows(archive, runs)
            ]
            parsed.seek(0)
            with database.write() as session:
                destination.insert(session, list(runs.values()))
                for table, size in batches:
                    session.execute(insert(table.__table__), marshal.loads(parsed.read(size)))
                scores.refresh(session.connection(), Run.id.in_([run.id for run in runs.values()]))
                for name in manifest.uploads:
                    uploads.save(database.settings, archive.read(f"{uploads.FOLDER}/{name}"))
    except BaseException:
        for run in runs.values():
            if run.files:
                storage.remove(f"runs/{run.id}")
        raise
    for run_id in destination.replaced:
        with suppress(StorageFailure):
            storage.remove(f"runs/{run_id}")
    return destination


def manifest_of(file: IO[bytes]) -> Manifest:
    with _opened(file) as archive:
        return _manifest(archive)


def outline(file: IO[bytes]) -> tuple[Manifest, list[RunRecord]]:
    """Checks a bundle's size and checksums, and returns its manifest and its runs."""
    with _opened(file) as archive:
        return _manifest(archive), [r for r in _records(archive) if isinstance(r, RunRecord)]


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except DAMAGE as error:
        raise UserError(
            "file: it is damaged, or is not a study's bundle. Nothing was imported"
        ) from error


def _size_limit(path: str) -> int:
    usual = uploads.MAX_UPLOAD_BYTES if path.startswith(uploads.FOLDER) else MAX_BYTES
    return {MANIFEST: 2**22, RECORDS: MAX_RECORDS_BYTES}.get(path, usual)


def _manifest(archive: zipfile.ZipFile) -> Manifest:
    entries = archive.infolist()
    excess = sum(max(0, e.file_size - _MAX_COMPRESSION * e.compress_size) for e in entries)
    if (
        len(entries) > MAX_FILES
        or sum(entry.file_size for entry in entries) > MAX_BYTES
        or excess > _MAX_EXCESS_BYTES
        or any(entry.file_size > _size_limit(entry.filename) for entry in entries)
    ):
        raise UserError(
            f"file: a bundle may unpack to {MAX_FILES:,} files, {MAX_BYTES >> 30} GB and "
            f"{_MAX_COMPRESSION} times its size, with {MAX_RECORDS_BYTES >> 30} GB of results"
        )
    for name in (entry.filename.replace("\\", "/") for entry in entries):
        if name.startswith("/") or ".." in name.split("/") or ":" in name:
            raise UserError(f"file: the path {name!r:.100} leaves the bundle. Nothing was imported")
    values = json.loads(archive.read(MANIFEST))
    if (
        isinstance(values, dict)
        and isinstance(values.get("format"), int)
        and values["format"] > FORMAT
    ):
        raise UserError("file: a newer Worldlab made this bundle. Upgrade to import it")
    if archive.testzip():
        raise ValueError("a checksum is wrong")
    return Manifest.model_validate(values)


def _records(archive: zipfile.ZipFile) -> Iterator[RunRecord | shapes.Result]:
    with archive.open(RECORDS) as lines:
        yield from map(RECORD.validate_json, iter(partial(lines.readline, MAX_RECORD_BYTES), b""))


def _new_runs(
    archive: zipfile.ZipFile, manifest: Manifest, destination: Destination, user: str | None
) -> tuple[dict[str, Run], dict[str, str]]:
    """Returns the new rows by their ids in the bundle, and storage keys by their paths in it."""
    runs, paths, count = dict[str, Run](), dict[str, str](), 0
    chains: dict[str, list[RunSpec]] = {}
    lab_ids: dict[str, str] = {}
    for record in _records(archive):
        count += 1
        if not isinstance(record, RunRecord):
            continue
        spec, earlier = imported_spec(record), list[RunSpec]()
        if parent_id := spec.model.parent_id():
            earlier, spec = chains[parent_id], planning.with_parent(spec, lab_ids[parent_id])
        if record.id in chains or len(chains) == MAX_RUNS or len(earlier) == MAX_CHAIN:
            raise ValueError("a run is repeated, or there are too many")
        chains[record.id] = [*earlier, spec]
        study_id = destination.study_id if record.member else None
        run = launching.new_run_row(Lineage(chains[record.id]), study_id, record.label)
        for name, value in record.model_dump(
            exclude={"record", "id", "spec", "kept", "member"}
        ).items():
            setattr(run, name, value)
        run.imported, run.launched_by, run.files = True, user, {name: name for name in record.kept}
        lab_ids[record.id] = destination.place(run, len(lab_ids))
        if lab_ids[record.id] != run.id:
            continue
        runs[record.id] = run
        for path in (f"{folder}/{name}" for folder, names in record.kept.items() for name in names):
            paths[archive.getinfo(f"runs/{record.id}/{path}").filename] = f"runs/{run.id}/{path}"
    expected = len(manifest.shard.positions) if manifest.shard else len(chains)
    if not chains or count != manifest.records or len(chains) != expected:
        raise ValueError("records are missing")
    return runs, paths


def _rows(
    archive: zipfile.ZipFile, runs: dict[str, Run]
) -> Iterator[tuple[Any, list[dict[str, Any]]]]:
    """Yields (table, rows) in batches, because all the results may not fit in memory."""
    waiting: dict[Any, list[dict[str, Any]]] = defaultdict(list)
    run_id: str | None = ""
    items = 0
    for record in _records(archive):
        if isinstance(record, RunRecord):
            run_id, items = runs[record.id].id if record.id in runs else None, 0
            continue
        if run_id is None:  # the lab already has this run
            continue
        table, row = _TABLES[type(record)], record.model_dump(exclude={"record"})
        row["run_id"] = run_id
        if table is Item:
            row["number"] = items = items + 1
        if "labels" in row:
            row["labels_key"] = labels_key(row["labels"])
        waiting[table].append(row)
        if len(waiting[table]) == (_ROWS_AT_ONCE if table in (Item, Metric, LogLine) else 10):
            yield table, waiting.pop(table)
    yield from waiting.items()
