"""Optional time limits for long searches. Without a limit, a search runs to its end."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The search reached its time limit, so its result is unknown."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Limits the total time of all searches in the block. An enclosing limit still applies."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """Raises OutOfTime if the time limit has passed. A search calls this between its steps."""
    if time.monotonic() >= _deadline.get():
        raise OutOfTime
