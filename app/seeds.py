"""Metrics that compare runs which differ only in their seeds."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from evaluation.kinds import Diagnostic
from evaluation.results import Metric
from simulators.worlds import World
from store import recording

Group = tuple[World, Diagnostic, Sequence[str]]
"""With the ids of two or more finished runs."""


def across_seeds(session: Session, groups: Sequence[Group]) -> list[list[Metric]]:
    """One group's units are in memory at a time."""
    return [
        diagnostic.across_seeds(
            world, [recording.finished_units(session, run, diagnostic.kind) for run in run_ids]
        )
        for world, diagnostic, run_ids in groups
    ]
