"""Two runs beside each other: their specs, their metrics and their items."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session, aliased

from evaluation.analysis import pairing
from evaluation.analysis.pairing import Difference
from evaluation.diagnostics.accuracy import Accuracy
from evaluation.specs import RunSpec
from simulators.spelling import as_text
from store import launching, queries
from store.tables import Item, Metric, Run

ABSENT = "–"


def flattened(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {f"{part}.{name}": as_text(v) for part, own in parts.items() for name, v in own.items()}


def _settings(session: Session, run: Run) -> dict[str, str]:
    """With the model that its chain began with, and the settings of the runs that it builds on."""
    *earlier, last = (each.spec for each in launching.ancestry(session, run.id))
    parts = {
        "world": last["world"],
        "model": [*earlier, last][0]["model"],
        "method": last["method"],
    }
    parts |= {f"earlier method {n}": spec["method"] for n, spec in enumerate(earlier, 1)}
    parts |= {f"earlier world {n}": spec["world"] for n, spec in enumerate(earlier, 1)}
    parts |= {each["kind"]: each for each in last["diagnostics"]}
    return flattened(parts) | {"seed": run.seeds}


def spec_differences(session: Session, a: Run, b: Run) -> list[tuple[str, str, str]]:
    """Where the kinds differ, their parameters are left out, as one side has none of them."""
    first, second = (_settings(session, run) for run in (a, b))
    rows = [(k, first.get(k, ABSENT), second.get(k, ABSENT)) for k in first | second]
    return [
        (name, one, other)
        for name, one, other in rows
        if one != other and (name.endswith(".kind") or ABSENT not in (one, other))
    ]


def metric_pairs(session: Session, a: Run, b: Run) -> list[tuple[Metric | None, Metric | None]]:
    stored = queries.metrics(session, [a, b])
    first, second = (
        {(m.diagnostic, m.name, m.split, m.labels_key): m for m in stored[run.id]} for run in (a, b)
    )
    return [(first.get(key), second.get(key)) for key in first | second]


@dataclass(frozen=True)
class Paired:
    diagnostic: str
    group: str
    """A split, or the sort of trial."""
    numbers: list[tuple[int, int]]
    """Of the items, in each run."""
    scores: list[tuple[float, float]]

    @property
    def difference(self) -> Difference:
        return pairing.difference(*np.array(self.scores).T)


def _joined(a: Run, b: Run) -> tuple[Any, Any, Any]:
    first, second = aliased(Item), aliased(Item)
    keys = ("diagnostic", "labels_key", "id")
    same = and_(*(getattr(first, key) == getattr(second, key) for key in keys))
    return first, second, and_(same, first.run_id == a.id, second.run_id == b.id)


def paired(session: Session, a: Run, b: Run) -> tuple[list[Paired], list[str]]:
    """The items that both met under the same scorer; and why any others are left out."""
    if a.world_key != b.world_key:
        return [], ["The runs are of different worlds, so they share no items."]
    first, second = (
        {d.key(): d for d in RunSpec.model_validate(r.spec).diagnostics} for r in (a, b)
    )
    both = [kind for kind in first if kind in second and first[kind].paired]
    kinds = [kind for kind in both if first[kind].scorer() == second[kind].scorer()]
    notes = [
        f"{first[k].title} is not paired, as its settings differ." for k in both if k not in kinds
    ]
    one, other, same = _joined(a, b)
    columns = one.diagnostic, one.split, one.id, one.number, other.number, one.score, other.score
    query = select(*columns).where(same, one.labels_key == "", one.diagnostic.in_(kinds))
    groups: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for kind, split, name, *row in session.execute(query.order_by(one.number)):
        # Other diagnostics number their items within each sort of trial.
        group = split if kind == Accuracy.key() else name.rpartition("-")[0].replace("-", " ")
        groups[kind, group].append(row)
    for (kind, _), rows in groups.items():
        if len(rows) in (vars(first[kind]).get("items"), vars(second[kind]).get("items")):
            notes.append(
                f"{first[kind].title} pairs only the {len(rows)} items that were kept. "
                "Raise its `items` to pair more."
            )
    if a.imported or b.imported:
        notes.append("An imported run may hold only some of the items that it met.")
    return [
        Paired(*key, [(m, n) for m, n, _, _ in rows], [(x or 0, y or 0) for _, _, x, y in rows])
        for key, rows in groups.items()
    ], notes


def differences(session: Session, a: Run, b: Run) -> Iterator[str]:
    """All that parts a run from its repetition, in words."""
    for one, other in metric_pairs(session, a, b):
        values = [ABSENT if m is None or m.value is None else m.value for m in (one, other)]
        if (metric := one or other) and not _are_equal(*values):
            name = " ".join([metric.name, metric.split, *map(str, metric.labels.values())])
            yield f"metric {name}: {values[0]} became {values[1]}"
    one, other, same = _joined(a, b)
    changed = or_(one.output != other.output, one.verdict != other.verdict)
    query = select(one.diagnostic, one.id, one.output, other.output).where(same, changed)
    for kind, name, before, after in session.execute(query.order_by(one.number)):
        yield f"item {kind} {name}: {before!r:.80} became {after!r:.80}"
    for name in a.provenance | b.provenance:
        before, after = a.provenance.get(name), b.provenance.get(name)
        if name in ("world", "revision", "model") and before != after:
            yield f"{name}: {before} became {after}"


def _are_equal(first: float | str, second: float | str) -> bool:
    """Sums may be taken in another order."""
    if isinstance(first, str) or isinstance(second, str):
        return first == second
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)
