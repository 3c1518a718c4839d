"""Metrics that compare runs which differ only in their seeds."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy.orm import Session

from evaluation.kinds import Diagnostic
from evaluation.results import Metric
from simulators.worlds import Json, World
from store import queries

MOST_SEEDS = 10

Group = tuple[World, Diagnostic, Sequence[str]]
"""With the ids of two or more finished runs."""


def across_seeds(session: Session, groups: Sequence[Group]) -> list[list[Metric]]:
    """Only the first seeds of a group count, as every pair of them is compared."""
    groups = [(world, diagnostic, runs[:MOST_SEEDS]) for world, diagnostic, runs in groups]
    units: dict[tuple[str, str], dict[str, Json]] = defaultdict(dict)
    for kind, compared in {d.kind: d.compared_keys for _, d, _ in groups}.items():
        run_ids = [run for _, own, runs in groups if own.kind == kind for run in runs]
        for run_id, found in queries.findings(session, run_ids, kind):
            for unit, outcome in found.items():
                units[kind, run_id][unit] = {key: outcome[key] for key in compared}
    return [
        diagnostic.across_seeds(world, [units[diagnostic.kind, run] for run in runs])
        for world, diagnostic, runs in groups
    ]
