"""Keeps other sites from driving a lab that has no sign-in, and limits what a request may hold."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from store.uploads import MAX_UPLOAD_BYTES

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MAX_BODY_BYTES = 2**20

_HEADERS = {
    # Plotly writes inline styles, and draws heat maps as data images.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        has_file = headers.get("content-type", "").startswith("multipart/form-data")
        limit = MAX_BODY_BYTES + MAX_UPLOAD_BYTES * has_file
        app = _refusal(headers, limit) or RequestBodyLimitMiddleware(self._app, limit)
        return await app(scope, receive, send_with_headers)


def _refusal(headers: Headers, limit: int) -> ASGIApp | None:
    host, length = headers.get("host", "").lower(), headers.get("content-length", "")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if name.strip("[]") not in LOOPBACK:
        status, reason = 403, "Host: the lab answers only to localhost."
    elif headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        status, reason = 403, "Origin: other sites cannot use the lab."
    elif length.isdecimal() and int(length) > limit:
        status = 413
        reason = (
            f"A request may hold {MAX_BODY_BYTES >> 20} MB, and a file {MAX_UPLOAD_BYTES >> 20} MB."
        )
    else:
        return None
    return JSONResponse({"detail": reason}, status)
