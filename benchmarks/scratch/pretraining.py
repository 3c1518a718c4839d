"""Times pretraining in bfloat16 against a plain PyTorch loop.

Both sides have the same network, initial weights, batches, optimiser and learning rates. The plain
loop runs in another process, because Worldlab tunes the allocator of its own.
"""

import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, cast

from benchmarks.scratch import plain_loop
from evaluation.kinds import Subject
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.pretrain import Pretrain
from evaluation.models.scratch import Scratch
from evaluation.training_sets import batches
from simulators.othello.world import Othello
from workers.models.scratch.token_model import ScratchModel
from workers.models.training.loop import schedule

WORLD, MODEL = Othello(), Scratch(precision="bfloat16")
METHOD = Pretrain(steps=60, samples=1920, dev_items=32, dev_checks=1)

_MAX_LOSS_DIFFERENCE = 0.01
# Whether to use autocast, and transformers' kind of attention.
_PEERS = {
    "float32": (False, "sdpa"),
    "autocast": (True, "sdpa"),
    "autocast_eager": (True, "eager"),
}
_PLAIN = "float32", "autocast"
"""The headline is against the faster of these, which leave the attention at its default."""


class _TimedWorkspace(MemoryWorkspace):
    """Records when each step starts, because both sides are timed on their steps alone."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.starts: list[float] = []

    def advance(self, stage: str, done: int) -> None:
        self.starts.append(time.perf_counter())


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(repr, plain_loop.train)  # so that it imports torch in the meantime
        return _compare(rounds or 3, folder, process)


def _compare(rounds: int, folder: Path, process: ProcessPoolExecutor) -> dict[str, Any]:
    model = ScratchModel.open(MODEL, WORLD, 0, "cpu", lambda: None)
    model.save_trained(folder)
    train, dev = WORLD.sequences("train", METHOD.samples), WORLD.sequences("dev", 100)
    order = islice(batches(train, METHOD.batch_size, 0, 0, print), METHOD.steps)
    data = [[train[row] for row in rows] for rows in order]
    rates = [METHOD.learning_rate * schedule(n + 1, METHOD.steps) for n in range(METHOD.steps)]
    start = cast(Any, model.network.body).config.to_dict(), folder / "model.safetensors"

    def peer(steps: int, setting: tuple[bool, str]) -> tuple[float, float]:
        tested = dev if steps == METHOD.steps else dev[:1]
        work = process.submit(plain_loop.train, *start, data[:steps], rates, tested, *setting)
        seconds, loss = work.result()
        return seconds / steps, loss

    def product(method: Pretrain) -> tuple[float, float]:
        workspace = _TimedWorkspace(folder)
        method.prepare(Subject(model, None), WORLD, 0, workspace)
        seconds = (workspace.starts[-1] - workspace.starts[0]) / (method.steps - 1)
        return seconds, method.restore(model, workspace).loss(dev)

    product(METHOD.model_copy(update={"steps": 2}))
    for setting in _PEERS.values():
        peer(2, setting)
    sides = {name: partial(peer, METHOD.steps, setting) for name, setting in _PEERS.items()}
    times, losses = defaultdict(list), {}
    for _ in range(rounds):
        for name, work in (sides | {"worldlab": partial(product, METHOD)}).items():
            step_seconds, losses[name] = work()
            times[name].append(step_seconds)
            print(f"{name}: {step_seconds:.4f} s a step, dev loss {losses[name]:.4f}", flush=True)
    if max(losses.values()) - min(losses.values()) > _MAX_LOSS_DIFFERENCE:
        raise SystemExit(f"The final losses differ: {losses}")
    seconds = {name: median(values) for name, values in times.items()}
    ratios = {name: round(seconds[name] / seconds["worldlab"], 2) for name in _PEERS}
    return {
        "name": "pretraining",
        **{key: model.provenance()[key] for key in ("precision", "threads")},
        "dev_losses": {name: round(loss, 4) for name, loss in losses.items()},
        "seconds_per_step": {name: round(value, 4) for name, value in seconds.items()},
        "ratios": ratios,
        "ratio": min(ratios[name] for name in _PLAIN),
    }
