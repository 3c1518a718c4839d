"""Writes an edit into a tensor of activations."""

from collections.abc import Sequence

from torch import Tensor

from evaluation.activations import ActivationEdit
from evaluation.protocols import Array
from simulators.kinds import UserError


def edited(hidden: Tensor, cells: Sequence[int], values: Array, replaces: bool) -> Tensor:
    """Returns a copy of `hidden`, whose last axis holds features, with these cells changed.

    Cells count over all its other axes together, and `values` is indexed by cell and feature.
    """
    if values.shape[1:] != hidden.shape[-1:]:
        raise UserError(f"edit.values: each row needs {hidden.shape[-1]} features at this site")
    flat, rows = hidden.flatten(0, -2).clone(), list(cells)
    flat[rows] = flat.new_tensor(values) + (0 if replaces else flat[rows])
    return flat.view(hidden.shape)


def edited_span(hidden: Tensor, edit: ActivationEdit | None, layer: int, first: int = 0) -> Tensor:
    """Applies one layer's edit to `[row, position, feature]` values that begin at position `first`.

    It returns `hidden` itself if no edited position lies there.
    """
    if not edit or layer not in edit.values:
        return hidden
    positions = hidden.shape[1]
    places = [place for place, at in enumerate(edit.lengths) if first < at <= first + positions]
    cells = [edit.rows[place] * positions + edit.lengths[place] - 1 - first for place in places]
    return edited(hidden, cells, edit.values[layer][places], edit.replaces) if places else hidden
