"""Matrix products on a CPU: torch's own, and two kinds that lay a weight out once for many uses.

A weight is `[output feature, input feature]`, as in `nn.Linear`.
"""

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workers.models.kernels.library import Kernels

_TYPICAL_ROWS = 512
_SLAB_BYTES = 1 << 26

Update = tuple[Tensor, Tensor]
"""Two matrices whose product is added to a linear layer's outputs, as in LoRA."""


class Products:
    """torch's own products, which work on any device."""

    def pack(self, weight: Tensor, replaced: Any = None) -> Any:
        """Returns the weight in the form that `linear` takes. It may overwrite `replaced`."""
        return weight

    def linear(
        self, inputs: Tensor, packed: Any, bias: Tensor | None, update: Update | None = None
    ) -> Tensor:
        outputs = self._linear(inputs, packed, bias)
        return outputs if update is None else outputs.addmm_(*update)

    def _linear(self, inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        return F.linear(inputs, packed, bias)

    def matmul(self, left: Tensor, right: Tensor, scale: float = 1) -> Tensor:
        """Returns `scale * left @ right` of two matrices."""
        return left @ right if scale == 1 else (left @ right).mul_(scale)


class OneDnnProducts(Products):
    """Uses torch's private oneDNN operators, so that a weight is not reordered in every call."""

    def pack(self, weight: Tensor, replaced: Any = None) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)

    def _linear(self, inputs: Tensor, packed: Any, bias: Tensor | None) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
        return outputs


@dataclass(frozen=True)
class Panels:
    """A weight in the layout of the C kernel."""

    numbers: Tensor
    outputs: int
    inputs: int


class CompiledProducts(Products):
    """Uses the C kernel, which prefetches weights and needs no set-up for each new shape."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._pair = 4 // kernels.dtype.itemsize  # the numbers that are multiplied at a time
        self._free = torch.empty(0)

    def pack(self, weight: Tensor, replaced: Any = None) -> Any:
        if replaced and (replaced.outputs, replaced.inputs) == weight.shape:
            return self._pack(weight, lambda _: replaced.numbers)
        return self._pack(weight, self._in_huge_pages)

    def _in_huge_pages(self, size: int) -> Tensor:
        """Returns memory for a weight. With small pages, reading weights is a quarter slower."""
        if len(self._free) < size:
            length = max(_SLAB_BYTES, size * self._kernels.dtype.itemsize)
            slab = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
            with suppress(OSError):  # the system has no huge pages
                slab.madvise(mmap.MADV_HUGEPAGE)
            self._free = torch.frombuffer(slab, dtype=self._kernels.dtype)
        numbers, self._free = self._free[:size], self._free[size:]
        return numbers

    def _pack(self, weight: Tensor, allocate: Callable[[int], Tensor]) -> Panels:
        if not self._kernels.accepts(weight):
            raise TypeError(f"the kernels cannot multiply {weight.dtype} on {weight.device}")
        outputs, inputs = weight.shape
        size = (outputs + -outputs % self._kernels.panel_width) * (inputs + -inputs % self._pair)
        numbers = allocate(size)
        self._kernels.call(
            "pack", weight, weight.stride(1), weight.stride(0), inputs, outputs, numbers
        )
        return Panels(numbers, outputs, inputs)

    def linear(
        self, inputs: Tensor, packed: Any, bias: Tensor | None, update: Update | None = None,
        scale: float = 1,
    ) -> Tensor:  # fmt: skip
        outputs = inputs.new_empty((*inputs.shape[:-1], packed.outputs))
        first = self._factors(inputs, packed, outputs)
        second = update and self._factors(
            update[0], self._pack(update[1].T, inputs.new_empty), outputs
        )
        if bias is not None:
            bias = bias.to(outputs).expand(packed.outputs).contiguous()
        self._kernels.call(
            "multiply", *first, *(second or (None, None, 0)), bias, outputs,
            inputs.shape[:-1].numel(), packed.outputs, float(scale),
        )  # fmt: skip
        return outputs

    def matmul(self, left: Tensor, right: Tensor, scale: float = 1) -> Tensor:
        return self.linear(left, self._pack(right.T, right.new_empty), None, scale=scale)

    def _factors(self, left: Tensor, right: Panels, outputs: Tensor) -> tuple[Tensor, Tensor, int]:
        """Returns a product's two matrices and its depth, as the kernel takes them."""
        *rows, depth = left.shape
        fits = depth == right.inputs and outputs.shape == (*rows, right.outputs)
        if not fits or not self._kernels.accepts(left):
            raise ValueError(f"cannot multiply {left.dtype} {left.shape} by {right.inputs} rows")
        if depth % self._pair:
            left, depth = F.pad(left, (0, 1)), depth + 1
        return left.contiguous(), right.numbers, depth
