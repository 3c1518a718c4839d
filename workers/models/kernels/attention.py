"""Attention of packed tokens to a shared trunk and to their rows' branches, without padding.

A store is a pair of tensors, for keys and for values. Both are `[key head, row, position,
feature]`, but within each page of positions only the kernel knows the order of their numbers.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from workers.models.kernels.library import Kernels

PAGE = 16
"""A store's capacity and its number of features must be multiples of this."""
# A thread takes one run of a row's cells at a time. Short runs share the work evenly, but in the
# backward pass each run needs its own copy of the keys' gradients.
_FORWARD_RUN, _BACKWARD_RUN, _BACKWARD_RUNS = 12, 128, 32
# attention.h gives these sizes of a thread's working memory.
_FORWARD_SCRATCH, _BACKWARD_SCRATCH = 12, 114

Store = Sequence[Tensor]


def can_attend(kernels: Kernels, query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Returns whether the kernel takes these states, which are `[token, head, feature]`."""
    features = query.shape[-1]
    return (
        kernels.accepts(query, key, value)
        and features % PAGE == 0
        and key.shape == value.shape == (len(query), key.shape[1], features)
        and query.shape[1] % key.shape[1] == 0
    )


class Rows:
    """Rows of packed tokens, which follow a trunk and the first `starts` entries of their rows.

    A row may begin with cells of earlier rows. Its other cells must be higher, and consecutive.
    The trunk's cells are the first ones.
    """

    def __init__(
        self, cells: Sequence[Sequence[int]], starts: Sequence[int], trunk_length: int
    ) -> None:
        self._cells, self._starts, self._trunk_length = cells, starts, trunk_length
        places = [
            (cell, row, position)
            for row, (row_cells, start) in enumerate(zip(cells, starts, strict=True))
            for position, cell in enumerate(row_cells, start)
        ]
        self._places = _table(places)
        self._tokens = max((cell + 1 for cell, _, _ in places), default=0)
        self._length = max((position + 1 for _, _, position in places), default=0)
        self._forward_runs = _table(self._runs(_FORWARD_RUN))

    def _runs(self, longest: int) -> list[tuple[int, int, int, int]]:
        """Returns runs that hold each cell once: its first cell, count, row and first position."""
        runs, last = [], -1
        for row, (cells, start) in enumerate(zip(self._cells, self._starts, strict=True)):
            for at in range(sum(cell <= last for cell in cells), len(cells), longest):
                runs.append((cells[at], min(longest, len(cells) - at), row, start + at))
                last = cells[-1]
        return runs

    def stored(self, kernels: Kernels, key: Tensor, value: Tensor, spare: int = 0) -> Store:
        """Returns a new store with the rows' keys and values, and room for `spare` more."""
        shape = key.shape[1], len(self._cells), whole_pages(self._length + spare), key.shape[2]
        store = key.new_zeros(shape), key.new_zeros(shape)
        self.write(kernels, key, value, store)
        return store

    def write(self, kernels: Kernels, key: Tensor, value: Tensor, store: Store) -> None:
        _, rows, capacity, _ = shape = store[0].shape
        if len(self._cells) > rows or self._length > capacity or self._tokens > len(key):
            raise ValueError("the rows do not fit their cache")
        kernels.call(
            "remember", *_strided(key), *_strided(value), self._places, len(self._places), *store,
            *shape,
        )  # fmt: skip

    def attend(
        self, kernels: Kernels, query: Tensor, trunk: Store, store: Store, scale: float, out: Tensor
    ) -> None:
        """Writes the attention of the rows' cells into `out`, which is shaped like `query`."""
        kernels.call(
            "attend", *_strided(query), out, self._forward_runs, len(self._forward_runs), *trunk,
            *store, *self._sizes(query, store, _FORWARD_SCRATCH), float(scale),
        )  # fmt: skip

    def _sizes(self, query: Tensor, store: Store, scratch: int) -> tuple[Tensor | int, ...]:
        key_heads, _, capacity, features = shape = store[0].shape
        trunk_capacity = whole_pages(self._trunk_length)
        floats = torch.get_num_threads() * scratch * (trunk_capacity + capacity + features)
        memory = query.new_empty(floats, dtype=torch.float32)
        return self._trunk_length, trunk_capacity, *shape, query.shape[1] // key_heads, memory

    @cached_property
    def _backward_plan(self) -> tuple[Tensor, Tensor]:
        """The runs, and the cell of each key that each run has room for, or 0 if there is none."""
        runs = self._runs(max(_BACKWARD_RUN, self._tokens // _BACKWARD_RUNS))

        def padded(cells: Sequence[int], length: int) -> list[int]:
            return [*cells, *[0] * (whole_pages(length) - len(cells))]

        trunk = padded(range(self._trunk_length), self._trunk_length)
        keys = [trunk + padded(self._cells[row], self._length) for _, _, row, _ in runs]
        return _table(runs), _table(keys).flatten()

    def attend_backward(
        self,
        kernels: Kernels,
        query: Tensor,
        gradient: Tensor,
        stores: Sequence[Tensor],
        scale: float,
        query_gradient: Tensor,
        key_value_gradient: Tensor,
    ) -> None:
        """Writes the rows' part of `query_gradient`, and adds to `key_value_gradient`."""
        runs, keys = self._backward_plan
        by_run = key_value_gradient.new_zeros(len(keys), *key_value_gradient.shape[1:])
        kernels.call(
            "attend_backward", query, gradient, query_gradient, by_run, runs, len(runs),
            _table([part.data_ptr() for part in stores]),
            *self._sizes(query, stores[2:], _BACKWARD_SCRATCH), float(scale),
        )  # fmt: skip
        key_value_gradient.index_add_(0, keys, by_run)


def whole_pages(length: int) -> int:
    return length + -length % PAGE


def _table(values: Sequence[Any]) -> Tensor:
    return torch.tensor(values, dtype=torch.long, device="cpu")


def _strided(states: Tensor) -> tuple[Tensor, int, int]:
    states = states if states.stride(2) == 1 else states.contiguous()
    return states, states.stride(0), states.stride(1)


class TreeRows:
    """Whole sequences, as a trunk and the branches that follow it."""

    def __init__(self, trunk_length: int, branches: Sequence[Sequence[int]]) -> None:
        self.trunk = Rows([range(trunk_length)], [0], 0)
        self.branches = Rows(branches, [0] * len(branches), trunk_length)

    def attend(
        self, kernels: Kernels, states: Sequence[Tensor], scale: float, spare: int = 0
    ) -> tuple[Tensor, Store, Store]:
        """Returns the attention of a query, key and value, and the stores that it has filled."""
        query, key, value = states
        trunk = self.trunk.stored(kernels, key, value)
        branches = self.branches.stored(kernels, key, value, spare)
        outputs = query.new_empty(query.shape)
        self.trunk.attend(kernels, query, trunk, trunk, scale, outputs)
        self.branches.attend(kernels, query, trunk, branches, scale, outputs)
        return outputs, trunk, branches


class _TreeAttention(torch.autograd.Function):
    """`TreeRows.attend` with a backward pass, for which it keeps no attention weights."""

    @staticmethod
    def forward(
        context: Any, kernels: Kernels, tree: TreeRows, scale: float, *states: Tensor
    ) -> Tensor:
        context.save_for_backward(*states)
        context.settings = kernels, tree, scale
        return tree.attend(kernels, states, scale)[0]

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (kernels, tree, scale), (query, key, value) = context.settings, context.saved_tensors
        query, gradient = query.contiguous(), gradient.contiguous()
        query_gradient = torch.empty_like(query)
        sums = key.new_zeros(len(key), 2, *key.shape[1:], dtype=torch.float32)
        orders = (key, value), (value, key)
        trunks = [tree.trunk.stored(kernels, *order) for order in orders]
        branches = [tree.branches.stored(kernels, *order) for order in orders]
        for rows, own in ((tree.trunk, trunks), (tree.branches, branches)):
            stores = [*trunks[0], *own[0], *trunks[1], *own[1]]
            rows.attend_backward(kernels, query, gradient, stores, scale, query_gradient, sums)
        return None, None, None, query_gradient, *sums.to(key.dtype).unbind(1)


differentiable_attention: Callable[..., Tensor] = _TreeAttention.apply
