"""Runs a batch through a transformers model as one row of tokens, without padding or repeats.

Everything but attention treats tokens one by one, so a prefix that several sequences share is
computed once. Only attention needs the sequences: a layout, passed down as a keyword argument,
spreads queries, keys and values into rows, and gathers the result again.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

PACKED_ATTENTION = "worldlab_packed"
_CACHE_GROWTH = 32

Tokens = Sequence[int]


class Layout(Protocol):
    tokens: list[int]
    positions: list[int]

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Takes and returns tensors indexed by packed token, head and feature."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None,
    *, layout: Layout | None = None, **options: Any,
) -> tuple[Tensor, None]:  # fmt: skip
    if layout is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    scale, dropout = options.get("scaling"), options.get("dropout", 0.0)
    return layout.attend(module, query, key, value, scale=scale, dropout_p=dropout)[None], None


AttentionInterface.register(PACKED_ATTENTION, _attention)
AttentionMaskInterface.register(PACKED_ATTENTION, sdpa_mask)


def _spread(states: Tensor, cells: Tensor) -> Tensor:
    """Packed states as rows, indexed by row, column, head and feature."""
    return states.index_select(0, cells.flatten().to(states.device)).unflatten(0, cells.shape)


def _padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], dtype=torch.long)


class _Queries:
    """Rows of queries, each of which sees its row's keys up to its own position."""

    def __init__(self, cells: Sequence[Sequence[int]], starts: Sequence[int], keys: int) -> None:
        self.cells = _padded(cells)
        width = self.cells.shape[1]
        positions = torch.tensor(starts)[:, None] + torch.arange(width)
        self._hidden = torch.arange(keys) > positions[:, :, None]
        self._masks: dict[tuple[int, torch.device], Tensor] = {}
        # A token that several rows share has the same result in each; any of them will do.
        found_at = {
            token: row * width + column
            for row, tokens in enumerate(cells)
            for column, token in enumerate(tokens)
        }
        self._results = torch.tensor([found_at[token] for token in sorted(found_at)])

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, **options: Any) -> Tensor:
        """Keys and values are indexed by row, head, position and feature."""
        rows, width = self.cells.shape
        shared_heads = keys.shape[1]
        # Query heads that share a key head become further queries, so keys are read once.
        folded = _spread(query, self.cells).unflatten(2, (shared_heads, -1)).transpose(1, 2)
        group = folded.shape[3]
        mask = self._mask(group, query)
        result = F.scaled_dot_product_attention(folded.flatten(2, 3), keys, values, mask, **options)
        unfolded = result.unflatten(2, (width, group)).transpose(1, 2)
        flat = unfolded.reshape(rows * width, shared_heads * group, -1)
        return flat.index_select(0, self._results.to(flat.device))

    def _mask(self, group: int, like: Tensor) -> Tensor:
        if (group, like.device) not in self._masks:
            hidden = self._hidden.to(like.device).repeat_interleave(group, dim=1)[:, None]
            mask = torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, -torch.inf)
            self._masks[group, like.device] = mask
        return self._masks[group, like.device]


class Cache:
    """Keys and values of each attention layer, indexed by row, head, position and feature.

    A rejected draft needs no undoing: its entries are masked until they are overwritten.
    """

    def __init__(self) -> None:
        self.layers: dict[object, list[Tensor]] = {}

    def keep_rows(self, rows: Sequence[int]) -> None:
        for pair in self.layers.values():
            pair[:] = (states[list(rows)] for states in pair)


class Tree:
    """Whole sequences, merged wherever they begin alike."""

    def __init__(self, sequences: Sequence[Tokens], cache: Cache | None = None) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.cells: list[list[int]] = []
        """For each sequence, the packed index of each of its tokens."""
        children: dict[tuple[int, int], int] = {}
        for sequence in sequences:
            node, path = -1, []
            for position, token in enumerate(sequence):
                node = children.setdefault((node, token), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.positions.append(position)
                path.append(node)
            self.cells.append(path)

        # The trunk, which all sequences share, attends once instead of once in each row.
        columns = zip(*self.cells, strict=False)
        self._trunk = sum(len(set(column)) == 1 for column in columns)
        self._keys = _padded(self.cells)
        self._cache = cache
        self._branches = None
        if len(self.tokens) > self._trunk:
            branches = [path[self._trunk :] for path in self.cells]
            self._branches = _Queries(branches, [self._trunk] * len(branches), self._keys.shape[1])

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        keys, values = (_spread(states, self._keys).transpose(1, 2) for states in (key, value))
        if self._cache is not None:
            self._cache.layers[layer] = [_with_room(keys, 0), _with_room(values, 0)]
        parts = []
        if self._trunk:
            trunk = (states[None, : self._trunk].transpose(1, 2) for states in (query, key, value))
            result = F.scaled_dot_product_attention(*trunk, is_causal=True, enable_gqa=True, **options)
            parts.append(result.squeeze(0).transpose(0, 1))
        if self._branches:
            parts.append(self._branches.attend(query, keys, values, **options))
        return torch.cat(parts)


class Extension:
    """Further tokens for the rows of a cache: any number for each row, or none."""

    def __init__(self, rows: Sequence[Tokens], starts: Sequence[int], cache: Cache) -> None:
        self.tokens = [token for row in rows for token in row]
        self.positions = []
        self.cells: list[range] = []
        for row, start in zip(rows, starts, strict=True):
            self.cells.append(range(len(self.positions), len(self.positions) + len(row)))
            self.positions += range(start, start + len(row))
        self._length = max(self.positions) + 1
        self._queries = _Queries(self.cells, starts, self._length)
        self._rows = torch.tensor([index for index, row in enumerate(rows) for _ in row])
        self._columns = torch.tensor(self.positions)
        self._cache = cache

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        pair = self._cache.layers[layer]
        if pair[0].shape[2] < self._length:
            pair[:] = (_with_room(states, self._length) for states in pair)
        for states, new in zip(pair, (key, value), strict=True):
            states[self._rows, :, self._columns] = new
        keys, values = (states[:, :, : self._length] for states in pair)
        return self._queries.attend(query, keys, values, **options)


def _with_room(states: Tensor, length: int) -> Tensor:
    return F.pad(states, (0, 0, 0, max(0, length - states.shape[2]) + _CACHE_GROWTH))
