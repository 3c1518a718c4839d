"""Fine-tunes a network on a new task through a new output head, and returns its predictions."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.protocols import Array, Task
from evaluation.training_sets import shuffled
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from workers.models.training.optimisers import decayed_adamw

Features = Callable[[PrefixSet], Iterator[tuple[list[int], Tensor]]]
"""Yields, for each forward pass, some prefixes' indices and their last hidden states.

The indices count all prefixes of the set, and the hidden states are `[prefix, feature]`.
"""


def fresh_head(task: Task, width: int) -> nn.Linear:
    torch.manual_seed(task.seed)
    return nn.Linear(width, task.training_data.labels.shape[1] * max(task.classes, 1))


def learn(
    network: nn.Module, features: Features, head: nn.Linear, task: Task, asked: Sequence[PrefixSet]
) -> list[list[Array]]:
    """Trains the head and the network's unfrozen weights, and returns each check's predictions.

    Unlike `loop.train`, it keeps a constant learning rate, chooses no checkpoint and stores
    nothing. A task takes seconds, and an interrupted run simply repeats it.
    """
    named = [
        (n, p) for part in (network, head) for n, p in part.named_parameters() if p.requires_grad
    ]
    optimiser, train = decayed_adamw(named), task.training_data.prefixes
    for group in optimiser.param_groups:
        group["lr"] = task.learning_rate
    dtype = torch.long if task.classes else torch.float32
    labels = torch.tensor(task.training_data.labels, dtype=dtype, device=head.weight.device)
    by_sequence = labels.split(list(map(len, train.lengths)))
    order, size = shuffled(len(by_sequence), task.seed), min(task.batch_size, len(by_sequence))
    checks = {math.ceil(task.steps * (done + 1) / task.checks) for done in range(task.checks)}
    predictions = []
    for step in range(1, task.steps + 1):
        rows = list(islice(order, size))
        batch = PrefixSet([train.sequences[r] for r in rows], [train.lengths[r] for r in rows])
        targets = torch.cat([by_sequence[row] for row in rows])
        optimiser.zero_grad()
        for indices, hidden in features(batch):
            outputs, expected = head(hidden), targets[indices]
            if task.classes:
                loss = F.cross_entropy(
                    outputs.view(-1, task.classes), expected.ravel(), reduction="sum"
                )
            else:
                loss = F.mse_loss(outputs, expected, reduction="sum")
            (loss / targets.numel()).backward()
        if not nn.utils.clip_grad_norm_([tensor for _, tensor in named], 1.0).isfinite():
            raise UserError(f"A fine-tune diverged at step {step}. Lower its learning_rate.")
        optimiser.step()
        if step in checks:
            predictions.append(
                task.reduce_predictions(_predicted(features, head, task.classes, p) for p in asked)
            )
    return predictions


@torch.no_grad()
def _predicted(features: Features, head: nn.Linear, classes: int, prefixes: PrefixSet) -> Array:
    outputs = torch.empty(sum(map(len, prefixes.lengths)), head.out_features)
    for indices, hidden in features(prefixes):
        outputs[indices] = head(hidden).cpu()
    return np.asarray(outputs.unflatten(1, (-1, classes)).softmax(-1) if classes else outputs)
