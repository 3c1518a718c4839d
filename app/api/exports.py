"""Runs and items as JSON Lines, of any number. No page of rows holds the database for long."""

from collections.abc import Callable, Iterator, Sequence

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.api import shapes
from app.lab import Lab, Reader, TheLab, existing_run
from store import queries
from store.tables import Run

router = APIRouter()

_RUNS_AT_ONCE, _ITEMS_AT_ONCE = 100, 500

Page = Callable[[Session, int], Sequence[tuple[int, BaseModel]]]
"""The numbered records that follow a number."""


def _lines(lab: Lab, name: str, page: Page) -> StreamingResponse:
    def blocks() -> Iterator[str]:
        after = 0
        while True:
            with lab.database.read() as session:
                records = page(session, after)
            if not records:
                return
            after = records[-1][0]
            yield "".join(f"{record.model_dump_json()}\n" for _, record in records)

    headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"'}
    return StreamingResponse(blocks(), headers=headers, media_type="application/jsonl")


@router.get("/runs.jsonl", response_class=StreamingResponse)
def export_runs(
    lab: TheLab, status: str | None = None, study: str | None = None, archived: bool = False
) -> StreamingResponse:
    """The oldest first, each with its metrics."""
    conditions = queries.RunFilter(status, study, archived=archived).conditions()

    def page(session: Session, after: int) -> list[tuple[int, BaseModel]]:
        query = select(Run).where(Run.number > after, *conditions).order_by(Run.number)
        runs = session.scalars(query.limit(_RUNS_AT_ONCE)).all()
        return list(zip((run.number for run in runs), shapes.of(session, runs), strict=True))

    return _lines(lab, "runs", page)


@router.get("/runs/{run_id}/items.jsonl", response_class=StreamingResponse)
def export_items(run_id: str, session: Reader, lab: TheLab) -> StreamingResponse:
    def page(session: Session, after: int) -> list[tuple[int, BaseModel]]:
        items = queries.items(session, run_id, {}, after, _ITEMS_AT_ONCE)
        return [(item.number, shapes.ItemShape.model_validate(item)) for item in items]

    return _lines(lab, f"{existing_run(session, run_id).id}-items", page)
