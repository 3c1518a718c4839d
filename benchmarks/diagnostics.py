"""Checks that each diagnostic keeps its memory flat, and its time linear, as n grows.

Each case runs in a process of its own, at the default n and at ten times that (or the limit).
It reports peak resident memory and CPU time, which a busy machine changes little. The model is a
baseline wherever one can take the test, so the figures are the diagnostic's, with its controls.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evaluation.diagnostics.physics import laws
from evaluation.experiment import run_experiment
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.registry import KINDS
from evaluation.results import UnitResult
from evaluation.specs import RunSpec
from simulators.worlds import Json
from store.settings import Settings
from workers.subjects import root_model

MOST_GROWTH_MB = 100
"""Memory counts as flat if it grows by less than this. A run keeps a few numbers per item."""
_TIME_SLACK = 1.5

_NGRAM = {"kind": "baseline", "name": "ngram"}
_NETWORK = {"kind": "scratch", "size": "tiny"}
# The default city has too few held-out routes for n to matter.
_CITY, _LARGEST_CITY = ({"kind": "taxi", "size": size} for size in (25, 70))
_WIDE_LEVER = {"kind": "lever", "preset": "world-3"}
# The diagnostic, its world, its model, and the two values of n.
CASES: list[tuple[str, Json, Json, int, int]] = [
    ("accuracy", "point_mass", {"kind": "baseline", "name": "coast"}, 50, 500),
    ("next_token", _LARGEST_CITY, _NGRAM, 1000, 10_000),
    ("next_token", "othello", _NGRAM, 1000, 10_000),
    ("length", "automaton", _NGRAM, 1000, 10_000),
    ("same_state", "taxi", _NGRAM, 2000, 20_000),
    ("probe", "automaton", _NETWORK, 50, 500),
    ("myhill_nerode", "taxi", _NGRAM, 100, 1000),
    ("extraction", "automaton", _NGRAM, 300, 3000),
    ("routes", _CITY, _NGRAM, 1000, 10_000),
    ("detours", _CITY, _NGRAM, 100, 1000),
    ("map", _CITY, _NGRAM, 1000, 10_000),
    ("next_position", "orbits", "oracle", 500, 5000),
    ("inductive_bias", "automaton", "oracle", 2000, 4000),
    ("inductive_bias", "orbits", "oracle", 2000, 4000),
    ("transfer", "othello", "oracle", 200, 2000),
    ("force_law", "orbits", "oracle", 1000, 5000),
    ("tv_distance", _WIDE_LEVER, "oracle", 1000, 10_000),
    ("structure", _WIDE_LEVER, "oracle", 1000, 10_000),
]


class _DiscardingWorkspace(MemoryWorkspace):
    """Drops the items, which a worker would write to the database."""

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        pass


def _run(values: Json) -> dict[str, float]:
    spec = RunSpec.model_validate(values)
    laws.can_search = lambda: False  # symbolic regression takes minutes, whatever n is
    with tempfile.TemporaryDirectory() as folder:
        workspace = _DiscardingWorkspace(Path(folder))
        model = root_model(Settings(home=Path(folder)), [spec], workspace)
        start = time.process_time()
        run_experiment(spec, model, workspace)
        seconds = time.process_time() - start
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return {"peak_mb": round(peak / 1e6), "cpu_seconds": round(seconds, 2)}


def _in_child(diagnostic: str, world: Json, model: Json, n: int) -> dict[str, float]:
    values = {"world": world, "model": model, "diagnostics": [{"kind": diagnostic, "n": n}]}
    command = [sys.executable, "-m", "benchmarks.diagnostics", json.dumps(values)]
    # Idle threads of BLAS spin, which would count as CPU time.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def measure_case(diagnostic: str, world: Json, model: Json, *sizes: int) -> dict[str, Json]:
    small, large = (_in_child(diagnostic, world, model, n) for n in sizes)
    allowed_seconds = _TIME_SLACK * small["cpu_seconds"] * sizes[1] / sizes[0]
    return {
        "diagnostic": diagnostic,
        "world": world if isinstance(world, str) else world["kind"],
        "n": sizes,
        "peak_mb": [small["peak_mb"], large["peak_mb"]],
        "cpu_seconds": [small["cpu_seconds"], large["cpu_seconds"]],
        "flat_memory": large["peak_mb"] - small["peak_mb"] < MOST_GROWTH_MB,
        "linear_time": large["cpu_seconds"] <= allowed_seconds,
    }


def compare(rounds: int | None, scratch: Path) -> dict[str, Json]:
    if missing := set(KINDS["diagnostics"]) - {case[0] for case in CASES}:
        print(f"No case measures {', '.join(sorted(missing))}.", flush=True)
    rows = []
    for case in CASES:
        rows.append(measure_case(*case))
        print(rows[-1], flush=True)
    return {"passed": all(r["flat_memory"] and r["linear_time"] for r in rows), "cases": rows}


if __name__ == "__main__":
    print(json.dumps(_run(json.loads(sys.argv[1]))))
