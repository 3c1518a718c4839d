"""Opens connections and transactions in the same way for SQLite and Postgres."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from store import faults
from store.columns import json_text
from store.settings import Settings
from store.tables import Base

OUTAGES = (OperationalError, InterfaceError)
"""The errors of a temporary outage, after which a transaction can be tried again."""

_USER_CHANGES_LOCK = 0x6C61756E
_NETWORK_FILE_SYSTEMS = {
    "nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "webdav", "sshfs", "lustre", "gpfs",
    "beegfs", "ceph", "ceph-fuse", "glusterfs", "panfs", "wekafs",
}  # fmt: skip


class Database:
    """The lab's database, which hands out read-only sessions and write transactions."""

    def __init__(self, settings: Settings, *, exclusive: bool = False) -> None:
        """With `exclusive`, no other process can open the SQLite file until this one closes it.

        Such a database needs no shared memory, so it may lie on a network file system.
        """
        self.settings = settings
        settings.home.mkdir(parents=True, exist_ok=True)
        url = URL.create("sqlite", database=str(settings.home / "worldlab.db"))
        if settings.database_url:
            try:
                url = make_url(settings.database_url)
            except (ValueError, ArgumentError):  # the message may quote the password
                raise UserError(
                    "WORLDLAB_DATABASE_URL: invalid URL. Percent-encode any @ : / in its password."
                ) from None
        self.is_sqlite = url.drivername == "sqlite"
        if self.is_sqlite and url.database and not exclusive:
            _check_sqlite_file(Path(url.database).resolve(), settings)
        self.engine = (
            _sqlite(url, exclusive) if self.is_sqlite else _postgres(url, settings.lease_seconds)
        )
        event.listen(self.engine, "handle_error", _raise_known_fault)
        snapshot = {} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"}
        self._reader = self.engine.execution_options(**snapshot)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yields a session on one snapshot, so that no row vanishes between two queries."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yields one write transaction. Keep it short, because it can block other processes."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def insert(self, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
        """Returns an INSERT statement that supports `on_conflict_do_nothing` and the like."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)


def lock_user_changes(session: Session) -> None:
    """Takes the lock that serialises users' changes to runs, until this transaction ends.

    Call it before reading the rows that the change depends on. Workers do not take this lock.
    """
    if session.get_bind().dialect.name != "sqlite":  # SQLite allows only one writer anyway
        session.execute(select(func.pg_advisory_xact_lock(_USER_CHANGES_LOCK)))


def _raise_known_fault(context: ExceptionContext) -> None:
    if sentence := faults.database_fault(context.original_exception):
        raise faults.DatabaseFault(sentence, context.original_exception)


def _check_sqlite_file(path: Path, settings: Settings) -> None:
    file_system, host = _file_system(path), socket.gethostname()
    # The write-ahead log needs memory that all processes share: https://sqlite.org/wal.html
    if file_system in _NETWORK_FILE_SYSTEMS and settings.sqlite_host != host:
        if settings.sqlite_host:
            raise UserError(
                f"WORLDLAB_SQLITE_HOST: only {settings.sqlite_host} may open this lab's SQLite "
                f"database, and this machine is {host}. Work there or, once the lab has stopped "
                "there, change the setting."
            )
        raise UserError(
            f"{path} is on a network file system ({file_system}), where SQLite is not safe. Set "
            "WORLDLAB_HOME to a folder on a local disk, or WORLDLAB_DATABASE_URL to Postgres. To "
            "back an existing lab up, or to go on with it from this machine alone, set "
            f"WORLDLAB_SQLITE_HOST={host}."
        )
    # SQLite would take an emptied file for a new database, and discard its write-ahead log.
    with suppress(FileNotFoundError):
        if Path(f"{path}-wal").stat().st_size and not path.stat().st_size:
            raise UserError(faults.DATABASE_DAMAGED)


def _file_system(path: Path) -> str:
    """Returns the type of the file system that holds the path, or "" if it is unknown."""
    with suppress(OSError):
        types = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
        for folder in map(str, (path, *path.parents)):
            if folder in types:
                return str(types[folder]).removeprefix("fuse.")
    return ""


def _sqlite(url: URL, exclusive: bool) -> Engine:
    options = {"timeout": 30, "isolation_level": None}
    engine = create_engine(url, connect_args=options, json_serializer=json_text)

    @event.listens_for(engine, "do_connect")
    def choose_locking(_: object, __: object, arguments: list[str], options: Any) -> None:
        if exclusive:  # this VFS keeps the write-ahead log's index in the process's own memory
            arguments[0] = f"{Path(str(url.database)).as_uri()}?vfs=unix-excl"
            options["uri"] = True

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Writers lock at the start, because a read transaction that later tries to write fails
        # at once if another connection has written in the meantime.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgres(url: URL, lease_seconds: float) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        json_serializer=json_text,
        connect_args={"connect_timeout": 5},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Frees the rows of a worker that froze inside a transaction.
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(lease_seconds * 1000)}")
        connection.commit()

    @event.listens_for(engine, "handle_error")
    def as_outage(context: ExceptionContext) -> None:
        # The time-out above drops the connection. Treat that as an outage, so that it is retried.
        if context.is_disconnect and not context.is_pre_ping:
            raise OperationalError(context.statement, None, context.original_exception)

    return engine
