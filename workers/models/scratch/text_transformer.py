"""The transformer that reads characters.

Every use of it goes through `read`, which continues rows from a cache. Training and decoding can
so compute the text with which all prompts of a batch begin only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.activations import ActivationEdit
from evaluation.models.scratch import Scratch
from simulators.kinds import UserError
from workers.models.inference.padding import Tokens
from workers.models.scratch import cpu_blocks
from workers.models.scratch.cpu_blocks import cast_linear
from workers.models.scratch.networks import SequenceNetwork, _block_outputs

_ROTARY_BASE = 10_000.0
_INITIAL_STD = 0.02
_SPARE_POSITIONS = 64
_ROUND_LENGTH = 32

State = dict[str, Tensor]
"""What one block keeps of the positions that it has read. Each tensor's first axis is the row."""


@dataclass
class Cache:
    """What the network keeps of the rows that it has read, which all have the same length."""

    ids: Tensor
    states: list[State] = field(default_factory=list)

    def of_rows(self, rows: Tensor) -> Self:
        """Returns a cache of these rows. Rows may repeat."""
        states = [{name: kept[rows] for name, kept in state.items()} for state in self.states]
        return type(self)(self.ids[rows], states)

    def repeated(self, count: int) -> Self:
        """Returns a cache in which its only row occurs `count` times, without copying it."""
        states = [
            {name: kept.expand(count, *kept.shape[1:]) for name, kept in state.items()}
            for state in self.states
        ]
        return type(self)(self.ids.expand(count, -1), states)


class Block(nn.Module):
    """Causal attention and then an MLP, each after a layer norm, as in GPT-2."""

    def __init__(self, spec: Scratch) -> None:
        super().__init__()
        width, _, self.heads = spec.shape()
        self.is_rotary = spec.positions == "rotary"
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(
        self, hidden: Tensor, state: State | None = None, start: int = 0, skipped: int = 0
    ) -> Tensor:
        """Reads `[row, position, feature]` inputs that follow `start` positions in `state`.

        It adds them to `state`, and returns the outputs of all but the first `skipped`.
        """
        stop, first = start + hidden.shape[1], start + skipped
        projected = _after_norm(self.attention_norm, self.query_key_value, hidden)
        queries, keys, values = map(self._by_head, projected.chunk(3, dim=-1))
        keys = self._rotated(keys, start)
        if state is not None:
            keys = appended(state, "keys", keys, start)
            values = appended(state, "values", values, start)
        hidden = hidden[:, skipped:]
        if first == stop:
            return hidden
        positions = torch.arange(stop, device=hidden.device)
        visible = positions <= positions[first:, None]
        read = _attend(self._rotated(queries[:, :, skipped:], first), keys, values, visible)
        hidden = hidden + cast_linear(self.output, read.transpose(1, 2).flatten(2))
        return hidden + cast_linear(self.down, F.gelu(_after_norm(self.mlp_norm, self.up, hidden)))

    def _by_head(self, features: Tensor) -> Tensor:
        return features.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _rotated(self, features: Tensor, start: int) -> Tensor:
        """Applies any rotary positions (Su et al., 2021) to `[row, head, position, feature]`."""
        if not self.is_rotary:
            return features
        _, _, count, size = features.shape
        numbers = partial(torch.arange, device=features.device, dtype=torch.float32)
        angles = numbers(start, start + count)[:, None] * _ROTARY_BASE ** -(
            numbers(0, size, 2) / size
        )
        cos, sin = angles.cos().to(features.dtype), angles.sin().to(features.dtype)
        first, second = features.chunk(2, dim=-1)
        return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


def _after_norm(norm: nn.LayerNorm, linear: nn.Linear, hidden: Tensor) -> Tensor:
    if hidden.dtype == linear.weight.dtype:
        return cast(Tensor, linear(norm(hidden)))
    return cpu_blocks.normed_linear(norm, linear, hidden)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    """Computes attention on `[row, head, position, feature]`. `visible` is `[query, key]`."""
    if not queries.is_cpu or queries.dtype == torch.float32:
        return F.scaled_dot_product_attention(queries, keys, values, visible)
    # On a CPU the fused kernel's backward pass is several times slower in bfloat16.
    if visible.numel() > cpu_blocks.MAX_PLAIN_POSITIONS**2:
        return _attend(queries.float(), keys.float(), values.float(), visible).to(queries.dtype)
    mask = queries.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
    parts = (part.flatten(0, 1) for part in (queries, keys, values))
    return cpu_blocks.plain_attention(*parts, mask, queries.shape[-1] ** -0.5).view(queries.shape)


