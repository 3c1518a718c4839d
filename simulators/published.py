"""Results that a paper reported on a world. Worldlab shows them but did not measure them."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class PublishedFigure:
    value: str
    detail: str


@dataclass(frozen=True)
class Published:
    source: str
    caveat: str
    """Says what the figures are, and how far they can be compared with the lab's."""
    methods: tuple[str, ...]
    figures: Mapping[str, tuple[PublishedFigure | None, ...]]
    """For each model, a figure for each of `methods`, or None where none was reported."""
    further: tuple[tuple[str, str, str], ...] = ()
    """Results that do not fit that table, each as its method, its model and its figures."""
