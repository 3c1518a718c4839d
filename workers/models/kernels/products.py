"""Matrix products on a CPU: torch's own, and two kinds that lay a weight out once for many uses.

A weight is `[output feature, input feature]`, as in `nn.Linear`.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workers.models.kernels.library import Kernels

_TYPICAL_ROWS = 512


class Products:
    """torch's own products, which work on any device."""

    def pack(self, weight: Tensor) -> Any:
        """Returns the weight in the form that `linear` takes."""
        return weight

    def linear(self, inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        return F.linear(inputs, packed, bias)

    def matmul(
        self, left: Tensor, right: Tensor, scale: float = 1, add_to: Tensor | None = None
    ) -> Tensor:
        """Returns `scale * left @ right` of two matrices, added in place to any `add_to`."""
        if add_to is not None:
            return add_to.addmm_(left, right, alpha=scale)
        return left @ right if scale == 1 else (left @ right).mul_(scale)


class OneDnnProducts(Products):
    """Uses torch's private oneDNN operators, so that a weight is not reordered in every call."""

    def pack(self, weight: Tensor) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)

    def linear(self, inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
        return outputs


@dataclass(frozen=True)
class _Panels:
    numbers: Tensor
    outputs: int
    inputs: int


class CompiledProducts(Products):
    """Uses the C kernel, which prefetches weights and needs no set-up for each new shape."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._pair = 4 // kernels.dtype.itemsize  # the numbers that are multiplied at a time

    def pack(self, weight: Tensor) -> Any:
        if not self._kernels.accepts(weight):
            raise TypeError(f"the kernels cannot multiply {weight.dtype} on {weight.device}")
        outputs, inputs = weight.shape
        size = (outputs + -outputs % self._kernels.panel_width) * (inputs + -inputs % self._pair)
        numbers = weight.new_empty(size)
        self._kernels.call(
            "pack", weight, weight.stride(1), weight.stride(0), inputs, outputs, numbers
        )
        return _Panels(numbers, outputs, inputs)

    def linear(self, inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        outputs = inputs.new_empty((*inputs.shape[:-1], packed.outputs))
        return self._multiply(inputs, packed, 1, bias, outputs)

    def matmul(
        self, left: Tensor, right: Tensor, scale: float = 1, add_to: Tensor | None = None
    ) -> Tensor:
        outputs = left.new_empty(len(left), right.shape[1]) if add_to is None else add_to
        return self._multiply(left, self.pack(right.T), scale, add_to, outputs)

    def _multiply(
        self, left: Tensor, right: _Panels, scale: float, addend: Tensor | None, outputs: Tensor
    ) -> Tensor:
        rows, is_bias = left.shape[:-1], addend is not outputs
        if (
            left.shape[-1] != right.inputs
            or outputs.shape != (*rows, right.outputs)
            or not self._kernels.accepts(left, outputs)
            or not outputs.is_contiguous()
        ):
            raise ValueError(f"cannot multiply {left.dtype} {left.shape} by {right.inputs} rows")
        if is_bias and addend is not None:
            addend = addend.to(outputs).expand(right.outputs).contiguous()
        if right.inputs % self._pair:
            left = F.pad(left, (0, 1))
        self._kernels.call(
            "multiply", left.contiguous(), right.numbers, addend, 0 if is_bias else right.outputs,
            outputs, rows.numel(), left.shape[-1], right.outputs, float(scale),
        )  # fmt: skip
        return outputs
