"""Runs one benchmark. The last line of its output is a JSON report."""

import argparse
import json
import os
import tempfile
from importlib import import_module
from pathlib import Path

_AGAINST_PEERS = ("inference", "lora", "hybrid_inference", "hybrid_lora")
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
    "demo",
    "examples",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=[*_AGAINST_PEERS, *_FROM_SCRATCH, *_STANDALONE])
parser.add_argument("--rounds", type=int, help="By default 3, or 100 faults.")
parser.add_argument(
    "--folder", type=Path, help="For dashboard: keeps the filled labs here, and uses them again."
)
parser.add_argument(
    "--precision", choices=["bfloat16", "float32"], help="Against peers: that of both sides."
)
parser.add_argument(
    "--quick",
    action="store_true",
    help="Against peers: tries only their usual batch sizes, and times lm-eval and TRL once.",
)
name, rounds, folder, precision, quick = vars(parser.parse_args()).values()
if (precision or quick) and name not in _AGAINST_PEERS:
    parser.error(f"--precision and --quick: they apply only to {', '.join(_AGAINST_PEERS)}")
if folder and name != "dashboard":
    parser.error("--folder: only dashboard keeps its labs")
if name == "faults":
    # Every process must round alike, and NumPy reads this only when it is imported.
    os.environ["OMP_NUM_THREADS"] = "1"
with tempfile.TemporaryDirectory() as scratch:
    if name in _AGAINST_PEERS:
        report = import_module("benchmarks.against_peers").compare(
            name, rounds or 3, Path(scratch), precision=precision or "auto", quick=quick
        )
    else:
        package = "benchmarks.scratch" if name in _FROM_SCRATCH else "benchmarks"
        report = import_module(f"{package}.{name}").compare(rounds, folder or Path(scratch))
print(json.dumps(report))
