"""A transformer block's forward and backward pass in bfloat16, arranged for a CPU.

torch's autocast is no faster than float32 here, because the backward pass of its fused attention
is several times slower in bfloat16, and because it casts activations around every norm.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Plain attention keeps a square of weights for each head, so longer rows use the fused kernel.
MAX_PLAIN_POSITIONS = 512


def block(layer: Any, rotary: tuple[Tensor, Tensor], hidden: Tensor) -> Tensor:
    """Computes a GPT-NeoX layer on `[row, position, feature]`, in the precision of `hidden`."""
    attention, mlp = layer.attention, layer.mlp
    rows, positions, width = hidden.shape
    hidden = hidden.reshape(-1, width)
    joined = normed_linear(layer.input_layernorm, attention.query_key_value, hidden)
    parts = joined.view(rows, positions, -1, 3, attention.head_size).unbind(3)
    query, key, value = (part.transpose(1, 2).flatten(0, 1) for part in parts)
    if attention.rotary_ndims:
        query, key = _rotated(query, *rotary), _rotated(key, *rotary)
    read = _attend(query, key, value, attention.scaling)
    read = read.view(rows, -1, positions, attention.head_size).transpose(1, 2).reshape(-1, width)
    hidden = cast_linear(attention.dense, read).add_(hidden)
    inner = F.gelu(normed_linear(layer.post_attention_layernorm, mlp.dense_h_to_4h, hidden))
    return cast_linear(mlp.dense_4h_to_h, inner).add_(hidden).view(rows, positions, width)


def cast_linear(linear: nn.Linear, inputs: Tensor) -> Tensor:
    return F.linear(inputs, linear.weight.to(inputs.dtype), linear.bias.to(inputs.dtype))


def normed_linear(norm: nn.LayerNorm, linear: nn.Linear, inputs: Tensor) -> Tensor:
    """Moves the norm's scale and shift into the linear layer's weights.

    Their gradients then come from the weights' gradient, instead of from a slow and imprecise sum
    over all tokens.
    """
    weight, bias = linear.weight * norm.weight, torch.addmv(linear.bias, linear.weight, norm.bias)
    normed = F.layer_norm(inputs, norm.normalized_shape, eps=norm.eps)
    return F.linear(normed, weight.to(inputs.dtype), bias.to(inputs.dtype))


def _rotated(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = vectors.chunk(2, dim=-1)
    turned = torch.cat((-second, first), dim=-1)
    return torch.addcmul(vectors * cos.to(vectors.dtype), turned, sin.to(vectors.dtype))


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Computes causal attention on `[row and head, position, feature]`."""
    if query.shape[1] <= MAX_PLAIN_POSITIONS:
        future = query.new_full((query.shape[1],) * 2, -torch.inf).triu_(1)
        return plain_attention(query, key, value, future, scale)
    wide = query[None].float(), key[None].float(), value[None].float()
    read = F.scaled_dot_product_attention(*wide, is_causal=True, scale=scale)
    return read[0].to(query.dtype).contiguous()


class _PlainAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float
    ) -> Tensor:
        scores = torch.baddbmm(mask, query, key.mT, alpha=scale)
        # The bfloat16 softmax handles a row's last entries one by one, unlike that of float32.
        weights = scores.float().softmax(-1).to(query.dtype)
        context.save_for_backward(query, key, value, weights)
        context.scale = scale
        return torch.bmm(weights, value)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights = context.saved_tensors
        of_weights = torch.bmm(gradient * context.scale, value.mT)
        of_scores = torch.ops.aten._softmax_backward_data(of_weights, weights, -1, weights.dtype)
        of_query, of_key = torch.bmm(of_scores, key), torch.bmm(of_scores.mT, query)
        return of_query, of_key, torch.bmm(weights.mT, gradient), None, None


plain_attention: Callable[..., Tensor] = _PlainAttention.apply
