"""Runs the web server, and for `worldlab up` the workers beside it."""

import gc
import ipaddress
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn

from app.pool.lanes import Pool
from simulators.kinds import UserError
from store import tokens
from store.database import Database

_WORKER_FLAGS: tuple[list[str], ...] = ([], ["--interactive"])
_RESTART_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(
            f"--port: cannot listen on {host}, port {port} ({error.strerror}). Choose another."
        ) from None
    # asyncio sets this only on sockets it creates. Without it, a page's body waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(database: Database, listener: socket.socket) -> None:
    pool = Pool()
    pool.start_one()  # while the server loads, so that the first launch need not wait for it
    from app.web import create_app  # after the workers have been started, so that they overlap

    host, port = listener.getsockname()[:2]
    app = create_app(database, exposed=not ipaddress.ip_address(host).is_loopback, pool=pool)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            app.state.lab.changes.close()  # an open stream would hold up the shutdown
            super().handle_exit(sig, frame)

    # uvicorn raises the signal again once it has stopped, which must not skip the clean-up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))
    address = f"[{host}]" if ":" in host else host
    print(f"Worldlab is at http://{address}:{port} (Ctrl-C stops it)", flush=True)
    with database.read() as session:
        if app.state.lab.sign_in and not tokens.list_all(session):
            print("It needs a token to sign in: `worldlab token create NAME`", flush=True)
    config = uvicorn.Config(
        app, log_level="warning", timeout_graceful_shutdown=5, proxy_headers=False
    )
    gc.freeze()  # otherwise each full collection scans every imported object and delays a page
    gc.set_threshold(20_000)  # most of a page's objects are then freed before any collection
    # A thread gives up the interpreter for each row that it fetches and each write to a socket.
    # By default, a busy thread then keeps it waiting for 5 ms.
    sys.setswitchinterval(0.001)
    Server(config).run([listener])


@contextmanager
def workers() -> Iterator[None]:
    """Keeps one worker of each kind alive, and waits for them to hand their runs back."""

    def start(flags: list[str]) -> subprocess.Popen[bytes]:
        # -P keeps the working directory, which may hold a user's own app.py, off sys.path.
        command = [sys.executable, "-P", "-m", "worldlab", "worker", *flags]
        # Logs go to stderr; stdout has only Celery's remarks on each signal.
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def supervise() -> None:
        while not stopping.wait(_RESTART_SECONDS):
            for index, flags in enumerate(_WORKER_FLAGS):
                if children[index].poll() is not None:
                    children[index] = start(flags)

    children, stopping = [start(flags) for flags in _WORKER_FLAGS], threading.Event()
    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        print("Stopping. Any run in progress will resume at the next start.", flush=True)
        stopping.set()
        supervisor.join()
        for child in children:
            child.terminate()
        for child in children:
            child.wait()
