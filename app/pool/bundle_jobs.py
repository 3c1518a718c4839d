"""Pool jobs that export and import bundles. Each opens a separate database connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app import examples
from store.archives import bundles
from store.database import Database
from store.settings import Settings


@contextmanager
def _connected(settings: Settings) -> Iterator[Database]:
    database = Database(settings)
    try:
        yield database
    finally:
        database.engine.dispose()


def write(settings: Settings, study_id: str, path: Path, *, weights: bool) -> None:
    with _connected(settings) as database, path.open("wb") as file:
        bundles.write(database, study_id, file, weights=weights)


def read(settings: Settings, path: Path, user: str | None) -> str:
    with _connected(settings) as database, path.open("rb") as file:
        return bundles.read(database, file, user)


def load_examples(settings: Settings, user: str | None) -> None:
    with _connected(settings) as database:
        examples.load(database, user)
