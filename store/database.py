"""Connections and transactions, alike for SQLite and Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from store.settings import Settings
from store.tables import Base

OUTAGES = (OperationalError, InterfaceError)
"""Errors that pass once the database is back."""


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.home.mkdir(parents=True, exist_ok=True)
        url = URL.create("sqlite", database=str(settings.home / "worldlab.db"))
        if settings.database_url:
            try:
                url = make_url(settings.database_url)
            except (ValueError, ArgumentError):  # whose message may quote the password
                raise UserError(
                    "WORLDLAB_DATABASE_URL: it is no URL. Percent-encode any @ : / in its password."
                ) from None
        self.is_sqlite = url.drivername == "sqlite"
        self.engine = _sqlite(url) if self.is_sqlite else _postgres(url, settings.lease_seconds)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction. Keep it short: a process frozen inside it blocks others."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def insert(self, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can say what happens on a conflict."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that turns into a writer fails at once if another wrote meanwhile.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgres(url: URL, lease_seconds: float) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        connect_args={"connect_timeout": 5},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Frees the rows of a worker that froze inside a transaction.
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(lease_seconds * 1000)}")
        connection.commit()

    @event.listens_for(engine, "handle_error")
    def as_outage(context: ExceptionContext) -> None:
        # That time-out, too, only asks for the transaction to be repeated.
        if context.is_disconnect and not context.is_pre_ping:
            raise OperationalError(context.statement, None, context.original_exception)

    return engine
