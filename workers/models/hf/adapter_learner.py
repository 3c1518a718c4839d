"""Connects a LoRA adapter, or all weights of a pretrained network, to the training loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from evaluation.kinds import require
from evaluation.protocols import TrainingJob
from simulators.kinds import UserError
from workers.models.devices import chunks
from workers.models.hf import full_weights
from workers.models.hf.adapters import Attachment
from workers.models.hf.base_model import BaseModel
from workers.models.hf.objective import guided_losses, summed_loss
from workers.models.hf.text import Encoded


def refuse_cut_answers(examples: Sequence[Encoded], limit: int | None, remedy: str) -> None:
    """Raises UserError if an example is too long, since truncating it would lose its answer."""
    if limit and (cut := sum(len(example) > limit for example in examples)):
        raise UserError(
            f"{cut} of {len(examples)} answers would be cut at {limit} tokens; "
            f"{max(map(len, examples))} tokens are needed. {remedy}"
        )


class FullLearner:
    """Trains every weight that needs a gradient, which in a trainable copy is all of them."""

    def __init__(self, base: BaseModel, job: TrainingJob, examples: Sequence[Encoded]) -> None:
        self._base, self._job, self._examples = base, job, examples
        parameters = [tensor for tensor in base.network.parameters() if tensor.requires_grad]
        self.optimiser = torch.optim.AdamW(
            parameters, betas=(0.9, 0.98), weight_decay=0, fused=True
        )

    def tensors(self) -> dict[str, Tensor]:
        return full_weights.tensors(self._base)

    def load(self, tensors: dict[str, Tensor]) -> None:
        self._base.load_weights(tensors)

    def gradients(self, rows: Sequence[int], size: int) -> float:
        base, read_out = self._base, self._job.read_out
        tokens = sum(len(self._examples[row].answer) for row in rows)
        total = 0.0
        with _training_mode(base, self._job.gradient_checkpointing):
            for part in chunks(rows, size):
                batch = [self._examples[row] for row in part]
                if read_out:
                    loss, added = guided_losses(base, batch, read_out, part)
                    (loss / tokens + added / len(rows)).backward()
                else:
                    loss = summed_loss(base, batch, first_weight=self._job.first_token_weight)
                    (loss / tokens).backward()
                total += loss.item() / tokens
        return total


class AdapterLearner(FullLearner):
    """Trains the adapter that is attached to the network."""

    def tensors(self) -> dict[str, Tensor]:
        return require(self._base.attachment, Attachment).tensors()

    def load(self, tensors: dict[str, Tensor]) -> None:
        require(self._base.attachment, Attachment).load(tensors)


@contextmanager
def _training_mode(base: BaseModel, gradient_checkpointing: bool) -> Iterator[None]:
    network = base.network
    if gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    network.train()
    try:
        yield
    finally:
        network.eval()
        if gradient_checkpointing:
            network.activation_checkpointing_disable()
            network.disable_input_require_grads()
