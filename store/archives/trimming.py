"""Chooses the items that a trimmed bundle keeps, so that its figures still lead to examples."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.analysis.matching import KEPT_FOR
from evaluation.results import TASK
from evaluation.stored_specs import stored_spec
from simulators.worlds import CORRECT
from store import queries
from store.tables import Item, Run

LEFT_OUT = "items_left_out"
"""The provenance key under which a run counts the items that bundles dropped, by diagnostic."""


def items_left_out(run: Run) -> dict[str, int]:
    """Returns how many items each diagnostic has lost. An imported provenance may hold anything."""
    counts = run.provenance.get(LEFT_OUT)
    pairs = counts.items() if isinstance(counts, dict) else ()
    return {kind: count for kind, count in pairs if isinstance(count, int) and count > 0}


@dataclass(frozen=True)
class Choice:
    """The items that a bundle keeps of one run."""

    added_data: dict[int, dict[str, str]]
    """What each kept item's data gains, by the item's number."""
    left_out: dict[str, int]


def choose(session: Session, run: Run, count: int, *, every_example: bool) -> Choice:
    """Keeps `count` items of each diagnostic and split: its examples, and then its first items.

    With `every_example`, it keeps the first `count` items and all the examples.
    """
    prefixes = {
        diagnostic.kind: {diagnostic.item_id_prefix(metric) for metric in diagnostic.measures}
        for diagnostic in stored_spec(run).diagnostics
    }
    task = Item.data[TASK].as_string().label("task")
    query = select(Item.diagnostic, Item.split, Item.number, Item.id, Item.labels_key, Item.verdict)
    by_split = defaultdict(list)
    for row in session.execute(query.add_columns(task).filter_by(run_id=run.id).order_by("number")):
        by_split[row.diagnostic, row.split].append(row)
    added_data: dict[int, dict[str, str]] = {}
    left_out = Counter(items_left_out(run))
    for (kind, split), rows in by_split.items():
        stems = sorted(prefixes.get(kind) or [""])
        worst = (queries.worst_item(session, run.id, kind, split, stem) for stem in stems)
        examples = _examples(rows, stems, {item.number for item in worst if item})
        first = [row.number for row in rows[:count]]
        kept = list(dict.fromkeys(examples + first))[: None if every_example else count]
        # Only the items before the first gap are still a fair sample of the test.
        gap = next((place for place, number in enumerate(first) if number not in kept), count)
        added_data |= {number: {KEPT_FOR: "its verdict"} for number in kept}
        added_data |= {number: {} for number in first[:gap]}
        left_out[kind] += len(rows) - len(kept)
    return Choice(added_data, dict(+left_out))


def _examples(rows: Sequence[Any], prefixes: Sequence[str], worst: Collection[int]) -> list[int]:
    """Returns the numbers of one split's examples, the most telling first.

    These are the failures that a report card shows, then a right and a wrong item of every set of
    items that a page can list, and then an item of every other verdict.
    """
    ordered = sorted(rows, key=lambda row: row.number not in worst)
    of_outcome: dict[Any, int] = {}
    of_verdict: dict[Any, int] = {}
    for row in ordered:
        group = row.labels_key, row.task, *map(row.id.startswith, prefixes)
        of_outcome.setdefault((group, row.verdict == CORRECT), row.number)
        of_verdict.setdefault((group, row.verdict), row.number)
    return list(dict.fromkeys([*sorted(worst), *of_outcome.values(), *of_verdict.values()]))
