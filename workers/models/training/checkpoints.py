"""Saves and restores everything that training needs to resume, in files without pickle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor


class Learner(Protocol):
    """The weights being trained, with their optimiser and their training examples."""

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    def tensors(self) -> dict[str, Tensor]:
        """Returns a copy of the weights, on the CPU."""

    def load(self, tensors: dict[str, Tensor]) -> None: ...

    def gradients(self, rows: Sequence[int], size: int) -> float:
        """Accumulates the gradients of these examples, `size` at a time, and returns their loss.

        Examples are weighted by their tokens, so that the result does not depend on `size`.
        """


@dataclass
class History:
    """The progress of a training: its losses, and the weights with the lowest dev loss.

    The position in the data and the random state both follow from the seed and `len(losses)`.
    """

    losses: list[float] = field(default_factory=list)
    dev_losses: dict[int, float] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def best_step(self) -> int:
        return min(self.dev_losses, key=self.dev_losses.__getitem__)


def save(folder: Path, history: History, learner: Learner) -> None:
    moments = {
        f"{index}.{name}": tensor.cpu().contiguous()
        for index, state in learner.optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    save_file(moments, folder / "optimiser.safetensors")
    save_file(learner.tensors(), folder / "weights.safetensors")
    save_file(history.best, folder / "best.safetensors")
    record = [history.losses, list(history.dev_losses.items()), history.seconds]
    (folder / "history.json").write_text(json.dumps(record))


def restore(folder: Path, learner: Learner) -> History:
    learner.load(load_file(folder / "weights.safetensors"))
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in load_file(folder / "optimiser.safetensors").items():
        index, _, name = key.partition(".")
        state.setdefault(int(index), {})[name] = tensor.clone()
    learner.optimiser.load_state_dict(learner.optimiser.state_dict() | {"state": state})
    losses, dev_losses, seconds = json.loads((folder / "history.json").read_text())
    return History(losses, dict(dev_losses), load_file(folder / "best.safetensors"), seconds)
