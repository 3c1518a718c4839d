"""Marks a table's best cell, but only where the evidence parts it from every other."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from app import formats
from app.pages.table import Table
from evaluation.analysis import pairing
from evaluation.models.controls import Oracle
from evaluation.statistics import EXACT, RANGE_OF_SEEDS
from store import queries
from store.tables import SUCCEEDED

Place = tuple[str, str]


@dataclass(frozen=True)
class Ranking:
    sentence: str = ""
    best: Place | None = None
    pair: tuple[str, ...] = ()
    """The runs to compare: the closest rival's, and the leader's."""


def rank(session: Session, table: Table) -> Ranking:
    """The oracle does not compete, nor does whatever has a caveat, such as an upper bound."""
    measure, key = formats.measure(table.metric), (table.metric, table.splits[0], "")
    found: dict[Place, Any] = {
        place: metric
        for place, cell in table.cells.items()
        if cell.shown[0].status == SUCCEEDED
        and place[0] != Oracle.title
        and not (cell.shown[0].model_caveat or cell.shown[0].method_caveat)
        and (metric := cell.metrics.get(key))
        and metric.value is not None
    }
    if not measure.best or len(found) < 2:
        return Ranking()
    if any(metric.low is None and metric.note != EXACT for metric in found.values()):
        return Ranking("No cell is marked best, as one has no interval.")
    settings = [table.settings[table.cells[place].shown[0].id] for place in found]
    scorers = [(vars(each)["n"], each.scorer() | {"tolerance": None}) for each in settings]
    if any(scorer != scorers[0] for scorer in scorers):
        return Ranking("No cell is marked best, as they met different items or settings.")
    leader, *others = sorted(found, key=lambda p: found[p].value, reverse=measure.best == "high")
    runs = {place: table.cells[place].shown[0].id for place in found}
    needed = {place: _by_intervals(found[leader], found[place]) for place in others}
    single = [p for p in (leader, *others) if len(table.cells[p].shown) == 1 and needed.get(p, 1)]
    if measure.by_tolerance and single[:1] == [leader] and single[1:]:
        errors = queries.errors(session, [runs[p] for p in single], table.diagnostic, key[1])
        if all(len(errors[runs[place]]) == found[place].n for place in single):
            hits = {p: _hits(errors[runs[p]], table.tolerance or 0) for p in single}
            for place in single[1:]:
                paired = pairing.difference(hits[place], hits[leader])
                needed[place] = 0 if paired.is_settled else paired.needed or math.inf
    rival = max(others, key=needed.__getitem__)
    first, second = (" · ".join(place) for place in (leader, rival))
    pair = runs[rival], runs[leader]
    if not needed[rival]:
        others_compete = " that competes" * (len(found) < len(table.cells))
        sentence = f"{first} is best: the evidence parts it from every other cell{others_compete}."
        return Ranking(sentence, leader, pair)
    if math.isinf(needed[rival]):
        return Ranking(f"No cell is marked best: {first} and {second} are level.", None, pair)
    if {found[leader].note, found[rival].note} <= {EXACT, RANGE_OF_SEEDS}:
        sentence = f"No cell is marked best: the seeds of {first} and of {second} overlap."
        return Ranking(sentence, None, pair)
    more = formats.number(float(f"{max(1, needed[rival] - found[leader].n):.2g}"))
    hint = ", unless it is their seeds that differ" * (leader not in single or rival not in single)
    sentence = f"No cell is marked best. About {more} more items would part {first} from {second}"
    return Ranking(f"{sentence}, if their gap holds{hint}.", None, pair)


def _hits(errors: dict[str, float | None], tolerance: float) -> Any:
    ordered = (errors[name] for name in sorted(errors))
    return np.array([error is not None and error <= tolerance for error in ordered], float)


def _by_intervals(first: Any, second: Any) -> float:
    """The items with which the intervals would no longer overlap; 0 if they do not now."""
    lower, upper = sorted((first, second), key=lambda metric: metric.value)
    gap = upper.value - lower.value
    reach = (0 if upper.low is None else upper.value - upper.low) + (
        0 if lower.high is None else lower.high - lower.value
    )
    return 0 if gap > reach else first.n * (reach / gap) ** 2 if gap else math.inf
