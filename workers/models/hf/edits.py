"""Edits of the MLPs' down projections, kept as differences from the base weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from simulators.kinds import UserError
from workers.models.inference.forward import Network

_FILE = "edit.safetensors"
_DOWN_PROJECTION = re.compile(r"\.(mlp\.(down_proj|dense_4h_to_h|c_proj|fc_out)|fc2)$")


@dataclass(frozen=True, eq=False)
class Edit:
    """Changes to some columns of the down projections."""

    columns: dict[str, Tensor]
    """The neurons whose columns change, by layer name."""
    deltas: dict[str, Tensor]
    """The changes by layer name, as `[output feature, column]`, in float32 to avoid rounding."""

    def save(self, folder: Path) -> None:
        parts = (("columns", self.columns), ("delta", self.deltas))
        tensors = {
            f"{layer}.{kind}": t.contiguous() for kind, part in parts for layer, t in part.items()
        }
        save_file(tensors, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> "Edit":
        tensors = load_file(folder / _FILE)
        layers = [name.removesuffix(".delta") for name in tensors if name.endswith(".delta")]
        return cls(*({n: tensors[f"{n}.{kind}"] for n in layers} for kind in ("columns", "delta")))


class DownProjections:
    """Applies edits by swapping in edited copies, so that the base weights are never written to."""

    def __init__(self, network: Network, linear_layers: Sequence[str]) -> None:
        names = filter(_DOWN_PROJECTION.search, linear_layers)
        self._layers: Mapping[str, Any] = {name: network.get_submodule(name) for name in names}
        self._originals = {name: layer.weight for name, layer in self._layers.items()}
        self._applied: Edit | None = None

    def names(self) -> list[str]:
        if not self._layers or not all(w.is_floating_point() for w in self._originals.values()):
            raise UserError(
                "This model has no plain MLP down projections to read or edit. "
                "Choose a dense transformer, without quantization."
            )
        return list(self._layers)

    def scaled(
        self, neurons: Sequence[Sequence[int]], scale: float, max_change: float | None = None
    ) -> Edit:
        """Returns the edit that multiplies these neurons' columns in each layer by `scale`.

        A weight that would move by more than `max_change` stops at that distance.
        """
        edit = Edit({}, {})
        for name, chosen in zip(self.names(), neurons, strict=True):
            before = self._by_column(name, self._originals[name])[:, list(chosen)].cpu()
            edit.columns[name] = torch.tensor(chosen)
            after = before * scale
            if max_change is not None:
                after = _within(before, after, max_change)
            edit.deltas[name] = after.float() - before.float()
        return edit

    def apply(self, edit: Edit | None) -> None:
        """Applies the edit in place of any earlier one. None restores the base weights."""
        if edit is self._applied:
            return
        self._applied = None
        for name, weight in self._originals.items():
            self._layers[name].weight = weight
        if edit is None:
            return
        edited = {name: self._originals[name].detach().clone() for name in edit.deltas}
        for name, weight in edited.items():
            view, columns = self._by_column(name, weight), edit.columns[name].tolist()
            view[:, columns] = (view[:, columns] + edit.deltas[name].to(view.device)).to(view.dtype)
        for name, weight in edited.items():
            self._layers[name].weight = nn.Parameter(weight, requires_grad=False)
        self._applied = edit

    def _by_column(self, name: str, weight: Tensor) -> Tensor:
        return weight.T if isinstance(self._layers[name], Conv1D) else weight


def _within(before: Tensor, after: Tensor, max_change: float) -> Tensor:
    """Returns the values nearest to `after` that the weights' type can hold within the bound."""
    bound = max_change * (1 - 1e-6)  # leaves room for rounding the change to float32
    start = before.double()
    clipped = (start + (after.double() - start).clamp(-bound, bound)).to(before.dtype)
    rounded_past = (clipped.double() - start).abs() > bound
    return torch.where(rounded_past, torch.nextafter(clipped, before), clipped)
