"""A network from scratch that reads coordinates and predicts the next ones."""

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
    """Projects coordinates to the network's width, through an embedding of each bin if binned."""

    def __init__(self, spec: Scratch, dimensions: int, markers: int) -> None:
        super().__init__()
        width = spec.shape().width
        per_coordinate = max(1, width // dimensions) if spec.bins else 1
        self.cells = nn.Embedding(dimensions * spec.bins, per_coordinate) if spec.bins else None
        self.projection = nn.Linear(dimensions * per_coordinate + markers, width)


@dataclass(frozen=True)
class PositionNetwork(ScratchNetwork):
    """Predicts the next position of a trajectory, by regression or by classifying into bins."""

    extent: float
    markers: int
    dimensions: int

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
        dimensions = world.observation_size()
        network = _build(spec, dimensions, world.markers, seed).to(devices.choose_device(device))
        return cls(spec, network, heartbeat, world.extent(), world.markers, dimensions)

    def reads(self) -> Json:
        """Omits `dimensions` when it is two, which is what stored networks without it read."""
        dimensions = {} if self.dimensions == 2 else {"dimensions": self.dimensions}
        return {"extent": self.extent, "markers": self.markers} | dimensions

    def fresh_network(self, seed: int) -> SequenceNetwork:
        return _build(self.spec, self.dimensions, self.markers, seed)

    def _coded(self, positions: Tensor) -> Tensor:
        """Returns the bin of each coordinate or, without bins, numbers of about unit size."""
        if bins := self.spec.bins:
            return ((positions / self.extent + 1) * (bins / 2)).floor().clamp(0, bins - 1).long()
        return positions * (_EXTENT_IN_UNITS / self.extent)

    def embedded(self, sequences: Sequence[Array]) -> tuple[Tensor, int]:
        shape = len(sequences), max(map(len, sequences)), self.dimensions + self.markers
        padded = np.zeros(shape, np.float32)
        for row, sequence in zip(padded, sequences, strict=True):
            row[: len(sequence)] = sequence
        rows, encoder = torch.from_numpy(padded).to(self.network.device), self._encoder
        coded = self._coded(rows[..., : self.dimensions])
        if bins := self.spec.bins:
            coded = encoder.cells(
                coded + bins * torch.arange(self.dimensions, device=coded.device)
            ).flatten(-2)
        return encoder.projection(torch.cat((coded, rows[..., self.dimensions :]), dim=-1)), 0

    @property
    def _encoder(self) -> Any:
        return self.network.encoder

    def count_targets(self, sequences: Sequence[Array]) -> int:
        return sum(len(sequence) - 1 for sequence in sequences)

    def summed_loss(self, sequences: Sequence[Array], noise: float = 0) -> Tensor:
        """Adds the noise to the inputs only, never to the targets."""
        following = np.concatenate([sequence[1:, : self.dimensions] for sequence in sequences])
        targets = self._coded(torch.tensor(following, dtype=torch.float32)).to(self.network.device)
        if noise:
            draws = (noise * torch.randn(len(s), self.dimensions).numpy() for s in sequences)
            sequences = [
                sequence + np.pad(draw, [(0, 0), (0, self.markers)])
                for sequence, draw in zip(sequences, draws, strict=True)
            ]
        losses = []
        for indices, hidden in self.features(
            PrefixSet(sequences, [range(1, len(s)) for s in sequences])
        ):
            outputs, expected = self._head(hidden), targets[indices]
            losses.append(
                F.cross_entropy(outputs.view(-1, self.spec.bins), expected.ravel(), reduction="sum")
                if self.spec.bins
                else F.mse_loss(outputs, expected, reduction="sum")
            )
        return torch.stack(losses).sum()

    @torch.inference_mode()
    def next_positions(self, prefixes: PrefixSet) -> Array:
        scaled = np.empty((sum(map(len, prefixes.lengths)), self.dimensions))
        for indices, hidden in self.features(prefixes):
            outputs = self.network.head(hidden).cpu()
            if bins := self.spec.bins:
                scaled[indices] = (outputs.unflatten(1, (-1, bins)).argmax(-1) + 0.5) * 2 / bins - 1
            else:
                scaled[indices] = outputs / _EXTENT_IN_UNITS
        return scaled * self.extent


def _build(spec: Scratch, dimensions: int, markers: int, seed: int) -> SequenceNetwork:
    network = networks.build(spec, 1, seed)
    network.encoder = _Encoder(spec, dimensions, markers)
    network.head = nn.Linear(spec.shape().width, dimensions * (spec.bins or 1))
    return network.eval()
