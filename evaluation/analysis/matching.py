"""Decides which items of two runs are the same test, and compares the runs on them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evaluation.analysis import pairing
from evaluation.analysis.pairing import Difference, UnpairedDifference
from evaluation.kinds import Diagnostic, Trial

KEPT_FOR = "kept_for"
"""The entry in the data of an item that a bundle kept for its verdict. No comparison uses it."""

_MIN_SHARED_FRACTION = 0.5
"""The share of the smaller run's items that must be in both runs for a paired test.

Unrelated sets of routes share a few trips by coincidence, and these must not represent the runs.
"""


@dataclass(frozen=True)
class Scored:
    """One stored item: its number within its run, the test that it posed, and its score."""

    number: int
    trial: Trial
    score: float
    id: str = ""
    scene: str | None = None
    """The key of its scene, if its world shares scenes between values of some parameters."""


@dataclass(frozen=True)
class Group:
    """Two runs' items of one type of trial. If `is_paired`, the lists correspond item by item."""

    diagnostic: str
    sort: str
    first: Sequence[Scored]
    second: Sequence[Scored]
    is_paired: bool
    left_out: tuple[int, int] = (0, 0)
    """The number of items in each run that have no partner, and are left out of a paired test."""

    @cached_property
    def difference(self) -> Difference | UnpairedDifference:
        scores = (np.array([item.score for item in side]) for side in (self.first, self.second))
        return (pairing.difference if self.is_paired else pairing.unpaired_difference)(*scores)


def groups(
    diagnostic: str, first: Sequence[Scored], second: Sequence[Scored], *, same_world: bool
) -> list[Group]:
    """Returns a group for each type of trial that both runs have, paired where that is valid."""
    by_scene = not same_world and any(item.scene for item in (*first, *second))
    if by_scene:
        first, second = _as_scenes(first), _as_scenes(second)
    first_sorts, second_sorts = _by_sort(first), _by_sort(second)
    return [
        _group(diagnostic, sort, items, second_sorts[sort], same_world or by_scene)
        for sort, items in first_sorts.items()
        if sort in second_sorts
    ]


def why_not_comparable(first: Diagnostic, second: Diagnostic) -> str | None:
    """Returns why the items of two runs of one kind of diagnostic cannot be compared, if so."""
    if first.scorer() != second.scorer():
        return "its settings differ between the runs"
    if not first.paired:
        return "its items are examples that depend on the model, not a fixed sample of tests"
    return None


def _as_scenes(items: Iterable[Scored]) -> list[Scored]:
    """Makes each item's scene its test. An item from before scene keys has its key as its id."""
    return [replace(item, trial=Trial(item.trial.sort, item.scene or item.id)) for item in items]


def _by_sort(items: Iterable[Scored]) -> dict[str, list[Scored]]:
    sorts = defaultdict(list)
    for item in items:
        sorts[item.trial.sort].append(item)
    return sorts


def _by_content(items: Sequence[Scored]) -> dict[tuple[str, int], Scored]:
    """Keys items by content and occurrence, so that repeats of a test are paired in order."""
    seen, keyed = Counter[str](), {}
    for item in items:
        content = json.dumps(item.trial.content, sort_keys=True)
        seen[content] += 1
        keyed[content, seen[content]] = item
    return keyed


def _group(
    diagnostic: str, sort: str, first: list[Scored], second: list[Scored], may_pair: bool
) -> Group:
    first_keyed, second_keyed = _by_content(first), _by_content(second)
    shared = [key for key in first_keyed if key in second_keyed] if may_pair else []
    if len(shared) < _MIN_SHARED_FRACTION * min(len(first), len(second)):
        return Group(diagnostic, sort, first, second, is_paired=False)
    return Group(
        diagnostic,
        sort,
        [first_keyed[key] for key in shared],
        [second_keyed[key] for key in shared],
        is_paired=True,
        left_out=(len(first) - len(shared), len(second) - len(shared)),
    )
