"""Recognises a full disk and a damaged database, and says in one sentence what to do."""

import errno
import os
import sqlite3
from pathlib import Path
from typing import Self

from sqlalchemy.exc import OperationalError

from simulators.kinds import UserError

DATABASE_DAMAGED = (
    "The lab's database is damaged, so stop the lab, keep its files as they are, and restore your "
    "latest backup into a new, empty lab with `worldlab restore FILE`."
)
DATABASE_FULL = (
    "The disk that holds the lab's database is full, so free some space there and try again; "
    "nothing that was stored is lost."
)
DATABASE_UNWRITABLE = (
    "The lab's database file could not be read or written, usually because its disk or your quota "
    "is full, so free some space there or check the disk, and try again."
)
BROKER_FULL = (
    "The broker cannot store messages because its disk or memory is full, so free some space "
    "there; queued runs are kept, and will then start."
)
STORAGE_FULL = (
    "The disk that holds the lab's weights and uploads is full, so free some space there and "
    "retry; nothing that was stored is lost."
)
DISK_FULL = (
    "A disk is full, so free some space for temporary files (TMPDIR) and downloaded models "
    "(HF_HOME) and retry; nothing that was stored is lost."
)

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SQLITE_FAULTS = {
    sqlite3.SQLITE_CORRUPT: DATABASE_DAMAGED,
    sqlite3.SQLITE_NOTADB: DATABASE_DAMAGED,
    sqlite3.SQLITE_FULL: DATABASE_FULL,
    # SQLite reports a quota, and a full disk under its shared-memory file, as an I/O error.
    sqlite3.SQLITE_IOERR: DATABASE_UNWRITABLE,
}
_POSTGRES_FAULTS = {"53100": DATABASE_FULL, "XX001": DATABASE_DAMAGED, "XX002": DATABASE_DAMAGED}


class DatabaseFault(OperationalError):
    """A database outage whose cause is known. Workers wait for it to end, as for any outage."""

    def __init__(self, sentence: str, cause: BaseException) -> None:
        super().__init__(None, None, cause)
        self.sentence = sentence

    def __str__(self) -> str:
        return self.sentence

    def __reduce__(self) -> tuple[type[Self], tuple[str, BaseException]]:
        """Lets the fault pass from a job's process to the web process."""
        return type(self), (self.sentence, Exception(str(self.orig)))


def database_fault(error: BaseException) -> str | None:
    """Returns the message for a driver's error that means the database is damaged or full."""
    if isinstance(error, sqlite3.Error):
        # The low byte of an extended result code is the primary code.
        return _SQLITE_FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
    return _POSTGRES_FAULTS.get(getattr(error, "sqlstate", ""))


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _NO_SPACE:
        return True
    # Libraries written in Rust, such as safetensors, and `tempfile` report it only in the message.
    signs = [f"{os.strerror(number)} (os error {number})" for number in _NO_SPACE]
    return any(sign in str(error) for sign in (*signs, "No usable temporary directory"))


def explain(error: BaseException | None) -> str | None:
    """Returns the message for an error caused by a full disk or a damaged database, or None."""
    while error and not isinstance(error, UserError):
        if isinstance(error, DatabaseFault):
            return error.sentence
        if sentence := database_fault(error):
            return sentence
        if is_disk_full(error):
            return DISK_FULL
        error = error.__cause__
    return None


def file_failure(path: Path | str, error: OSError) -> UserError:
    """Returns the error to show when a file or folder that the user named cannot be used."""
    if is_disk_full(error):
        return UserError(f"{path}: its disk is full, so free some space there or choose another.")
    return UserError(f"{path}: {error.strerror}")
