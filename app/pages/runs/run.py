"""A run's page: its result first, then its figures, and then every metric and item."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from sqlalchemy.orm import Session

from app.api.runs import Position
from app.api.shapes import downloads
from app.api.takeaways import Tolerance
from app.lab import Lab, Reader, TheLab
from app.pages.explorer import can_explore
from app.pages.rendering import render
from app.pages.runs.headlines import headlines, shaped
from app.pages.runs.item_links import ItemCounts, Link
from app.pages.scope import SharedBy, visible_run
from evaluation.analysis import training_curves
from evaluation.kinds import STEP, UNSEEN, Diagnostic
from evaluation.registry import metric_info
from evaluation.results import TASK, Metric
from evaluation.specs import RunSpec
from evaluation.stored_specs import stored_spec, why_read_only
from simulators.worlds import Json, World
from store import items as stored_items
from store import queries, results, shares
from store.items import Selection
from store.runs import launching, rescoring, roster, spending
from store.tables import SUCCEEDED, Figure, Item, Study

router = APIRouter()

_UNSEEN_TITLE = "on sequences not seen in training"
_PAGE = 25


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    run_id: str,
    lab: TheLab,
    session: Reader,
    share: SharedBy,
    selection: Annotated[Selection, Depends()],
    metric: str = "",
    after: Position = 0,
    tolerance: Tolerance = None,
) -> Response:
    """`selection` chooses the items to list, and `metric` narrows them to those behind it."""
    run = visible_run(session, share, run_id)
    spec = stored_spec(run)
    diagnostics = {entry.kind: entry for entry in spec.diagnostics}
    scoring = stored_items.Scoring.of(run, tolerance)
    metrics = results.of_run(session, run, tolerance)
    if metric and selection.diagnostic in diagnostics:
        selection = selection.but(prefix=diagnostics[selection.diagnostic].item_id_prefix(metric))
    sorts = _sorts_of_items(diagnostics, metrics)
    prefixes = {prefix for titles in sorts.values() for prefix in titles}
    tasks = sorted({str(entry.labels[TASK]) for _, entry in metrics if TASK in entry.labels})
    selection = selection.but(
        task=selection.task * (selection.task in tasks),
        prefix=selection.prefix * (selection.prefix in prefixes),
    )
    listed = counts = ItemCounts(stored_items.counts(session, scoring, prefixes), diagnostics)
    if selection.task:
        rows = stored_items.counts(session, scoring, prefixes, selection.task)
        listed = ItemCounts(rows, diagnostics)
    with_items = list(dict.fromkeys(row.diagnostic for row in listed.rows))
    if selection.diagnostic in diagnostics.keys() - with_items:
        # A table links to every diagnostic's items, but some keep none.
        selection = Selection(task=selection.task)
    items = stored_items.with_verdicts(session, scoring, selection, after, _PAGE + 1)
    figures = sorted(queries.figures(session, run_id), key=partial(_place, diagnostics, run.status))
    needs_picture = run.status == SUCCEEDED and not any("/" in row.name for row in figures)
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
        headlines=list(headlines(spec, metrics, counts)),
        tables=_pivot(metrics, counts),
        tasks=tasks,
        figures=[
            (_with_split_titles(figure, spec.world), _plotted_items(figure.name, counts))
            for figure in figures
        ],
        log=queries.log_lines(session, run_id),
        downloads=downloads(run),
        link=not share and shares.find(session, run_id=run_id),
        money=spending.money,
        offer=rescoring.offer(session, run),
        waiting=roster.reasons_to_wait(session, [run]).get(run.id),
        items=items[:_PAGE],
        next_after=items[_PAGE - 1][0].number if items[_PAGE:] else None,
        after=after,
        selection=selection,
        listed=listed,
        titles={kind: entry.title for kind, entry in diagnostics.items()},
        diagnostics=with_items,
        sorts=sorts.get(selection.diagnostic, {}),
        verdicts=listed.verdicts(selection),
        cut_off=counts.by("verdict", Selection())["cut_off"],
        judgement=stored_items.judgement,
        tolerances={
            kind: scoring.tolerance if kind in scoring.diagnostics else entry.item_tolerance()
            for kind, entry in diagnostics.items()
        },
        # This comes last, as waiting for a picture hands the database connection back.
        example=_example(lab, session, scoring, spec, counts) if needs_picture else None,
    )


def _sorts_of_items(
    diagnostics: Mapping[str, Diagnostic], metrics: Sequence[tuple[str, Metric]]
) -> dict[str, dict[str, str]]:
    """For each diagnostic, maps the id prefixes of its items to the first metric that has each."""
    sorts: dict[str, dict[str, str]] = defaultdict(dict)
    for kind, metric in metrics:
        if kind in diagnostics and (prefix := diagnostics[kind].item_id_prefix(metric.name)):
            sorts[kind].setdefault(prefix, metric_info(metric.name, kind).title)
    return sorts


def _place(diagnostics: Mapping[str, Diagnostic], status: str, figure: Figure) -> tuple[int, ...]:
    """Orders figures by diagnostic, with its featured ones first.

    The curves of training come first until the run has succeeded, and then last.
    """
    kind, _, name = figure.name.rpartition("/")
    if kind not in diagnostics or name == training_curves.FIGURE_NAME:
        return (1 if status == SUCCEEDED else -1), bool(kind)
    return 0, list(diagnostics).index(kind), name not in diagnostics[kind].featured


def _with_split_titles(figure: Figure, world: World) -> dict[str, Json]:
    """Returns a figure's name and data. A series that is named by a split gets its title."""
    data = dict(figure.data)
    if "series" in data:
        titles = {split: world.split_title(split) for split in world.test_splits()}
        data["series"] = [
            line | {"name": titles[line["name"]]} if line.get("name") in titles else line
            for line in data["series"]
        ]
    return {"name": figure.name, "data": data}


