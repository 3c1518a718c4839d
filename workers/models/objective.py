"""The training loss: cross-entropy on the answer's tokens, and on nothing else."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from workers.models.base_model import BaseModel
from workers.models.forward import Reading
from workers.models.text import Encoded


def answer_reading(batch: Sequence[Encoded]) -> tuple[Reading, list[int]]:
    """The positions that predict an answer's token, and those tokens."""
    reading = Reading(
        # The end token is only ever a target: nothing reads what follows it.
        [example.prompt + example.answer[:-1] for example in batch],
        [range(len(example.prompt) - 1, len(example) - 1) for example in batch],
    )
    return reading, [token for example in batch for token in example.answer]


def summed_loss(base: BaseModel, batch: Sequence[Encoded]) -> Tensor:
    reading, targets = answer_reading(batch)
    logits = base.read(reading).float()
    return F.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="sum")
