"""Runs one benchmark. The last line of its output is a JSON report."""

import argparse
import json
import tempfile
from importlib import import_module
from pathlib import Path

_AGAINST_PEERS = ("inference", "lora")
_FROM_SCRATCH = ("pretraining", "training_data")
_STANDALONE = (
    "coverage",
    "diagnostics",
    "myhill_nerode",
    "othello",
    "inductive_bias",
    "faults",
    "dashboard",
    "requests",
    "explorer",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=[*_AGAINST_PEERS, *_FROM_SCRATCH, *_STANDALONE])
parser.add_argument("--rounds", type=int, help="By default 3, or 100 faults.")
parser.add_argument(
    "--folder", type=Path, help="For dashboard: keeps the filled labs here, and uses them again."
)
name, rounds, folder = vars(parser.parse_args()).values()
if folder and name != "dashboard":
    parser.error("--folder: only dashboard keeps its labs")
with tempfile.TemporaryDirectory() as scratch:
    if name in _AGAINST_PEERS:
        report = import_module("benchmarks.against_peers").compare(name, rounds or 3, Path(scratch))
    else:
        package = "benchmarks.scratch" if name in _FROM_SCRATCH else "benchmarks"
        report = import_module(f"{package}.{name}").compare(rounds, folder or Path(scratch))
print(json.dumps(report))
