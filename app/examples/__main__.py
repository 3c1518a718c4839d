"""Runs the example studies in a temporary lab and exports them. It takes hours on a CPU."""

import tempfile
import threading
from pathlib import Path

from app.examples import STUDIES, export
from evaluation.studies import bundled
from store.database import Database
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from workers import runner

with tempfile.TemporaryDirectory() as home:
    database = Database(Settings(home=Path(home), database_url=None, storage_url=None))
    migrate(database)
    for name in STUDIES:
        print(name, flush=True)
        study_id = launching.launch(database, bundled()[name])[0].study_id
        runner.drain(database, "examples", threading.Event())
        export(database, str(study_id), name)
