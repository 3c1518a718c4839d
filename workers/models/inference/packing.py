"""Runs a batch through a transformers model as one row of tokens, without padding or repeats.

Every layer but attention treats tokens independently, so a prefix that several sequences share is
computed once. Only attention needs the sequences: a layout, passed down as a keyword argument,
spreads queries, keys and values into rows, and gathers the result again.

The trunk is the prefix that all sequences share, and a branch is the rest of one sequence. A cell
is the index of a token in the packed row.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from workers.models.inference.padding import Tokens
from workers.models.kernels import attention as compiled
from workers.models.kernels.library import Kernels

PACKED_ATTENTION = "worldlab_packed"
_CACHE_GROWTH = 8
_MAX_PLAIN_QUERIES = 1024

KeysAndValues = Sequence[Tensor]
"""The keys and the values of one attention layer."""


class Layout(Protocol):
    """The packed tokens of one forward pass, with the rule for what each may attend to."""

    tokens: list[int]
    positions: list[int]

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float
    ) -> Tensor:
        """Computes attention. The arguments and the result are `[packed token, head, feature]`."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None,
    *, layout: Layout | None = None, **options: Any,
) -> tuple[Tensor, None]:  # fmt: skip
    if layout is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    scale, dropout = options.get("scaling") or query.shape[-1] ** -0.5, options.get("dropout", 0.0)
    return layout.attend(module, query, key, value, scale, dropout)[None], None


AttentionInterface.register(PACKED_ATTENTION, _attention)
AttentionMaskInterface.register(PACKED_ATTENTION, sdpa_mask)


class Indices:
    """Indices that every layer uses. They are copied to a device once, as each copy stalls it."""

    def __init__(self, values: Sequence[int] | Sequence[Sequence[int]]) -> None:
        self._on_cpu = torch.tensor(values, dtype=torch.long)
        self._copies: dict[torch.device, Tensor] = {}
        self.shape = self._on_cpu.shape

    def beside(self, states: Tensor) -> Tensor:
        """Returns the indices on the device that holds these states."""
        if states.device not in self._copies:
            self._copies[states.device] = self._on_cpu.to(states.device)
        return self._copies[states.device]


def _spread(states: Tensor, cells: Indices) -> Tensor:
    """Gathers packed states into rows, as `[row, column, head, feature]`."""
    return states.index_select(0, cells.beside(states).flatten()).unflatten(0, cells.shape)


def _padded(rows: Sequence[Sequence[int]]) -> Indices:
    width = max(map(len, rows))
    return Indices([[*row, *[0] * (width - len(row))] for row in rows])


def _fold(states: Tensor, key_heads: int) -> Tensor:
    """Turns query heads that share a key head into further queries, so that keys are read once.

    `[row, column, head, feature]` becomes `[key head, row, query, feature]`.
    """
    return states.unflatten(2, (key_heads, -1)).permute(2, 0, 1, 3, 4).flatten(2, 3)


def _products_are_faster(queries: Tensor) -> bool:
    """Returns whether to compute attention with plain matrix products.

    They beat the fused kernel on a CPU, but hold all attention scores in memory.
    """
    return queries.device.type == "cpu" and queries.shape[-2] <= _MAX_PLAIN_QUERIES


def _attend_causally(
    queries: Tensor, keys_and_values: KeysAndValues, scale: float, dropout: float
) -> Tensor:
    """Computes causal attention within one sequence, given as `[head, position, feature]`."""
    keys, values = keys_and_values
    length = keys.shape[1]
    if not _products_are_faster(queries):
        return F.scaled_dot_product_attention(
            queries[None], keys[None], values[None], None, dropout, is_causal=True,
            scale=scale, enable_gqa=True,
        ).squeeze(0)  # fmt: skip
    mask = queries.new_full((length, length), -torch.inf).triu(1)
    folded = (queries * scale).reshape(len(keys), -1, queries.shape[-1])
    scores = (folded @ keys.mT).unflatten(1, (-1, length)) + mask
    return (F.dropout(scores.softmax(-1), dropout).flatten(1, 2) @ values).view(
        len(queries), length, -1
    )


