"""Private copies of a pretrained network, in which all weights can be trained or replaced.

The network that is kept between runs is never written to.
"""

from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from workers.models.hf.adapters import Adapter
from workers.models.hf.base_model import BaseModel
from workers.models.hf.edits import Edit

_FILE = "model.safetensors"


def tensors(base: BaseModel) -> dict[str, Tensor]:
    """Returns a copy of the weights on the CPU. Tied weights appear under their first name."""
    return {
        name: weight.detach().to("cpu", copy=True).contiguous()
        for name, weight in base.network.named_parameters()
    }


def trainable_copy(base: BaseModel, adapter: Adapter | None, edit: Edit | None) -> BaseModel:
    """Returns a copy whose weights need gradients, with any adapter and edit merged into them.

    It is in float32, because half precision would round most updates away.
    """
    options = replace(base.options, precision="float32", frozen=False)
    copy = BaseModel(base.source, options, base.trained_weights)
    copy.merge(adapter, edit)
    copy.network.requires_grad_(True)
    return copy


def copy_with(base: BaseModel, weights: dict[str, Tensor]) -> BaseModel:
    """Returns a copy that has these weights, in the precision of `base`."""
    precision = str(base.network.dtype).removeprefix("torch.")
    return BaseModel(base.source, replace(base.options, precision=precision), weights)


def save(weights: dict[str, Tensor], folder: Path) -> None:
    save_file(weights, folder / _FILE, metadata={"format": "pt"})


def load(folder: Path) -> dict[str, Tensor] | None:
    """Returns the weights in a folder, or None if it holds an adapter instead."""
    return load_file(folder / _FILE) if (folder / _FILE).exists() else None
