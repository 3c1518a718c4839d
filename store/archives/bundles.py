"""Exports one study as a bundle, and imports such a bundle into another lab."""

import io
import json
import marshal
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, cast

from sqlalchemy import insert, select
from sqlalchemy.orm import Session, undefer

from evaluation.lineage import MAX_CHAIN, Lineage
from evaluation.protocols import StorageFailure
from evaluation.specs import RunSpec
from evaluation.stored_specs import StandIn, imported_spec, stored_spec
from simulators.kinds import UserError
from store import uploads
from store.archives import bundle_format as shapes
from store.archives.backup_format import DAMAGE, is_checkpoint
from store.archives.bundle_format import FORMAT, MANIFEST, RECORD, RECORDS, Manifest, RunRecord
from store.archives.shards import Destination
from store.archives.trimming import LEFT_OUT, Choice, choose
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
    every_example: bool = False,
    shard: shapes.Shard | None = None,
) -> None:
    """Writes a study to `file` as a bundle, together with the runs that the study builds on.

    If `items` is given, the bundle is trimmed to that many items for each diagnostic and split, and
    keeps only the unit results that are needed to compare seeds. With `every_example` it keeps more
    items where that many cannot hold a right and a wrong one for every figure.
    """
    with database.read() as session:
        if not (study := session.get(Study, study_id)):
            raise WrongStatus("This study has been deleted.")
        members = session.scalars(select(Run).filter_by(study_id=study_id)).all()
        earlier = [a for run in members for a in launching.ancestry(session, run.parent_id)]
        runs = sorted({*members, *earlier}, key=lambda run: run.number)
    if active := sum(run.status in ACTIVE for run in runs):
        raise WrongStatus(f"{active} of the study's runs have not ended. Wait, or cancel them.")
    trim = None if items is None else partial(choose, count=items, every_example=every_example)
    # Runs are read one at a time, so a deletion or a retry meanwhile could leave one incomplete.
    try:
        _write_archive(database, study, runs, file, shard, weights=weights, trim=trim)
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
    trim: Callable[[Session, Run], Choice] | None,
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
                    kept = trim(session, run) if trim else None
                    results = list(_results(session, run, kept))
                if kept and kept.left_out:
                    record.provenance = record.provenance | {LEFT_OUT: kept.left_out}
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


def _results(session: Session, run: Run, kept: Choice | None) -> Iterator[shapes.Result]:
    diagnostics = stored_spec(run).diagnostics
    compared = [d.kind for d in diagnostics if d.compared_keys or isinstance(d, StandIn)]
    for shape, table in _TABLES.items():
        query = select(table).filter_by(run_id=run.id).order_by(*table.__table__.primary_key)
        if kept and table is UnitResult:
            query = query.where(UnitResult.diagnostic.in_(compared))
        for row in session.scalars(query.options(undefer("*"))):
            if kept and table is Item and row.number not in kept.added_data:
                continue
            record = shape.model_validate(row)
            if kept and table is Item:
                record.data = record.data | kept.added_data[row.number]
            # `errors` has a value for every item. Paired tests need only those of whole splits.
            if kept and table is Metric and set(row.labels) - {"control"}:
                record.errors = None
            yield record


def read(database: Database, file: IO[bytes], user: str | None = None) -> str:
    """Imports a bundle, completely or not at all, and returns the id of its study."""
    return add(database, file, user).study_id


