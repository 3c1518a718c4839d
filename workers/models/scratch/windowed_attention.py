"""Causal attention over a sliding window, with a learned score for each distance."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_QUERIES_AT_ONCE = 64


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, by_distance: Tensor, window: int | None
) -> Tensor:
    """Computes attention on `[row, head, position, feature]`, for the keys' last positions.

    `by_distance` is `[head, distance]`, and its last entry serves all greater distances too. A
    query sees itself and the `window` keys before it. The queries are already scaled.
    """
    count, stop = queries.shape[2], keys.shape[2]
    reach, size = min(window or stop, stop - 1), min(count, _QUERIES_AT_ONCE)
    # Every chunk of queries sees the same pattern of distances, so one bias serves them all.
    columns = torch.arange(reach + size, device=queries.device)
    distances = columns[reach:, None] - columns
    scores = by_distance[:, distances.clamp(0, by_distance.shape[1] - 1)]
    bias = scores.masked_fill((distances < 0) | (distances > reach), -torch.inf)
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        return _OnCpu.apply(queries, keys, values, bias)  # type: ignore[no-any-return,no-untyped-call]
    parts = [
        F.scaled_dot_product_attention(
            queries[:, :, asking], keys[:, :, seen], values[:, :, seen],
            bias[None, :, rows, of_bias].to(queries.dtype), scale=1,
        )
        for asking, seen, rows, of_bias in _chunks(count, stop, bias)
    ]  # fmt: skip
    return torch.cat(parts, dim=2)


def _chunks(count: int, stop: int, bias: Tensor) -> Iterator[tuple[slice, slice, slice, slice]]:
    """Yields each chunk's queries, the keys that they see, and its rows and columns of `bias`."""
    size, reach = bias.shape[1], bias.shape[2] - bias.shape[1]
    for first in range(0, count, size):
        rows, position = min(size, count - first), stop - count + first
        earlier = min(reach, position)
        seen = slice(position - earlier, position + rows)
        yield slice(first, first + rows), seen, slice(rows), slice(reach - earlier, reach + rows)


class _OnCpu(torch.autograd.Function):
    """The same in bfloat16, where torch's fused kernel has a slow backward pass on a CPU."""

    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor
    ) -> Tensor:
        queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
        read, all_weights = values.new_empty(*queries.shape[:3], values.shape[3]), []
        for asking, seen, rows, columns in _chunks(queries.shape[2], keys.shape[2], bias):
            scores = (queries[:, :, asking] @ keys[:, :, seen].mT).float()
            weights = scores.add_(bias[:, rows, columns]).softmax(-1).to(values.dtype)
            read[:, :, asking] = weights @ values[:, :, seen]
            all_weights.append(weights)
        context.save_for_backward(queries, keys, values, bias, *all_weights)
        return read

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        queries, keys, values, bias, *all_weights = context.saved_tensors
        of_queries, of_keys, of_values, of_bias = map(
            torch.zeros_like, (queries, keys, values, bias)
        )
        gradient, chunks = gradient.contiguous(), _chunks(queries.shape[2], keys.shape[2], bias)
        for (asking, seen, rows, columns), weights in zip(chunks, all_weights, strict=True):
            of_weights = gradient[:, :, asking] @ values[:, :, seen].mT
            of_scores = torch.ops.aten._softmax_backward_data(
                of_weights, weights, -1, weights.dtype
            )
            of_queries[:, :, asking] = of_scores @ keys[:, :, seen]
            of_keys[:, :, seen] += of_scores.mT @ queries[:, :, asking]
            of_values[:, :, seen] += weights.mT @ gradient[:, :, asking]
            of_bias[:, rows, columns] += of_scores.sum(0)
        return of_queries, of_keys, of_values, of_bias
