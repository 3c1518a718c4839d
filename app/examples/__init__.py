"""Results of the bundled studies, as bundles that an empty lab offers to load."""

from pathlib import Path

from evaluation.studies import bundled
from store import queries
from store.archives import bundles
from store.database import Database

STUDIES = (
    "phillm-quick",
    "rules-or-patterns-quick",
    "inductive-bias-quick",
    "leverworlds",
    "implicit-maps",
    "report-card",
    "belief-states",
    "interventions",
)
FOLDER = Path(__file__).parent
_ITEMS_KEPT = {"report-card": 100, "leverworlds": 1}
_USUALLY_KEPT = 4


def export(database: Database, study_id: str, name: str) -> None:
    """Saves a study as an example bundle.

    It keeps no weights and few items, so that all the bundles together stay under 3 MB. The report
    card keeps more items, because it shows its worst failures.
    """
    with (FOLDER / f"{name}.zip").open("wb") as file:
        items = _ITEMS_KEPT.get(name, _USUALLY_KEPT)
        bundles.write(database, study_id, file, weights=False, items=items)


def load(database: Database, user: str | None) -> None:
    """Imports the example studies, skipping those that the lab already has."""
    with database.read() as session:
        held = {study.name for study in queries.studies(session) if study.imported}
    for name in STUDIES:
        if bundled()[name].name not in held:
            with (FOLDER / f"{name}.zip").open("rb") as file:
                bundles.read(database, file, user)
