"""A failure of the sandbox is not the fault of the program that it runs."""

import pydantic_monty
import pytest

from evaluation.methods import sandbox
from simulators.kinds import UserError

PROGRAM, ROWS = "def features(row): return [row['x']]", [{"x": 2}]


class Crash(Exception):
    """Stands in for Monty's errors, which Python code cannot construct."""


@pytest.fixture
def crash_when(monkeypatch):
    def plant(crashes):
        def run(code, rows, real=sandbox._run):
            if crashes(code):
                raise Crash("the worker is gone")
            return real(code, rows)

        monkeypatch.setattr(pydantic_monty, "MontyError", Crash)
        monkeypatch.setattr(sandbox, "_run", run)

    return plant


def test_a_passing_crash_is_retried(crash_when):
    crashes = iter([True, False, False])
    crash_when(lambda _: next(crashes))
    assert sandbox.features(PROGRAM, ROWS).tolist() == [[2]]


def test_a_broken_sandbox_fails_the_run(crash_when):
    crash_when(lambda _: True)
    with pytest.raises(UserError, match=r"sandbox .* has failed: the worker is gone"):
        sandbox.features(PROGRAM, ROWS)


def test_a_program_that_alone_crashes_the_sandbox_is_at_fault(crash_when):
    crash_when(lambda code: code == PROGRAM)
    with pytest.raises(sandbox.ProgramFailure, match="the worker is gone"):
        sandbox.features(PROGRAM, ROWS)
