"""A faster forward and backward for frozen linear layers, with or without a LoRA update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from workers.models.devices import page_out
from workers.models.inference.forward import Network
from workers.models.kernels.products import Products

_ADAPTER = "default"


class _Repacked:
    """Keeps a copy of a weight in the layout that the products prefer.

    The copy is made on first use, and again whenever the weight changes or the adapter that is
    merged into it is replaced.
    """

    def __init__(self, products: Products, *, transposed: bool = False) -> None:
        self.products, self._transposed = products, transposed
        self.forget()

    def __deepcopy__(self, _: object) -> "_Repacked":
        return _Repacked(self.products, transposed=self._transposed)

    def forget(self) -> None:
        self._weight = self._folded = self._version = self._copy = None

    def of(self, weight: Any, folded: Any = None) -> Any:
        version = None if weight.is_inference() else weight._version
        if self._weight is not weight or self._folded is not folded or self._version != version:
            replaced = self._copy
            self.forget()
            with torch.inference_mode(False), torch.no_grad():
                matrix = weight if folded is None else _with_update(folded, weight)
                self._copy = self.products.pack(matrix.T if self._transposed else matrix, replaced)
            self._weight, self._folded, self._version = weight, folded, version
            page_out(weight)
        return self._copy


def speed_up_linear(layer: nn.Linear, products: Products) -> dict[str, Any]:
    """Returns the attributes that make a layer use these products while it is frozen."""
    repacked = _Repacked(products), _Repacked(products, transposed=True)
    return {"repacked": repacked, "forward": partial(_forward, layer, None)}


def packed_for_inference(layer: nn.Module) -> tuple[Any, Tensor | None] | None:
    """Returns the packed weight, with any adapter merged in, and the bias of a sped-up layer."""
    forward = vars(layer).get("forward")
    if not isinstance(forward, partial) or forward.func is not _forward:
        return None
    base, adapted = forward.args
    parameters, repacked = base._parameters, vars(base).get("repacked")  # faster than attributes
    if not repacked or parameters["weight"].requires_grad:
        return None
    return repacked[0].of(parameters["weight"], adapted), parameters["bias"]


def speed_up_adapter(network: Network) -> None:
    """Replaces peft's forward pass of each LoRA layer with the fused one."""
    for layer in network.modules():
        if type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear:
            vars(layer)["forward"] = partial(_forward, layer.base_layer, layer)


def _forward(base: nn.Linear, adapted: Any, inputs: Tensor) -> Tensor:
    down = up = scale = None
    weight, repacked = base.weight, vars(base).get("repacked")
    if weight.requires_grad or inputs.dtype != weight.dtype:  # full fine-tuning, or autocast
        for copy in repacked or ():
            copy.forget()
        return type(adapted or base).forward(adapted or base, inputs)
    if repacked and not torch.is_grad_enabled():
        # The update is merged into the copy, so it costs nothing per token. Training unmerges it.
        return repacked[0].products.linear(inputs, repacked[0].of(weight, adapted), base.bias)
    if adapted is not None:
        down, up = (matrix[_ADAPTER].weight for matrix in (adapted.lora_A, adapted.lora_B))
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


def _products(base: nn.Linear, weight: Tensor, *, transposed: bool) -> tuple[Products, Any]:
    """Returns the layer's products, and the weight as they take it."""
    if repacked := vars(base).get("repacked"):
        return repacked[transposed].products, repacked[transposed].of(weight)
    return Products(), weight.T if transposed else weight


class _Linear(torch.autograd.Function):
    """A linear layer that adds the LoRA update as it multiplies.

    peft makes several passes over the output instead.
    """

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, base: nn.Linear, down: Tensor | None, up: Tensor, scale: float
    ) -> Tensor:
        context.base, context.weight, context.scale = base, base.weight, scale
        products, weight = _products(base, base.weight, transposed=False)
        context.products = products
        if down is None:
            return products.linear(inputs, weight, base.bias)
        down, up = down.to(inputs.dtype), up.to(inputs.dtype)
        low_rank = products.matmul(inputs, down.T, scale)
        context.save_for_backward(inputs, down, up, low_rank)
        return products.linear(inputs, weight, base.bias, (low_rank, up.T))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        products, gradient = context.products, gradient.contiguous()
        input_gradient = down_gradient = up_gradient = update = None
        if saved := context.saved_tensors:
            inputs, down, up, low_rank = saved
            low_rank_gradient = products.matmul(gradient, up, context.scale)
            down_gradient = products.matmul(low_rank_gradient.T, inputs)
            up_gradient = products.matmul(low_rank.T, gradient).T
            update = low_rank_gradient, down
        if context.needs_input_grad[0]:
            _, weight = _products(context.base, context.weight, transposed=True)
            input_gradient = products.linear(gradient, weight, None, update)
        return input_gradient, None, down_gradient, up_gradient, None


_adapted_linear: Callable[..., Tensor] = _Linear.apply
