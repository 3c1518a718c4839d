"""Runs a function that a model wrote in Monty, a sandbox process with no access to the host."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from evaluation.protocols import Array
from simulators.kinds import UserError
from simulators.worlds import Json

SECONDS, MEGABYTES, MAX_FEATURES, MAX_CHARACTERS = 10, 200, 200, 50_000
LANGUAGE = (
    "It runs in a small sandbox: plain Python with functions, lists, dicts, comprehensions and "
    f"`import math`. There is no numpy, pandas, file or network, and it has {SECONDS} seconds."
)

_MAX_MAGNITUDE = 1e100


class ProgramFailure(Exception):
    """Raised when the model's program is at fault. The message says what went wrong."""


def _run(code: str, rows: Sequence[Json]) -> list[list[float]]:
    """Raises ProgramFailure for the program's own errors, and MontyError for the sandbox's."""
    import pydantic_monty as monty

    limits = monty.ResourceLimits(
        max_feed_duration_secs=SECONDS, max_memory=MEGABYTES * 2**20, max_total_sleep_secs=0
    )
    # Only numbers leave the sandbox, so that it cannot make this process build other objects.
    call = f"[[float(x) for x in list(features(row))[:{MAX_FEATURES + 1}]] for row in _all]"
    program_errors = (monty.MontySyntaxError, monty.MontyTypingError, monty.MontyRuntimeError)
    with monty.Monty(request_timeout=3 * SECONDS) as pool, pool.checkout(limits=limits) as session:
        try:
            session.feed_run(f"{code}\nNone", print_callback=lambda *_: None)
            values: list[list[float]] = session.feed_run(
                call, inputs={"_all": list(rows)}, print_callback=lambda *_: None
            )
        except (*program_errors, UnicodeError) as error:
            raise ProgramFailure(str(error)[:1000]) from None
    return values


def _run_despite_crash(code: str, rows: Sequence[Json]) -> list[list[float]]:
    """Runs the program, and retries once if the sandbox crashes.

    A crash is blamed on the program only if it recurs while the sandbox can run a trivial program.
    """
    from pydantic_monty import MontyError

    with suppress(MontyError):
        return _run(code, rows)
    try:
        _run("def features(row): return [0]", rows)
    except (MontyError, ProgramFailure) as error:
        raise UserError(
            f"The sandbox that runs the model's program has failed: {error}. Retry the run."
        ) from None
    try:
        return _run(code, rows)
    except MontyError as error:
        raise ProgramFailure(str(error)[:1000]) from None


def features(code: str, rows: Sequence[Json]) -> Array:
    """Returns the program's `features` of each row, as `[row, feature]`. It sees only the rows."""
    if len(code) > MAX_CHARACTERS:
        raise ProgramFailure(f"The program is longer than {MAX_CHARACTERS:,} characters.")
    values = _run_despite_crash(code, rows)
    lengths = set(map(len, values))
    if len(values) != len(rows) or len(lengths) > 1 or not 1 <= max(lengths) <= MAX_FEATURES:
        raise ProgramFailure(
            f"Each row must give the same count of features, from 1 to {MAX_FEATURES}."
        )
    if not all(type(x) is float and abs(x) < _MAX_MAGNITUDE for row in values for x in row):
        raise ProgramFailure("A feature is not a finite number.")
    return np.array(values)
