"""Saves a whole lab to one zip file while the lab is running, and restores it.

A stored folder never changes, and is removed only after its run's row has stopped naming it. A copy
of a folder is therefore complete if the row still names the folder after the copying.
"""

import json
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, MetaData, Table, func, select, text, update

from simulators.kinds import UserError
from store import migrating, uploads
from store.archives.backup_format import (
    DAMAGE,
    FORMAT,
    MANIFEST,
    is_checkpoint,
    summary,
    table_path,
    verify,
)
from store.database import Database
from store.faults import file_failure
from store.storage import Storage, sync
from store.tables import QUEUED, RUNNING, Run, Study, Token

logger = logging.getLogger(__name__)

_SKIPPED_TABLES = {"alembic_version", "workers", "predictions"}
_ROWS_AT_ONCE = 2000
_MAX_SNAPSHOTS = 10
# Training may replace its checkpoints faster than they can be copied, so they get fewer tries.
_SNAPSHOTS_FOR_CHECKPOINTS = 3


class _Folder(NamedTuple):
    run_id: str
    name: str
    path: str
    """The folder's path inside the run's folder."""


def _tables(connection: Connection) -> list[Table]:
    """Returns the tables to back up, each before the tables that refer to it.

    They are reflected from the database, because its schema may be an older release's.
    """
    schema = MetaData()
    schema.reflect(connection)
    return [table for table in schema.sorted_tables if table.name not in _SKIPPED_TABLES]


def back_up(database: Database, path: Path, *, allow_missing: bool = False) -> int:
    """Saves the lab as of one moment, verifies the file, and returns the number of runs.

    It fails, and leaves no file, if the storage has lost something and `allow_missing` is off.
    """
    if os.path.lexists(path):
        raise UserError(f"{path}: File exists")
    try:
        # Only its owner may read it, as it holds share links. It gets its name once it is verified,
        # so that a process which is killed leaves nothing that passes for a backup.
        descriptor, name = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    except OSError as error:
        raise file_failure(path, error) from None
    file, partial = os.fdopen(descriptor, "wb"), Path(name)
    try:
        with file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            _Writer(database, archive).write()
        sync(partial)
        try:
            with zipfile.ZipFile(partial) as archive:
                manifest, missing = verify(archive)
        except DAMAGE as error:
            raise UserError(
                f"{path}: it did not read back as it was written, so no backup was made. "
                "Try another disk."
            ) from error
        if missing and not allow_missing:
            raise UserError(
                f"No backup was made, because the lab's storage lacks {summary(missing)}. Check "
                "WORLDLAB_STORAGE_URL or, if the files are lost, add --allow-missing to save the "
                "rest."
            )
        partial.replace(path)
        with suppress(OSError):  # not every file system can do this for a folder
            sync(path.parent)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise file_failure(path, error) from None
        raise
    _warn_of(missing)
    return int(manifest["rows"]["runs"])


def _warn_of(missing: list[str]) -> None:
    for description in missing:
        logger.warning("The backup lacks %s.", description)


