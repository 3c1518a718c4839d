"""Draws pictures of worlds and items in the pool, and caches them.

If a picture cannot be drawn, the page is shown without it.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from app.pool import jobs
from app.pool.lanes import PICTURES, Pool
from app.pool.processes import OverLimit
from app.pool.readers import release_connection
from simulators.kinds import UserError, digest
from simulators.worlds import Json, World
from store.settings import Settings

MAX_CACHED_BYTES, MAX_CACHED_PICTURES = 32 * 2**20, 1000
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
        return self._drawn(jobs.picture, world)

    def sketch(self, world: World, item_data: Mapping[str, Json]) -> Json:
        """Returns a drawing of one item, or None if the world does not draw items."""
        if type(world).sketch is World.sketch or "given" not in item_data:
            return None
        return self._drawn(jobs.sketch, world, item_data["given"], item_data.get("prediction"))

    def _drawn(self, draw: Callable[..., str], world: World, *details: Any) -> Json:
        release_connection()
        # An upload's id names its content, so the key covers the world's files.
        key = digest(draw.__name__, world.model_dump(mode="json"), details)
        with self._lock:
            if text := self._cached.get(key):
                self._cached.move_to_end(key)
            elif not (under_way := self._drawing.get(key)):
                self._drawing[key] = Future()
        if text:
            return json.loads(text)
        if under_way:
            try:
                return json.loads(under_way.result(PICTURES.wait_seconds))
            except TimeoutError:
                return None
        text, should_cache = _NONE, False
        try:
            text, should_cache = (
                self._pool.run(PICTURES, draw, self._settings, world, *details),
                True,
            )
        except UserError as error:  # a full lane or a missing file may be temporary
            should_cache = isinstance(error, OverLimit)
        finally:
            with self._lock:
                self._drawing.pop(key).set_result(text)
                if should_cache:
                    self._keep(key, text)
        return json.loads(text)

    def _keep(self, key: str, text: str) -> None:
        self._cached[key] = text
        size = sum(map(len, self._cached.values()))
        while size > MAX_CACHED_BYTES or len(self._cached) > MAX_CACHED_PICTURES:
            size -= len(self._cached.popitem(last=False)[1])
