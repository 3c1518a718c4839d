"""Runs a recurrent layer over a packed batch, whose rows start from a copy of the trunk's state.

A recurrence takes several tokens of each row at a time, and leaves a trace from which the state
after any number of them follows. That one operation drops padding at the end of a row, and undoes
draft tokens that were rejected.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workers.models.inference.packing import Extension, Indices, Tree

Tensors = Sequence[Tensor]
"""The inputs of a recurrence, its state or its trace. Each tensor's first axis is the row."""


class Rows:
    """Arranges packed tokens as rows that are padded on the right, and packs results again."""

    def __init__(self, cells: Sequence[Sequence[int]]) -> None:
        self.lengths = list(map(len, cells))
        self.width = max(self.lengths)
        self._cells = Indices([[*row, *[0] * (self.width - len(row))] for row in cells])
        # A token that several rows share has the same result in each; any of them will do.
        places = {
            cell: row * self.width + column
            for row, row_cells in enumerate(cells)
            for column, cell in enumerate(row_cells)
        }
        self._results = Indices([places[cell] for cell in sorted(places)])
        self._numbers: dict[tuple[int, ...], Indices] = {}

    def spread(self, packed: Tensor) -> Tensor:
        cells = self._cells.beside(packed)
        return packed.index_select(0, cells.flatten()).unflatten(0, cells.shape)

    def pack(self, results: Tensor) -> Tensor:
        return results.flatten(0, 1).index_select(0, self._results.beside(results))

    def as_tensor(self, numbers: Sequence[int], beside: Tensor) -> Tensor:
        """Returns a number for each row, copied to the device once for all layers."""
        if (key := tuple(numbers)) not in self._numbers:
            self._numbers[key] = Indices(key)
        return self._numbers[key].beside(beside)


class Recurrence(ABC):
    """The part of a layer that carries a state from token to token."""

    longest_run: int
    """The most tokens of a prompt that `run` gets at once."""

    @abstractmethod
    def initial_state(self, like: Tensor) -> Tensors:
        """Returns the state before the first token, as a single row."""

    @abstractmethod
    def run(self, inputs: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        """Returns the outputs and the trace of inputs that are `[row, position, ...]`.

        A state that has a single row serves all rows.
        """

    @abstractmethod
    def state_after(self, trace: Tensors, counts: Tensor) -> Tensors:
        """Returns each row's state after this many of its tokens. It may overwrite the trace."""

    def scan(
        self, inputs: Tensors, state: Tensors, rows: Rows, *, keeps_state: bool
    ) -> tuple[Tensor, Tensors]:
        """Returns the outputs of whole rows and, if `keeps_state`, the state at each row's end."""
        runs = -(-rows.width // self.longest_run)
        width, outputs = -(-rows.width // runs), []
        for index, part in enumerate(zip(*(t.split(width, 1) for t in inputs), strict=True)):
            output, trace = self.run(part, state)
            outputs.append(output)
            if keeps_state or (index + 1) * width < rows.width:
                counts = [min(max(length - index * width, 0), width) for length in rows.lengths]
                state = self.state_after(trace, rows.as_tensor(counts, output))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1), state


@dataclass
class _CachedRows:
    """What a cache holds for one recurrent layer."""

    tensors: Tensors
    """The trace of the last extension or, before the first one, the state."""
    starts: Sequence[int]
    """The number of tokens that each row had before those of the trace."""
    lengths: Sequence[int] | None = None
    """The number of each row's tokens in the trace, or None for a state."""

    def keep_rows(self, rows: Sequence[int], indices: Indices) -> None:
        self.tensors = [tensor.index_select(0, indices.beside(tensor)) for tensor in self.tensors]
        self.starts = [self.starts[row] for row in rows]
        self.lengths = self.lengths and [self.lengths[row] for row in rows]

    def state_at(self, starts: Sequence[int], recurrence: Recurrence, rows: Rows) -> Tensors:
        counts = [start - earlier for start, earlier in zip(starts, self.starts, strict=True)]
        limits = self.lengths or [0] * len(counts)
        if not all(0 <= count <= limit for count, limit in zip(counts, limits, strict=True)):
            raise ValueError("a recurrent state can go back only within the last extension")
        if self.lengths is None:
            return self.tensors
        return recurrence.state_after(self.tensors, rows.as_tensor(counts, self.tensors[0]))


# Every layer of a pass has the same rows.
_ROWS: WeakKeyDictionary[Tree | Extension, Sequence[Rows]] = WeakKeyDictionary()


def run_over(
    layout: Tree | Extension, layer: object, recurrence: Recurrence, inputs: Tensors
) -> Tensor:
    """Returns a recurrence's outputs. They and the inputs are `[packed token, ...]`."""
    if isinstance(layout, Tree):
        return _run_over_tree(layout, layer, recurrence, inputs)
    if layout not in _ROWS:
        _ROWS[layout] = [Rows(layout.cells)]
    [rows], cached = _ROWS[layout], layout.cache.recurrent[layer]
    assert isinstance(cached, _CachedRows)
    state = cached.state_at(layout.starts, recurrence, rows)
    outputs, trace = recurrence.run(list(map(rows.spread, inputs)), state)
    layout.cache.recurrent[layer] = _CachedRows(trace, list(layout.starts), rows.lengths)
    return rows.pack(outputs)


def _run_over_tree(tree: Tree, layer: object, recurrence: Recurrence, inputs: Tensors) -> Tensor:
    if tree not in _ROWS:
        parts = [range(tree.trunk_length)], [path[tree.trunk_length :] for path in tree.cells]
        _ROWS[tree] = [Rows(cells) for cells in parts if any(cells)]
    state, outputs = recurrence.initial_state(inputs[0]), []
    for rows in _ROWS[tree]:  # the trunk, and then the branches
        keeps_state = tree.cache is not None or rows is not _ROWS[tree][-1]
        spread = list(map(rows.spread, inputs))
        output, state = recurrence.scan(spread, state, rows, keeps_state=keeps_state)
        outputs.append(rows.pack(output))
    if tree.cache is not None:
        state = [for_each_row(tensor, len(tree.cells)).contiguous() for tensor in state]
        tree.cache.recurrent[layer] = _CachedRows(state, list(map(len, tree.cells)))
    return torch.cat(outputs)


def for_each_row(state: Tensor, rows: int) -> Tensor:
    return state.expand(rows, *state.shape[1:])


def empty_window(convolution: nn.Conv1d, like: Tensor) -> Tensor:
    """Returns the inputs that a causal convolution sees before a sequence's first token."""
    return like.new_zeros(1, convolution.kernel_size[0] - 1, convolution.in_channels)


def convolve(convolution: nn.Conv1d, window: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Applies a causal, depthwise convolution to `[row, position, channel]`.

    `window` holds the inputs before these. Returns the outputs, and all the inputs that were seen.
    """
    seen = torch.cat((for_each_row(window, len(inputs)), inputs), dim=1)
    # As an image with its channels last, it needs no transposed copy.
    image, kernel = seen[:, None].permute(0, 3, 1, 2), convolution.weight[:, :, None]
    outputs = F.conv2d(image, kernel, convolution.bias, groups=convolution.in_channels)
    return outputs.squeeze(2).mT, seen


def window_after(convolution: nn.Conv1d, seen: Tensor, counts: Tensor) -> Tensor:
    """Returns a convolution's window after this many tokens of each row."""
    rows = torch.arange(len(seen), device=seen.device)
    columns = torch.arange(convolution.kernel_size[0] - 1, device=seen.device)
    return seen[rows[:, None], counts[:, None] + columns]