class _Writer:
    def __init__(self, database: Database, archive: zipfile.ZipFile) -> None:
        self._database, self._archive = database, archive
        self._storage = Storage(database.settings)
        self._copied: dict[_Folder, list[str]] = {}
        """The keys of each folder's files. The list is empty if the folder could not be copied."""

    def write(self) -> None:
        # Most of the copying is done ahead. Each snapshot then has few folders left to copy, so
        # it is open only briefly.
        with self._snapshot() as connection:
            ahead = [folder for folder in _folders(connection) if not is_checkpoint(folder.name)]
        for folder in ahead:
            self._copy(folder)
        for attempt in range(_MAX_SNAPSHOTS):
            with self._snapshot() as connection:
                folders = _folders(connection)
                removed = self._copy_new(folders)
                # What was deleted since the snapshot is left out, as a later one would leave it.
                deleted = self._deleted_since(connection) if removed else set()
                replaced = [folder.name for folder in removed if folder.run_id not in deleted]
                needs_checkpoints = attempt + 1 < _SNAPSHOTS_FOR_CHECKPOINTS
                if not any(needs_checkpoints or not is_checkpoint(name) for name in replaced):
                    remaining = [folder for folder in folders if folder.run_id not in deleted]
                    self._finish(connection, remaining, deleted)
                    return
        raise UserError(
            f"No backup was made, because runs replaced their files during each of "
            f"{_MAX_SNAPSHOTS} attempts to copy them. Try again."
        )

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        is_sqlite = self._database.is_sqlite
        options = {} if is_sqlite else {"isolation_level": "REPEATABLE READ"}
        with self._database.engine.connect().execution_options(**options) as connection:
            if not is_sqlite:
                connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            yield connection

    def _copy_new(self, folders: list[_Folder]) -> list[_Folder]:
        """Returns the folders that were deleted or replaced before their copy was complete."""
        removed = []
        new = [folder for folder in folders if folder not in self._copied]
        for folder in sorted(new, key=lambda folder: not is_checkpoint(folder.name)):
            self._copy(folder)
            with self._database.read() as session:
                names = session.scalar(select(Run.files).filter_by(id=folder.run_id)) or {}
            if names.get(folder.name) != folder.path:
                self._copied[folder] = []
                removed.append(folder)
        return removed

    def _deleted_since(self, snapshot: Connection) -> set[str]:
        """Returns the ids of the snapshot's runs and studies that no longer exist."""
        ids = select(Run.id).union_all(select(Study.id))
        with self._database.read() as session:
            return set(snapshot.scalars(ids)) - set(session.scalars(ids))

    def _copy(self, folder: _Folder) -> None:
        root = f"runs/{folder.run_id}/{folder.path}"
        keys = [f"{root}/{name}" for name in self._storage.names(root)]
        self._copied[folder] = keys if all(map(self._copy_file, keys)) else []

    def _copy_file(self, key: str) -> bool:
        """Returns whether the storage had the file."""
        try:
            with self._archive.open(key, "w", force_zip64=True) as copy:
                self._storage.copy(key, copy)
        except FileNotFoundError:
            return False
        return True

    def _finish(self, connection: Connection, folders: list[_Folder], deleted: set[str]) -> None:
        """Writes the snapshot's rows, the uploads and the manifest."""
        left_out = {f for f in folders if is_checkpoint(f.name) and not self._copied[f]}
        for run_id in sorted({folder.run_id for folder in left_out}):
            logger.warning(
                "The checkpoint of run %s could not be copied. If this backup is restored, that "
                "training starts over.",
                run_id,
            )
        rows = {
            table.name: self._write_table(connection, table, left_out, deleted)
            for table in _tables(connection)
        }
        revision = migrating.revision_of(connection)
        connection.rollback()
        # Uploads are never deleted, so those of the snapshot are among today's.
        upload_ids = filter(uploads.is_id, self._storage.names(uploads.FOLDER))
        keys = list(filter(self._copy_file, (f"{uploads.FOLDER}/{name}" for name in upload_ids)))
        keys += [key for folder in folders for key in self._copied[folder]]
        manifest = {"format": FORMAT, "revision": revision, "rows": rows, "files": keys}
        self._archive.writestr(MANIFEST, json.dumps(manifest))

    def _write_table(
        self, connection: Connection, table: Table, left_out: set[_Folder], deleted: set[str]
    ) -> int:
        query, count = select(table).order_by(*table.primary_key), 0
        owners = [key.parent.name for key in table.foreign_keys]
        owners += ["id"] if table.name in (Run.__tablename__, Study.__tablename__) else []
        with self._archive.open(table_path(table.name), "w", force_zip64=True) as lines:
            for row in connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
                values = row._asdict()
                if deleted and any(values[column] in deleted for column in owners):
                    continue
                if table.name == Run.__tablename__:
                    values["files"] = {
                        name: path
                        for name, path in row.files.items()
                        if _Folder(row.id, name, path) not in left_out
                    }
                lines.write(json.dumps(values).encode() + b"\n")
                count += 1
        return count


def _folders(connection: Connection) -> list[_Folder]:
    runs = connection.execute(select(Run.id, Run.files).order_by(Run.number))
    return [_Folder(run_id, name, path) for run_id, names in runs for name, path in names.items()]


def restore(database: Database, path: Path, *, allow_missing: bool = False) -> int:
    """Fills an empty lab, wholly or not at all, and returns the number of runs.

    A backup that lacks files which its runs name is refused, unless `allow_missing` is on.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            manifest, missing = verify(archive)
            if missing and not allow_missing:
                raise UserError(
                    f"{path}: nothing was restored, because this backup lacks {summary(missing)}. "
                    "Use another backup, or add --allow-missing to restore all that this one holds."
                )
            with migrating.schema_lock(database) as connection:
                _restore_rows(database, connection, archive, manifest["revision"], manifest["rows"])
                # Should this fail, no row names the files copied so far, and the next restore
                # replaces them.
                storage = Storage(database.settings)
                for key in manifest["files"]:
                    with archive.open(key) as source:
                        storage.write(key, source)
    except OSError as error:
        raise file_failure(path, error) from None
    except DAMAGE as error:
        raise UserError(f"{path}: it is damaged, or is not a Worldlab backup") from error
    _warn_of(missing)
    return int(manifest["rows"]["runs"])


def _restore_rows(
    database: Database,
    connection: Connection,
    archive: zipfile.ZipFile,
    revision: str,
    counts: dict[str, int],
) -> None:
    if any(connection.scalar(select(func.count()).select_from(t)) for t in (Run, Study, Token)):
        raise UserError("This lab holds runs or tokens. Restore into an empty one.")
    if revision != migrating.revision_of(connection):
        schema = MetaData()
        schema.reflect(connection)
        schema.drop_all(connection)
        migrating.upgrade(connection, revision)
    for table in _tables(connection):
        with archive.open(table_path(table.name)) as lines:
            while rows := list(map(json.loads, islice(lines, _ROWS_AT_ONCE))):
                connection.execute(table.insert(), rows)
        if connection.scalar(select(func.count()).select_from(table)) != counts[table.name]:
            raise ValueError("rows are missing")
        if not database.is_sqlite and (counter := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, counter.name)
            connection.execute(select(func.setval(sequence, func.max(counter))))
    migrating.upgrade(connection)
    idle = {"status": QUEUED, "worker_id": None, "lease_until": None, "stage": None}
    connection.execute(update(Run).where(Run.status == RUNNING).values(idle))
    if not database.is_sqlite:
        connection.execute(text("ANALYZE"))
