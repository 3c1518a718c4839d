"""Limits how often one client may do something costly. Each web process counts separately."""

import math
import time
from dataclasses import dataclass

from fastapi import HTTPException, Request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from app.guard import user_of


@dataclass(frozen=True)
class Rate:
    what: str
    per_minute: int


SIGN_INS, SIMULATIONS = Rate("attempts to sign in", 20), Rate("simulations", 3000)
EXPLORER_STEPS = Rate("requests of the explorer", 1200)


class Rates:
    def __init__(self, *, behind_proxy: bool) -> None:
        self._limiter, self._behind_proxy = FixedWindowRateLimiter(MemoryStorage()), behind_proxy

    def count(self, rate: Rate, request: Request) -> None:
        """Counts one request, and raises a 429 error if the client has exceeded the rate."""
        limit, keys = RateLimitItemPerMinute(rate.per_minute), (rate.what, self._client(request))
        if not self._limiter.hit(limit, *keys):
            wait = math.ceil(self._limiter.get_window_stats(limit, *keys).reset_time - time.time())
            reason = f"The limit is {rate.per_minute:,} {rate.what} a minute. Wait {wait} seconds."
            raise HTTPException(429, reason, {"Retry-After": str(wait)})

    def _client(self, request: Request) -> str:
        if user := user_of(request):
            return user.token_hash
        # Only the last address was added by the proxy. The client can forge the others.
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
        direct = request.client.host if request.client else ""
        return forwarded if self._behind_proxy and forwarded else direct