def appended(state: State, name: str, new: Tensor, start: int) -> Tensor:
    """Stores `[row, head, position, feature]` after `start` positions, and returns all of them."""
    stop = start + new.shape[2]
    if not start:
        state[name] = new
    elif torch.is_grad_enabled():
        state[name] = torch.cat((state[name][:, :, :start], new), dim=2)
    else:  # decoding writes into spare room, because copying at every step would dominate its time
        if state[name].shape[2] < stop or not state[name].stride(0):
            room = stop + _SPARE_POSITIONS - start
            state[name] = F.pad(state[name][:, :, :start], (0, 0, 0, room))
        state[name][:, :, start:stop] = new
    return state[name][:, :, :stop]


def _shared_length(ids: Tensor, limit: int) -> int:
    """Returns at how many of the first `limit` positions several rows have been equal."""
    is_shared = (ids[:, :limit] == ids[:1, :limit]).all(dim=0)
    return int(is_shared.long().cumprod(0).sum()) if len(ids) > 1 else 0


class TextTransformer(SequenceNetwork):
    """A decoder-only transformer whose cache holds rows of equal length."""

    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__(spec, tokens)
        self._build(spec, tokens)

    def _build(self, spec: Scratch, tokens: int) -> None:
        width, layers, _ = spec.shape()
        self.embedding = nn.Embedding(tokens + 1, width)
        self.positions = nn.Embedding(spec.context, width) if spec.positions == "learned" else None
        self.blocks = nn.ModuleList(Block(spec) for _ in range(layers))
        self.final_norm = nn.LayerNorm(width)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=_INITIAL_STD)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def embed(self, inputs: Tensor, start: int = 0) -> Tensor:
        """Embeds whole rows of ids from `start` on. No embedding may depend on a later id."""
        embedded: Tensor = self.embedding(inputs[:, start:])
        if self.positions is None:
            return embedded
        if (needed := inputs.shape[1]) > self.positions.num_embeddings:
            raise UserError(
                f"model.context: a text needs {needed:,} or more positions, but only "
                f"{self.positions.num_embeddings:,} are learned. Launch it with more."
            )
        return embedded + self.positions.weight[start:needed]

    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        return _block_outputs(list(self.blocks), self.final_norm, embedded, edit)

    def read(
        self, ids: Tensor, cache: Cache | None, skipped: int = 0, mixed: bool = False
    ) -> tuple[Tensor, Cache]:
        """Continues the cache's rows with `[row, position]` ids, and may modify the cache.

        Returns the last layer's outputs at all new positions but the first `skipped`. If `mixed`,
        the blocks compute in bfloat16.
        """
        cache = cache or Cache(ids[:, :0], [{} for _ in self.blocks])
        start, cache.ids = cache.ids.shape[1], torch.cat((cache.ids, ids), dim=1)
        hidden, blocks = self._inputs_and_blocks(cache.ids, start)
        hidden = hidden.to(torch.bfloat16 if mixed else torch.float32)
        for layer, (block, state) in enumerate(zip(blocks, cache.states, strict=True), 1):
            hidden = block(hidden, state, start, skipped if layer == len(self.blocks) else 0)
        return self.final_norm(hidden.float()), cache

    def _inputs_and_blocks(self, ids: Tensor, start: int) -> tuple[Tensor, Sequence[Any]]:
        """Returns the first block's inputs from `start` on, and the blocks for these rows."""
        return self.embed(ids, start), list(self.blocks)

    def outputs_from(self, ids: Tensor, first: int, mixed: bool) -> Tensor:
        """Returns the last layer's outputs from the position `first` on, for a training pass."""
        if not (mixed and ids.is_cpu):
            return self._read_rows(ids, _shared_length(ids, first), first, mixed)[0]
        # oneDNN compiles a kernel for every new shape, so lengths are rounded to repeat.
        length, shared = ids.shape[1], _shared_length(ids, first)
        shared, start = shared - shared % _ROUND_LENGTH, first - first % _ROUND_LENGTH
        padded = F.pad(ids, (0, -length % _ROUND_LENGTH))
        return self._read_rows(padded, shared, start, mixed)[0][:, first - start : length - start]

    def _read_rows(self, ids: Tensor, shared: int, first: int, mixed: bool) -> tuple[Tensor, Cache]:
        """Reads new rows, whose first `shared` positions are equal and so are computed once."""
        cache = (
            self.read(ids[:1, :shared], None, shared, mixed)[1].repeated(len(ids))
            if shared
            else None
        )
        return self.read(ids[:, shared:], cache, first - shared, mixed)

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        """The rows must have the same length."""
        ids = torch.tensor(list(map(list, rows)), device=self.device)
        last = ids.shape[1] - 1
        outputs, cache = self._read_rows(ids, _shared_length(ids, last), last, mixed=False)
        return outputs[:, 0], cache

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        if not torch.equal(rows, torch.arange(len(memory.ids), device=rows.device)):
            memory = memory.of_rows(rows)
        outputs, cache = self.read(ids[:, None], memory)
        return outputs[:, 0], cache
