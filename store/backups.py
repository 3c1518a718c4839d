"""A whole lab in one zip file: each table as JSON Lines, and the stored files."""

import json
import logging
import os
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection, MetaData, Table, func, select, text, update
from sqlalchemy.exc import DataError, IntegrityError

from simulators.kinds import UserError
from store import migrating, uploads
from store.database import Database
from store.files import RunFiles
from store.storage import Storage
from store.tables import QUEUED, RUNNING, Run, Study, Token

logger = logging.getLogger(__name__)

DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError,
    IntegrityError, DataError,
)  # fmt: skip
"""What reading an archive of rows raises, if it is broken or of another sort."""

_FORMAT = 1
_MANIFEST = "worldlab-backup.json"
_FLEETING = {"alembic_version", "workers", "predictions"}
_KEY = re.compile(r"uploads/\w+|runs/\w+(/\w[\w.-]*){2}")
_ROWS_AT_ONCE = 2000


def _tables(connection: Connection) -> list[Table]:
    """As the database has them, which may be as an older release made them. Parents come first."""
    schema = MetaData()
    schema.reflect(connection)
    return [table for table in schema.sorted_tables if table.name not in _FLEETING]


def back_up(database: Database, path: Path) -> int:
    """Of one moment, while the lab works on. Returns the number of runs."""
    try:
        # It holds share links, so only its owner may read it.
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    try:
        with file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            return _write(database, archive)
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise UserError(f"{path}: {error.strerror}") from None
        raise


def _write(database: Database, archive: zipfile.ZipFile) -> int:
    snapshot = {} if database.is_sqlite else {"isolation_level": "REPEATABLE READ"}
    rows = {}
    with database.engine.connect().execution_options(**snapshot) as connection:
        for table in _tables(connection):
            query = select(table).order_by(*table.primary_key)
            rows[table.name] = 0
            with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as lines:
                for row in connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
                    lines.write(json.dumps(row._asdict()).encode() + b"\n")
                    rows[table.name] += 1
        revision = migrating.revision_of(connection)
        kept = connection.execute(select(Run.id, Run.files)).all()

    storage, stored = Storage(database.settings), []
    folders = [
        [f"{uploads.FOLDER}/{name}"]
        for name in storage.names(uploads.FOLDER)
        if uploads.is_id(name)
    ]
    for run_id, names in kept:
        for name in names:
            folders.append(keys := RunFiles(database.settings, run_id, names).keys(name))
            if not keys and not name.startswith("checkpoint"):
                logger.warning(
                    "The backup lacks the %s of run %s, as the storage does.", name, run_id
                )
    for keys in folders:
        # A working run may replace its checkpoint meanwhile. Without one it trains from the start.
        with suppress(FileNotFoundError):
            for key in keys:
                with storage.open(key) as source, archive.open(key, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(source, copy)
            stored += keys
    manifest = {"format": _FORMAT, "revision": revision, "rows": rows, "files": stored}
    archive.writestr(_MANIFEST, json.dumps(manifest))
    return len(kept)


def restore(database: Database, path: Path) -> int:
    """Into an empty lab, whole or not at all. Returns the number of runs."""
    try:
        with zipfile.ZipFile(path) as archive, migrating.alone(database) as connection:
            return _read(database, archive, connection)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except DAMAGE as error:
        raise UserError(f"{path}: it is damaged, or no backup of a lab") from error


def _read(database: Database, archive: zipfile.ZipFile, connection: Connection) -> int:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != _FORMAT or manifest["revision"] not in migrating.revisions():
        raise UserError("This backup was made by a newer Worldlab; upgrade to restore it.")
    if any(connection.scalar(select(func.count()).select_from(t)) for t in (Run, Study, Token)):
        raise UserError("This lab holds runs or tokens. Restore into an empty one.")
    if not all(map(_KEY.fullmatch, manifest["files"])) or archive.testzip():
        raise ValueError("a path leaves its folder, or a checksum is wrong")
    if manifest["revision"] != migrating.revision_of(connection):
        schema = MetaData()
        schema.reflect(connection)
        schema.drop_all(connection)
        migrating.upgrade(connection, manifest["revision"])
    for table in _tables(connection):
        with archive.open(f"tables/{table.name}.jsonl") as lines:
            while rows := list(map(json.loads, islice(lines, _ROWS_AT_ONCE))):
                connection.execute(table.insert(), rows)
        if (
            connection.scalar(select(func.count()).select_from(table))
            != manifest["rows"][table.name]
        ):
            raise ValueError("rows are missing")
        if not database.is_sqlite and (counter := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, counter.name)
            connection.execute(select(func.setval(sequence, func.max(counter))))
    migrating.upgrade(connection)
    idle = {"status": QUEUED, "worker_id": None, "lease_until": None, "stage": None}
    connection.execute(update(Run).where(Run.status == RUNNING).values(idle))
    if not database.is_sqlite:
        connection.execute(text("ANALYZE"))

    # Should this fail, no row names the files copied so far, and the next restore replaces them.
    storage = Storage(database.settings)
    for key in manifest["files"]:
        with archive.open(key) as source:
            storage.write(key, source)
    return int(manifest["rows"]["runs"])
