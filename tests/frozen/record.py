"""Records the frozen metrics of the named diagnostics anew: `python -m tests.frozen.record NAME…`.

Do this only for a correction, and name the correction in the commit and in docs/corrections.md.
"""

import json
import sys
import tempfile
from pathlib import Path

from store.database import Database
from store.migrating import migrate
from store.settings import Settings
from tests.fixtures.checkpoints import CONFIGS
from tests.frozen.cases import FOLDER, LANGUAGE_MODELS, measured
from workers.models.hf import random_models


def write(path, groups):
    """Writes one entry on each line, so that a correction shows plainly in a diff."""
    blocks = [
        f"{json.dumps(group)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in rows.items())
        + "\n}"
        for group, rows in groups.items()
    ]
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def lab(home):
    for name in LANGUAGE_MODELS:
        random_models.save_model(home / "models" / name, CONFIGS[name]())
    database = Database(Settings(home=home, database_url=None, storage_url=None))
    migrate(database)
    return database


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        database = lab(Path(home))
        for diagnostic in sys.argv[1:]:
            path = FOLDER / "metrics" / f"{diagnostic}.json"
            cases = json.loads(path.read_text())
            write(path, {case: measured(database, case, diagnostic)[1] for case in cases})
