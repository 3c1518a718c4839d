"""Times pretraining in bfloat16 against a plain PyTorch loop.

Both sides have the same network, initial weights, batches, optimiser and learning rates. The plain
loop runs in another process, because Worldlab tunes the allocator of its own.
"""

import time
from concurrent.futures import ProcessPoolExecutor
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
METHOD = Pretrain(steps=80, samples=2560, dev_items=32, dev_checks=1)

_TRIAL_STEPS = 8
_MAX_LOSS_DIFFERENCE = 0.01
# Whether to use autocast, and transformers' kind of attention.
_PLAIN = {"float32": (False, "sdpa"), "autocast": (True, "sdpa")}
_TUNED = True, "eager"


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(repr, plain_loop.train)  # so that it imports torch in the meantime
        return _compare(rounds or 3, folder, process)


def _compare(rounds: int, folder: Path, process: ProcessPoolExecutor) -> dict[str, Any]:
    model = ScratchModel.open(MODEL, WORLD, 0, "cpu", lambda: None)
    model.save_trained(folder)
    train, dev = WORLD.sequences("train", METHOD.samples), WORLD.sequences("dev", 200)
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
        workspace, started = MemoryWorkspace(folder), time.perf_counter()
        method.prepare(Subject(model, None), WORLD, 0, workspace)
        seconds = time.perf_counter() - started
        return seconds / method.steps, method.restore(model, workspace).loss(dev)

    product(METHOD.model_copy(update={"steps": 2}))
    trials = {}
    for name, setting in (_PLAIN | {"autocast with eager attention": _TUNED}).items():
        peer(2, setting)
        trials[name] = round(peer(_TRIAL_STEPS, setting)[0], 4)
        print(f"PyTorch, {name}: {trials[name]} s a step", flush=True)
    best = min(_PLAIN, key=trials.__getitem__)
    results = []
    for _ in range(rounds):
        results.append((*peer(METHOD.steps, _PLAIN[best]), *product(METHOD)))
        print(f"PyTorch {results[-1][0]:.4f} s, Worldlab {results[-1][2]:.4f} s", flush=True)
    peer_seconds, peer_loss, seconds, loss = map(median, zip(*results, strict=True))
    if abs(loss - peer_loss) > _MAX_LOSS_DIFFERENCE:
        raise SystemExit(f"The final losses differ: {loss:.4f}, against PyTorch's {peer_loss:.4f}")
    figures = {"peer_loss": peer_loss, "product_loss": loss}
    figures |= {"peer_seconds": peer_seconds, "product_seconds": seconds}
    return {
        "name": "pretraining",
        "seconds_per": "step",
        **{key: model.provenance()[key] for key in ("precision", "threads")},
        "peer_trials": trials,
        "peer_setting": best,
        **{name: round(value, 4) for name, value in figures.items()},
        "ratio": round(peer_seconds / seconds, 2),
    }
