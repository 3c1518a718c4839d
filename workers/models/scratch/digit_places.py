"""Position ids that count a digit's place in its number (position coupling, Cho et al., 2024).

In a prompt, a digit's place counts from the decimal point: units are 0 and tenths are -1. The
character before a number, such as its sign, has the place above the leading digit. The word after
a number, which is usually its unit, begins at the place of the ninth decimal.

A reply cannot look ahead for its decimal point, so it announces one. After `2:` it writes a number
with two decimals, lowest digit first, and each position knows the place that comes next.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from workers.models.scratch.characters import REPLY, START, encode

PLACES = 16
"""How many places are told apart, from the ninth decimal upwards."""
_UNITS = 9
_NO_PLACE = -1
_LONGEST_RUN = 11
RUN_IDS = _LONGEST_RUN + 2
_ZERO, _POINT, _COLON, _SPACE = encode("0.: ")


class Places(NamedTuple):
    """Ids for `[row, position]`. A place is an index below `PLACES`, or else stands for none."""

    run: Tensor
    """In a reply, how many digits in a row end here. Prompts have the last of `RUN_IDS`."""
    wanted: Tensor
    """In a reply, the place of the next digit."""
    offered: Tensor
    """In a prompt, the place of this character. Only this id depends on later characters."""


def places_of(ids: Tensor) -> Places:
    """Returns the ids of whole `[row, position]` rows of characters."""
    length = ids.shape[1]
    index = torch.arange(length, device=ids.device)
    in_reply = (ids == REPLY).cumsum(1) >= (ids == START).cumsum(1)
    is_digit = (ids >= _ZERO) & (ids < _ZERO + 10)
    # For each digit, the nearest other characters on both sides.
    before = index.where(~is_digit, 0).cummax(1).values
    after = index.where(~is_digit, length).flip(1).cummin(1).values.flip(1)
    run, opener = index - before, ids.gather(1, before)
    decimals = ids.gather(1, (before - 1).clamp(min=0)) - _ZERO
    follows_digit = (decimals >= 0) & (decimals < 10)

    is_announced = in_reply & follows_digit & (opener == _COLON)
    wanted = (_UNITS + run - decimals).where(is_announced, _NO_PLACE)

    is_decimal = follows_digit & (opener == _POINT)
    place = _UNITS + (-run).where(is_decimal, after - 1 - index)
    of_whole_part = place.where(is_digit & ~is_decimal, _NO_PLACE - 1)
    above_next = F.pad(of_whole_part[:, 1:] + 1, (0, 1), value=_NO_PLACE)
    begins_unit = is_digit.roll(2, 1) & (ids == _SPACE).roll(1, 1) & (index >= 2)
    offered = place.where(is_digit, above_next.masked_fill(begins_unit, 0))
    offered = offered.where(~in_reply, _NO_PLACE)
    return Places(run.clamp(max=_LONGEST_RUN).where(in_reply, RUN_IDS - 1), wanted, offered)


def one_hot(places: Tensor) -> Tensor:
    """Returns `[row, 1, position, place]`, which is zero where a position has no place."""
    return places[:, None, :, None] == torch.arange(PLACES, device=places.device)
