"""RMS normalisation, SwiGLU and rotary embeddings, each in one pass over memory.

For the backward pass they keep only their inputs, where autograd would keep every step. No
gradient reaches a norm's weight or the rotary tables.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from workers.models.kernels.library import Kernels


def _as_matrix(states: Tensor) -> tuple[int, int]:
    return states.shape[:-1].numel(), states.shape[-1]


class _Step(torch.autograd.Function):
    @classmethod
    def run(cls, *arguments: Any) -> Tensor:
        """Skips autograd's overhead when it can."""
        apply: Callable[..., Tensor] = cls.apply if torch.is_grad_enabled() else cls.forward
        return apply(*arguments)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.save_for_backward(*(given for given in inputs if isinstance(given, Tensor)))
        context.settings = [given for given in inputs if not isinstance(given, Tensor)]


class _Normalise(_Step):
    @staticmethod
    def forward(kernels: Kernels, states: Tensor, weight: Tensor, *settings: float) -> Tensor:
        outputs = torch.empty_like(states)
        kernels.call("normalise", states, weight, outputs, *_as_matrix(states), *settings)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (states, weight), (kernels, *settings) = context.saved_tensors, context.settings
        outputs = torch.empty_like(states)
        kernels.call(
            "normalise_backward", states, weight, gradient.contiguous(), outputs,
            *_as_matrix(states), *settings,
        )  # fmt: skip
        return None, outputs, None, None, None


def normalise(
    kernels: Kernels, states: Tensor, weight: Tensor, offset: float, epsilon: float
) -> Tensor:
    """Returns the states with a root mean square of 1, times `offset + weight`."""
    if weight.shape != states.shape[-1:] or not kernels.accepts(states, weight):
        raise ValueError("the norm's weight does not match its input")
    settings = float(offset), float(epsilon)
    return _Normalise.run(kernels, states.contiguous(), weight.contiguous(), *settings)


class _SwiGlu(_Step):
    @staticmethod
    def forward(kernels: Kernels, gate: Tensor, up: Tensor) -> Tensor:
        outputs = torch.empty_like(gate)
        kernels.call("swiglu", gate, up, outputs, *_as_matrix(gate))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (gate, up), [kernels] = context.saved_tensors, context.settings
        outputs = torch.empty_like(gate), torch.empty_like(up)
        kernels.call(
            "swiglu_backward", gate, up, gradient.contiguous(), *outputs, *_as_matrix(gate)
        )
        return None, *outputs


def swiglu(kernels: Kernels, gate: Tensor, up: Tensor) -> Tensor:
    """Returns `silu(gate) * up`."""
    if gate.shape != up.shape or not kernels.accepts(gate, up):
        return torch.nn.functional.silu(gate) * up
    return _SwiGlu.run(kernels, gate.contiguous(), up.contiguous())


class _Rotate(_Step):
    @staticmethod
    def forward(
        kernels: Kernels, states: Tensor, cosines: Tensor, sines: Tensor, direction: float
    ) -> Tensor:
        outputs, (tokens, heads, features) = torch.empty_like(states), states.shape
        kernels.call(
            "rotate", states, cosines, sines, outputs, tokens, heads, features // 2, direction
        )
        return outputs

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.kernels, _, *context.tables, _ = inputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cosines, sines = context.tables
        rotated = _Rotate.forward(context.kernels, gradient.contiguous(), cosines, sines, -1.0)
        return None, rotated, None, None, None


def rotate(kernels: Kernels, states: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Rotates `[token, head, feature]` as Llama does, by tables that are `[token, feature]`."""
    tokens, _, features = states.shape
    fits = cosines.shape == sines.shape == (tokens, features) and features % 2 == 0
    if not fits or not kernels.accepts(states, cosines, sines):
        raise ValueError("the rotary tables do not match their input")
    return _Rotate.run(kernels, states.contiguous(), cosines.contiguous(), sines.contiguous(), 1.0)
