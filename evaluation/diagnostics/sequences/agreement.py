"""Whether runs with different seeds go wrong at the same prefixes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array
from evaluation.results import Metric


def packed(wrong: Array) -> str:
    return bytes(np.packbits(wrong)).hex()


def unpacked(text: str, length: int) -> Array:
    return np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), count=length)


def between(seeds: Sequence[Array], present: Array, split: str) -> list[Metric]:
    """Each array is indexed by sequence and length; `present` tells which prefixes exist.

    Chance is worked out at each length apart. Seeds that only fail alike on average, and more
    often on longer strings, therefore agree no better than chance.
    """
    rates = [wrong.sum(axis=0) / np.maximum(present.sum(axis=0), 1) for wrong in seeds]
    pairs = list(combinations(range(len(seeds)), 2))
    alike = np.mean([((seeds[a] == seeds[b]) * present).sum(axis=1) for a, b in pairs], axis=0)
    by_length = [rates[a] * rates[b] + (1 - rates[a]) * (1 - rates[b]) for a, b in pairs]
    rows = np.stack((alike, present @ np.mean(by_length, axis=0), present.sum(axis=1)), axis=1)
    rows, none = rows[rows[:, 2] > 0], "no string is this long"
    observed, chance = (
        statistics.of_totals(
            "error_agreement", split, rows[:, [c, 2]], if_undefined=none, share=True
        )
        for c in (0, 1)
    )
    kappa = statistics.of_totals(
        "error_kappa",
        split,
        rows,
        lambda alike, chance, total: (alike - chance) / (total - chance),
        if_undefined="at each length, all prefixes are right or all are wrong",
    )
    return [kappa, observed, replace(chance, labels={"control": "chance"})]
