"""Estimates how long a launch will take, from the lab's like runs or else from declared work."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.kinds import Diagnostic, ModelKind
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError
from store.runs import work
from store.runs.planning import Parent
from store.runs.rescoring import PROVENANCE_KEY
from store.tables import SUCCEEDED, Run

_NEWEST_RUNS = 300


class Timing(NamedTuple):
    """How long a finished run took."""

    spec: Mapping[str, Any]
    model_label: str
    model_size: float | None
    seconds: float


@dataclass
class Estimate:
    """The time that runs take one after another, and how many of them each source covers."""

    seconds: float = 0
    from_like_runs: int = 0
    from_declared_work: int = 0
    unknown: int = 0


def timings(session: Session) -> list[Timing]:
    """Returns the times of the newest runs that this lab executed in one attempt."""
    seconds = Run.finished_at - Run.started_at
    query = select(Run.spec, Run.model_label, Run.model_size, seconds).where(
        Run.status == SUCCEEDED, Run.archived.is_(False), ~Run.imported, Run.attempt == 1,
        seconds >= 0, Run.provenance[PROVENANCE_KEY].as_string().is_(None),
    )  # fmt: skip
    return list(
        map(Timing._make, session.execute(query.order_by(Run.number.desc()).limit(_NEWEST_RUNS)))
    )


def estimate(
    runs: Sequence[RunSpec], parents: Mapping[str, Parent], finished: Sequence[Timing]
) -> Estimate:
    """Returns a rough time for runs that have been checked.

    Like runs have the same model and the same kinds of world, method and diagnostics. The time of
    those nearest in declared work is scaled by that work.
    """
    by_likeness = defaultdict(list)
    for timing in finished:
        kinds = [timing.spec["world"], timing.spec["method"], *timing.spec["diagnostics"]]
        by_likeness[timing.model_label, *(kind["kind"] for kind in kinds)].append(timing)
    sizes = {timing.model_label: timing.model_size for timing in finished if timing.model_size}
    roots = {run_id: parent.lineage().root for run_id, parent in parents.items()}
    like_runs: dict[tuple[str, ...], list[tuple[RunSpec, float]]] = {}
    known: dict[tuple[Any, ...], tuple[float | None, float | None]] = {}
    total = Estimate()
    for run in runs:
        root = roots.get(run.model.parent_id() or "", run.model)
        if label := getattr(run, "label", None):
            roots[label] = root
        if (key := (root, run.world, run.method, run.diagnostics)) not in known:
            likeness = root.label(), *(k.kind for k in (run.world, run.method, *run.diagnostics))
            if likeness not in like_runs:
                like_runs[likeness] = _runnable(by_likeness[likeness])
            size = sizes.get(root.label()) or work.parameters(root)
            declared = work.declared_seconds(run, root, size)
            known[key] = _scaled(run, root, size, like_runs[likeness]), declared
        scaled, declared = known[key]
        total.seconds += (declared or 0) if scaled is None else scaled
        total.from_like_runs += scaled is not None
        total.from_declared_work += scaled is None and declared is not None
        total.unknown += scaled is None and declared is None
    return total


def _runnable(finished: Sequence[Timing]) -> list[tuple[RunSpec, float]]:
    try:
        return [(runnable_spec(timing.spec), timing.seconds) for timing in finished[:30]]
    except UserError:
        return []


def _scaled(
    run: RunSpec, root: ModelKind, size: float | None, like: Sequence[tuple[RunSpec, float]]
) -> float | None:
    def others(spec: RunSpec) -> list[Diagnostic]:
        return [d for d in spec.diagnostics if d.kind not in work.ONE_PASS]

    # The work of other diagnostics is known only very roughly, so their settings must be equal.
    times = [
        (work.seconds(run, root, size) / work.seconds(spec, root, size), seconds)
        for spec, seconds in like
        if others(spec) == others(run)
    ]
    if not times:
        return None
    nearest = min((ratio for ratio, _ in times), key=lambda ratio: abs(math.log(ratio)))
    return median(seconds * ratio for ratio, seconds in times if ratio == nearest)
