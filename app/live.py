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
"""A set of (run id, study id, a value that differs after each change)."""


@dataclass(eq=False)
class _Listener:
    subject: str | None
    credentials: set[str]
    """The token hash or share token that gave this listener access."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_open: bool = True


class Changes:
    """Polls the database for changed runs, and notifies the event streams that follow them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: set[_Listener] = set()
        self._closed = False
        self.version = 0
        """A counter that is increased before listeners are told of a change."""

    def close(self) -> None:
        """Ends all streams at the next poll. Safe to call from a signal handler."""
        self._closed = True

    async def of(self, subject: str | None, credentials: set[str]) -> AsyncIterator[None]:
        """Yields at once, and then after each change to the run or study with the id `subject`.

        If `subject` is None, a change to any run counts. The stream ends when one of its
        credentials is revoked.
        """
        listener = _Listener(subject, credentials)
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
            credentials = {key for listener in self._listeners for key in listener.credentials}
            recent, revoked = seen, set[str]()
            try:
                if not self._closed:
                    recent, revoked = await asyncio.to_thread(self._read_changes, credentials)
            except Exception as error:  # whatever failed, the next round tries again
                logger.warning("Could not look for changes: %s", error)
                await asyncio.sleep(1)
            news, seen = recent - seen, recent
            subjects = {key for run, study, _ in news for key in (run, study, None)}
            concerns_all = self._closed or any(run is None for run, _, _ in news)
            self.version += bool(news or revoked)
            for listener in self._listeners:
                listener.is_open &= not listener.credentials & revoked
                if concerns_all or listener.subject in subjects or not listener.is_open:
                    listener.changed.set()

    def _read_changes(self, credentials: set[str]) -> tuple[News, set[str]]:
        """Returns the recent changes, and those of the credentials that have been revoked."""
        with self._database.read() as session:
            news: News = {*queries.recent_changes(session)}
            # A change in the set of live workers can change why any run is waiting.
            news.add(
                (None, None, tuple(worker.id for worker, _ in roster.live_workers(session, None)))
            )
            if credentials:
                credentials = credentials - tokens.owners(session, credentials).keys()
                credentials -= shares.unrevoked(session, credentials)
        return news, credentials
