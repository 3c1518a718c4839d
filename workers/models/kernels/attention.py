"""Attention of packed tokens to a shared trunk and to their rows' branches, without padding.

A store is a pair of tensors, for keys and for values. Both are `[key head, row, position,
feature]`, but within each page of positions only the kernel knows the order of their numbers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from workers.models.kernels.library import Kernels

PAGE = 16
"""A store's capacity and its number of features must be multiples of this."""
_TILE_ROWS = 6
_LONGEST_RUN = 12  # short enough for the threads to share the work evenly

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


def empty_store(key: Tensor, rows: int, length: int) -> Store:
    shape = key.shape[1], rows, length + -length % PAGE, key.shape[2]
    return key.new_zeros(shape), key.new_zeros(shape)


class Rows:
    """Rows of packed tokens, which are written to a store from the given positions on.

    A row may begin with cells of earlier rows. Its other cells must be higher, and consecutive.
    """

    def __init__(self, cells: Sequence[Sequence[int]], starts: Sequence[int]) -> None:
        places, runs, last = [], [], -1
        for row, (row_cells, start) in enumerate(zip(cells, starts, strict=True)):
            places += [(cell, row, start + column) for column, cell in enumerate(row_cells)]
            shared = sum(cell <= last for cell in row_cells)
            for column in range(shared, len(row_cells), _LONGEST_RUN):
                count = min(_LONGEST_RUN, len(row_cells) - column)
                runs.append((row_cells[column], count, row, start + column))
                last = row_cells[-1]
        self._places, self._runs = (torch.tensor(part, dtype=torch.long) for part in (places, runs))
        self._rows, self._cells = len(cells), last + 1
        self.length = max((position + 1 for *_, position in places), default=0)
        """The capacity that the rows need."""

    def attend(
        self,
        kernels: Kernels,
        states: Sequence[Tensor],
        store: Store,
        trunk: tuple[Store, int] | None,
        scale: float,
        outputs: Tensor,
    ) -> None:
        """Stores the rows' keys and values, and writes their attention into their `outputs`.

        `states` are the query, key and value. `trunk` is a store of one row, and its length.
        """
        query, key, value = (part if part.stride(2) == 1 else part.contiguous() for part in states)
        key_heads, rows, capacity, features = store[0].shape
        if self._rows > rows or self.length > capacity or self._cells > len(query):
            raise ValueError("the rows do not fit their cache")
        kernels.call(
            "remember", key, *key.stride()[:2], value, *value.stride()[:2], self._places,
            len(self._places), *store, key_heads, rows, capacity, features,
        )  # fmt: skip
        trunk_store, trunk_length = trunk or (store, 0)
        trunk_capacity = trunk_store[0].shape[2] if trunk else 0
        floats = 2 * _TILE_ROWS * (trunk_capacity + capacity + features)
        scratch = torch.empty(torch.get_num_threads(), floats, dtype=torch.float32, device="cpu")
        kernels.call(
            "attend", query, *query.stride()[:2], outputs, self._runs, len(self._runs),
            *trunk_store, trunk_length, trunk_capacity, *store, key_heads, rows, capacity,
            features, query.shape[1] // key_heads, scratch, float(scale),
        )  # fmt: skip