def add(database: Database, file: IO[bytes], user: str | None = None) -> Destination:
    """Imports a bundle as a new study, or a shard's bundle into the study of the other shards."""
    storage, runs = Storage(database.settings), list[dict[str, Any]]()
    try:
        with _opened(file) as archive, tempfile.TemporaryFile() as parsed:
            manifest = _manifest(archive)
            destination = Destination(database, manifest)
            # Everything is checked first, so that the database is locked only for the writing.
            contents = _Contents(archive, destination, user)
            batches = [
                (table, parsed.write(marshal.dumps(rows)))
                for table, rows in contents.batches(manifest)
            ]
            uploaded = (archive.read(f"{uploads.FOLDER}/{name}") for name in manifest.uploads)
            if list(map(uploads.id_of, uploaded)) != manifest.uploads:
                raise ValueError("an upload is not what its id says")
            runs = contents.runs
            for path, key in contents.paths.items():
                with archive.open(path) as source:
                    storage.write(key, source)
            parsed.seek(0)
            with database.write() as session:
                destination.insert(session, runs)
                for table, size in batches:
                    session.execute(insert(table.__table__), marshal.loads(parsed.read(size)))
                scores.refresh(session.connection(), Run.id.in_([run["id"] for run in runs]))
                for name in manifest.uploads:
                    uploads.save(database.settings, archive.read(f"{uploads.FOLDER}/{name}"))
    except BaseException:
        for run in runs:
            if run["files"]:
                storage.remove(f"runs/{run['id']}")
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
    with archive.open(RECORDS) as raw, io.BufferedReader(cast(io.RawIOBase, raw), 2**16) as lines:
        yield from map(RECORD.validate_json, iter(partial(lines.readline, MAX_RECORD_BYTES), b""))


class _Contents:
    """The new runs of a bundle and their files. They are known once `batches` is exhausted."""

    def __init__(
        self, archive: zipfile.ZipFile, destination: Destination, user: str | None
    ) -> None:
        self._archive, self._destination, self._user = archive, destination, user
        self._chains: dict[str, list[RunSpec]] = {}
        self._lab_ids: dict[str, str] = {}
        self._labels: dict[str, dict[str, Any]] = {}
        self.runs: list[dict[str, Any]] = []
        """The column values of each new run."""
        self.paths: dict[str, str] = {}
        """The storage key of each of the runs' files, by its path in the bundle."""

    def batches(self, manifest: Manifest) -> Iterator[tuple[Any, list[dict[str, Any]]]]:
        """Yields (table, rows) in batches, because all the results may not fit in memory."""
        waiting: dict[Any, list[dict[str, Any]]] = defaultdict(list)
        run_id: str | None = ""
        count = items = 0
        for record in _records(self._archive):
            count += 1
            if isinstance(record, RunRecord):
                run_id, items = self._add_run(record), 0
                continue
            if run_id is None:
                continue
            table = _TABLES[type(record)]
            row: dict[str, Any] = vars(record) | {"run_id": run_id}
            del row["record"]
            if table is Item:
                row["number"] = items = items + 1
            if table is Figure:
                row["data"] = dict(row["data"])
            if "labels" in row:
                row["labels_key"] = labels_key(row["labels"])
            waiting[table].append(row)
            if len(waiting[table]) == (_ROWS_AT_ONCE if table in (Item, Metric, LogLine) else 10):
                yield table, waiting.pop(table)
        expected = len(manifest.shard.positions) if manifest.shard else len(self._chains)
        if not self._chains or count != manifest.records or len(self._chains) != expected:
            raise ValueError("records are missing")
        yield from waiting.items()

    def _add_run(self, record: RunRecord) -> str | None:
        """Returns the id of the run's new row, or None if the lab already has this run."""
        chains, lab_ids = self._chains, self._lab_ids
        spec, earlier = imported_spec(record), list[RunSpec]()
        if parent_id := spec.model.parent_id():
            earlier, spec = chains[parent_id], planning.with_parent(spec, lab_ids[parent_id])
        if record.id in chains or len(chains) == MAX_RUNS or len(earlier) == MAX_CHAIN:
            raise ValueError("a run is repeated, or there are too many")
        chains[record.id] = [*earlier, spec]
        study_id = self._destination.study_id if record.member else None
        run = planning.row(Lineage(chains[record.id]), study_id, record.label, self._labels)
        run |= record.model_dump(exclude={"record", "id", "spec", "kept", "member"})
        files = {name: name for name in record.kept}
        run |= {"imported": True, "launched_by": self._user, "files": files}
        lab_ids[record.id] = self._destination.place(run, len(lab_ids))
        if lab_ids[record.id] != run["id"]:
            return None
        self.runs.append(run)
        for path in (f"{folder}/{name}" for folder, names in record.kept.items() for name in names):
            entry = self._archive.getinfo(f"runs/{record.id}/{path}")
            self.paths[entry.filename] = f"runs/{run['id']}/{path}"
        return lab_ids[record.id]