def _plotted_items(figure_name: str, counts: ItemCounts) -> dict[str, Link]:
    """Returns the links to a figure's items. The name of a figure of one split ends with it."""
    kind, _, name = figure_name.rpartition("/")
    split = name.rpartition(" ")[2]
    if kind not in counts.diagnostics:
        return {}
    return counts.by_judgement(Selection(kind, split)) or counts.by_judgement(Selection(kind))


def _example(
    lab: Lab, session: Session, scoring: stored_items.Scoring, spec: RunSpec, counts: ItemCounts
) -> tuple[Item, str, Json] | None:
    """Returns an item, wrong if possible, with its verdict and the world's picture of it."""
    has_wrong = bool(counts.by("verdict", Selection(verdict=stored_items.WRONG)))
    selection = Selection(verdict=stored_items.WRONG * has_wrong)
    for item, verdict in stored_items.with_verdicts(session, scoring, selection):
        if diagnostic := counts.diagnostics.get(item.diagnostic):
            tolerance = scoring.tolerance_of(item, diagnostic, spec.world)
            record = stored_items.record(item, verdict)
            if figure := lab.pictures.explanation(spec.world, diagnostic, record, tolerance).figure:
                return item, verdict, figure
    return None


def _label_title(name: str, value: str | float) -> str:
    if {name: value} == UNSEEN:
        return _UNSEEN_TITLE
    return str(value) if name == "control" else f"{name} {value}"


def _pivot(metrics: Sequence[tuple[str, Metric]], counts: ItemCounts) -> list[dict[str, Any]]:
    """Returns a table for each diagnostic, with splits as columns and metrics as rows.

    A cell holds a metric, and the items behind it.
    """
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
            shaped(diagnostic, metric),
            counts.behind(diagnostic, metric),
        )
    for table in tables.values():
        names = [name for name, _ in table["main"]]
        # The figures on unseen sequences stand together, as their controls share that subset.
        places = {key: (names.index(key[0]), _UNSEEN_TITLE in key[1]) for key in table["main"]}
        table["main"] = {key: table["main"][key] for key in sorted(places, key=places.__getitem__)}
    return list(tables.values())
