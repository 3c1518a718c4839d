"""A network from scratch that reads coordinates and predicts the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.models.scratch import Scratch
from evaluation.protocols import Array
from simulators.prefix_sets import PrefixSet
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import Json
from workers.models import devices
from workers.models.scratch import networks
from workers.models.scratch.base import ScratchNetwork
from workers.models.scratch.networks import SequenceNetwork

_EXTENT_IN_UNITS = 4


class _Encoder(nn.Module):
    """Binned, x and y each have an embedding. Otherwise they are projected as they are."""

    def __init__(self, spec: Scratch, markers: int) -> None:
        super().__init__()
        width = spec.shape().width
        self.cells = nn.Embedding(2 * spec.bins, width // 2) if spec.bins else None
        self.projection = nn.Linear((width if spec.bins else 2) + markers, width)


@dataclass(frozen=True)
class PositionNetwork(ScratchNetwork):
    extent: float
    markers: int

    @classmethod
    def open(
        cls,
        spec: Scratch,
        world: TrajectoryWorld,
        seed: int,
        device: str,
        heartbeat: Callable[[], None],
    ) -> Self:
        devices.tune_cpu()
        network = _build(spec, world.markers, seed).to(devices.choose_device(device))
        return cls(spec, network, heartbeat, world.extent(), world.markers)

    def reads(self) -> Json:
        return {"extent": self.extent, "markers": self.markers}

    def fresh_network(self, seed: int) -> SequenceNetwork:
        return _build(self.spec, self.markers, seed)

    def _coded(self, positions: Tensor) -> Tensor:
        """The bins of x and y or, without bins, numbers of about unit size."""
        if bins := self.spec.bins:
            return ((positions / self.extent + 1) * (bins / 2)).floor().clamp(0, bins - 1).long()
        return positions * (_EXTENT_IN_UNITS / self.extent)

    def embedded(self, sequences: Sequence[Array]) -> tuple[Tensor, int]:
        padded = np.zeros((len(sequences), max(map(len, sequences)), 2 + self.markers), np.float32)
        for row, sequence in zip(padded, sequences, strict=True):
            row[: len(sequence)] = sequence
        rows, encoder = torch.from_numpy(padded).to(self.network.device), self._encoder
        coded = self._coded(rows[..., :2])
        if bins := self.spec.bins:
            coded = encoder.cells(coded + coded.new_tensor([0, bins])).flatten(-2)
        return encoder.projection(torch.cat((coded, rows[..., 2:]), dim=-1)), 0

    @property
    def _encoder(self) -> Any:
        return self.network.encoder

    def taught(self, sequences: Sequence[Array]) -> int:
        return sum(len(sequence) - 1 for sequence in sequences)

    def summed_loss(self, sequences: Sequence[Array], noise: float = 0) -> Tensor:
        """Noise goes on what is read, never on what is to be predicted."""
        following = np.concatenate([sequence[1:, :2] for sequence in sequences])
        targets = self._coded(torch.tensor(following, dtype=torch.float32)).to(self.network.device)
        if noise:
            sequences = [
                own + np.pad(noise * torch.randn(len(own), 2).numpy(), [(0, 0), (0, self.markers)])
                for own in sequences
            ]
        losses = []
        for places, hidden in self.features(
            PrefixSet(sequences, [range(1, len(s)) for s in sequences])
        ):
            outputs, own = self.network.head(hidden), targets[places]
            losses.append(
                F.cross_entropy(outputs.view(-1, self.spec.bins), own.ravel(), reduction="sum")
                if self.spec.bins
                else F.mse_loss(outputs, own, reduction="sum")
            )
        return torch.stack(losses).sum()

    @torch.inference_mode()
    def next_positions(self, prefixes: PrefixSet) -> Array:
        found, bins = np.empty((sum(map(len, prefixes.lengths)), 2)), self.spec.bins
        for places, hidden in self.features(prefixes):
            outputs = self.network.head(hidden).cpu()
            if bins:
                found[places] = (outputs.unflatten(1, (2, bins)).argmax(-1) + 0.5) * 2 / bins - 1
            else:
                found[places] = outputs / _EXTENT_IN_UNITS
        return found * self.extent


def _build(spec: Scratch, markers: int, seed: int) -> SequenceNetwork:
    network = networks.build(spec, 1, seed)
    network.encoder = _Encoder(spec, markers)
    network.head = nn.Linear(spec.shape().width, 2 * (spec.bins or 1))
    return network.eval()
