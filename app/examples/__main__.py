"""Renews the example results from the lab in WORLDLAB_HOME.

It first executes the studies that the lab lacks, which takes hours on a CPU for all of them. It
can be interrupted and started again.
"""

import argparse

import typer

from app.commands.context import opened_lab
from app.examples import FOLDER, STUDIES
from app.examples.renewing import renew
from evaluation.studies import bundled

parser = argparse.ArgumentParser("python -m app.examples", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"By default {', '.join(STUDIES)}.")
names = parser.parse_args().names or list(STUDIES)
if unknown := [name for name in names if name not in STUDIES]:
    parser.error(f"NAME: {unknown[0]} is not one of {', '.join(STUDIES)}")
try:
    with opened_lab() as database:
        for name in names:
            print(name, end=": ", flush=True)
            renew(database, bundled()[name], STUDIES[name], path := FOLDER / f"{name}.zip")
            print(f"{path.stat().st_size / 1000:,.0f} KB")
except typer.Exit as stop:
    raise SystemExit(stop.exit_code) from None
