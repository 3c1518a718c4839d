"""Report cards. One is a view of a run, which is launched with every diagnostic that applies."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.api import shapes
from app.api.runs import Key
from app.api.shapes import MetricShape, RunShape
from app.lab import Reader, TheLab, existing_run, origin_of
from evaluation.analysis import report_card
from evaluation.analysis.report_card import Rung, Verdict
from evaluation.results import Metric
from evaluation.specs import Lineage, RunSpec
from simulators.deadlines import time_limit
from store import queries
from store.database import Database
from store.runs import launching, planning
from store.tables import SUCCEEDED, Item, Run

router = APIRouter()


class RungShape(BaseModel):
    name: str
    title: str
    verdict: Verdict
    sentence: str
    metric: MetricShape | None
    baseline: float | None
    oracle: float | None
    failure: str | None
    """The path of the page of the most telling failure."""


class ReportShape(BaseModel):
    run: RunShape
    rungs: list[RungShape]


def planned(database: Database, spec: RunSpec) -> RunSpec:
    """For the command line. A request calls `Lab.report_spec`, which uses the pool."""
    with database.read() as session:
        parents = launching.parents(session, planning.parent_ids(spec))
    return planning.report_spec(spec, parents)


def ladder(session: Session, run: Run) -> list[tuple[Rung, Item | None]]:
    """Each rung with its most telling failure. A run that has not succeeded earns no verdict."""
    family = Lineage([RunSpec.model_validate(r.spec) for r in launching.ancestry(session, run.id)])
    stored = queries.metrics(session, [run])[run.id] if run.status == SUCCEEDED else []
    metrics = [
        Metric(m.name, m.split, m.value, m.low, m.high, m.n, m.labels, m.note) for m in stored
    ]

    def failure(rung: Rung) -> Item | None:
        if not (rung.diagnostic and rung.metric):
            return None
        # Where a diagnostic serves several rungs or sorts of trial, ids tell its items apart.
        settings = next(vars(d) for d in family.specs[-1].diagnostics if d.kind == rung.diagnostic)
        stems = {
            "myhill_nerode": rung.metric.name.replace("_", "-"),
            "detours": f"random-{settings.get('p')}-",
        }
        stem = stems.get(rung.diagnostic, "")
        return queries.worst_item(session, run.id, rung.diagnostic, rung.metric.split, stem)

    with time_limit(0):  # a page only reads what is stored, and searches for no items
        rungs = report_card.rungs(family, metrics)
    return [(rung, failure(rung)) for rung in rungs]


def report(session: Session, run_id: str) -> ReportShape:
    run, rungs = existing_run(session, run_id), []
    for rung, item in ladder(session, run):
        own: dict[str, Any] = {"failure": item and f"/runs/{run.id}/items/{item.number}"}
        own["metric"] = rung.metric and vars(rung.metric) | {"diagnostic": rung.diagnostic}
        rungs.append(RungShape.model_validate(vars(rung) | own))
    return ReportShape(run=shapes.of(session, [run])[0], rungs=rungs)


@router.post("/reports", status_code=201)
def launch_report(spec: RunSpec, lab: TheLab, request: Request, key: Key = None) -> ReportShape:
    """Launches the spec with every diagnostic that applies. Those it names keep their settings."""
    [run] = lab.launch(lab.report_spec(spec), origin_of(request, key))
    with lab.database.read() as session:
        return report(session, run.id)


@router.get("/runs/{run_id}/report")
def get_report(run_id: str, session: Reader) -> ReportShape:
    return report(session, run_id)
