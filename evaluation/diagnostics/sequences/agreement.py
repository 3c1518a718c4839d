"""Measures whether runs with different seeds make errors at the same prefixes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from evaluation import statistics
from evaluation.protocols import Array
from evaluation.results import Metric


def packed(bits: Array) -> str:
    """Packs an array of bits into hexadecimal text, for compact storage."""
    return bytes(np.packbits(bits)).hex()


def unpacked(text: str, length: int) -> Array:
    """Returns the first `length` bits of a text from `packed`."""
    return np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), count=length)


def between(seeds: Sequence[Array], present: Array, split: str) -> list[Metric]:
    """Returns Cohen's κ, and the observed and expected agreement, pooled over pairs of seeds.

    Each array in `seeds` marks one run's errors as `[sequence, prefix length]`, and `present` marks
    the prefixes that exist.

    The agreement expected by chance is computed separately at each length. So seeds that merely
    share a higher error rate on longer strings agree no better than chance.
    """
    rates = [wrong.sum(axis=0) / np.maximum(present.sum(axis=0), 1) for wrong in seeds]
    pairs = list(combinations(range(len(seeds)), 2))
    agreeing = np.mean([((seeds[a] == seeds[b]) * present).sum(axis=1) for a, b in pairs], axis=0)
    by_length = [rates[a] * rates[b] + (1 - rates[a]) * (1 - rates[b]) for a, b in pairs]
    rows = np.stack((agreeing, present @ np.mean(by_length, axis=0), present.sum(axis=1)), axis=1)
    rows, empty_note = rows[rows[:, 2] > 0], "no string is this long"
    observed, expected = (
        statistics.of_totals(
            "error_agreement", split, rows[:, [c, 2]], if_undefined=empty_note, share=True
        )
        for c in (0, 1)
    )
    kappa = statistics.of_totals(
        "error_kappa",
        split,
        rows,
        lambda agreeing, expected, total: (agreeing - expected) / (total - expected),
        if_undefined="at each length, all prefixes are right or all are wrong",
    )
    return [kappa, observed, replace(expected, labels={"control": "chance"})]
