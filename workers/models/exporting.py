"""Hands a trained model to its owner as a plain torch module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from workers.models.scratch import characters
from workers.models.scratch.networks import Mamba, Recurrent, SequenceNetwork
from workers.models.scratch.position_model import PositionNetwork
from workers.models.scratch.text_model import CharacterModel
from workers.models.scratch.text_transformer import TextTransformer
from workers.models.scratch.token_model import ScratchModel
from workers.models.wrapped.model import WrappedModel

_NEVER = -1e4
"""A logit whose probability is zero. Unlike minus infinity, it keeps losses finite."""


class TokenModule(nn.Module):
    """Maps ids `[batch, position]` to logits `[batch, position, vocabulary]`.

    The vocabulary is the world's, followed by the start token, which is never predicted.
    """

    def __init__(self, network: SequenceNetwork) -> None:
        super().__init__()
        self.network = network

    @property
    def layers(self) -> list[nn.Module]:
        """The submodules whose outputs probes can read."""
        network: Any = self.network
        if isinstance(network, TextTransformer):
            return list(network.blocks)
        return list(network.cells if isinstance(network, Recurrent) else network.body.layers)

    def forward(self, ids: Tensor) -> Tensor:
        if isinstance(self.network, Mamba):  # whose faster path on a CPU would bypass any hooks
            hidden = self.network.body(ids, use_cache=False).last_hidden_state
        else:
            hidden = self.network.layers(ids)[-1]
        return nn.functional.pad(self.network.head(hidden), (0, 1), value=_NEVER)


class CharacterModule(TokenModule):
    """A `TokenModule` over the character vocabulary. A reply is complete at `end_token`."""

    end_token = characters.END

    def encode(self, prompt: str) -> list[int]:
        """Returns the ids after which the network predicts its reply to a prompt."""
        return list(characters.encode_prompt(prompt))

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of a reply's ids, up to any end token."""
        return characters.decode(bytes(map(int, ids)).partition(bytes([self.end_token]))[0])


class TrajectoryModule(nn.Module):
    """Maps observations `[batch, position, column]` to the next ones, without gradients."""

    def __init__(self, model: PositionNetwork) -> None:
        super().__init__()
        self.network, self._model = model.network, model

    def forward(self, observations: Tensor) -> Tensor:
        rows, positions, _ = observations.shape
        sequences = list(observations.detach().cpu().numpy())
        prefixes = PrefixSet(sequences, [range(1, positions + 1)] * rows)
        predicted = torch.from_numpy(self._model.next_positions(prefixes))
        return predicted.view(rows, positions, -1).to(observations)


def as_module(model: object) -> nn.Module:
    if isinstance(model, ScratchModel):
        return TokenModule(model.network).eval()
    if isinstance(model, CharacterModel):
        return CharacterModule(model.network).eval()
    if isinstance(model, PositionNetwork):
        return TrajectoryModule(model).eval()
    if isinstance(model, WrappedModel) and model.network is not model.spec.module:
        return model.network.eval()
    from workers.models.hf.adapted_model import AdaptedModel  # peft takes a second to import
    from workers.models.hf.base_model import BaseModel

    if isinstance(model, AdaptedModel) and model.original():
        # The loaded network serves later runs, and its fast paths assume that no weight changes.
        base = BaseModel(
            model.base.source, replace(model.base.options, fast=False), model.base.trained_weights
        )
        base.use(model.adapter, model.edit)
        module: nn.Module = base.attachment.peft_model if base.attachment else base.network
        return module.eval()
    raise UserError("run_id: what that run trained is no torch network")
