"""Tells open pages that their runs changed. One poller serves all streams of the process."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from store import queries, shares, tokens
from store.database import Database
from store.runs import roster

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2

News = set[tuple[str | None, str | None, object]]
"""A run, its study, and something that differs after each change."""


@dataclass(eq=False)
class _Listener:
    subject: str | None
    passes: set[str]
    """The hash of the token or the share link by which it was let in."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_open: bool = True


class Changes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: set[_Listener] = set()
        self._closed = False
        self.version = 0
        """Rises before listeners are told of a change."""

    def close(self) -> None:
        """Ends all streams at the next poll. Safe to call from a signal handler."""
        self._closed = True

    async def of(self, subject: str | None, passes: set[str]) -> AsyncIterator[None]:
        """Yields at once, and then after each change of this run or study, or of any run.

        It ends when one of the passes is revoked.
        """
        listener = _Listener(subject, passes)
        self._listeners.add(listener)
        try:
            while listener.is_open and not self._closed:
                yield
                await listener.changed.wait()
                listener.changed.clear()
        finally:
            self._listeners.remove(listener)

    async def poll(self) -> None:
        seen: News = set()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listeners:
                continue
            passes = {key for listener in self._listeners for key in listener.passes}
            recent, revoked = seen, set[str]()
            try:
                if not self._closed:
                    recent, revoked = await asyncio.to_thread(self._look, passes)
            except Exception as error:  # whatever failed, the next round tries again
                logger.warning("Could not look for changes: %s", error)
                await asyncio.sleep(1)
            news, seen = recent - seen, recent
            subjects = {key for run, study, _ in news for key in (run, study, None)}
            concerns_all = self._closed or any(run is None for run, _, _ in news)
            self.version += bool(news or revoked)
            for listener in self._listeners:
                listener.is_open &= not listener.passes & revoked
                if concerns_all or listener.subject in subjects or not listener.is_open:
                    listener.changed.set()

    def _look(self, passes: set[str]) -> tuple[News, set[str]]:
        with self._database.read() as session:
            news: News = {*queries.recent_changes(session)}
            # Who is alive decides why any run waits.
            news.add((None, None, tuple(worker.id for worker, _ in roster.living(session, None))))
            if passes:
                passes = passes - tokens.owners(session, passes).keys()
                passes -= shares.still_open(session, passes)
        return news, passes
