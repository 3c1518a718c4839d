"""Qwen3.5's linear attention, the gated delta rule, on a packed batch.

Each head's state is a matrix. A token decays it, and then adds the outer product of its key and a
correction: its value, less what the state already returns for that key, times its write strength.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import ACT2FN
from transformers.utils.import_utils import is_flash_linear_attention_available

from workers.models.inference.packing import Extension, Tree
from workers.models.inference.recurrence import (
    Recurrence,
    Rows,
    Tensors,
    convolve,
    empty_window,
    for_each_row,
    run_over,
    window_after,
)

_NORM_EPSILON = 1e-6  # as in transformers and flash-linear-attention


def packed_forward(mixer: Any, hidden: Tensor, layout: Tree | Extension) -> Tensor:
    """Computes a `Qwen3_5GatedDeltaNet` on `[packed token, feature]`."""
    rates = F.softplus(mixer.in_proj_a(hidden).float() + mixer.dt_bias)
    log_decays, strengths = -mixer.A_log.float().exp() * rates, mixer.in_proj_b(hidden).sigmoid()
    inputs = mixer.in_proj_qkv(hidden), log_decays, strengths
    outputs = run_over(layout, mixer, _DeltaRule(mixer), inputs).view(-1, mixer.head_v_dim)
    gates = mixer.in_proj_z(hidden).reshape(outputs.shape)
    projected: Tensor = mixer.out_proj(mixer.norm(outputs, gates).reshape(len(hidden), -1))
    return projected


def _has_gpu_kernels(like: Tensor) -> bool:
    return like.is_cuda and bool(is_flash_linear_attention_available())


class _DeltaRule(Recurrence):
    """Its state is the convolution's window, and the matrices as `[row, head, key, value]`."""

    longest_run = 64

    def __init__(self, mixer: Any) -> None:
        self._mixer = mixer

    def initial_state(self, like: Tensor) -> Tensors:
        mixer = self._mixer
        shape = 1, mixer.num_v_heads, mixer.head_k_dim, mixer.head_v_dim
        return empty_window(mixer.conv1d, like), like.new_zeros(shape, dtype=torch.float32)

    def _convolved(self, window: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns queries followed by keys, values, and the inputs that the convolution saw.

        The first two are `[row, position, head, feature]`.
        """
        mixer = self._mixer
        outputs, seen = convolve(mixer.conv1d, window, inputs)
        both, values = ACT2FN[mixer.activation](outputs).split(
            [2 * mixer.key_dim, mixer.value_dim], dim=-1
        )
        both = both.unflatten(-1, (-1, mixer.head_k_dim))
        if mixer.num_v_heads > mixer.num_k_heads:
            both = both.repeat_interleave(mixer.num_v_heads // mixer.num_k_heads, dim=2)
        return both, values.unflatten(-1, (-1, mixer.head_v_dim)), seen

    def run(self, inputs: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        """Solves for all corrections at once, as each depends linearly on the earlier ones."""
        window, matrices = state
        both, values, seen = self._convolved(window, inputs[0])
        log_decays, strengths = (tensor.mT.float()[..., None] for tensor in inputs[1:])
        rows, width = both.shape[:2]
        # The queries and then the keys of a head, so that one product reads its matrix for both.
        both = both.unflatten(2, (2, -1)).permute(0, 3, 2, 1, 4)
        both = both.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        both = both * torch.rsqrt(both.square().sum(-1, keepdim=True) + _NORM_EPSILON)
        keys, both = both[:, :, 1], both.flatten(2, 3)

        elapsed = log_decays.cumsum(2)
        is_later = torch.ones(width, width, dtype=torch.bool, device=keys.device).triu(1)
        between = (elapsed - elapsed.mT).masked_fill(is_later, -torch.inf).exp()
        query_scores, key_scores = (both @ keys.mT).chunk(2, dim=2)
        query_reads, key_reads = (both @ matrices).chunk(2, dim=2)
        remaining = elapsed.exp()
        corrections = torch.addcmul(values.transpose(1, 2), key_reads, -remaining) * strengths
        if width > 1:
            system = key_scores * between * strengths
            corrections = torch.linalg.solve_triangular(
                system, corrections, upper=False, unitriangular=True
            )
        scale = keys.shape[-1] ** -0.5
        outputs = (query_scores * between * scale) @ corrections
        outputs = outputs.addcmul_(query_reads, remaining * scale).transpose(1, 2)
        trace = seen, for_each_row(matrices, rows), keys, corrections, elapsed
        return outputs.to(values.dtype, memory_format=torch.contiguous_format), trace

    def state_after(self, trace: Tensors, counts: Tensor) -> Tensors:
        seen, matrices, keys, corrections, elapsed = trace
        ends = counts[:, None, None, None]
        total = F.pad(elapsed, (0, 0, 1, 0)).take_along_dim(ends, dim=2)
        is_left_out = torch.arange(keys.shape[2], device=keys.device)[:, None] >= ends
        keys = keys * (total - elapsed).masked_fill(is_left_out, -torch.inf).exp()
        # The matrices are most of a decoding step's memory traffic, so they are not copied.
        is_reusable = matrices.is_contiguous() and not torch.is_grad_enabled()
        matrices = matrices.mul_(total.exp()) if is_reusable else matrices * total.exp()
        matrices = matrices.contiguous()
        matrices.flatten(0, 1).baddbmm_(keys.flatten(0, 1).mT, corrections.flatten(0, 1))
        return window_after(self._mixer.conv1d, seen, counts), matrices

    def scan(
        self, inputs: Tensors, state: Tensors, rows: Rows, *, keeps_state: bool
    ) -> tuple[Tensor, Tensors]:
        if not _has_gpu_kernels(inputs[0]):
            return super().scan(inputs, state, rows, keeps_state=keeps_state)
        # transformers hands this function's work to flash-linear-attention.
        from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

        both, values, seen = self._convolved(state[0], inputs[0])
        lengths = rows.as_tensor(rows.lengths, seen)
        # Padding neither decays the state nor writes to it.
        is_token = (torch.arange(rows.width, device=seen.device) < lengths[:, None])[..., None]
        outputs, matrices = torch_chunk_gated_delta_rule(
            *both.chunk(2, dim=2),
            values,
            g=inputs[1] * is_token,
            beta=inputs[2] * is_token,
            initial_state=for_each_row(state[1], len(seen)).contiguous(),
            output_final_state=keeps_state,
            use_qk_l2norm_in_kernel=True,
        )
        return outputs, (window_after(self._mixer.conv1d, seen, lengths), matrices)
