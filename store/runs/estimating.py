"""Estimates how long a launch will take, from the lab's like runs or else from declared work."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.kinds import Diagnostic, ModelKind, PlainModelKind
from evaluation.models.scratch import Scratch
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import Ability, UserError, is_plugin
from simulators.worlds import SequenceWorld
from store.runs.planning import Parent
from store.runs.rescoring import PROVENANCE_KEY
from store.tables import SUCCEEDED, Run

_NEWEST_RUNS = 300
# These are orders of magnitude for a few CPU cores. Only their ratios matter for like runs.
_OPERATIONS_PER_SECOND = 3e10
_SECONDS_PER_STEP, _SECONDS_PER_ITEM = 0.003, 2e-4
_SECONDS_TO_START = {"plain": 0.1, "scratch": 1.0, "hf": 5.0}
_TOKENS_PER_QUESTION = 300
_ONE_PASS = ("accuracy", "next_token", "next_position", "tv_distance", "structure")
"""The diagnostics whose work is one pass of the model over each item."""
_SIZE_IN_NAME = re.compile(r"(?i)(?<![\w.])(\d+(?:\.\d+)?)([mb])(?![a-z0-9])")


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
            size = sizes.get(root.label()) or _parameters(root)
            known[key] = _scaled(run, root, size, like_runs[likeness]), _declared(run, root, size)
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
        return [d for d in spec.diagnostics if d.kind not in _ONE_PASS]

    # The work of other diagnostics is not declared, so their settings must be equal.
    times = [
        (_work(run, root, size) / _work(spec, root, size), seconds)
        for spec, seconds in like
        if others(spec) == others(run)
    ]
    if not times:
        return None
    nearest = min((ratio for ratio, _ in times), key=lambda ratio: abs(math.log(ratio)))
    return median(seconds * ratio for ratio, seconds in times if ratio == nearest)


def _declared(run: RunSpec, root: ModelKind, size: float | None) -> float | None:
    """Returns the seconds that the declared work implies, or None if some work is undeclared."""
    is_declared = all(diagnostic.kind in _ONE_PASS for diagnostic in run.diagnostics)
    has_plugin = any(is_plugin(kind.kind) for kind in (run.world, root, run.method))
    if size is None or not is_declared or has_plugin or run.method.scaffolded:
        return None
    return _work(run, root, size)


def _work(run: RunSpec, root: ModelKind, size: float | None) -> float:
    """Returns nominal seconds. A token takes 2 operations per parameter, and 6 in training."""
    world, method, tokens = run.world, run.method, _TOKENS_PER_QUESTION
    asks_in_words = Ability.TEXT in root.offered() and Ability.QUESTIONS in world.offers
    if isinstance(world, SequenceWorld) and not asks_in_words and not world.names_file():
        tokens = world.training_length()
    # A model of unknown size is timed only through like runs, in proportion to its items.
    one_pass = 2 * (1e9 if size is None else size) * tokens / _OPERATIONS_PER_SECOND
    steps = sum(method.training_stages().values())
    training = steps * (_SECONDS_PER_STEP + 3 * one_pass * getattr(method, "batch_size", 1))
    items = sum(
        (diagnostic.sample_size() or 1000) * len(diagnostic.tested_splits(world))
        for diagnostic in run.diagnostics
    )
    passes = 1 + len(method.evaluation_steps()) + bool(run.select)
    testing = passes * items * (_SECONDS_PER_ITEM + one_pass)
    return float(_SECONDS_TO_START.get(root.loader, 0) + training + testing)


def _parameters(model: ModelKind) -> float | None:
    """Returns the model's size as its settings or its name give it, without asking a hub."""
    if isinstance(model, PlainModelKind):
        return 0
    if isinstance(model, Scratch):
        return model.rough_size()
    if (checkpoint := model.checkpoint()) and (size := _SIZE_IN_NAME.search(checkpoint.name)):
        return float(size[1]) * (1e6 if size[2] in "mM" else 1e9)
    return None
