"""A network from scratch, behind the lab's model protocols."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from evaluation.models.scratch import Scratch
from evaluation.protocols import Array, TrainingJob, Workspace
from simulators.kinds import UserError
from simulators.token_worlds import Word
from simulators.worlds import Json
from workers.models import devices, networks, training
from workers.models.networks import SequenceNetwork
from workers.models.padding import pad

_WEIGHTS, _DESCRIPTION = "model.safetensors", "model.json"
# Tokens × width in one pass. On a CPU, larger passes outgrow the caches.
_CPU_PASS, _GPU_PASS = 2**19, 2**24
_CURSOR_FEATURES = 2**19
# Parameters × padding tokens from which another pass is cheaper than the padding.
_WORTH_A_PASS = 1e8


@dataclass(frozen=True)
class ScratchModel:
    spec: Scratch
    vocabulary: tuple[str, ...]
    network: SequenceNetwork
    pulse: Callable[[], None]

    @classmethod
    def open(
        cls,
        spec: Scratch,
        vocabulary: Sequence[str],
        seed: int,
        device: str,
        pulse: Callable[[], None],
    ) -> Self:
        devices.tune_cpu()
        network = networks.build(spec, len(vocabulary), seed).to(devices.choose_device(device))
        return cls(spec, tuple(vocabulary), network, pulse)

    def provenance(self) -> dict[str, Json]:
        place = devices.provenance(self.network.device)
        return {"parameters": self.network.size(), **place, "precision": "float32"}

    @property
    def batch_size(self) -> int:
        width, layers, _ = self.spec.shape()
        return max(64, _CURSOR_FEATURES // (width * layers))

    def _marked(self, word: Word) -> Word:
        return (len(self.vocabulary), *word)

    def passes(self, words: Sequence[Word], most: int = 2**31) -> Iterator[list[int]]:
        """Groups of like length, the longest first, so that little padding is computed."""
        order = sorted(range(len(words)), key=lambda index: -len(words[index]))
        budget = _CPU_PASS if self.network.device.type == "cpu" else _GPU_PASS
        size = self.network.size() if self.network.device.type == "cpu" else 0
        while order:
            self.pulse()
            longest = len(words[order[0]]) + 1
            group = order[: max(1, min(most, budget // (longest * self.spec.shape().width)))]
            short = [index for index in group if 2 * len(words[index]) < longest]
            if size * len(short) * longest / 2 > _WORTH_A_PASS:
                group = group[: -len(short)] or group
            yield group
            order = order[len(group) :]

    def _layers(self, words: Sequence[Word]) -> tuple[list[Tensor], Tensor]:
        """After each prefix of the words, themselves included; and where rows have not ended."""
        ids, mask = pad(list(map(self._marked, words)), filler=0, side="right")
        return self.network.layers(ids.to(self.network.device)), mask.to(self.network.device) > 0

    def _logits(self, words: Sequence[Word]) -> Tensor:
        """Before each token of the words, in order."""
        layers, mask = self._layers([word[:-1] for word in words])
        logits: Tensor = self.network.head(layers[-1][mask])
        return logits

    def summed_loss(self, words: Sequence[Word]) -> Tensor:
        targets = torch.tensor([token for word in words for token in word])
        return F.cross_entropy(
            self._logits(words), targets.to(self.network.device), reduction="sum"
        )

    @torch.inference_mode()
    def predict(self, words: Sequence[Word]) -> list[Array]:
        found: dict[int, Array] = {}
        for group in self.passes(words):
            batch = [words[index] for index in group]
            parts = self._logits(batch).softmax(-1).cpu().split(list(map(len, batch)))
            found |= zip(group, (part.numpy() for part in parts), strict=True)
        return [found[index] for index in range(len(words))]

    @torch.inference_mode()
    def hidden_states(self, words: Sequence[Word], lengths: Sequence[Sequence[int]]) -> Array:
        found: dict[int, Array] = {}
        for group in self.passes(words):
            layers = torch.stack(self._layers([words[index] for index in group])[0]).cpu().numpy()
            found |= {index: layers[:, row, lengths[index]] for row, index in enumerate(group)}
        return np.concatenate([found[index] for index in range(len(words))], axis=1)

    def follow(self, prefixes: Sequence[Word]) -> "_Cursor":
        return _Cursor(self, list(map(self._marked, prefixes)))

    def randomised(self, seed: int) -> Self:
        network = networks.build(self.spec, len(self.vocabulary), seed)
        return replace(self, network=network.to(self.network.device))

    @torch.inference_mode()
    def loss(self, examples: Sequence[Word]) -> float:
        parts = ([examples[index] for index in group] for group in self.passes(examples))
        return sum(self.summed_loss(part).item() for part in parts) / sum(map(len, examples))

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        models = [replace(self, network=copy.deepcopy(self.network)) for _ in jobs]
        for model, job in zip(models, jobs, strict=True):
            workspace.log(f"Training on {len(job.examples):,} sequences")
            # Without a pulse, as a stop inside a step would leave no checkpoint.
            quiet = replace(model, pulse=lambda: None)
            learner = _Learner(quiet, job.examples)
            model.network.train()  # there is no dropout, but cuDNN's recurrent layers need it
            learner.load(training.train(learner, job, partial(job.dev_loss, quiet), workspace))
            model.network.eval()
        return models

    def save_trained(self, folder: Path) -> None:
        save_file(_tensors(self.network), folder / _WEIGHTS)
        description = {"model": self.spec.model_dump(mode="json"), "vocabulary": self.vocabulary}
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2))

    def with_trained(self, folder: Path) -> Self:
        trained_on = tuple(json.loads((folder / _DESCRIPTION).read_text())["vocabulary"])
        if trained_on != self.vocabulary:
            raise UserError(
                f"model.id: that network reads the tokens {', '.join(trained_on):.200}, and this "
                "world has others. Choose a world with the same tokens."
            )
        network = copy.deepcopy(self.network)
        network.load_state_dict(load_file(folder / _WEIGHTS))
        return replace(self, network=network)


def _tensors(network: SequenceNetwork) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}


class _Learner:
    def __init__(self, model: ScratchModel, words: Sequence[Word]) -> None:
        self._model, self._words = model, words
        groups: dict[float, list[Tensor]] = {0.1: [], 0.0: []}
        for name, tensor in model.network.named_parameters():
            is_matrix = tensor.ndim > 1 and not name.endswith("A_log")
            groups[0.1 * is_matrix].append(tensor)
        self.optimiser = torch.optim.AdamW(
            [{"params": tensors, "weight_decay": decay} for decay, tensors in groups.items()],
            betas=(0.9, 0.95),
            fused=True,
        )

    def tensors(self) -> dict[str, Tensor]:
        return _tensors(self._model.network)

    def load(self, tensors: dict[str, Tensor]) -> None:
        self._model.network.load_state_dict(tensors)

    def gradients(self, rows: Sequence[int], size: int) -> float:
        words = [self._words[row] for row in rows]
        tokens, total = sum(map(len, words)), 0.0
        for group in self._model.passes(words, size):
            loss = self._model.summed_loss([words[index] for index in group]) / tokens
            loss.backward()
            total += loss.item()
        return total


class _Cursor:
    @torch.inference_mode()
    def __init__(self, model: ScratchModel, rows: Sequence[Word]) -> None:
        self._model = model
        self._note(*model.network.begin(list(rows)))

    @torch.inference_mode()
    def advance(self, rows: Array, tokens: Array) -> None:
        network = self._model.network
        chosen, ids = (torch.as_tensor(part, device=network.device) for part in (rows, tokens))
        self._note(*network.extend(self._memory, chosen, ids))

    def _note(self, output: Tensor, memory: object) -> None:
        self._model.pulse()
        self._memory = memory
        self.chances: Array = self._model.network.head(output).softmax(-1).cpu().numpy()
