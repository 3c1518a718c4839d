"""Produces a split's download piece by piece, so that long downloads take turns.

Sequences can only be drawn in order. The lane therefore keeps one process, which remembers where
each download stands. A download that it has forgotten, as after the process was replaced, is drawn
again up to that place.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from uuid import uuid4

from app import split_lines
from app.split_lines import Form
from simulators.worlds import World
from store.runs import planning
from store.settings import Settings

_BLOCK_SECONDS = 0.25
_MOST_CURSORS = 32


@dataclass(frozen=True)
class Download:
    world: World
    split: str
    count: int
    form: Form | None
    id: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Block:
    text: str
    stop: int
    """The number of the line with which the next block begins."""
    is_last: bool


_cursors: dict[str, tuple[int, Iterator[str]]] = {}
"""For each unfinished download, the number of its next line and its lines; the newest is last."""


def next_block(settings: Settings, download: Download, start: int) -> Block:
    """Returns the lines from `start` on that a moment allows, which is none while it catches up."""
    if download.id in _cursors:
        position, lines = _cursors.pop(download.id)
    else:
        world = planning.opened(settings, download.world)
        position, lines = 0, split_lines.lines(world, download.split, download.count, download.form)
    block, deadline = [], time.monotonic() + _BLOCK_SECONDS
    for line in lines:
        if position >= start:
            block.append(line)
        position += 1
        if position < download.count and time.monotonic() > deadline:
            _cursors[download.id] = position, lines
            if len(_cursors) > _MOST_CURSORS:
                del _cursors[next(iter(_cursors))]
            break
    return Block("".join(block), start + len(block), is_last=download.id not in _cursors)
