"""A whole Llama block for inference, in one call before its attention and one after it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workers.models.kernels.library import Kernels
from workers.models.kernels.products import Panels

Linear = tuple[Panels, Tensor | None]
"""A packed weight and its bias."""

_ROWS_PER_THREAD = 288  # two of the product's blocks of rows


def before_attention(
    kernels: Kernels,
    hidden: Tensor,
    norms: tuple[Tensor, Tensor | None, Tensor | None],
    epsilon: float,
    projections: Sequence[Linear],
    rotary: Sequence[Tensor],
) -> list[Tensor]:
    """Returns the query, key and value as `[token, head, feature]`, from `[token, feature]`.

    `norms` are the weights of the block's first norm, and of any norms of the queries and keys.
    """
    (tokens, width), features = hidden.shape, rotary[0].shape[-1]
    heads, key_heads = (panels.outputs // features for panels, _ in projections[:2])
    counts, chunk = (heads, key_heads, key_heads), _chunk(tokens)
    table = tokens, features
    _check(
        kernels, (hidden, *norms, *rotary), (hidden.shape, [width], *[[features]] * 2, table, table)
    )
    states = [hidden.new_empty(tokens, count, features) for count in counts]
    weights = _weights(kernels, projections, [(count * features, width) for count in counts])
    kernels.call(
        "before_attention", hidden, *norms, *rotary, *weights, *states,
        hidden.new_empty(chunk, width), chunk, tokens, width, heads, key_heads, features,
        float(epsilon),
    )  # fmt: skip
    return states


def after_attention(
    kernels: Kernels,
    hidden: Tensor,
    mixed: Tensor,
    norm: Tensor,
    epsilon: float,
    projections: Sequence[Linear],
) -> Tensor:
    """Returns the block's output. `projections` are the output, gate, up and down projections."""
    (tokens, width), mixed_width, neurons = hidden.shape, mixed.shape[-1], projections[1][0].outputs
    _check(kernels, (hidden, mixed, norm), (hidden.shape, (tokens, mixed_width), [width]))
    shapes = (width, mixed_width), (neurons, width), (neurons, width), (width, neurons)
    outputs, chunk = torch.empty_like(hidden), _chunk(tokens)
    kernels.call(
        "after_attention", hidden, mixed, norm, *_weights(kernels, projections, shapes), outputs,
        hidden.new_empty(chunk, width + 2 * neurons), chunk, tokens, width, mixed_width, neurons,
        float(epsilon),
    )  # fmt: skip
    return outputs


def _chunk(tokens: int) -> int:
    return min(tokens, _ROWS_PER_THREAD * torch.get_num_threads())


def _check(
    kernels: Kernels, tensors: Sequence[Tensor | None], shapes: Sequence[Sequence[int]]
) -> None:
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor is not None and not (
            tensor.shape == tuple(shape) and tensor.is_contiguous() and kernels.accepts(tensor)
        ):
            raise ValueError(f"a block's {tensor.dtype} {tensor.shape} is no contiguous {shape}")


def _weights(
    kernels: Kernels, projections: Sequence[Linear], shapes: Sequence[tuple[int, int]]
) -> list[Tensor | None]:
    weights: list[Tensor | None] = []
    for (panels, bias), shape in zip(projections, shapes, strict=True):
        if (panels.outputs, panels.inputs) != shape or panels.inputs % 2:
            raise ValueError(f"a block's weight does not have the shape {shape}, with even inputs")
        if bias is not None:
            _check(kernels, [bias], [shape[:1]])
        weights += panels.numbers, bias
    return weights
