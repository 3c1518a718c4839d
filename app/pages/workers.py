"""The page that shows the live workers, their runs and the queue."""

from fastapi import APIRouter, Request, Response

from app.lab import Reader
from app.pages.rendering import render
from evaluation.plugins.loading import FAILURES
from store import queries
from store.runs import roster
from store.tables import QUEUED

router = APIRouter()


@router.get("/workers")
def workers(request: Request, session: Reader) -> Response:
    where = queries.RunFilter(status=QUEUED)
    waiting = [run for run, _ in queries.list_runs(session, where, descending=False)]
    alive = roster.live_workers(session, None)
    failures = {"the web server": FAILURES} | {
        f"worker {worker.id}": worker.plugin_failures or {} for worker, _ in alive
    }
    return render(
        request,
        "workers.html",
        workers=alive,
        failures=failures,
        waiting=waiting,
        total=queries.count_runs(session, where),
        reasons=roster.reasons_to_wait(session, waiting),
    )
