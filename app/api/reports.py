"""Report cards. A card is a view of a run that was launched with every applicable diagnostic."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.api import shapes
from app.api.runs import Key
from app.api.shapes import MetricShape, RunShape
from app.lab import Reader, TheLab, existing_run, origin_of
from evaluation.analysis import first_release, report_card
from evaluation.analysis.report_card import Headline
from evaluation.analysis.verdicts import Check, Verdict
from evaluation.results import Metric
from evaluation.specs import RunSpec
from evaluation.stored_specs import stored_lineage
from simulators.deadlines import time_limit
from simulators.worlds import World
from store import queries, scorers
from store.database import Database
from store.runs import launching, planning
from store.tables import SUCCEEDED, Item, Run

router = APIRouter()


class RungShape(BaseModel):
    """One of the seven checks of a report card."""

    name: str
    title: str
    verdict: Verdict
    sentence: str
    metric: MetricShape | None
    baseline: float | None
    oracle: float | None
    failure: str | None
    """The path of the page of the check's worst failed item."""


class ReportShape(BaseModel):
    run: RunShape
    rungs: list[RungShape]


def planned(database: Database, spec: RunSpec) -> RunSpec:
    """Returns the spec with every diagnostic that applies, planned in this process.

    This is for the command line. Requests call `Lab.report_spec`, which uses the pool.
    """
    with database.read() as session:
        parents = launching.parents(session, planning.parent_ids(spec))
    return planning.report_spec(spec, parents)


@dataclass(frozen=True, kw_only=True)
class _Metric(Metric):
    diagnostic: str
    """The diagnostic's kind, which pages need in order to format a plugin's metric."""


@dataclass(frozen=True)
class Card:
    world: World
    checks: list[Check]
    failures: dict[str, Item]
    """The worst failed item of each check, by the check's name."""
    headlines: list[Headline]


def card_of(session: Session, run: Run) -> Card:
    """Reads a run's report card. A run that has not succeeded gets no verdicts."""
    lineage = stored_lineage(launching.ancestry(session, run.id))
    spec, metrics, has_succeeded = lineage.specs[-1], defaultdict(list), run.status == SUCCEEDED
    for m in queries.metrics(session, [run])[run.id] if has_succeeded else []:
        metrics[m.diagnostic].append(
            _Metric(
                m.name,
                m.split,
                m.value,
                m.low,
                m.high,
                m.n,
                m.labels,
                m.note,
                diagnostic=m.diagnostic,
            )
        )
    is_old = has_succeeded and scorers.PROVENANCE_KEY not in run.provenance
    with time_limit(0):  # a page only reads what is stored, and searches for no items
        newer = first_release.refused_diagnostics(lineage) if is_old else ()
        checks = report_card.checks(lineage, metrics, newer=newer)
        headlines = report_card.headlines(spec, metrics, checks)
    failures = {}
    for check, diagnostic in product(checks, spec.diagnostics):
        if check.metric and check.diagnostic == diagnostic.kind:
            split, prefix = check.metric.split, diagnostic.item_id_prefix(check.metric.name)
            if item := queries.worst_item(session, run.id, diagnostic.kind, split, prefix):
                failures[check.name] = item
    return Card(spec.world, checks, failures, headlines)


def report(session: Session, run_id: str) -> ReportShape:
    run = existing_run(session, run_id)
    card, checks = card_of(session, run), []
    for check in card.checks:
        item = card.failures.get(check.name)
        links: dict[str, Any] = {
            "failure": item and f"/runs/{run.id}/items/{item.number}",
            "metric": check.metric and vars(check.metric),
        }
        checks.append(RungShape.model_validate(vars(check) | links))
    return ReportShape(run=shapes.of(session, [run])[0], rungs=checks)


@router.post("/reports", status_code=201)
def launch_report(spec: RunSpec, lab: TheLab, request: Request, key: Key = None) -> ReportShape:
    """Launches the spec with every diagnostic that applies.

    Diagnostics that the spec names keep their settings.
    """
    [run] = lab.launch(lab.report_spec(spec), origin_of(request, key))
    with lab.database.read() as session:
        return report(session, run.id)


@router.get("/runs/{run_id}/report")
def get_report(run_id: str, session: Reader) -> ReportShape:
    return report(session, run_id)
