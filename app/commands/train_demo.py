"""Trains the demo's network in the lab by app/demo/spec.yaml, and replaces the shipped weights."""

import argparse
import shutil

from app import foreground, spec_files
from app.commands.context import opened_lab
from app.demo import DESCRIPTION, FOLDER, SPEC, WEIGHTS
from evaluation.kinds import kept_folder, require
from evaluation.methods.stepwise import Stepwise
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store import queries
from store.runs import launching
from store.tables import SUCCEEDED
from workers import subjects


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", help="The id of a finished run of that spec, to take its weights.")
    run_id = parser.parse_args().run

    with opened_lab() as database:
        wanted = require(spec_files.load(str(FOLDER / SPEC), database.settings), RunSpec)
        if not run_id:
            launched = launching.launch(database, wanted)
            foreground.execute(database, launched, lambda: None, quiet=False)
            run_id = launched[0].id
        with database.read() as session:
            run = queries.find_run(session, run_id)
        if not run:
            raise UserError(f"--run: this lab has no run {run_id}")
        if run.status != SUCCEEDED:
            raise UserError(
                f"Run {run_id} has not succeeded. {run.error or f'It is {run.status}.'}"
            )
        [(spec, files)] = subjects.with_files(database.settings, [run])
        for part in ("world", "model", "method", "seed"):
            if spec.model_dump()[part] != wanted.model_dump()[part]:
                raise UserError(f"--run: its {part} differs from that in {FOLDER / SPEC}")
        trained = kept_folder(files, require(spec.method, Stepwise).result_folder)
        for name in (WEIGHTS, DESCRIPTION):
            shutil.copyfile(trained / name, FOLDER / name)
        print(f"The weights of run {run_id} are now in {FOLDER}.")


if __name__ == "__main__":
    _main()
