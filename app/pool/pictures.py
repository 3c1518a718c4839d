"""Draws pictures of worlds and items in the pool, and caches them.

If a picture cannot be drawn in time, the page is shown without it.
"""

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from app.pool import jobs
from app.pool.lanes import PICTURES, Pool
from app.pool.processes import OverLimit
from app.pool.readers import release_connection
from evaluation.kinds import Diagnostic
from evaluation.results import Explanation, Item
from evaluation.stored_specs import StandIn
from simulators.kinds import UserError, digest
from simulators.worlds import Json, World
from store.settings import Settings

MAX_CACHED_BYTES, MAX_CACHED_PICTURES = 32 * 2**20, 1000
WAIT_SECONDS = 5
"""The longest that a page waits. A picture that takes longer is cached for the next visit."""
_NONE = "null"


class Pictures:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self._pool, self._settings = pool, settings
        self._lock = threading.Lock()
        self._cached = OrderedDict[str, str]()
        """The pictures as JSON text, so that their size is known, the least recently used first."""
        self._drawing: dict[str, Future[str]] = {}

    def of(self, world: World) -> Json:
        """Returns the world's picture, or None if it has none."""
        if type(world).picture is World.picture:
            return None
        return self._drawn(time.monotonic() + WAIT_SECONDS, jobs.picture, world)

    def explanation(
        self, world: World, diagnostic: Diagnostic, item: Item, tolerance: float | None
    ) -> Explanation:
        """Returns what shows why an item is right or wrong, which may be nothing."""
        return self.explanations(world, {"item": (diagnostic, item, tolerance)})["item"]

    def explanations(
        self, world: World, items: Mapping[str, tuple[Diagnostic, Item, float | None]]
    ) -> dict[str, Explanation]:
        """Returns the explanations of several items by name. They share one limit on waiting."""
        deadline, explained = time.monotonic() + WAIT_SECONDS, {}
        for name, (diagnostic, item, tolerance) in items.items():
            is_installed = not any(isinstance(kind, StandIn) for kind in (world, diagnostic))
            fields = None
            if is_installed and item.data.get("given"):
                fields = self._drawn(deadline, jobs.explanation, world, diagnostic, item, tolerance)
            explained[name] = Explanation(**fields or {})
        return explained

    def _drawn(self, deadline: float, job: Callable[..., str], world: World, *details: Any) -> Json:
        release_connection()
        # An upload's id names its content, so the key covers the world's files.
        key = digest(job.__name__, world.model_dump(mode="json"), repr(details))
        with self._lock:
            if text := self._cached.get(key):
                self._cached.move_to_end(key)
            elif not (drawing := self._drawing.get(key)):
                # The thread may outlive the request. A full lane ends it at once.
                thread = ThreadPoolExecutor(1, "picture")
                drawing = self._drawing[key] = thread.submit(self._draw, key, job, world, *details)
                thread.shutdown(wait=False)
        if text:
            return json.loads(text)
        assert drawing is not None
        try:
            return json.loads(drawing.result(deadline - time.monotonic()))
        except TimeoutError:
            return None

    def _draw(self, key: str, job: Callable[..., str], world: World, *details: Any) -> str:
        text, should_cache = _NONE, False
        try:
            text = self._pool.run(PICTURES, job, self._settings, world, *details)
            should_cache = True
        except UserError as error:  # a full lane or a missing file may be temporary
            should_cache = isinstance(error, OverLimit)
        finally:
            with self._lock:
                del self._drawing[key]
                if should_cache:
                    self._keep(key, text)
        return text

    def _keep(self, key: str, text: str) -> None:
        self._cached[key] = text
        size = sum(map(len, self._cached.values()))
        while size > MAX_CACHED_BYTES or len(self._cached) > MAX_CACHED_PICTURES:
            size -= len(self._cached.popitem(last=False)[1])
