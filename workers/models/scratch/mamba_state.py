"""Runs a Mamba or Mamba-2 block one position at a time, so that its carried state can be edited.

The state is that of the state-space model, followed by the inputs that the convolution still needs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluation.activations import ActivationEdit
from workers.models.inference.edits import edited_span


def stepped_blocks(
    blocks: Sequence[Any], edit: ActivationEdit | None, states: list[Tensor] | None = None
) -> list[Any]:
    """Returns functions that compute the blocks' outputs, and apply an edit of the site `state`.

    Each appends its block's states to `states`, as `[row, position, feature]`.
    """
    return [partial(_stepped, block, layer, edit, states) for layer, block in enumerate(blocks)]


def _stepped(
    block: Any,
    layer: int,
    edit: ActivationEdit | None,
    states: list[Tensor] | None,
    residual: Tensor,
) -> Tensor:
    mixer, is_mamba2 = block.mixer, hasattr(block.mixer, "num_heads")
    channels, size = mixer.intermediate_size, mixer.ssm_state_size
    projected = mixer.in_proj(block.norm(residual))
    if is_mamba2:  # which has one decay, time step and skip weight for each head
        gates, inputs, rates = projected.split([channels, mixer.conv_dim, mixer.num_heads], -1)
        rates = F.softplus(rates + mixer.dt_bias).clamp(*mixer.time_step_limit)
        rates, log_decay, skip = (
            values.repeat_interleave(mixer.head_dim, -1) for values in (rates, mixer.A_log, mixer.D)
        )
        log_decay = log_decay[:, None]
    else:
        inputs, gates = projected.chunk(2, dim=-1)
        log_decay, skip = mixer.A_log, mixer.D
    kernel, decay = mixer.conv1d.weight.squeeze(1), -log_decay.exp()
    window = inputs.new_zeros(len(inputs), len(kernel), kernel.shape[1] - 1)
    state, outputs, kept = inputs.new_zeros(len(inputs), channels, size), [], []
    for position, latest in enumerate(inputs.unbind(1)):
        window = torch.cat((window, latest[..., None]), dim=-1)
        convolved, window = F.silu((window * kernel).sum(-1) + mixer.conv1d.bias), window[..., 1:]
        if is_mamba2:
            given, write, read = convolved.split([channels, size, size], dim=-1)
            rate = rates[:, position]
        else:
            rate, write, read = mixer.x_proj(convolved).split(
                [mixer.time_step_rank, size, size], -1
            )
            given, rate = convolved, F.softplus(mixer.dt_proj(rate))
        state = (rate[..., None] * decay).exp() * state + (rate * given)[..., None] * write[:, None]
        carried = torch.cat((state.flatten(1), window.flatten(1)), dim=1)[:, None]
        carried = edited_span(carried, edit, layer, position)
        state = carried[..., : channels * size].reshape(state.shape)
        window = carried[..., channels * size :].reshape(window.shape)
        kept += [carried] * (states is not None)
        outputs.append((state @ read[..., None])[..., 0] + given * skip)
    if states is not None:
        states.append(torch.cat(kept, dim=1))
    scanned = torch.stack(outputs, dim=1)
    gated = mixer.norm(scanned, gates) if is_mamba2 else scanned * F.silu(gates)
    output: Tensor = residual + mixer.out_proj(gated)
    return output
