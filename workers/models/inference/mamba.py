"""Mamba's selective state-space layer on a packed batch.

transformers' own scan ignores the cached state when it gets more than one token, so it cannot
continue from a shared prefix.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workers.models.inference.packing import Extension, Tree
from workers.models.inference.recurrence import (
    Recurrence,
    Tensors,
    convolve,
    empty_window,
    for_each_row,
    run_over,
    window_after,
)


def packed_forward(mixer: Any, hidden: Tensor, layout: Tree | Extension) -> Tensor:
    """Computes a `MambaMixer` on `[packed token, feature]`."""
    inputs, gates = mixer.in_proj(hidden).chunk(2, dim=-1)
    outputs = run_over(layout, mixer, _SelectiveScan(mixer), [inputs]) * F.silu(gates)
    projected: Tensor = mixer.out_proj(outputs.to(hidden.dtype))
    return projected


class _SelectiveScan(Recurrence):
    """Its state is the convolution's window, and the model's state as `[row, channel, feature]`."""

    longest_run = 8  # a trace holds the whole state at every position

    def __init__(self, mixer: Any) -> None:
        self._mixer = mixer

    def initial_state(self, like: Tensor) -> Tensors:
        shape = 1, *self._mixer.A_log.shape
        return empty_window(self._mixer.conv1d, like), like.new_zeros(shape, dtype=torch.float32)

    def run(self, inputs: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        mixer, size = self._mixer, self._mixer.ssm_state_size
        convolved, seen = convolve(mixer.conv1d, state[0], inputs[0])
        values = mixer.act(convolved)
        rates, writes, reads = mixer.x_proj(values).split([mixer.time_step_rank, size, size], -1)
        rates = F.softplus(F.linear(rates, mixer.dt_proj.weight).float() + mixer.dt_proj.bias)
        log_decay = -mixer.A_log.float().exp()
        steps = rates[..., None], (rates * values)[..., None], writes[:, :, None], reads[..., None]
        states, outputs = [for_each_row(state[1], len(values))], []
        for rate, value, write, read in zip(*(t.float().unbind(1) for t in steps), strict=True):
            states.append(((rate * log_decay).exp_() * states[-1]).addcmul_(value, write))
            outputs.append((states[-1] @ read).squeeze(-1))
        skipped = values * mixer.D.float()
        return torch.stack(outputs, dim=1) + skipped, (seen, torch.stack(states, dim=1))

    def state_after(self, trace: Tensors, counts: Tensor) -> Tensors:
        seen, states = trace
        rows = torch.arange(len(states), device=states.device)
        return window_after(self._mixer.conv1d, seen, counts), states[rows, counts]
