"""The figures of the dashboard's pages."""

import pickle
import re
from typing import Any

import httpx2
from anyio.from_thread import start_blocking_portal

from app.figures.page_figures import PARAMETER
from app.pool.lanes import Lane, Pool
from simulators.kinds import UserError
from store.database import Database
from store.settings import Settings
from worldlab import _remote as remote
from worldlab._figures import to_plotly
from worldlab._guest import library_call, opened_lab

_PAGE = re.compile(r"(?i)(?P<lab>https?://[^\s/?#]+)?(?P<path>/(?!/)[^\s?#]*)?(\?[^\s#]*)?(#\S*)?")


def figure(page: str, name: str, *, token: str | None = None) -> Any:
    """Returns a figure of the dashboard as a Plotly figure, with the values that its page shows.

    `page` is the page's address, at which a lab may ask for a `token`. A path alone, such as
    `/studies/ID`, reads this machine's lab, which need not be running. The button "Python" of each
    figure gives its `page` and its `name`.
    """
    with library_call() as settings:
        parts = _PAGE.fullmatch(page) if isinstance(page, str) else None
        if not (parts and (parts["lab"] or parts["path"])):
            raise UserError("page: give a page's address, or its path, such as /studies/ID")
        if (parts["path"] or "").endswith("/events"):  # this stream would never end
            raise UserError("page: that address is not a page")
        if not isinstance(name, str):
            raise UserError("name: give the figure's name as text")
        if token is not None and not (isinstance(token, str) and parts["lab"]):
            raise UserError("token: give it as text, and only with a page's whole address")
        query = {PARAMETER: f"{name}.json"}
        if parts["lab"]:
            response = remote.get("page", parts["lab"], page, query, token and token.strip())
        else:
            response = _from_own_lab(settings, page, query)
        drawn = remote.body_of(response)
        if not (response.is_success and isinstance(drawn, dict) and "title" in drawn):
            raise UserError(
                "page: "
                + (remote.detail_of(response) or "it is not a page of a lab that offers figures")
            )
    return to_plotly(drawn)  # type: ignore[arg-type]


class _InThisProcess(Pool):
    """A caller can wait for a world's picture, so no process is started to draw it."""

    def _execute(self, job: bytes, lane: Lane) -> Any:
        return pickle.loads(job)()


def _from_own_lab(settings: Settings, page: str, query: dict[str, str]) -> httpx2.Response:
    """Renders the page without a server. Whoever can open the database needs no token."""
    from app.web import create_app

    async def get(database: Database) -> httpx2.Response:
        transport = httpx2.ASGITransport(create_app(database, pool=_InThisProcess()))
        async with httpx2.AsyncClient(transport=transport, trust_env=False) as client:
            return await client.get(httpx2.URL(f"http://localhost{page}").copy_merge_params(query))

    unguarded = settings.model_copy(update={"public_url": None, "require_sign_in": False})
    # The portal has an event loop in a thread of its own, as a notebook's loop is already running.
    with opened_lab(unguarded) as database, start_blocking_portal() as portal:
        return portal.call(get, database)
