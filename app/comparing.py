"""Compares two runs by their specs, their metrics and their items."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import and_, exists, or_, select
from sqlalchemy.orm import Session, aliased

from evaluation.analysis import matching
from evaluation.analysis.matching import Group, Scored
from evaluation.kinds import Diagnostic, ItemFacts
from evaluation.models.prompted import with_prompt_parameters
from evaluation.results import SCENE
from evaluation.stored_specs import stored_spec
from simulators.spelling import as_text
from store import queries, scorers
from store.archives.trimming import items_left_out
from store.runs import launching
from store.tables import Item, Metric, Run

ABSENT = "–"
_NO_SHARED_ITEMS = "The runs are of different worlds, so they share no items."
_SHARED_SCENES = "The runs are of different worlds that share scenes. Items are paired by scene."
_TRIMMED = (
    "A bundle kept only some of the items. Only the first ones are compared, because the others "
    "were kept for their verdicts."
)


def flattened(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Flattens {part: {name: value}} into {"part.name": value as text}."""
    return {
        f"{part}.{name}": as_text(v) for part, values in parts.items() for name, v in values.items()
    }


def _settings(session: Session, run: Run) -> dict[str, str]:
    """Returns a run's flattened settings, including those of the runs that it builds on."""
    *earlier, last = (ancestor.spec for ancestor in launching.ancestry(session, run.id))
    parts = {
        "world": last["world"],
        "model": with_prompt_parameters([*earlier, last][0]["model"]),
        "method": last["method"],
    }
    parts |= {f"earlier method {n}": spec["method"] for n, spec in enumerate(earlier, 1)}
    parts |= {f"earlier world {n}": spec["world"] for n, spec in enumerate(earlier, 1)}
    parts |= {diagnostic["kind"]: diagnostic for diagnostic in last["diagnostics"]}
    return flattened(parts) | {"seed": run.seeds}


def spec_differences(session: Session, a: Run, b: Run) -> list[tuple[str, str, str]]:
    """Returns (setting, value in A, value in B) for each setting that differs.

    Where the kinds differ, parameters that only one of the runs has are left out.
    """
    first, second = (_settings(session, run) for run in (a, b))
    rows = [(k, first.get(k, ABSENT), second.get(k, ABSENT)) for k in first | second]
    return [
        (name, one, other)
        for name, one, other in rows
        if one != other and (name.endswith(".kind") or ABSENT not in (one, other))
    ]


def metric_pairs(session: Session, a: Run, b: Run) -> list[tuple[Metric | None, Metric | None]]:
    """Pairs up the runs' metrics. A metric that only one run has is paired with None."""
    stored = queries.metrics(session, [a, b])
    first, second = (
        {(m.diagnostic, m.name, m.split, m.labels_key): m for m in stored[run.id]} for run in (a, b)
    )
    return [(first.get(key), second.get(key)) for key in first | second]


def _joined(a: Run, b: Run) -> tuple[Any, Any, Any]:
    first, second = aliased(Item), aliased(Item)
    keys = ("diagnostic", "labels_key", "id")
    same = and_(*(getattr(first, key) == getattr(second, key) for key in keys))
    return first, second, and_(same, first.run_id == a.id, second.run_id == b.id)


