"""Renders a page once for all the tabs that fetch it again after the same change.

Such refreshes are rendered one at a time, and give way to the pages that people have asked for.
"""

import asyncio
import threading
import time
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.live import Changes

HEADER = "x-live-refresh"
_FRESH_SECONDS = 1
_MAX_DELAY_SECONDS = 0.1
"""The longest that people's requests can delay the start of a refresh whose turn has come."""
_MAX_TURN_SECONDS = 0.75
"""The longest that one slow refresh can delay the next."""
_PAUSE_PER_SECOND_OF_WORK = 3
"""While people wait for pages, a refresh gets about a quarter of the time, so it never starves."""

_Page = asyncio.Task[list[Message]]


class _Pacer:
    """Pauses one refresh while people wait for pages, for longer the more it has just worked."""

    def __init__(self, no_visits: threading.Event) -> None:
        self._no_visits, self._resumed = no_visits, time.monotonic()

    def pause(self) -> None:
        worked = time.monotonic() - self._resumed
        self._no_visits.wait(min(worked * _PAUSE_PER_SECOND_OF_WORK, _MAX_TURN_SECONDS))
        self._resumed = time.monotonic()


_pacer: ContextVar[_Pacer | None] = ContextVar("pacer", default=None)


def give_way(*_: object) -> None:
    """Pauses the calling thread if it renders a refresh while a person waits for a page.

    It is called before each SQL statement and before a template is rendered.
    """
    if pacer := _pacer.get():
        pacer.pause()


class SharedRefreshes:
    """Middleware that shares one rendering of a page among all tabs that refresh it.

    It runs inside `Guard`, so only those who may see a page get the shared copy.
    """

    def __init__(self, app: ASGIApp, changes: Changes) -> None:
        self._app, self._changes = app, changes
        self._since = (0, 0.0)
        self._waiting: dict[object, _Page] = {}
        """Renderings that have not started, and so are fresh enough for any tab that asks."""
        self._begun: dict[object, _Page] = {}
        self._turn = asyncio.Lock()
        self._visits = 0
        self._no_visits = threading.Event()
        self._no_visits.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or not _is_live_page(scope["path"]):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if HEADER not in headers:
            return await self._visit(scope, receive, send)
        key = scope["path"], scope["query_string"], headers.get("host")
        if not (page := self._fresh_pages().get(key) or self._waiting.get(key)):
            page = asyncio.create_task(self._render_in_turn(key, dict(scope, user=None)))
            self._waiting[key] = page
        for message in await asyncio.shield(page):
            # Each response gets a copy of the headers, because the guard adds to them.
            await send(dict(message, headers=list(message.get("headers", ()))))
        return None

    async def _visit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers a request that a person waits for."""
        self._visits += 1
        self._no_visits.clear()
        try:
            await self._app(scope, receive, send)
        finally:
            self._visits -= 1
            if not self._visits:
                self._no_visits.set()

    def _fresh_pages(self) -> dict[object, _Page]:
        version, started = self._since
        if version != self._changes.version or time.monotonic() - started > _FRESH_SECONDS:
            self._since, self._begun = (self._changes.version, time.monotonic()), {}
        return self._begun

    async def _render_in_turn(self, key: object, scope: Scope) -> list[Message]:
        # Threads share one interpreter, so pages that are rendered at once all finish late.
        async with self._turn:
            if self._visits:
                await asyncio.to_thread(self._no_visits.wait, _MAX_DELAY_SECONDS)
            self._fresh_pages()[key] = self._waiting.pop(key)
            rendering = asyncio.create_task(self._render(scope))
            await asyncio.wait([rendering], timeout=_MAX_TURN_SECONDS)
        return await rendering

    async def _render(self, scope: Scope) -> list[Message]:
        messages: list[Message] = []

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def keep(message: Message) -> None:
            messages.append(message)

        _pacer.set(_Pacer(self._no_visits))
        await self._app(scope, no_body, keep)
        return messages


def _is_live_page(path: str) -> bool:
    """Returns whether a response may be shared. Streams and downloads are too large to buffer."""
    return not (path.startswith(("/api/", "/static/")) or path.endswith("/events"))
