"""Adds a right and a wrong case to the items of a diagnostic that stores only its first cases."""

from collections.abc import Sequence

import numpy as np

from evaluation.kinds import EXAMPLE
from evaluation.protocols import Array


def stored_cases(is_right: Array, sample: Sequence[int]) -> dict[int, str]:
    """Maps the index of each case that becomes an item to the suffix of that item's id.

    These are the cases of `sample`, and the first right or wrong case if the sample has none.
    """
    suffixes = dict.fromkeys(sample, "")
    for outcome in sorted({False, True} - set(is_right[list(sample)].tolist())):
        suffixes |= dict.fromkeys(np.flatnonzero(is_right == outcome)[:1].tolist(), EXAMPLE)
    return suffixes
