"""Calls a user's module, and reads or edits its layers through hooks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import torch
from torch import Tensor, nn

from simulators.kinds import UserError


def device_of(module: nn.Module) -> torch.device:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turns dropout and gradients off, and then gives each submodule its own mode back.

    Inference mode would leave tensors in the module's caches that its owner could not train with.
    """
    modes = [(part, part.training) for part in module.modules()]
    was_training = any(training for _, training in modes)
    try:
        if was_training:
            module.eval()
        with torch.no_grad():
            yield
    finally:
        if was_training:
            module.train(modes[0][1])  # a subclass may have overridden train()
            for part, training in modes:
                part.training = training


def first_tensor(output: Any) -> Tensor | None:
    """Returns the output if it is a tensor, or else the tensor with which it begins."""
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None


def logits_of(module: nn.Module, ids: Tensor, tokens: int) -> Tensor:
    """Calls the module, checks its output, and returns logits as `[row, position, token]`."""
    try:
        output = module(ids.to(device_of(module), copy=True))
    except Exception as error:
        error.add_note(
            f"Worldlab called the module with ids of the shape {list(ids.shape)}. If it cannot "
            f"read {ids.shape[1]} positions, give wrap its `context`."
        )
        raise
    named = (
        output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    )
    logits = first_tensor(named)
    if logits is None or not logits.is_floating_point():
        returned = type(output).__name__ if logits is None else f"a tensor of {logits.dtype}"
        raise UserError(
            "module: it must return logits, as a tensor of floats, a tuple that begins with one or "
            f"an object with .logits, but it returned {returned}"
        )
    if logits.ndim != 3 or logits.shape[:2] != ids.shape:
        raise UserError(
            f"module: for ids of the shape {list(ids.shape)}, its logits must have the shape "
            f"[batch, position, vocabulary] = {[*ids.shape, tokens]}, not {list(logits.shape)}"
        )
    if logits.shape[2] != tokens:
        raise UserError(
            f"vocabulary: it has {tokens:,} entries, but the module gives logits for "
            f"{logits.shape[2]:,} tokens. List them all, with None for those that the world lacks."
        )
    return logits


def refuse_unless_finite(logits: Tensor) -> None:
    """Refuses NaN or infinite logits. Minus infinity is allowed unless it masks every token."""
    if not logits.amax(-1).isfinite().all():
        raise UserError(
            "module: its logits are NaN or infinite. Check its weights, or use a higher precision."
        )


@dataclass(frozen=True)
class Layer:
    """A submodule, and where the rows and positions lie in the tensor that it returns."""

    name: str
    width: int
    axes: tuple[int, int] | None
    """The axes of the rows and the positions, or None if it is called once for each position."""
    reads_input: bool = False
    """Whether the submodule's input is read instead of its output, as for the head."""

    @contextmanager
    def hooked(
        self, module: nn.Module, rows: int, visit: Callable[[Tensor, int], Tensor | None]
    ) -> Iterator[None]:
        """Calls `visit` with `[row, position, feature]` values and their first position.

        Whatever `visit` returns replaces the layer's output.
        """
        calls = count()

        def hook(_: nn.Module, inputs: Any, output: Any) -> Any:
            tensor = first_tensor(inputs if self.reads_input else output)
            if tensor is None:
                raise UserError(f"layers: {self.name} no longer returns a tensor")
            arranged = tensor.movedim(self.axes, (0, 1)) if self.axes else tensor
            changed = visit(arranged.reshape(rows, -1, self.width), next(calls))
            if changed is None:
                return None
            changed = changed.reshape(arranged.shape)
            return _beginning_with(
                changed.movedim((0, 1), self.axes) if self.axes else changed, output
            )

        with module.get_submodule(self.name).register_forward_hook(hook):
            yield


def _beginning_with(tensor: Tensor, output: Any) -> Any:
    if isinstance(output, Tensor):
        return tensor
    if isinstance(output, dict):
        output[next(iter(output))] = tensor
        return output
    return getattr(type(output), "_make", type(output))([tensor, *output[1:]])
