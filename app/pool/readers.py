"""Gives each request a database session that holds a connection only while the handler reads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
from sqlalchemy.orm import Session

from app.pool.processes import Busy
from store.database import Database

# Fewer than the engine's 15 connections, so that writers and live updates always find one.
MAX_READERS = 8
WAIT_SECONDS = 30

_release: ContextVar[Callable[[], None] | None] = ContextVar("release", default=None)


def release_connection() -> None:
    """Hands the request's connection back, if it has one, before it renders or waits.

    The rows that it has read stay usable, and a later query takes a connection again.
    """
    if release := _release.get():
        release()


class Readers:
    """Lets a few requests read at once. The others wait in the event loop, holding no thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turns = asyncio.Semaphore(MAX_READERS)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise Busy("The lab is busy with other requests. Try again in a few seconds.") from None
        loop, has_turn = asyncio.get_running_loop(), True
        reading = self._database.read()
        session = reading.__enter__()  # takes no connection yet

        def end_turn() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._turns.release()

        def release() -> None:
            session.close()
            loop.call_soon_threadsafe(end_turn)

        _release.set(release)
        try:
            yield session
        finally:
            _release.set(None)
            try:
                if session.in_transaction():
                    # With a separate limiter, closing never waits for a free handler thread.
                    await anyio.to_thread.run_sync(session.close, limiter=anyio.CapacityLimiter(1))
            finally:
                reading.__exit__(None, None, None)
                end_turn()
