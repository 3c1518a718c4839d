"""API routes that launch, read, change and delete runs and studies."""

import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, UploadFile
from fastapi.responses import StreamingResponse

from app.api import shapes
from app.api.exports import attachment
from app.api.shapes import ItemPage, ItemShape, RunPage, RunShape, StudyShape
from app.lab import Lab, Reader, TheLab, existing_run, existing_study, origin_of
from app.pool.readers import release_connection
from evaluation.specs import RunSpec, StudySpec
from store import faults, queries, uploads
from store.files import LISTING, RunFiles
from store.runs import housekeeping, lifecycle, rescoring, spending
from store.runs.preparing import Options

router = APIRouter()

Position = Annotated[int, Query(ge=0, lt=2**31)]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="The same key and spec launch only once."),
]
Smoke = Annotated[bool, Query(description="Use tiny networks, few steps and few items.")]
Skip = Annotated[bool, Query(description="Leave out the runs for which the lab lacks something.")]


def _run(lab: Lab, run_id: str) -> RunShape:
    with lab.database.read() as session:
        return shapes.of(session, [existing_run(session, run_id)])[0]


def _next(request: Request, **position: int) -> str:
    url = request.url.include_query_params(**position)
    return f"{url.path}?{url.query}"


@router.post("/runs", status_code=201)
def launch_run(
    spec: RunSpec, lab: TheLab, request: Request, key: Key = None, smoke: Smoke = False
) -> RunShape:
    return _run(lab, lab.launch(spec, origin_of(request, key), Options(smoke))[0].id)


@router.get("/runs")
def list_runs(
    request: Request,
    session: Reader,
    status: str | None = None,
    study: str | None = None,
    archived: bool = False,
    offset: Position = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> RunPage:
    """Lists runs, the newest first. `next` is the path of the next page."""
    rows = queries.list_runs(
        session, queries.RunFilter(status, study, archived=archived), offset=offset, limit=limit + 1
    )
    return RunPage(
        runs=shapes.of(session, [run for run, _ in rows[:limit]]),
        next=_next(request, offset=offset + limit) if rows[limit:] else None,
    )


@router.get("/runs/{run_id}")
def get_run(run_id: str, lab: TheLab) -> RunShape:
    return _run(lab, run_id)


@router.get("/runs/{run_id}/items")
def list_items(
    request: Request,
    run_id: str,
    session: Reader,
    diagnostic: str | None = None,
    split: str | None = None,
    verdict: str | None = None,
    after: Position = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ItemPage:
    """Lists a run's items in the order they were stored. `next` is the path of the next page."""
    where = {"diagnostic": diagnostic, "split": split, "verdict": verdict}
    items = queries.items(session, existing_run(session, run_id).id, where, after, limit + 1)
    return ItemPage(
        items=[ItemShape.model_validate(item) for item in items[:limit]],
        next=_next(request, after=items[limit - 1].number) if items[limit:] else None,
    )


@router.post("/runs/{run_id}/cancel")
def cancel_run(run_id: str, lab: TheLab) -> RunShape:
    """Cancels a queued or running run. A run that has ended stays as it is."""
    with lab.write() as session:
        lifecycle.cancel(session, run_id)
    return _run(lab, run_id)


@router.post("/runs/{run_id}/retry")
def retry_run(run_id: str, lab: TheLab, spend_limit: float | None = None) -> RunShape:
    """Queues a failed or cancelled run again. It goes on from what it had stored.

    `spend_limit` gives a run at an endpoint a new limit, which includes what it has spent.
    """
    with lab.write() as session:
        run = existing_run(session, run_id)
        if spend_limit is None:
            lifecycle.retry(session, run.id)
        else:
            spending.continue_run(session, lab.settings, run.id, spend_limit)
    return _run(lab, run_id)


@router.post("/runs/{run_id}/rescore", status_code=201)
def rescore_run(run_id: str, lab: TheLab, request: Request, key: Key = None) -> RunShape:
    """Queues a new run that scores this run's stored replies again, without running the model."""
    run = rescoring.launch(lab.database, _run(lab, run_id).id, origin_of(request, key))
    lab.reconciler.nudge()
    return _run(lab, run.id)


@router.post("/runs/{run_id}/archive")
def archive_run(run_id: str, lab: TheLab, archived: bool = True) -> RunShape:
    """Takes an ended run out of the tables and lists, or with `archived=false` puts it back."""
    with lab.write() as session:
        housekeeping.archive(session, run_id, archived=archived)
    return _run(lab, run_id)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: str, lab: TheLab) -> None:
    """Deletes an ended run with its files, unless another builds on it."""
    housekeeping.delete_run(lab.database, _run(lab, run_id).id)


@router.get("/runs/{run_id}/files/{name}.zip", response_class=StreamingResponse)
def download(run_id: str, name: str, session: Reader, lab: TheLab) -> StreamingResponse:
    """Downloads one of the run's `files`, such as `adapter`, as a zip file."""
    run = existing_run(session, run_id)
    release_connection()  # packing may take longer than a transaction should
    files = RunFiles(lab.settings, run.id, run.files)
    try:
        folder = files.kept(name) if name in shapes.downloads(run) else None
        if folder is None:
            raise FileNotFoundError
        archive = tempfile.TemporaryFile()  # noqa: SIM115 (the stream closes it)
        with zipfile.ZipFile(archive, "w") as packed:
            for path in sorted(set(folder.iterdir()) - {folder / LISTING}):
                packed.write(path, path.name)
    except FileNotFoundError as error:
        if faults.is_disk_full(error):  # as `tempfile` reports a folder that it cannot write to
            raise
        raise HTTPException(404, "This run has no such file.") from None
    with lab.database.read() as later:
        existing_run(later, run_id)  # if it was just deleted, the folder may be incomplete
    return zip_download(archive, f"{run.id}-{name}.zip")


def zip_download(archive: IO[bytes], name: str) -> StreamingResponse:
    """Streams an open zip file as a download, and closes it afterwards."""
    headers = attachment(name) | {"Content-Length": str(archive.tell())}
    return StreamingResponse(_chunks(archive), headers=headers, media_type="application/zip")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


@router.post("/studies", status_code=201)
def launch_study(
    spec: StudySpec,
    lab: TheLab,
    request: Request,
    key: Key = None,
    smoke: Smoke = False,
    skip_missing: Skip = False,
) -> StudyShape:
    study_id = lab.launch(spec, origin_of(request, key), Options(smoke, skip_missing))[0].study_id
    with lab.database.read() as session:
        return shapes.study(session, study_id)


@router.get("/studies/{study_id}")
def get_study(study_id: str, session: Reader) -> StudyShape:
    return shapes.study(session, existing_study(session, study_id).id)


@router.post("/uploads", status_code=201)
def upload(file: UploadFile, lab: TheLab) -> dict[str, str]:
    """Stores a file. Give its `id` where a spec names a file."""
    return {"id": uploads.save(lab.settings, file.file.read())}
