"""A run's page, and the page of each of its items."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Request, Response

from app.api.runs import Position
from app.api.shapes import downloads
from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.specs import RunSpec
from store import queries, roster, shares
from store.tables import Item, Metric, Study

router = APIRouter()

_PAGE = 25


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    run_id: str,
    session: Reader,
    share: SharedBy,
    diagnostic: str = "",
    split: str = "",
    verdict: str = "",
    labels: str = "",
    after: Position = 0,
) -> Response:
    run = visible_run(session, share, run_id)
    spec = RunSpec.model_validate(run.spec)
    counts = queries.item_counts(session, run_id)
    splits: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for row in counts:
        if row.labels_key == labels and diagnostic in ("", row.diagnostic):
            splits[row.split] += row.items
            verdicts[row.verdict] += row.items * (split in ("", row.split))
    where = {"split": split or None, "verdict": verdict or None, "labels_key": labels}
    where["diagnostic"] = diagnostic or None
    items = queries.items(session, run_id, where, after, _PAGE + 1)
    return render(
        request,
        "run.html",
        run=run,
        spec=spec,
        study=run.study_id and session.get(Study, run.study_id),
        sees_study=not (share and share.run_id),
        tables=_pivot(queries.metrics(session, [run])[run_id]),
        # Loss curves, whose names have no diagnostic before a slash, come first.
        figures=sorted(queries.figures(session, run_id), key=lambda each: "/" in each.name),
        log=queries.log_lines(session, run_id),
        downloads=downloads(run),
        link=not share and shares.find(session, run_id=run_id),
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
        items=items[:_PAGE],
        next_after=items[_PAGE - 1].number if items[_PAGE:] else None,
        chosen={"diagnostic": diagnostic, "split": split, "verdict": verdict, "labels": labels}
        | {"after": after},
        titles={each.kind: each.title for each in spec.diagnostics},
        diagnostics=list(dict.fromkeys(row.diagnostic for row in counts)),
        splits=splits,
        verdicts=+verdicts,
        variants={row.labels_key: json.loads(row.labels_key or "{}") for row in counts},
    )


def _pivot(metrics: Sequence[Metric]) -> list[dict[str, Any]]:
    """For each diagnostic: a column for each split, and a row for each name and labels."""
    tables: dict[str, dict[str, Any]] = defaultdict(lambda: {"splits": {}, "main": {}, "more": {}})
    for metric in metrics:
        table = tables[metric.diagnostic]
        table["diagnostic"], table["splits"][metric.split] = metric.diagnostic, None
        headline = table.setdefault("headline", metric.name)
        is_main = not metric.labels or (metric.name == headline and "quantity" not in metric.labels)
        title = tuple(f"{k} {v}" if k != "control" else str(v) for k, v in metric.labels.items())
        table["main" if is_main else "more"].setdefault((metric.name, title), {})[metric.split] = (
            metric
        )
    for table in tables.values():
        names = [name for name, _ in table["main"]]
        table["main"] = dict(sorted(table["main"].items(), key=lambda row: names.index(row[0][0])))
    return list(tables.values())


@router.get("/runs/{run_id}/items/{number}")
def item_page(
    request: Request,
    run_id: str,
    number: Annotated[int, Path(ge=0, lt=2**31 - 1)],
    lab: TheLab,
    session: Reader,
    share: SharedBy,
) -> Response:
    run = visible_run(session, share, run_id)
    item = session.get(Item, (run_id, number))
    if item is None:
        raise HTTPException(404, "This run has no such item.")
    world = RunSpec.model_validate(run.spec).world
    return render(
        request,
        "item.html",
        run=run,
        item=item,
        gold=world.write(item.gold),
        sketch=lab.pictures.sketch(world, item.data),
        details={k: v for k, v in item.data.items() if k not in ("given", "prediction")},
        has_next=session.get(Item, (run_id, number + 1)) is not None,
    )
