"""Results of the bundled studies, as bundles that an empty lab offers to load."""

from pathlib import Path

from store import queries
from store.archives import bundles
from store.database import Database

STUDIES = {
    "size-and-method": 4,
    "phillm-quick": 4,
    "report-card": 100,
    "rules-or-patterns-quick": 0,
    "implicit-maps": 10,
    "othello-board": 10,
    "interventions": 4,
    "belief-states": 10,
    "inductive-bias-quick": 4,
    "leverworlds": 0,
}
"""The example studies in the order of their cards, with how many of each split's first items they
keep besides a right and a wrong item for every figure. All the bundles together take about 2 MB.
"""
FOLDER = Path(__file__).parent


def load(database: Database, user: str | None) -> None:
    """Imports the example studies that the lab lacks. Pages show the newest first."""
    with database.read() as session:
        held = {study.name for study in queries.studies(session) if study.imported}
    last_first = list(reversed(STUDIES))
    for path in sorted(FOLDER.glob("*.zip"), key=lambda path: last_first.index(path.stem)):
        with path.open("rb") as file:
            if bundles.manifest_of(file).name not in held:
                bundles.read(database, file, user)
