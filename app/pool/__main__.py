"""The main program of a pool process. It runs one job at a time, and exits with its parent."""

import gc
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def initialise() -> None:
    """Imports the job functions and the plugins. It runs once, before the first job."""
    from app.pool import jobs, split_jobs  # noqa: F401
    from evaluation.plugins.loading import load_plugins
    from store.settings import Settings

    load_plugins(Settings().plugins)


def _end_with_parent() -> None:
    """Exits when stdin closes, which happens when the parent ends, even if it is killed."""
    os.read(0, 1)
    os._exit(0)


def _explained(error: BaseException) -> BaseException:
    """Turns an error in a plugin's code into a UserError, so that its author gets to see it."""
    from evaluation.plugins.loading import place_in_plugin
    from simulators.kinds import UserError
    from store.redaction import redact
    from store.settings import Settings

    if isinstance(error, UserError | MemoryError) or not (place := place_in_plugin(error)):
        # The web server raises what this returns, and SystemExit would end it.
        return RuntimeError(repr(error)) if isinstance(error, SystemExit) else error
    message = redact(str(error), Settings())[:500]
    return UserError(f"A plugin raised {type(error).__name__} at {place}: {message}")


def _outcome(job: bytes) -> bytes:
    """Runs a pickled job, and returns a pickle of (result, None) or (error, traceback text)."""
    try:
        work: Callable[[], Any] = pickle.loads(job)
        return pickle.dumps((work(), None))
    except (Exception, SystemExit) as raised:
        trace, error = traceback.format_exc(), _explained(raised)
        try:
            pickle.loads(outcome := pickle.dumps((error, trace)))
        except Exception:  # not every exception survives pickling
            return pickle.dumps((RuntimeError(repr(error)), trace))
        return outcome


def _serve(channel: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(10_000)  # as in the command itself, to start sooner
    initialise()
    try:
        channel.send_bytes(b"ready")
        while True:
            channel.send_bytes(_outcome(channel.recv_bytes()))
    except (EOFError, OSError):
        return


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
