"""Streams runs and items as files. Rows are read in pages, so no transaction lasts long."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.api import shapes
from app.lab import Lab, Reader, TheLab, existing_run
from app.tabular import csv_lines
from store import queries, results
from store.tables import Run

router = APIRouter()

_RUNS_AT_ONCE, _ITEMS_AT_ONCE = 100, 500

Page = Callable[[Session, int], Sequence[tuple[int, BaseModel]]]
"""A function that returns the next page of (number, record) pairs after a given number."""


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _as_csv(record: BaseModel) -> list[Any]:
    values = record.model_dump().values()
    return [json.dumps(v, ensure_ascii=False) if isinstance(v, dict | list) else v for v in values]


def _lines(lab: Lab, name: str, page: Page, columns: Sequence[str] = ()) -> StreamingResponse:
    """Streams every page, as CSV if `columns` is given and otherwise as JSON Lines."""

    def blocks() -> Iterator[str]:
        after = 0
        if columns:
            yield "\ufeff" + csv_lines([columns])  # Excel needs this mark to read UTF-8
        while True:
            with lab.database.read() as session:
                records = page(session, after)
            if not records:
                return
            after = records[-1][0]
            if columns:
                yield csv_lines(_as_csv(record) for _, record in records)
            else:
                yield "".join(f"{record.model_dump_json()}\n" for _, record in records)

    kind = "text/csv" if columns else "application/jsonl"
    return StreamingResponse(blocks(), headers=attachment(name), media_type=kind)


@router.get("/runs.jsonl", response_class=StreamingResponse)
def export_runs(
    lab: TheLab, status: str | None = None, study: str | None = None, archived: bool = False
) -> StreamingResponse:
    """Exports runs with their metrics as JSON Lines, the oldest first."""
    conditions = queries.RunFilter(status, study, archived=archived).conditions()

    def page(session: Session, after: int) -> list[tuple[int, BaseModel]]:
        query = select(Run).where(Run.number > after, *conditions).order_by(Run.number)
        runs = session.scalars(query.limit(_RUNS_AT_ONCE)).all()
        return list(zip((run.number for run in runs), shapes.of(session, runs), strict=True))

    return _lines(lab, "runs.jsonl", page)


@router.get("/results")
def pooled_results(session: Reader, study: str | None = None) -> list[dict[str, Any]]:
    """Every result, pooled over seeds. `study` is an id, or a name for the newest so named."""
    return results.records(session, study)


@router.get("/runs/{run_id}/items.{form}", response_class=StreamingResponse)
def export_items(
    run_id: str, form: Literal["jsonl", "csv"], session: Reader, lab: TheLab
) -> StreamingResponse:
    def page(session: Session, after: int) -> list[tuple[int, BaseModel]]:
        items = queries.items(session, run_id, {}, after, _ITEMS_AT_ONCE)
        return [(item.number, shapes.ItemShape.model_validate(item)) for item in items]

    columns = list(shapes.ItemShape.model_fields) if form == "csv" else []
    return _lines(lab, f"{existing_run(session, run_id).id}-items.{form}", page, columns)
