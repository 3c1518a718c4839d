"""A progress bar for a notebook or a terminal. It is silent elsewhere, and goes when it ends."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Show = Callable[[str, int, int], None]
"""Takes what is going on, the work done, and the work in all."""

_SECONDS_BETWEEN_UPDATES = 0.25


@contextmanager
def progress_bar() -> Iterator[Show]:
    ipython = sys.modules.get("IPython")
    in_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
    with _notebook_bar() if in_notebook else _terminal_bar() as show:
        yield show


@contextmanager
def _notebook_bar() -> Iterator[Show]:
    """The usual bars need ipywidgets here, which many notebooks lack."""
    from IPython.display import display

    handle: Any = display({"text/plain": ""}, raw=True, display_id=True)
    shown_text, shown_at = "", 0.0

    def show(text: str, done: int, total: int) -> None:
        nonlocal shown_text, shown_at
        if text != shown_text or time.monotonic() - shown_at > _SECONDS_BETWEEN_UPDATES:
            shown_text, shown_at = text, time.monotonic()
            amount = f' value="{done}" max="{total}"' * bool(total)
            html = f"<progress{amount}></progress> {escape(text)}"
            handle.update({"text/html": html, "text/plain": text}, raw=True)

    try:
        yield show
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def _terminal_bar() -> Iterator[Show]:
    console = Console(stderr=True, force_jupyter=False)
    if not console.is_terminal:
        yield lambda *_: None
        return
    label = TextColumn("{task.description}", markup=False)
    with Progress(
        *(label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        redirect_stdout=False,  # what the caller's code prints goes where it would have gone
    ) as progress:
        task = progress.add_task("", total=None)
        yield lambda text, done, total: progress.update(
            task, description=text, completed=done, total=total or None
        )
