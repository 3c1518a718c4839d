"""A faster forward and backward for frozen linear layers, with or without a LoRA update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
import torch
from peft.tuners import lora
from torch import Tensor, nn

from workers.models.devices import page_out
from workers.models.inference.forward import Network

_ADAPTER = "default"
_TYPICAL_ROWS = 512
# Repacking keeps two more copies of the weights, so only small models get it.
_MAX_SHARE_OF_MEMORY = 0.1


class Repacked:
    """Multiplies by a copy of the weight in the CPU kernel's preferred layout.

    torch otherwise reorders the weight in every call. The copy is made on first use, and again
    whenever the weight, or the adapter that is merged into it, is replaced.
    """

    def __init__(self, *, transposed: bool = False) -> None:
        self._transposed = transposed
        self._made_from: tuple[object, object] = (None, None)
        self._copy: Tensor | None = None

    def __call__(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None, folded: Any = None
    ) -> Tensor:
        kernels = torch.ops.mkldnn
        if self._made_from[0] is not weight or self._made_from[1] is not folded:
            self._made_from, self._copy = (None, None), None
            with torch.inference_mode(False), torch.no_grad():
                matrix = weight if folded is None else _with_update(folded, weight)
                matrix = matrix.T.contiguous() if self._transposed else matrix
                self._copy = kernels._reorder_linear_weight(matrix, _TYPICAL_ROWS)
            self._made_from = weight, folded
            page_out(weight)
        product: Tensor = kernels._linear_pointwise(inputs, self._copy, bias, "none", [], "")
        return product


def speed_up_base(network: Network) -> None:
    """Makes a small model's linear layers use repacked weights, if it runs on a suitable CPU."""
    weights = sum(tensor.nbytes for tensor in network.parameters())
    if (
        network.device.type != "cpu"
        or not torch.backends.mkldnn.is_available()
        or weights > _MAX_SHARE_OF_MEMORY * psutil.virtual_memory().total
        or not _kernel_supports(network.dtype)
    ):
        return
    for layer in network.modules():
        if type(layer) is nn.Linear:
            products = Repacked(), Repacked(transposed=True)
            vars(layer).update(products=products, forward=partial(_forward, layer, None))


def _kernel_supports(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32


def speed_up_adapter(network: Network) -> None:
    """Replaces peft's forward pass of each LoRA layer with the fused one."""
    for layer in network.modules():
        if type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear:
            vars(layer)["forward"] = partial(_forward, layer.base_layer, layer)


_PLAIN_PRODUCTS = (nn.functional.linear, lambda gradient, weight, _: gradient @ weight)


def _forward(base: nn.Linear, adapted: Any, inputs: Tensor) -> Tensor:
    down = up = scale = None
    products = vars(base).get("products")
    if products and not torch.is_grad_enabled():
        # The update is merged into the copy, so it costs nothing per token. Training unmerges it.
        return products[0](inputs, base.weight, base.bias, adapted)
    if adapted is not None:
        down, up = (m[_ADAPTER].weight.to(inputs.dtype) for m in (adapted.lora_A, adapted.lora_B))
        scale = adapted.scaling[_ADAPTER]
    outputs: Tensor = _adapted_linear(inputs.flatten(0, -2), base, down, up, scale)
    return outputs.unflatten(0, inputs.shape[:-1])


def _with_update(adapted: Any, weight: Tensor) -> Tensor:
    down, up = (matrix[_ADAPTER].weight for matrix in (adapted.lora_A, adapted.lora_B))
    return (
        weight.to(torch.float32, copy=True)
        .addmm_(up, down, alpha=adapted.scaling[_ADAPTER])
        .to(weight.dtype)
    )


class _Linear(torch.autograd.Function):
    """A linear layer that fuses the LoRA update into one multiplication and addition.

    peft makes several passes over the output instead.
    """

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, base: nn.Linear, down: Tensor | None, up: Tensor, scale: float
    ) -> Tensor:
        forward, context.backward_product = getattr(base, "products", _PLAIN_PRODUCTS)
        context.weight, context.scale = base.weight, scale
        outputs: Tensor = forward(inputs, base.weight, base.bias)
        if down is None:
            return outputs
        low_rank = (inputs @ down.T).mul_(scale)
        context.save_for_backward(inputs, down, up, low_rank)
        return outputs.addmm_(low_rank, up.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input_gradient = None
        if context.needs_input_grad[0]:
            input_gradient = context.backward_product(gradient, context.weight, None)
        if not (saved := context.saved_tensors):
            return input_gradient, None, None, None, None
        inputs, down, up, low_rank = saved
        low_rank_gradient = (gradient @ up).mul_(context.scale)
        if input_gradient is not None:
            input_gradient.addmm_(low_rank_gradient, down)
        return input_gradient, None, low_rank_gradient.T @ inputs, (low_rank.T @ gradient).T, None


_adapted_linear: Callable[..., Tensor] = _Linear.apply
