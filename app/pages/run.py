"""A run's page, and the page of each of its items."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Request, Response

from app.api.runs import Position
from app.api.shapes import MetricShape, downloads
from app.api.takeaways import Tolerance
from app.lab import Reader, TheLab
from app.pages.explorer import can_explore
from app.pages.rendering import render
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis import training_curves
from evaluation.kinds import STEP, UNSEEN
from evaluation.results import TASK, Metric
from evaluation.stored_specs import stored_spec, why_read_only
from store import items as stored_items
from store import queries, results, shares
from store.runs import launching, rescoring, roster, spending
from store.tables import Item, Study

router = APIRouter()

_UNSEEN_TITLE = "on sequences not seen in training"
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
    task: str = "",
    after: Position = 0,
    tolerance: Tolerance = None,
) -> Response:
    run = visible_run(session, share, run_id)
    spec = stored_spec(run)
    scoring = stored_items.Scoring.of(run, tolerance)
    metrics = results.of_run(session, run, tolerance)
    tasks = sorted({str(metric.labels[TASK]) for _, metric in metrics if TASK in metric.labels})
    task = task if task in tasks else ""
    counts = stored_items.counts(session, scoring, task)
    if diagnostic in run.diagnostics.split() and all(diagnostic != c.diagnostic for c in counts):
        diagnostic = split = ""  # a table links to every diagnostic's items, but some keep none
    splits: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for row in counts:
        if row.labels_key == labels and diagnostic in ("", row.diagnostic):
            splits[row.split] += row.items
            verdicts[row.verdict] += row.items * (split in ("", row.split))
    where = {"split": split or None, "verdict": verdict or None, "labels_key": labels}
    where["diagnostic"] = diagnostic or None
    items = stored_items.with_verdicts(session, scoring, where, after, _PAGE + 1, task)
    return render(
        request,
        "run.html",
        run=run,
        spec=spec,
        can_explore=can_explore(run),
        read_only=why_read_only(launching.ancestry(session, run.id)),
        study=run.study_id and session.get(Study, run.study_id),
        sees_study=not (share and share.run_id),
        scoring=scoring,
        tables=_pivot(metrics),
        tasks=tasks,
        figures=sorted(queries.figures(session, run_id), key=lambda row: _place(row.name)),
        log=queries.log_lines(session, run_id),
        downloads=downloads(run),
        link=not share and shares.find(session, run_id=run_id),
        money=spending.money,
        offer=rescoring.offer(session, run),
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
        items=items[:_PAGE],
        next_after=items[_PAGE - 1][0].number if items[_PAGE:] else None,
        chosen={"diagnostic": diagnostic, "split": split, "verdict": verdict, "labels": labels}
        | {"task": task, "after": after},
        titles={entry.kind: entry.title for entry in spec.diagnostics},
        diagnostics=list(dict.fromkeys(row.diagnostic for row in counts)),
        splits=splits,
        verdicts=+verdicts,
        variants={row.labels_key: json.loads(row.labels_key or "{}") for row in counts},
    )


def _place(figure_name: str) -> tuple[bool, bool]:
    """Puts the loss curves, which belong to no diagnostic, first, and other curves beside them."""
    return "/" in figure_name, not figure_name.endswith(f"/{training_curves.FIGURE_NAME}")


def _label_title(name: str, value: str | float) -> str:
    if {name: value} == UNSEEN:
        return _UNSEEN_TITLE
    return str(value) if name == "control" else f"{name} {value}"


def _pivot(metrics: Sequence[tuple[str, Metric]]) -> list[dict[str, Any]]:
    """Returns a table for each diagnostic, with splits as columns and metrics as rows."""
    tables: dict[str, dict[str, Any]] = defaultdict(lambda: {"splits": {}, "main": {}, "more": {}})
    for diagnostic, metric in metrics:
        table = tables[diagnostic]
        table["diagnostic"], table["splits"][metric.split] = diagnostic, None
        headline = table.setdefault("headline", metric.name)
        is_detail = not metric.labels.keys().isdisjoint(("quantity", STEP))
        is_detail |= metric.labels.keys() >= {TASK, "control"}
        is_main = not metric.labels or (metric.name == headline and not is_detail)
        title = tuple(_label_title(name, value) for name, value in metric.labels.items())
        table["main" if is_main else "more"].setdefault((metric.name, title), {})[metric.split] = (
            MetricShape.model_validate(vars(metric) | {"diagnostic": diagnostic})
        )
    for table in tables.values():
        names = [name for name, _ in table["main"]]
        # The figures on unseen sequences stand together, as their controls share that subset.
        places = {key: (names.index(key[0]), _UNSEEN_TITLE in key[1]) for key in table["main"]}
        table["main"] = {key: table["main"][key] for key in sorted(places, key=places.__getitem__)}
    return list(tables.values())


@router.get("/runs/{run_id}/items/{number}")
def item_page(
    request: Request,
    run_id: str,
    number: Annotated[int, Path(ge=0, lt=2**31 - 1)],
    lab: TheLab,
    session: Reader,
    share: SharedBy,
    tolerance: Tolerance = None,
) -> Response:
    run = visible_run(session, share, run_id)
    scoring = stored_items.Scoring.of(run, tolerance)
    if not (matches := stored_items.with_verdicts(session, scoring, {"number": number})):
        raise HTTPException(404, "This run has no such item.")
    [(item, verdict)] = matches
    world = stored_spec(run).world
    return render(
        request,
        "item.html",
        run=run,
        item=item,
        verdict=verdict,
        scoring=scoring,
        gold=None if item.gold is None else world.write(item.gold),
        sketch=lab.pictures.sketch(world, item.data),
        details={k: v for k, v in item.data.items() if k not in ("given", "prediction")},
        has_next=session.get(Item, (run_id, number + 1)) is not None,
    )
