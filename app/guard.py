"""Middleware that checks each request's host, origin, size and sign-in.

When sign-in is on, every path needs a token unless it is listed here as public.
"""

import asyncio
import re
from dataclasses import dataclass
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from store import faults, tokens
from store.database import OUTAGES, Database
from store.uploads import MAX_UPLOAD_BYTES

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MAX_BODY_BYTES = 2**20
COOKIE = "worldlab_token"
OUTAGE = "The database is not responding. Nothing is lost; try again shortly."

# The routes under /s/ check their link themselves.
_PUBLIC = re.compile(r"/healthz|/sign-in|/static/.*|/s/.*")
_FORWARDING = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_HEADERS = {
    # Plotly writes inline styles, and draws heat maps as data images.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class User:
    name: str
    token_hash: str


def user_of(request: Request) -> User | None:
    """Returns the signed-in user, or None in a lab without sign-in and on public paths."""
    user: User | None = request.scope.get("user")
    return user


def find_user(database: Database, token: str) -> User | None:
    key = tokens.hashed(token.strip())
    with database.read() as session:
        name = tokens.owners(session, [key]).get(key)
    return User(name, key) if name else None


def _refusal(status: int, reason: str, **headers: str) -> Response:
    return JSONResponse({"detail": reason}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, database: Database, *, sign_in: bool) -> None:
        self._app, self._database, self._sign_in = app, database, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if not scope["path"].startswith("/static/"):  # so that no proxy caches a page
                    headers.setdefault("Cache-Control", "private, no-cache")
            await send(message)

        request = Request(scope)
        has_file = request.headers.get("content-type", "").startswith("multipart/form-data")
        is_public = bool(_PUBLIC.fullmatch(scope["path"]))
        limit = MAX_BODY_BYTES + MAX_UPLOAD_BYTES * (has_file and not is_public)
        refusal = self._check_host_and_origin(request) or _oversized(request, limit)
        if self._sign_in and not (refusal or is_public):
            refusal = await self._check_sign_in(request)
        app = refusal or RequestBodyLimitMiddleware(self._app, limit)
        return await app(scope, receive, send_with_headers)

    def _check_host_and_origin(self, request: Request) -> Response | None:
        headers, public_url = request.headers, self._database.settings.public_url
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not public_url and any(header.startswith(_FORWARDING) for header in headers):
            return _refusal(403, "Behind a proxy, the lab needs WORLDLAB_PUBLIC_URL.")
        # With sign-in any host name is safe, as browsers send the cookie only to the right one.
        if not self._sign_in and name.strip("[]") not in LOOPBACK:
            return _refusal(403, "Host: without sign-in, the lab answers only to localhost.")
        expected_origin = f"http://{host}"
        if public_url == f"https://{host}":
            expected_origin = public_url  # the same name without TLS is another site
        if headers.get("origin", expected_origin).lower() not in (expected_origin, public_url):
            return _refusal(403, "Origin: other sites cannot use the lab.")
        return None

    async def _check_sign_in(self, request: Request) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token if scheme.lower() == "bearer" else request.cookies.get(COOKIE, "")
        try:
            if token and (user := await asyncio.to_thread(find_user, self._database, token)):
                request.scope["user"] = user
                return None
        except OUTAGES as error:
            return _refusal(503, faults.explain(error) or OUTAGE)
        if request.method == "GET" and wants_page(request):
            query = request.scope["query_string"].decode("latin-1")
            wanted = request.scope["path"] + (query and f"?{query}")
            return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
        reason = "Sign in, or send a token as `Authorization: Bearer TOKEN`."
        return _refusal(401, reason, **{"WWW-Authenticate": "Bearer"})


def wants_page(request: Request) -> bool:
    """Returns whether the response should be an HTML page instead of JSON."""
    is_api = request.scope["path"].startswith("/api/")
    return "text/html" in request.headers.get("accept", "") and not is_api


def _oversized(request: Request, limit: int) -> Response | None:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        body, file = MAX_BODY_BYTES >> 20, MAX_UPLOAD_BYTES >> 20
        advice = " `worldlab import FILE` takes more." * request.scope["path"].endswith("/bundles")
        return _refusal(413, f"The limit is {body} MB for a request, {file} MB for a file.{advice}")
    return None