def _attend(
    queries: Tensor,
    trunk: KeysAndValues,
    branches: KeysAndValues,
    mask: Tensor,
    scale: float,
    dropout: float,
) -> Tensor:
    """Computes attention to the whole trunk, and to the unmasked part of each row's branch."""
    rows = queries.shape[1]
    if not _products_are_faster(queries):
        keys, values = (
            torch.cat((shared[:, None].expand(-1, rows, -1, -1), branch), dim=2)
            for shared, branch in zip(trunk, branches, strict=True)
        )
        mask = F.pad(mask, (trunk[0].shape[1], 0))
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout, scale=scale)
    # These products also read the trunk once for all rows.
    queries = queries * scale
    on_trunk = (queries.flatten(1, 2) @ trunk[0].mT).unflatten(1, queries.shape[1:3])
    scores = torch.cat((on_trunk, (queries @ branches[0].mT).add_(mask)), dim=-1)
    weights = F.dropout(scores.softmax(-1), dropout)
    of_trunk, of_branch = weights.split([trunk[0].shape[1], branches[0].shape[2]], dim=-1)
    return (of_trunk.flatten(1, 2) @ trunk[1]).view_as(queries) + of_branch @ branches[1]


class _Queries:
    """Rows of queries, each of which sees its row's keys up to its own position."""

    def __init__(self, cells: Sequence[Sequence[int]], starts: Sequence[int], keys: int) -> None:
        self.cells = _padded(cells)
        width = self.cells.shape[1]
        positions = torch.tensor(starts)[:, None] + torch.arange(width)
        self._hidden = torch.arange(keys) > positions[:, :, None]
        self._masks: dict[tuple[int, torch.device], Tensor] = {}
        # A token that several rows share has the same result in each; any of them will do.
        flat_index = {
            token: row * width + column
            for row, tokens in enumerate(cells)
            for column, token in enumerate(tokens)
        }
        self._results = Indices([flat_index[token] for token in sorted(flat_index)])

    def attend(
        self,
        query: Tensor,
        trunk: KeysAndValues,
        branches: KeysAndValues,
        scale: float,
        dropout: float,
    ) -> Tensor:
        rows, width = self.cells.shape
        heads, key_heads = query.shape[1], trunk[0].shape[0]
        queries = _fold(_spread(query, self.cells), key_heads)
        mask = self._mask(heads // key_heads, query)
        result = _attend(queries, trunk, branches, mask, scale, dropout)
        flat = (
            result.unflatten(2, (width, -1)).permute(1, 2, 0, 3, 4).reshape(rows * width, heads, -1)
        )
        return flat.index_select(0, self._results.beside(flat))

    def _mask(self, group: int, like: Tensor) -> Tensor:
        if (group, like.device) not in self._masks:
            hidden = self._hidden.to(like.device).repeat_interleave(group, dim=1)[None]
            mask = torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, -torch.inf)
            self._masks[group, like.device] = mask
        return self._masks[group, like.device]


class RecurrentRows(Protocol):
    """What a recurrent layer needs to continue each row of a cache."""

    def keep_rows(self, rows: Sequence[int], indices: Indices) -> None: ...


class Cache:
    """The keys and values of each attention layer, and the state of each recurrent one.

    The trunk's are `[head, position, feature]`, and the branches' are `[head, row, position,
    feature]`, with positions counted after the trunk. A rejected draft needs no undoing: its
    entries are masked until they are overwritten. No gradient passes through a cache.
    """

    def __init__(self, spare: int = _CACHE_GROWTH) -> None:
        self.trunk_length = 0
        self.spare = spare
        """The room for new tokens in each row, where the kernels make unused entries free."""
        self.trunks: dict[object, KeysAndValues] = {}
        self.branches: dict[object, KeysAndValues] = {}
        self.kernels: dict[object, Kernels] = {}
        """The layers whose entries are in the compiled kernels' order, which only they can read."""
        self.recurrent: dict[object, RecurrentRows] = {}

    def keep_rows(self, rows: Sequence[int]) -> None:
        kept = Indices(rows)
        for layer, keys_and_values in self.branches.items():
            self.branches[layer] = [s.index_select(1, kept.beside(s)) for s in keys_and_values]
        for state in self.recurrent.values():
            state.keep_rows(rows, kept)


