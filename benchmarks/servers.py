"""Starts Postgres and Redis servers on loopback, only for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import redis

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]


class NotInstalled(Exception):
    pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for(condition: Callable[[], T], seconds: float = 180, ignoring: Errors = ()) -> T:
    """Polls the condition and returns its first true value. The limit only prevents hanging."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except ignoring:
            pass
        time.sleep(0.05)
    raise TimeoutError(f"{condition} did not come true")


class Server:
    """A server process that can be stopped and restarted. `answers` tells when it is ready."""

    def __init__(
        self, url: str, command: Sequence[Any], answers: Callable[[], object], **options: Any
    ) -> None:
        self.url, self._command, self._answers, self._options = url, command, answers, options
        self.start()

    def start(self) -> None:
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(self._command, stdout=quiet, stderr=quiet, **self._options)
        wait_for(self._answers, ignoring=(psycopg.OperationalError, redis.ConnectionError))

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)  # neither server waits for its clients then
        self._process.wait()


def _execute(url: str, statement: str) -> bool:
    with psycopg.connect(f"{url}/postgres", autocommit=True) as admin:
        return bool(admin.execute(statement))


def new_database(server: Server, name: str = "") -> str:
    """Returns the URL of an empty database, which replaces any other of that name."""
    if name:
        _execute(server.url, f"DROP DATABASE IF EXISTS {name}")
    name = name or f"lab_{secrets.token_hex(4)}"
    _execute(server.url, f"CREATE DATABASE {name}")
    return f"{server.url}/{name}"


@contextmanager
def postgres(kept: Path | None = None) -> Iterator[Server]:
    """Runs a Postgres server. Its data is temporary, unless `kept` names a folder for it."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
        raise NotInstalled("Postgres is not installed")
    port = free_port()
    url = f"postgresql://lab@127.0.0.1:{port}"
    with nullcontext(str(kept)) if kept else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(exist_ok=True)
        options: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        setup = ["-Ddata", "-Ulab", "-Atrust", "-EUTF8", "--no-locale", "-N"]
        if not Path(folder, "data").exists():
            subprocess.run([str(initdb), *setup], check=True, capture_output=True, **options)
        program = Path(str(initdb)).resolve().with_name("postgres")
        command = [program, "-Ddata", "-F", "-k", folder, "-h127.0.0.1", f"-p{port}"]
        # Without replication, a table that is emptied and filled in one transaction is not logged.
        command += ["-cwal_level=minimal", "-cmax_wal_senders=0"]
        server = Server(url, command, lambda: _execute(url, "SELECT 1"), **options)
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def redis_server() -> Iterator[Server]:
    """Runs a Redis server that saves nothing, so that a restart loses its data."""
    if not shutil.which("redis-server"):
        raise NotInstalled("Redis is not installed")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with tempfile.TemporaryDirectory() as folder:
        ping = redis.Redis("127.0.0.1", port).ping
        server = Server(f"redis://127.0.0.1:{port}/0", command, ping, cwd=folder)
        try:
            yield server
        finally:
            server.stop()
