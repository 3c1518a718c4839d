"""Teaches a network a new task through a fresh head, and reads what it then predicts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.protocols import Array, Task
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from workers.models.training.loop import shuffled

Features = Callable[[PrefixSet], Iterator[tuple[list[int], Tensor]]]
"""In passes: the places of some prefixes in the set, and the last layer's output after them."""


def decayed_adamw(named: Iterable[tuple[str, Tensor]]) -> torch.optim.AdamW:
    """Weight decay acts on matrices alone."""
    groups: dict[float, list[Tensor]] = {0.1: [], 0.0: []}
    for name, tensor in named:
        is_matrix = tensor.ndim > 1 and not name.endswith("A_log")
        groups[0.1 * is_matrix].append(tensor)
    return torch.optim.AdamW(
        [{"params": tensors, "weight_decay": decay} for decay, tensors in groups.items()],
        betas=(0.9, 0.95),
        fused=True,
    )


def fresh_head(task: Task, width: int) -> nn.Linear:
    torch.manual_seed(task.seed)
    return nn.Linear(width, task.training_data.labels.shape[1] * max(task.classes, 1))


def learn(
    network: nn.Module, features: Features, head: nn.Linear, task: Task, asked: Sequence[PrefixSet]
) -> list[list[Array]]:
    """Changes those weights of the network that have gradients.

    Unlike `training.train` it keeps a constant rate, chooses no checkpoint and stores nothing:
    a task takes seconds, and is the unit by which a run resumes.
    """
    named = [
        (n, p) for part in (network, head) for n, p in part.named_parameters() if p.requires_grad
    ]
    optimiser, taught = decayed_adamw(named), task.training_data.prefixes
    for group in optimiser.param_groups:
        group["lr"] = task.learning_rate
    kind = torch.long if task.classes else torch.float32
    labels = torch.tensor(task.training_data.labels, dtype=kind, device=head.weight.device)
    by_sequence = labels.split(list(map(len, taught.lengths)))
    order, size = shuffled(len(by_sequence), task.seed), min(task.batch_size, len(by_sequence))
    checks = {math.ceil(task.steps * (done + 1) / task.checks) for done in range(task.checks)}
    found = []
    for step in range(1, task.steps + 1):
        rows = list(islice(order, size))
        batch = PrefixSet([taught.sequences[r] for r in rows], [taught.lengths[r] for r in rows])
        targets = torch.cat([by_sequence[row] for row in rows])
        optimiser.zero_grad()
        for places, hidden in features(batch):
            outputs, own = head(hidden), targets[places]
            if task.classes:
                loss = F.cross_entropy(outputs.view(-1, task.classes), own.ravel(), reduction="sum")
            else:
                loss = F.mse_loss(outputs, own, reduction="sum")
            (loss / targets.numel()).backward()
        if not nn.utils.clip_grad_norm_([tensor for _, tensor in named], 1.0).isfinite():
            raise UserError(f"A fine-tune diverged at step {step}. Lower its learning_rate.")
        optimiser.step()
        if step in checks:
            found.append(
                task.reduce_predictions(_predicted(features, head, task.classes, p) for p in asked)
            )
    return found


@torch.no_grad()
def _predicted(features: Features, head: nn.Linear, classes: int, prefixes: PrefixSet) -> Array:
    outputs = torch.empty(sum(map(len, prefixes.lengths)), head.out_features)
    for places, hidden in features(prefixes):
        outputs[places] = head(hidden).cpu()
    return np.asarray(outputs.unflatten(1, (-1, classes)).softmax(-1) if classes else outputs)
