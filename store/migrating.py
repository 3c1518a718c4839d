"""Brings a database's schema up to date."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import Connection, text

from simulators.kinds import UserError
from store.database import Database

_MIGRATIONS = Path(__file__).parent.parent / "migrations"
_LOCK = 0x776F726C


def revisions() -> list[str]:
    """Returns the ids of all migrations, the newest first."""
    return [script.revision for script in ScriptDirectory(str(_MIGRATIONS)).walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def upgrade(connection: Connection, revision: str = "head") -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


@contextmanager
def schema_lock(database: Database) -> Iterator[Connection]:
    """Yields a transaction during which no other process can change the schema."""
    # SQLite's first switch to WAL does not wait for other connections, so they must queue here.
    with FileLock(database.settings.home / "migration.lock"), database.write() as session:
        if not database.is_sqlite:
            session.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            session.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _LOCK})
        yield session.connection()


def migrate(database: Database) -> None:
    """Upgrades the schema, after backing up an SQLite file. Processes may call this at once."""
    with schema_lock(database) as connection:
        current, known = revision_of(connection), revisions()
        if current not in (None, *known):
            raise UserError("This database was made by a newer Worldlab; upgrade to open it.")
        if current != known[0]:
            if current and database.is_sqlite:
                _copy_sqlite(database, current)
            upgrade(connection)


def _copy_sqlite(database: Database, revision: str) -> None:
    folder = database.settings.home / "backups"
    folder.mkdir(exist_ok=True)
    path = folder / f"worldlab-{revision}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.db"
    source = sqlite3.connect(str(database.engine.url.database))
    try:
        with closing(source), closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
    except BaseException:
        path.unlink(missing_ok=True)  # half a copy must not pass for a backup
        raise
