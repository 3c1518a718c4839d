"""Lets a caller who cannot wait cut a long search short. Without a limit, nothing changes."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The search was given up, so nothing is known about what it would have found."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """All searches inside share these seconds. A limit that is already in force still holds."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """A search calls this between its steps. Raises OutOfTime once the limit has passed."""
    if time.monotonic() >= _deadline.get():
        raise OutOfTime
