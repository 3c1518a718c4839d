"""Reads and edits the state that the recurrent layers of a user's module carry."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from evaluation.protocols import BeyondLimits
from simulators.kinds import UserError
from workers.models.wrapped.calls import Layer, evaluating, logits_of
from workers.models.wrapped.trials import Trials

Visit = Callable[[Tensor, int], Tensor | None]

_TORCH_FORWARDS = nn.RNN.forward, nn.LSTM.forward, nn.GRU.forward


@dataclass(frozen=True)
class Carrier:
    """A submodule that returns the state which it carries. It is hooked as a `Layer` is."""

    name: str
    width: int = 0

    @contextmanager
    def hooked(self, module: nn.Module, rows: int, visit: Visit) -> Iterator[None]:
        """Calls `visit` with each position's state, as `[row, 1, feature]`, and that position.

        Whatever `visit` returns replaces the state.
        """
        part, positions = module.get_submodule(self.name), count()

        def visited(state: Any, row_axis: int) -> Any:
            """Returns the state in its own nesting and shapes, or None if it stays as it is."""
            tensors, nesting = tree_flatten(state)
            by_row = [tensor.movedim(row_axis, 0) for tensor in tensors]
            flat = [tensor.reshape(rows, 1, -1) for tensor in by_row]
            if (changed := visit(torch.cat(flat, dim=-1), next(positions))) is None:
                return None
            pieces = zip(changed.split([t.shape[-1] for t in flat], dim=-1), by_row, strict=True)
            restored = [new.reshape(old.shape).movedim(0, row_axis) for new, old in pieces]
            return tree_unflatten([tensor.contiguous() for tensor in restored], nesting)

        def hook(_: nn.Module, given: Any, named: Any, output: Any) -> Any:
            if not isinstance(part, nn.RNNBase):
                return visited(output, 0)
            # torch returns only the last position's state, so the positions are run again singly.
            arguments = dict(zip(("input", "hx"), given, strict=False)) | named
            time_axis, state = int(part.batch_first), arguments.get("hx")
            outputs, is_changed = [], False
            for step in arguments["input"].split(1, dim=time_axis):
                latest, state = part.forward(step, state)
                if (changed := visited(state, 1)) is not None:
                    state, is_changed = changed, True
                    latest = tree_leaves(state)[0][-1].unsqueeze(time_axis)
                outputs.append(latest)
            return (torch.cat(outputs, dim=time_axis), state) if is_changed else None

        with part.register_forward_hook(hook, with_kwargs=True):
            yield


def is_recurrent(module: nn.Module, layer: Layer) -> bool:
    """Returns whether the layer may carry a state, which an edit of its output would miss."""
    return not layer.axes or bool(_torch_parts(module, layer))


def _torch_parts(module: nn.Module, layer: Layer) -> list[str]:
    parts = module.get_submodule(layer.name).named_modules(prefix=layer.name)
    return [name for name, part in parts if isinstance(part, nn.RNNBase | nn.RNNCellBase)]


def carriers(trials: Trials, layers: Sequence[Layer]) -> list[Layer | Carrier]:
    """Returns the layers of the site `state`. One that is not recurrent stands for its output."""
    if not any(is_recurrent(trials.module, layer) for layer in layers):
        raise UserError("This module's layers have no site state. Use the site residual.")
    return [_carrier(trials, x) if is_recurrent(trials.module, x) else x for x in layers]


def _carrier(trials: Trials, layer: Layer) -> Carrier:
    """Finds the state of a recurrent layer. Raises BeyondLimits if a trial does not confirm it."""
    module, ids = trials.module, trials.ids()
    name, *others = _torch_parts(module, layer) or [layer.name]
    part, calls = module.get_submodule(name), list[tuple[list[Any], list[Any]]]()

    def record(_: nn.Module, given: Any, named: Any, output: Any) -> None:
        calls.append((tree_leaves((given, named)), tree_leaves(output)))

    def run() -> None:
        with evaluating(module):
            logits_of(module, ids, len(trials.vocabulary))

    with part.register_forward_hook(record, with_kwargs=True):
        run()
    if others or not _returns_its_state(part, calls, *ids.shape):
        raise BeyondLimits(
            f"the state that the recurrent layer {layer.name} carries was not found. Give wrap as "
            "layers each RNN, LSTM or GRU of torch, or each cell that takes and returns its state"
        )
    widths: list[int] = []
    with Carrier(name).hooked(module, len(ids), lambda state, _: widths.append(state.shape[-1])):
        run()
    return Carrier(name, widths[0])


def _returns_its_state(
    part: nn.Module, calls: list[tuple[list[Any], list[Any]]], rows: int, positions: int
) -> bool:
    """Checks the inputs and outputs of each call that the submodule had in one forward pass."""
    if isinstance(part, nn.RNNBase):
        shapes = [getattr(given[0], "shape", ()) for given, _ in calls]
        time_axis = int(part.batch_first)
        return (
            type(part).forward in _TORCH_FORWARDS
            and all(len(shape) == 3 and shape[1 - time_axis] == rows for shape in shapes)
            and sum(shape[time_axis] for shape in shapes) == positions
        )
    outputs = [tensor for _, returned in calls for tensor in returned]
    if len(calls) != positions or not all(_is_by_row(tensor, rows) for tensor in outputs):
        return False
    if len({sum(tensor.numel() for tensor in returned) for _, returned in calls}) > 1:
        return False  # it returns a growing cache
    return isinstance(part, nn.RNNCellBase) or all(
        any(isinstance(new, Tensor) and torch.equal(new, old) for new in given for old in returned)
        for (_, returned), (given, _) in pairwise(calls)
    )


def _is_by_row(value: Any, rows: int) -> bool:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    return next((size for size in value.shape if size > 1), 1) == rows
