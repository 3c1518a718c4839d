"""One process of the pool. It does one job at a time, and ends when the web process does."""

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def initialise() -> None:
    """Runs once in each process, before its first job. All that a job may name is loaded here."""
    from app.pool import jobs, split_jobs  # noqa: F401
    from evaluation.plugins.loading import load_plugins
    from store.settings import Settings

    load_plugins(Settings().plugins)


def _end_with_parent() -> None:
    """Nothing is written to stdin. It closes when the parent ends, even if that is killed."""
    os.read(0, 1)
    os._exit(0)


def _explained(error: Exception) -> Exception:
    """A fault in a plugin's code is for its author to mend, so the request is told of it."""
    from evaluation.plugins.loading import place_in_plugin
    from simulators.kinds import UserError
    from store.redaction import redact
    from store.settings import Settings

    if isinstance(error, UserError | MemoryError) or not (place := place_in_plugin(error)):
        return error
    said = redact(str(error), Settings())[:500]
    return UserError(f"A plugin raised {type(error).__name__} at {place}: {said}")


def _outcome(job: bytes) -> bytes:
    """The job's result, or else its error with the traceback as text."""
    try:
        work: Callable[[], Any] = pickle.loads(job)
        return pickle.dumps((work(), None))
    except Exception as raised:
        trace, error = traceback.format_exc(), _explained(raised)
        try:
            pickle.loads(outcome := pickle.dumps((error, trace)))
        except Exception:  # not every exception survives pickling
            return pickle.dumps((RuntimeError(repr(error)), trace))
        return outcome


def _serve(channel: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    initialise()
    try:
        channel.send_bytes(b"ready")
        while True:
            channel.send_bytes(_outcome(channel.recv_bytes()))
    except (EOFError, OSError):
        return


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
