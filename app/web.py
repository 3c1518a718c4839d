"""The web application: pages, API and static files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import event, text
from sqlalchemy.exc import NoResultFound
from sqlalchemy.exc import TimeoutError as NoFreeConnection
from starlette.exceptions import HTTPException

from app import problems
from app.api import exports, reports, takeaways
from app.api import runs as runs_api
from app.api import studies as studies_api
from app.api import worlds as worlds_api
from app.guard import OUTAGE, Guard, wants_page
from app.lab import Lab, Reader
from app.offline import PLOTLY, STATIC
from app.pages import (
    actions,
    card,
    compare,
    demo,
    downloads,
    explorer,
    overview,
    results,
    run_list,
    sign_in,
    study_list,
    workers,
)
from app.pages.launching import launch, managing
from app.pages.rendering import render
from app.pages.runs import item, run
from app.pool.lanes import BUSY, MOST_JOBS, Pool
from app.pool.processes import Busy
from app.refreshes import SharedRefreshes, give_way
from evaluation.protocols import StorageFailure
from evaluation.specs import TOO_DEEP
from simulators.kinds import UserError
from store import faults
from store.columns import clean
from store.database import OUTAGES, Database
from store.runs.launching import QueueFull
from store.runs.lifecycle import WrongStatus

_STATUSES: dict[type, int] = {WrongStatus: 409, QueueFull: 429, StorageFailure: 503, Busy: 503}
_THREADS = 40
_RETRY_SECONDS = 5


def create_app(database: Database, *, exposed: bool = False, pool: Pool | None = None) -> FastAPI:
    """Builds the application. `exposed` means that it listens on more than localhost."""
    lab = Lab(database, exposed=exposed, pool=pool or Pool())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # Requests that wait for the pool must leave threads for all others.
        current_default_thread_limiter().total_tokens = _THREADS + MOST_JOBS
        lab.reconciler.start()
        poller = asyncio.create_task(lab.changes.poll())
        yield
        poller.cancel()
        lab.pool.close()
        lab.reconciler.stop()

    app = FastAPI(
        title="Worldlab",
        version=version("worldlab"),
        lifespan=lifespan,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both viewers load from a CDN
        redoc_url=None,
        redirect_slashes=False,  # such a redirect would leave a proxy's scheme and host
    )
    app.state.lab = lab
    app.add_middleware(SharedRefreshes, changes=lab.changes)
    event.listen(database.engine, "before_cursor_execute", give_way)
    app.add_middleware(Guard, database=database, sign_in=lab.sign_in)
    refusals = HTTPException, RequestValidationError, UserError, NoResultFound
    for kind in (*refusals, NoFreeConnection, OSError, *OUTAGES):
        app.add_exception_handler(kind, _refuse)

    for api in (exports, takeaways, downloads, reports, runs_api, studies_api, worlds_api):
        app.include_router(api.router, prefix="/api/v1")
    for page in (
        results,
        overview,
        card,
        compare,
        run,
        item,
        explorer,
        run_list,
        study_list,
        managing,
        launch,
        demo,
        workers,
        sign_in,
        actions,
    ):
        app.include_router(page.router, include_in_schema=False)
    for page in (results, overview, card, run, item, explorer):
        app.include_router(page.router, prefix="/s/{token}", include_in_schema=False)

    app.add_api_route("/s/{token}", results.results, include_in_schema=False)

    @app.get("/healthz")
    def healthz(session: Reader) -> dict[str, str]:
        """Answers 200 while the database does."""
        session.execute(text("SELECT 1"))
        return {"status": "ok"}

    @app.get("/static/vendor/plotly.js", include_in_schema=False)
    def plotly() -> FileResponse:
        return FileResponse(PLOTLY, headers={"Cache-Control": "max-age=86400"})

    app.mount("/static", StaticFiles(directory=STATIC))
    return app


def _refuse(request: Request, error: Exception) -> Response:
    """Turns an expected error into an error page or a JSON response with the right status."""
    if sentence := faults.explain(error):
        status, detail = 503, sentence
    elif isinstance(error, OSError):
        raise error
    elif isinstance(error, NoResultFound):
        status, detail = 404, "That run or study has just been deleted."
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
        detail = TOO_DEEP if isinstance(error.__cause__, RecursionError) else detail
    elif isinstance(error, RequestValidationError):
        status, detail = 422, problems.describe(error.errors())
    elif isinstance(error, UserError):
        status, detail = _STATUSES.get(type(error), 422), clean(str(error))
    elif isinstance(error, NoFreeConnection):
        status, detail = 503, BUSY
    else:
        status, detail = 503, OUTAGE
    if wants_page(request):
        response = render(request, "error.html", status=status, detail=detail)
    else:
        response = JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    if status == 503:
        response.headers["Retry-After"] = str(_RETRY_SECONDS)
    return response