def comparable_groups(session: Session, a: Run, b: Run) -> tuple[list[Group], list[str]]:
    """Returns the groups of items that can be compared, and notes on what is left out and why."""
    specs = [stored_spec(run) for run in (a, b)]
    same_world = a.world_key == b.world_key
    if specs[0].world.kind != specs[1].world.kind:
        return [], [_NO_SHARED_ITEMS]
    notes = []
    groups: list[Group] = []
    second_diagnostics = {diagnostic.kind: diagnostic for diagnostic in specs[1].diagnostics}
    for diagnostic in specs[0].diagnostics:
        kind, other = diagnostic.kind, second_diagnostics.get(diagnostic.kind)
        if not other or not all(_has_results(session, run, kind) for run in (a, b)):
            continue
        if reason := _why_not_comparable(a, b, diagnostic, other):
            notes.append(f"{diagnostic.title} is not compared: {reason}.")
            continue
        first = _scored(session, a, diagnostic, specs[0].seed)
        second = _scored(session, b, other, specs[1].seed)
        groups += matching.groups(kind, first, second, same_world=same_world)
        kept = min(len(first), len(second))
        if kept in (vars(diagnostic).get("items"), vars(other).get("items")):
            notes.append(
                f"{diagnostic.title} pairs only the {kept} items that were kept. "
                "Raise its `items` to pair more."
            )
    if not same_world:
        notes.insert(0, _SHARED_SCENES if any(g.is_paired for g in groups) else _NO_SHARED_ITEMS)
    if items_left_out(a) or items_left_out(b):
        notes.append(_TRIMMED)
    elif a.imported or b.imported:  # Worldlab 0.1 did not record what a bundle left out
        notes.append("An imported run may hold only some of the items that it was tested on.")
    return groups, notes


def _has_results(session: Session, run: Run, kind: str) -> bool:
    return bool(
        session.scalar(exists().where(Metric.run_id == run.id, Metric.diagnostic == kind).select())
    )


def _why_not_comparable(a: Run, b: Run, first: Diagnostic, second: Diagnostic) -> str | None:
    versions = [scorers.stored_version(run.provenance, first.key()) for run in (a, b)]
    if versions[0] != versions[1]:
        return f"A was scored by scorer version {versions[0]}, and B by {versions[1]}"
    return matching.why_not_comparable(first, second)


def _scored(session: Session, run: Run, diagnostic: Diagnostic, seed: int) -> list[Scored]:
    """Returns the run's scored trials. Prompts and replies can be large, so they are not read."""
    columns = Item.id, Item.split, Item.verdict, Item.data["given"]
    query = select(Item.number, Item.score, Item.data[SCENE].as_string(), *columns)
    query = query.filter_by(run_id=run.id, diagnostic=diagnostic.key(), labels_key="")
    query = query.where(Item.data[matching.KEPT_FOR].as_string().is_(None))
    return [
        Scored(number, trial, score or 0, facts[0], scene)
        for number, score, scene, *facts in session.execute(query.order_by(Item.number))
        if (trial := diagnostic.trial(ItemFacts(*facts), seed))
    ]


def metric_changes(session: Session, a: Run, b: Run) -> Iterator[str]:
    """Describes each metric whose value in the second run is not that in the first."""
    for one, other in metric_pairs(session, a, b):
        values = [ABSENT if m is None or m.value is None else m.value for m in (one, other)]
        if (metric := one or other) and not _are_equal(*values):
            name = " ".join([metric.name, metric.split, *map(str, metric.labels.values())])
            yield f"metric {name}: {values[0]} became {values[1]}"


def differences(session: Session, a: Run, b: Run) -> Iterator[str]:
    """Describes each way in which run `b`, a repeat of run `a`, differs from it."""
    yield from metric_changes(session, a, b)
    one, other, same = _joined(a, b)
    changed = or_(one.output != other.output, one.verdict != other.verdict)
    query = select(one.diagnostic, one.id, one.output, other.output).where(same, changed)
    for kind, name, before, after in session.execute(query.order_by(one.number)):
        yield f"item {kind} {name}: {before!r:.80} became {after!r:.80}"
    for kind in a.diagnostics.split():
        versions = [scorers.stored_version(run.provenance, kind) for run in (a, b)]
        if versions[0] != versions[1]:
            yield f"scorer of {kind}: version {versions[0]} became {versions[1]}"
    for name in a.provenance | b.provenance:
        before, after = a.provenance.get(name), b.provenance.get(name)
        if name in ("world", "revision", "model") and before != after:
            yield f"{name}: {before} became {after}"


def _are_equal(first: float | str, second: float | str) -> bool:
    """Compares values with a tiny tolerance, since sums may be taken in a different order."""
    if isinstance(first, str) or isinstance(second, str):
        return first == second
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)
