"""The training loss: cross-entropy on the answer's tokens, and on nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluation.protocols import ReadOut
from workers.models.hf.base_model import BaseModel
from workers.models.hf.text import Encoded
from workers.models.inference.forward import ActivationHook, Reading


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


def summed_loss(
    base: BaseModel,
    batch: Sequence[Encoded],
    hooks: Sequence[ActivationHook] = (),
    first_weight: float = 1,
) -> Tensor:
    """Returns the cross-entropy summed over answer tokens, with each first token reweighted."""
    reading, targets = answer_reading(batch)
    logits = base.read(replace(reading, hooks=hooks)).float()
    losses = F.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="none")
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
