"""A network from scratch that reads tokens, behind the lab's model protocols."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from evaluation.models.scratch import Scratch
from evaluation.protocols import Array
from simulators.extras import HasVocabulary
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json
from workers.models import devices
from workers.models.inference.padding import pad
from workers.models.scratch import networks
from workers.models.scratch.base import ScratchNetwork
from workers.models.scratch.networks import SequenceNetwork

_CURSOR_FEATURES = 2**19


@dataclass(frozen=True)
class ScratchModel(ScratchNetwork):
    """Predicts the next token. The first `given` tokens of a sequence are left out of the loss."""

    vocabulary: tuple[str, ...]
    given: int

    @classmethod
    def open(
        cls,
        spec: Scratch,
        world: HasVocabulary,
        seed: int,
        device: str,
        heartbeat: Callable[[], None],
    ) -> Self:
        devices.tune_cpu()
        vocabulary = tuple(world.vocabulary())
        network = networks.build(spec, len(vocabulary), seed).to(devices.choose_device(device))
        return cls(spec, network, heartbeat, vocabulary, world.given_tokens)

    def reads(self) -> Json:
        return {"tokens": list(self.vocabulary)}

    def fresh_network(self, seed: int) -> SequenceNetwork:
        return networks.build(self.spec, len(self.vocabulary), seed)

    @property
    def batch_size(self) -> int:
        width, layers, _ = self.spec.shape()
        return max(64, _CURSOR_FEATURES // (width * layers))

    def _with_start_marker(self, sequence: TokenSequence) -> TokenSequence:
        return (len(self.vocabulary), *sequence)

    def embedded(self, sequences: Sequence[TokenSequence]) -> tuple[Tensor, int]:
        ids, _ = pad(list(map(self._with_start_marker, sequences)), filler=0, side="right")
        return self.network.embed(ids.to(self.network.device)), 1

    def _logits(self, sequences: Sequence[TokenSequence], skipped: int = 0) -> Tensor:
        """Returns the logits before each token, but for each sequence's first `skipped`."""
        ids, mask = pad(
            [self._with_start_marker(sequence[:-1]) for sequence in sequences],
            filler=0,
            side="right",
        )
        mask[:, :skipped] = 0
        embedded = self.network.embed(ids.to(self.device))
        hidden = self.network.last_layer(embedded, self._is_mixed).flatten(0, 1)
        return self._head(hidden.index_select(0, mask.ravel().nonzero()[:, 0].to(self.device)))

    def count_targets(self, sequences: Sequence[TokenSequence]) -> int:
        return sum(len(sequence) - self.given for sequence in sequences)

    def summed_loss(self, sequences: Sequence[TokenSequence], noise: float = 0) -> Tensor:
        tokens = chain.from_iterable(sequence[self.given :] for sequence in sequences)
        targets = torch.from_numpy(np.fromiter(tokens, np.int64))
        return F.cross_entropy(
            self._logits(sequences, self.given), targets.to(self.network.device), reduction="sum"
        )

    @torch.inference_mode()
    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        predictions: dict[int, Array] = {}
        for group in self.passes(sequences):
            batch = [sequences[index] for index in group]
            parts = self._logits(batch).softmax(-1).cpu().split(list(map(len, batch)))
            predictions |= zip(group, (part.numpy() for part in parts), strict=True)
        return [predictions[index] for index in range(len(sequences))]

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, list(map(self._with_start_marker, prefixes)))


class _Cursor:
    @torch.inference_mode()
    def __init__(self, model: ScratchModel, rows: Sequence[TokenSequence]) -> None:
        self._model = model
        self._update(*model.network.begin(list(rows)))

    @torch.inference_mode()
    def advance(self, rows: Array, tokens: Array) -> None:
        network = self._model.network
        chosen, ids = (torch.as_tensor(part, device=network.device) for part in (rows, tokens))
        self._update(*network.extend(self._memory, chosen, ids))

    def _update(self, output: Tensor, memory: object) -> None:
        self._model.heartbeat()
        self._memory = memory
        self.probabilities: Array = self._model.network.head(output).softmax(-1).cpu().numpy()
