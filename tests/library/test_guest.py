"""The library leaves its caller's process as it found it."""

import asyncio
import io
import json
import logging
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import worldlab
from store import queries
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import spec
from tests.fixtures.library import NEXT_TOKEN, TOMITA, TRAINING_RUN, diagnostic_that

BOTH = pytest.mark.parametrize(
    "call",
    [lambda values: worldlab.evaluate(**values), lambda values: worldlab.run(values)],
    ids=["evaluate", "run"],
)


def process_state():
    import threadpoolctl
    import torch

    root = logging.getLogger()
    return {
        "random": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),
        "torch": (torch.get_rng_state().tolist(), torch.initial_seed(), torch.is_grad_enabled()),
        "threads": torch.get_num_threads(),
        "pools": {pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "signals": [signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)],
        "logging": (list(root.handlers), root.level, logging.getLogRecordFactory()),
        "streams": (sys.stdout, sys.stderr),
    }


def statuses(database):
    with database.read() as session:
        listed = queries.list_runs(session, queries.RunFilter(), descending=False)
        return [run.status for run, _ in listed]


@BOTH
def test_the_process_is_as_it_was(call, monkeypatch, sqlite_database):
    import torch

    tuned = []
    monkeypatch.setattr("torch.set_flush_denormal", tuned.append)
    monkeypatch.setattr("workers.models.devices.ctypes", SimpleNamespace(CDLL=tuned.append))
    draws = diagnostic_that(lambda: (random.random(), np.random.random()))
    with torch.inference_mode():  # in which the method must still be able to train
        before, threads = process_state(), set(threading.enumerate())
        call(TRAINING_RUN | {"diagnostics": [NEXT_TOKEN, draws]})
        assert process_state() == before and torch.is_inference_mode_enabled()
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()
    assert tuned == []


def test_no_limit_ends_the_process(monkeypatch, sqlite_database):
    exits = []
    monkeypatch.setattr("os._exit", exits.append)
    monkeypatch.setattr("workers.watchdog._TICK_SECONDS", 0.001)
    monkeypatch.setenv("WORLDLAB_MEMORY_LIMIT_GB", "0.001")
    monkeypatch.setenv("WORLDLAB_STALL_SECONDS", "0.001")
    slow = diagnostic_that(lambda: time.sleep(0.01))
    worldlab.run({"world": TOMITA, "model": "oracle", "diagnostics": slow})
    assert exits == [] and statuses(sqlite_database) == ["succeeded"]


@pytest.fixture
def endpoint(mock, monkeypatch):
    server = {"url": mock.settings().url, "model": "mock", "concurrency": 1}
    monkeypatch.setenv("WORLDLAB_ENDPOINTS", json.dumps({"mock": server}))
    return {"kind": "endpoint", "name": "mock"}


@BOTH
def test_it_works_inside_an_event_loop_off_the_main_thread(call, mock, endpoint):
    async def notebook():
        return call(spec(model=endpoint))

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(asyncio.run, notebook()).result()
    assert len(mock.requests) == 4 and list(result.items.output) == ["ANSWER: 1"] * 4


@pytest.fixture
def ctrl_c():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, usual)


def test_ctrl_c_cancels_the_rest_of_a_study(sqlite_database, ctrl_c):
    first = {"world": TOMITA, "model": "oracle", "diagnostics": NEXT_TOKEN}
    interrupted = first | {"diagnostics": diagnostic_that(ctrl_c)}
    with pytest.raises(KeyboardInterrupt):
        worldlab.run({"name": "Study", "runs": [first, interrupted, first | {"seed": 1}]})
    assert statuses(sqlite_database) == ["succeeded", "cancelled", "cancelled"]


def test_ctrl_c_stops_the_requests_to_an_endpoint(mock, endpoint, ctrl_c):
    def reply(_):
        if len(mock.requests) == 1:
            ctrl_c()
        time.sleep(0.3)
        return completion("ANSWER: 1")

    mock.reply = reply
    with pytest.raises(KeyboardInterrupt):
        worldlab.evaluate(**spec(model=endpoint, n=8))
    assert len(mock.requests) < 4


def test_the_bar_shows_in_a_terminal_and_nowhere_else(monkeypatch, capsys):
    for variable in {"FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"} & set(os.environ):
        monkeypatch.delenv(variable)
    worldlab.evaluate("oracle", TOMITA, NEXT_TOKEN)
    assert capsys.readouterr() == ("", "")

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    worldlab.evaluate("oracle", TOMITA, NEXT_TOKEN)
    assert "next_token" in terminal.getvalue() and "100%" in terminal.getvalue()
    assert sys.stderr is terminal


def test_the_bar_in_a_notebook_is_one_display_that_ends_empty(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    display = SimpleNamespace(display=lambda *_, **__: handle)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    worldlab.evaluate("oracle", TOMITA, NEXT_TOKEN)
    assert "<progress value=" in shown[-2]["text/html"] and shown[-1] == {"text/plain": ""}
