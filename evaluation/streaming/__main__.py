"""The main program of a process that generates training data. It exits with its parent."""

import os
import pickle
import sys
import threading
from multiprocessing.connection import Connection


def _end_with_parent() -> None:
    """Exits when stdin closes, which happens when the parent ends, even if it is killed."""
    os.read(0, 1)
    os._exit(0)


def _serve(channel: Connection) -> None:
    """Ends on any error. The parent then generates the part itself, and so sees the error."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # The parent's own entries come last, as its working directory may hold a user's `random.py`.
    sys.path += [entry for entry in channel.recv() if entry not in sys.path]
    make = channel.recv()
    while True:
        channel.send_bytes(pickle.dumps(make(*channel.recv())))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
