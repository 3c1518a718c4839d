"""The web application: pages, API and static files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import distribution, version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import text
from starlette.exceptions import HTTPException

from app import problems
from app.api import runs as runs_api
from app.api import worlds as worlds_api
from app.guard import Guard
from app.lab import Lab, Reader
from app.pages import actions, demo, launch, results, run, run_list
from app.pages.rendering import render
from simulators.kinds import UserError
from store.columns import clean
from store.database import OUTAGES, Database
from store.lifecycle import WrongStatus

_STATIC = Path(__file__).parent.parent / "static"


def create_app(database: Database) -> FastAPI:
    lab = Lab(database)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        lab.reconciler.start()
        poller = asyncio.create_task(lab.changes.poll())
        yield
        poller.cancel()
        lab.reconciler.stop()

    app = FastAPI(
        title="Worldlab",
        version=version("worldlab"),
        lifespan=lifespan,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both viewers load from a CDN
        redoc_url=None,
    )
    app.state.lab = lab
    app.add_middleware(Guard)
    for kind in (HTTPException, RequestValidationError, UserError, *OUTAGES):
        app.add_exception_handler(kind, _refuse)

    for api in (runs_api, worlds_api):
        app.include_router(api.router, prefix="/api/v1")
    for page in (results, run, run_list, launch, demo, actions):
        app.include_router(page.router, include_in_schema=False)
    for page in (results, run):
        app.include_router(page.router, prefix="/s/{token}", include_in_schema=False)

    @app.get("/healthz")
    def healthz(session: Reader) -> dict[str, str]:
        """Answers 200 while the database does."""
        session.execute(text("SELECT 1"))
        return {"status": "ok"}

    @app.get("/static/vendor/plotly.js", include_in_schema=False)
    def plotly() -> FileResponse:
        path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        return FileResponse(str(path), headers={"Cache-Control": "max-age=86400"})

    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, detail = 422, problems.describe(error.errors())
    elif isinstance(error, UserError):
        status, detail = 409 if isinstance(error, WrongStatus) else 422, clean(str(error))
    else:
        status, detail = 503, "The database does not answer. Nothing is lost; try again shortly."
    wants_page = "text/html" in request.headers.get("accept", "")
    if wants_page and not request.url.path.startswith("/api/"):
        return render(request, "error.html", status=status, detail=detail)
    return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
