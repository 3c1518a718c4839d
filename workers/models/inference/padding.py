"""Pads sequences of unequal length into one tensor."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

Tokens = Sequence[int]


def pad(sequences: Sequence[Tokens], filler: int, side: str) -> tuple[Tensor, Tensor]:
    """Returns the token ids and the attention mask, both as `[sequence, position]`.

    The mask comes from the lengths, because the filler may be a real token.
    """
    lengths = np.array(list(map(len, sequences)))
    columns = np.arange(lengths.max())
    mask = (columns if side == "right" else columns[::-1]) < lengths[:, None]
    ids = np.full(mask.shape, filler, dtype=np.int64)
    ids[mask] = list(chain.from_iterable(sequences))
    return torch.from_numpy(ids), torch.from_numpy(mask).long()
