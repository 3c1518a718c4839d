"""Tells open pages that their runs changed. One poller serves all streams of the process."""

import asyncio
import logging
from collections.abc import AsyncIterator

from store import queries
from store.database import OUTAGES, Database

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.4


class Changes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[asyncio.Event, str | None] = {}
        self._closed = False

    def close(self) -> None:
        """Ends all streams at the next poll. Safe to call from a signal handler."""
        self._closed = True

    async def of(self, subject: str | None) -> AsyncIterator[None]:
        """Yields at once, and then after each change of this run or study, or of any run."""
        changed = asyncio.Event()
        self._listeners[changed] = subject
        try:
            while not self._closed:
                yield
                await changed.wait()
                changed.clear()
        finally:
            del self._listeners[changed]

    async def poll(self) -> None:
        seen: set[tuple[str, str | None, float]] = set()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listeners:
                continue
            recent = seen if self._closed else await asyncio.to_thread(self._recent)
            subjects = {key for run, study, _ in recent - seen for key in (run, study, None)}
            seen = recent
            for changed, subject in self._listeners.items():
                if self._closed or subject in subjects:
                    changed.set()

    def _recent(self) -> set[tuple[str, str | None, float]]:
        try:
            with self._database.read() as session:
                return queries.recent_changes(session)
        except OUTAGES as error:
            logger.warning("Could not look for changes: %s", error)
            return set()