class Tree:
    """The layout of whole sequences, merged into a prefix tree.

    `edited` gives, for each sequence, a position from which it shares nothing with the others.
    """

    def __init__(
        self, sequences: Sequence[Tokens], cache: Cache | None = None, edited: Sequence[int] = ()
    ) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.cells: list[list[int]] = []
        """For each sequence, the packed index of each of its tokens."""
        children: dict[tuple[int, int], int] = {}
        for row, sequence in enumerate(sequences):
            node, path, fork = -1, [], edited[row] if edited else -1
            for position, token in enumerate(sequence):
                branch = -1 - row if position == fork else token
                node = children.setdefault((node, branch), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.positions.append(position)
                path.append(node)
            self.cells.append(path)

        columns = zip(*self.cells, strict=False)
        self.trunk_length = sum(len(set(column)) == 1 for column in columns)
        self._branches = [path[self.trunk_length :] for path in self.cells]
        self.cache = cache
        if cache is not None:
            cache.trunk_length = self.trunk_length

    @cached_property
    def _queries(self) -> _Queries:
        return _Queries(self._branches, [0] * len(self.cells), max(map(len, self._branches)))

    @cached_property
    def _compiled(self) -> compiled.TreeRows:
        return compiled.TreeRows(self.trunk_length, self._branches)

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float
    ) -> Tensor:
        kernels: Kernels | None = getattr(layer, "kernels", None)
        if kernels and not dropout and compiled.can_attend(kernels, query, key, value):
            states, cache = (query, key, value), self.cache
            if cache is None:
                return compiled.differentiable_attention(kernels, self._compiled, scale, *states)
            outputs, *stores = self._compiled.attend(kernels, states, scale, cache.spare)
            cache.kernels[layer], (cache.trunks[layer], cache.branches[layer]) = kernels, stores
            return outputs
        trunk_queries, *trunk = (
            states[: self.trunk_length].transpose(0, 1) for states in (query, key, value)
        )
        branches = [_spread(s, self._queries.cells).permute(2, 0, 1, 3) for s in (key, value)]
        if self.cache is not None:
            # Copies, because a view would keep the keys of the whole batch alive.
            self.cache.trunks[layer] = [states.clone() for states in trunk]
            self.cache.branches[layer] = [_with_capacity(s, s.shape[2]) for s in branches]
        parts = []
        if self.trunk_length:
            parts.append(_attend_causally(trunk_queries, trunk, scale, dropout).transpose(0, 1))
        if len(self.tokens) > self.trunk_length:
            parts.append(self._queries.attend(query, trunk, branches, scale, dropout))
        return torch.cat(parts)


class Extension:
    """The layout of further tokens for the rows of a cache: any number for each row, or none."""

    def __init__(self, rows: Sequence[Tokens], starts: Sequence[int], cache: Cache) -> None:
        self.tokens = [token for row in rows for token in row]
        self.positions: list[int] = []
        self.cells: list[range] = []
        for row, start in zip(rows, starts, strict=True):
            self.cells.append(range(len(self.positions), len(self.positions) + len(row)))
            self.positions += range(start, start + len(row))
        self.starts, self.cache = starts, cache
        self._branch_starts = [start - cache.trunk_length for start in starts]
        length = max(self.positions) - cache.trunk_length + 1
        for layer, keys_and_values in cache.branches.items():
            if keys_and_values[0].shape[2] < length:
                wanted = length + (cache.spare if layer in cache.kernels else 0)
                cache.branches[layer] = [_with_capacity(s, wanted) for s in keys_and_values]
        self._queries: dict[int, _Queries] = {}

    @cached_property
    def _places(self) -> Indices:
        """Each token's row, and its position in the row's branch."""
        rows = [row for row, cells in enumerate(self.cells) for _ in cells]
        return Indices([rows, [position - self.cache.trunk_length for position in self.positions]])

    @cached_property
    def _compiled(self) -> compiled.Rows:
        return compiled.Rows(self.cells, self._branch_starts, self.cache.trunk_length)

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float
    ) -> Tensor:
        trunk, branches = self.cache.trunks[layer], self.cache.branches[layer]
        if kernels := self.cache.kernels.get(layer):
            outputs = query.new_empty(query.shape)
            self._compiled.write(kernels, key, value, branches)
            self._compiled.attend(kernels, query, trunk, branches, scale, outputs)
            return outputs
        rows, columns = self._places.beside(key)
        for states, new in zip(branches, (key, value), strict=True):
            states[:, rows, columns] = new.transpose(0, 1)
        # Attending to the unused entries too is cheaper than the copy that a slice would need.
        if (capacity := branches[0].shape[2]) not in self._queries:
            self._queries[capacity] = _Queries(self.cells, self._branch_starts, capacity)
        return self._queries[capacity].attend(query, trunk, branches, scale, dropout)


def _with_capacity(states: Tensor, length: int) -> Tensor:
    """Returns a copy of the branches' keys or values with room for more than `length` positions."""
    added = compiled.whole_pages(length + _CACHE_GROWTH) - states.shape[2]
    return F.pad(states, (0, 0, 0, added)).contiguous()
