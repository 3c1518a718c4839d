"""Times the inductive-bias probe against a loop that reloads the model for every task."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.timing import race
from evaluation.diagnostics.transfer.discrete_bias import DiscreteBias
from evaluation.diagnostics.transfer.inductive_bias import InductiveBias
from evaluation.experiment import run_experiment
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.pretrain import Pretrain
from evaluation.models.scratch import Scratch
from evaluation.protocols import Array, Task
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.automata.lattice import Lattice
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenWorld
from workers.models.scratch.token_model import ScratchModel
from workers.models.training import optimisers, tasks

WORLD, MODEL = Lattice(states=5), Scratch()
PROBE = InductiveBias(tasks=4, n=200, steps=20, splits=("id",))


def plain_learn(model: ScratchModel, world: TokenWorld, task: Task, asked: PrefixSet) -> Array:
    """Fine-tunes the model in place, and returns class probabilities for the prefixes `asked`.

    Each prefix is padded with random tokens to the full training length.
    """
    network, head = model.network, tasks.fresh_head(task, model.spec.shape().width)
    random, size = Random(0), len(model.vocabulary)

    def reader(prefixes: PrefixSet) -> Any:
        rest = (world.training_length() - len(prefix) for prefix in prefixes.sequences)
        rows = zip(prefixes.sequences, rest, strict=True)
        ids = torch.tensor(
            [[size, *prefix, *random.choices(range(size), k=n)] for prefix, n in rows]
        )
        cells = range(len(ids)), list(map(len, prefixes.sequences))
        return lambda: head(network.layers(ids)[-1][cells])

    named = [*network.named_parameters(), *head.named_parameters()]
    optimiser, logits = optimisers.decayed_adamw(named), reader(task.training_data.prefixes)
    for group in optimiser.param_groups:
        group["lr"] = task.learning_rate
    for _ in range(task.steps):
        optimiser.zero_grad()
        F.cross_entropy(logits(), torch.tensor(task.training_data.labels[:, 0])).backward()
        torch.nn.utils.clip_grad_norm_([tensor for _, tensor in named], 1.0)
        optimiser.step()
    with torch.no_grad():
        return np.asarray(reader(asked)().softmax(-1))


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    untrained, stored = (
        ScratchModel.open(MODEL, WORLD, 0, "cpu", lambda: None),
        MemoryWorkspace(folder),
    )
    spec = RunSpec(world=WORLD, model=MODEL, method=Pretrain(steps=60, samples=1920, dev_items=50))
    run_experiment(spec, untrained, stored)
    weights = stored.folders["weights"]
    probe = DiscreteBias(WORLD, PROBE, PROBE.splits, PROBE.n, PROBE.tasks, PROBE.examples)
    points = probe.points()["id"]

    def plain() -> list[Metric]:
        probabilities = [
            plain_learn(
                untrained.with_trained(weights),
                WORLD,
                probe.task(number, 0),
                PrefixSet.whole(points.prefixes),
            )
            for number in range(PROBE.tasks)
        ]
        return points.scores(np.array(probabilities).argmax(-1), "id")[:2]

    def product() -> list[Metric]:
        workspace = MemoryWorkspace(folder)
        run_experiment(
            RunSpec(world=WORLD, model=MODEL, diagnostics=(PROBE,)),
            untrained.with_trained(weights),
            workspace,
        )
        metrics = workspace.reports[PROBE.kind].metrics
        return [m for m in metrics if m.name in ("r_ib", "d_ib") and not m.labels]

    slow, fast, times = race(plain, product, rounds or 3)
    scores = {
        a.name: np.round([[m.low, m.value, m.high] for m in (a, b)], 3)
        for a, b in zip(slow, fast, strict=True)
    }
    if not all(
        (intervals[:, 0] <= intervals[::-1, 1]).all()
        and (intervals[::-1, 1] <= intervals[:, 2]).all()
        for intervals in scores.values()
    ):
        raise SystemExit(f"The scores lie outside each other's intervals: {scores}")
    return {
        "name": "inductive_bias",
        **{name: intervals.tolist() for name, intervals in scores.items()},
        **times,
    }
