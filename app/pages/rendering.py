"""Renders templates, and supplies the values and filters that every page can use."""

import json
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from app import formats
from app.figures import page_figures
from app.figures.looks import with_looks
from app.guard import user_of
from app.pool.readers import release_connection
from app.refreshes import give_way
from evaluation.studies.yaml_text import write_yaml
from store.columns import clean
from store.faults import BROKER_FULL
from store.runs.roster import NO_WORKER

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent.parent.parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(formats=formats, NO_WORKER=NO_WORKER, offer_figure=page_figures.offer)
_templates.filters["zip"] = zip
_templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
_templates.filters["with_looks"] = with_looks
_templates.filters["yaml"] = write_yaml


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    def here(**changes: Any) -> str:
        """Returns this page's URL with changed query parameters. None removes a parameter."""
        kept = {name: value for name, value in changes.items() if value is not None}
        others = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
        query = urlencode([*others, *kept.items()])
        return request.url.path + (query and f"?{query}")

    release_connection()
    give_way()
    origin = request.app.state.lab.settings.public_url or str(request.base_url).rstrip("/")
    token = request.path_params.get("token")
    shared = {"path": request.url.path, "here": here, "status": status}
    shared |= {"base": f"/s/{token}" if token else "", "origin": origin}
    shared |= {"user": user_of(request), "fresh_key": secrets.token_hex(8)}
    is_broker_full = request.app.state.lab.reconciler.is_broker_full
    shared |= {"lab_fault": BROKER_FULL if is_broker_full and not token else None}
    figures = None
    if request.method == "GET" and status == 200 and not request.url.path.startswith("/api/"):
        needs_token = request.app.state.lab.sign_in and not token
        figures = page_figures.PageFigures(request, origin, needs_token)
    with page_figures.noting(figures):
        html = as_html(template, shared | values)
    return (figures and figures.file()) or HTMLResponse(html, status)


def as_html(template: str, values: dict[str, Any]) -> str:
    """Renders a template that needs nothing from the request, so the pool can call it too."""
    return str(clean(_templates.get_template(template).render(values)))


def see_other(path: str) -> Response:
    return RedirectResponse(path, 303)
