"""The character transformer with coupled positions, which is built to learn written arithmetic.

It knows no absolute position. Attention adds a learned score for each distance, and each block's
input is mixed with the three before it, so copying from a fixed offset is learned in a few hundred
steps. In one block, a reply's digit can also attend to the prompt's digits of the same place.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.activations import ActivationEdit
from evaluation.models.scratch import Scratch
from workers.models.scratch import digit_places
from workers.models.scratch.networks import _block_outputs
from workers.models.scratch.text_transformer import State, TextTransformer, appended
from workers.models.scratch.windowed_attention import attend

_DISTANCES = 128
_MIXED_INPUTS = 3
# The heads start with scores that fall with distance at these rates.
_SLOPES = (0.25, 0.06, 0.02, 0.0)
_FIRST_COUPLING = 8.0
_EMBEDDING_STD = 0.3
# An optimiser moves every weight by about the same amount, but these must travel much further.
_SCORE_GAIN, _MIXING_GAIN = 12.0, 4.0


def _normed(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:])


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return F.linear(inputs, layer.weight.to(inputs.dtype))


class CoupledBlock(nn.Module):
    """A short convolution, attention and an MLP. It starts as the identity."""

    def __init__(self, spec: Scratch, couples: bool) -> None:
        super().__init__()
        width, _, self.heads = spec.shape()
        self.window = spec.attention_window
        linear = partial(nn.Linear, bias=False)
        self.query_key_value, self.output = linear(width, 3 * width), linear(width, width)
        self.up, self.down = linear(width, 4 * width), linear(4 * width, width)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.down.weight)
        # These are stored flat, so that no optimiser takes them for weight matrices.
        self.mixing = nn.Parameter(torch.zeros(_MIXED_INPUTS * width))
        slopes = torch.tensor(_SLOPES)[torch.arange(self.heads) % len(_SLOPES)]
        scores = -slopes[:, None] * torch.arange(_DISTANCES)
        self.by_distance = nn.Parameter(scores.flatten() / _SCORE_GAIN)
        far_sighted = (slopes < _SLOPES[1]) * _FIRST_COUPLING
        self.coupling = nn.Parameter(far_sighted / _SCORE_GAIN) if couples else None

    def forward(
        self,
        places: tuple[Tensor, Tensor],
        hidden: Tensor,
        state: State | None = None,
        start: int = 0,
        skipped: int = 0,
    ) -> Tensor:
        """Works like `Block`. `places` are the wanted and offered places of the whole rows."""
        state = {} if state is None else state
        projected = _linear(self.query_key_value, self._mixed(_normed(hidden), state))
        queries, keys, values = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        keys, values = (
            appended(state, "keys", keys, start),
            appended(state, "values", values, start),
        )
        hidden, first = hidden[:, skipped:], start + skipped
        if not hidden.shape[1]:
            return hidden
        oldest = max(0, first - self.window) if self.window else 0
        queries = queries[:, :, skipped:] * queries.shape[-1] ** -0.5
        keys, values = keys[:, :, oldest:], values[:, :, oldest:]
        if self.coupling is not None:
            # With these extra features, a query's score rises for the keys of its place.
            wanted = digit_places.one_hot(places[0][:, first:])
            offered = digit_places.one_hot(places[1][:, oldest:]).to(keys.dtype)
            strength = (self.coupling * _SCORE_GAIN).to(queries.dtype)[:, None, None]
            queries = torch.cat((queries, wanted * strength), dim=-1)
            keys = torch.cat((keys, offered.expand(-1, self.heads, -1, -1)), dim=-1)
        by_distance = self.by_distance.view(self.heads, -1) * _SCORE_GAIN
        read = attend(queries, keys, values, by_distance, self.window)
        hidden = hidden + _linear(self.output, read.transpose(1, 2).flatten(2))
        return hidden + _linear(self.down, _linear(self.up, _normed(hidden)).relu_())

    def _mixed(self, inputs: Tensor, state: State) -> Tensor:
        """Adds a learned share of each feature's three earlier values."""
        rows, count, width = inputs.shape
        earlier = state.get("inputs", inputs.new_zeros(rows, _MIXED_INPUTS, width))
        padded = torch.cat((earlier, inputs), dim=1)
        state["inputs"] = padded[:, count:]
        shares = (self.mixing * _MIXING_GAIN).to(inputs.dtype).view(_MIXED_INPUTS, width)
        for offset, share in enumerate(shares):
            inputs = torch.addcmul(inputs, padded[:, offset : offset + count], share)
        return inputs


class CoupledTransformer(TextTransformer):
    """A `TextTransformer` of coupled blocks."""

    def _build(self, spec: Scratch, tokens: int) -> None:
        width, layers, _ = spec.shape()
        self.embedding, self.positions = nn.Embedding(tokens + 1, width), None
        self.run_embedding = nn.Embedding(digit_places.RUN_IDS, width)
        for embedding in (self.embedding, self.run_embedding):
            nn.init.normal_(embedding.weight, std=_EMBEDDING_STD)
        # The first block can label each digit with its quantity, for the second to look up.
        coupled = min(1, layers - 1)
        self.blocks = nn.ModuleList(CoupledBlock(spec, i == coupled) for i in range(layers))
        self.final_norm = nn.LayerNorm(width)

    def embed(self, inputs: Tensor, start: int = 0) -> Tensor:
        """Embeds whole rows. Two more features carry the places to `layers_over`."""
        hidden, (wanted, offered) = self._embedded(inputs, start)
        return torch.cat((hidden, torch.stack((wanted, offered), -1)[:, start:]), dim=-1)

    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        blocks = self._blocks_for((embedded[..., -2], embedded[..., -1]))
        return _block_outputs(blocks, self.final_norm, embedded[..., :-2], edit)

    def _inputs_and_blocks(self, ids: Tensor, start: int) -> tuple[Tensor, Sequence[Any]]:
        hidden, places = self._embedded(ids, start)
        return hidden, self._blocks_for(places)

    def _embedded(self, ids: Tensor, start: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        run, wanted, offered = digit_places.places_of(ids)
        hidden = self.embedding(ids[:, start:]) + self.run_embedding(run[:, start:])
        return cast(Tensor, hidden), (wanted, offered)

    def _blocks_for(self, places: tuple[Tensor, Tensor]) -> list[Any]:
        return [partial(block, places) for block in self.blocks]
