"""Renders a page once for all the tabs that fetch it again after the same change."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.live import Changes

HEADER = "x-live-refresh"
_FRESH_SECONDS = 1


class SharedRefreshes:
    """It lies inside the guard, so only those who may see a page get its copy."""

    def __init__(self, app: ASGIApp, changes: Changes) -> None:
        self._app, self._changes = app, changes
        self._since = (0, 0.0)
        self._pages: dict[object, asyncio.Task[list[Message]]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope.get("method") == "GET" and _is_live_page(scope["path"])
        if not (is_page and HEADER in Headers(scope=scope)):
            return await self._app(scope, receive, send)
        version, started = self._since
        if version != self._changes.version or time.monotonic() - started > _FRESH_SECONDS:
            self._since, self._pages = (self._changes.version, time.monotonic()), {}
        key = scope["path"], scope["query_string"], Headers(scope=scope).get("host")
        if key not in self._pages:
            self._pages[key] = asyncio.create_task(self._render(dict(scope, user=None)))
        for message in await asyncio.shield(self._pages[key]):
            # Each response gets headers of its own, which the guard adds to.
            await send(dict(message, headers=list(message.get("headers", ()))))
        return None

    async def _render(self, scope: Scope) -> list[Message]:
        messages: list[Message] = []

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def keep(message: Message) -> None:
            messages.append(message)

        await self._app(scope, no_body, keep)
        return messages


def _is_live_page(path: str) -> bool:
    """No stream or download, which would be held in memory."""
    return not (path.startswith(("/api/", "/static/")) or path.endswith("/events"))
