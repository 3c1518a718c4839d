"""The training loss: cross-entropy on the answer's tokens, and on nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluation.protocols import ReadOut
from workers.models.hf.base_model import BaseModel
from workers.models.hf.text import Encoded
from workers.models.inference.forward import ActivationHook, Reading

_LOGITS_AT_ONCE = {"cpu": 1 << 19}  # which fit its cache


def answer_reading(batch: Sequence[Encoded]) -> tuple[Reading, list[int]]:
    """Returns a reading of the positions that predict answer tokens, and those tokens."""
    reading = Reading(
        # The last token is only ever a target: nothing reads what follows it.
        [example.prompt + example.answer[:-1] for example in batch],
        [range(len(example.prompt) - 1, len(example) - 1) for example in batch],
    )
    return reading, [token for example in batch for token in example.answer]


def _first_readings(batch: Sequence[Encoded]) -> list[int]:
    """Returns the index of each example's first read position: its prompt's last token."""
    return [0, *accumulate(len(example.answer) for example in batch[:-1])]


class _CrossEntropy(torch.autograd.Function):
    """Each row's cross-entropy in float32, a few rows at a time.

    torch would hold several float32 copies of all the logits.
    """

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        context.save_for_backward(logits, targets)
        context.rows = max(1, _LOGITS_AT_ONCE.get(logits.device.type, 1 << 26) // logits.shape[1])
        parts = zip(logits.split(context.rows), targets.split(context.rows), strict=True)
        return torch.cat([F.cross_entropy(x.float(), y, reduction="none") for x, y in parts])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        logits, targets = context.saved_tensors
        result = torch.empty_like(logits)
        for start in range(0, len(logits), context.rows):
            rows = slice(start, start + context.rows)
            errors = logits[rows].softmax(-1, dtype=torch.float32)
            errors.scatter_add_(1, targets[rows, None], errors.new_full((len(errors), 1), -1))
            result[rows] = errors.mul_(gradient[rows, None])
        return result, None


_cross_entropy: Callable[[Tensor, Tensor], Tensor] = _CrossEntropy.apply


def summed_loss(
    base: BaseModel,
    batch: Sequence[Encoded],
    hooks: Sequence[ActivationHook] = (),
    first_weight: float = 1,
) -> Tensor:
    """Returns the cross-entropy summed over answer tokens, with each first token reweighted."""
    reading, targets = answer_reading(batch)
    logits = base.read(replace(reading, hooks=hooks))
    losses = _cross_entropy(logits, torch.tensor(targets, device=logits.device))
    return losses.sum() + (first_weight - 1) * losses[_first_readings(batch)].sum()


def guided_losses(
    base: BaseModel, batch: Sequence[Encoded], read_out: ReadOut, rows: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Returns the summed loss on the answers, and the probe's weighted loss over the examples."""
    hook = ActivationHook(base.blocks[read_out.layer])
    loss = summed_loss(base, batch, [hook])
    hidden = hook.value[_first_readings(batch)].float()
    weights, bias, targets = map(
        hidden.new_tensor, (read_out.weights, read_out.bias, read_out.targets[list(rows)])
    )
    residuals = (hidden @ weights + bias - targets.nan_to_num()) * ~targets.isnan()
    error = residuals.square().mean(dim=1).sum()
    return loss, read_out.loss_weight * error.to(loss.device)
