"""A network from scratch that reads tokens, behind the lab's model protocols."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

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
        vocabulary = world.vocabulary()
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

    def _marked(self, word: TokenSequence) -> TokenSequence:
        return (len(self.vocabulary), *word)

    def embedded(self, sequences: Sequence[TokenSequence]) -> tuple[Tensor, int]:
        ids, _ = pad(list(map(self._marked, sequences)), filler=0, side="right")
        return self.network.embed(ids.to(self.network.device)), 1

    def _logits(self, words: Sequence[TokenSequence], skipped: int = 0) -> Tensor:
        """Before each token of the words but the first few, in order."""
        ids, mask = pad([self._marked(word[:-1]) for word in words], filler=0, side="right")
        mask[:, :skipped] = 0
        hidden = self.network.layers(ids.to(self.network.device))[-1]
        logits: Tensor = self.network.head(hidden[mask.to(hidden.device) > 0])
        return logits

    def taught(self, sequences: Sequence[TokenSequence]) -> int:
        return sum(len(word) - self.given for word in sequences)

    def summed_loss(self, sequences: Sequence[TokenSequence], noise: float = 0) -> Tensor:
        targets = torch.tensor([token for word in sequences for token in word[self.given :]])
        return F.cross_entropy(
            self._logits(sequences, self.given), targets.to(self.network.device), reduction="sum"
        )

    @torch.inference_mode()
    def predict(self, words: Sequence[TokenSequence]) -> list[Array]:
        found: dict[int, Array] = {}
        for group in self.passes(words):
            batch = [words[index] for index in group]
            parts = self._logits(batch).softmax(-1).cpu().split(list(map(len, batch)))
            found |= zip(group, (part.numpy() for part in parts), strict=True)
        return [found[index] for index in range(len(words))]

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, list(map(self._marked, prefixes)))


class _Cursor:
    @torch.inference_mode()
    def __init__(self, model: ScratchModel, rows: Sequence[TokenSequence]) -> None:
        self._model = model
        self._note(*model.network.begin(list(rows)))

    @torch.inference_mode()
    def advance(self, rows: Array, tokens: Array) -> None:
        network = self._model.network
        chosen, ids = (torch.as_tensor(part, device=network.device) for part in (rows, tokens))
        self._note(*network.extend(self._memory, chosen, ids))

    def _note(self, output: Tensor, memory: object) -> None:
        self._model.heartbeat()
        self._memory = memory
        self.probabilities: Array = self._model.network.head(output).softmax(-1).cpu().numpy()
