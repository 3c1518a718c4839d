"""Measures how fast each world generates training sequences, and the memory that they take."""

import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from evaluation.kinds import Subject
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.pretrain import Pretrain
from evaluation.models.scratch import Scratch
from evaluation.registry import KINDS
from evaluation.training_sets import batches, streamed_sequences
from simulators.orbits.world import Orbits
from simulators.othello.world import Othello
from simulators.taxi.world import Taxi
from simulators.worlds import SequenceWorld

_GPU_OPERATIONS_PER_SECOND = 4e14
"""An assumption: about what one H100 sustains when it trains a transformer in bfloat16."""
_MANHATTAN: dict[str, Any] = {"size": 68, "length": 99}  # a generated city with as many crossings
_LARGE, _XL = Scratch(size="large"), Scratch(size="xl")
_PAPERS: list[tuple[SequenceWorld, Scratch]] = [
    (Taxi(routes="shortest", **_MANHATTAN), _LARGE),
    (Taxi(routes="noisy", **_MANHATTAN), _XL),
    (Taxi(routes="random_walks", **_MANHATTAN), _XL),
    (Othello(), _LARGE),
    (Orbits(preset="paper"), _LARGE),
]
_SAMPLES = 100_000, 833_333, 20_000_000, 100_000_000
_TOKENS_TIMED, _BATCHES_DRAWN = 600_000, 200


def _speed(world: SequenceWorld, network: Scratch | None) -> dict[str, Any]:
    """Returns sequences per CPU second, with the cost of sending them to another process."""
    world.sequences("train", 1)  # for imports, and for a city to be built
    examples = streamed_sequences(world, "train", range(_TOKENS_TIMED // world.training_length()))
    started = time.process_time()
    sequences = pickle.loads(pickle.dumps(list(examples)))
    seconds = time.process_time() - started
    speed: dict[str, Any] = {"sequences_per_second": round(len(sequences) / seconds)}
    if network:
        operations = 6 * network.rough_size() * sum(map(len, sequences))
        speed["cores_per_gpu"] = round(seconds / (operations / _GPU_OPERATIONS_PER_SECOND), 2)
    print(world.label(), speed, flush=True)
    return speed


def _start_and_memory(samples: int, folder: Path) -> dict[str, float]:
    """Draws batches of Othello games as fast as they come. Call it in a fresh process."""
    started, method = time.perf_counter(), Pretrain(samples=samples)
    examples = method.job(Subject(None, None), Othello(), 0, MemoryWorkspace(folder)).examples
    process, first_batch, peak, peak_of_others = psutil.Process(), 0.0, 0, 0
    with closing(batches(examples, 256, 0, 0, print)) as order:
        for rows in islice(order, _BATCHES_DRAWN):
            assert all(examples[row] for row in rows)
            first_batch = first_batch or time.perf_counter() - started
            peak = max(peak, process.memory_info().rss)
            others = sum(child.memory_info().rss for child in process.children())
            peak_of_others = max(peak_of_others, others)
    figures = {
        "first_batch_seconds": round(first_batch, 1),
        "peak_mb": round(peak / 1e6),
        "generating_processes_mb": round(peak_of_others / 1e6),
    }
    print(f"{samples:,} games", figures, flush=True)
    return figures


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    worlds = [kind() for kind in KINDS["worlds"].values() if issubclass(kind, SequenceWorld)]
    cases = [*_PAPERS, *((world, None) for world in worlds if world not in dict(_PAPERS))]
    speeds = {world.label(): _speed(world, network) for world, network in cases}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
        sizes = {n: process.submit(_start_and_memory, n, folder).result() for n in _SAMPLES}
    return {"name": "training_data", "worlds": speeds, "othello_games": sizes}
