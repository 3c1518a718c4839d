"""Executes claimed runs, and records how each attempt ended."""

import logging
import threading
from contextlib import suppress

from evaluation.plugins.loading import place_in_plugin
from evaluation.plugins.world_keys import world_key
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError, digest, is_plugin
from store import faults, scorers
from store.database import Database
from store.redaction import redact
from store.runs import launching, lifecycle
from store.runs.lifecycle import Claim, Device, LeaseLost
from store.runs.rescoring import PROVENANCE_KEY as RESCORED_FROM
from store.settings import Settings
from store.tables import CANCELLED, FAILED, QUEUED, SUCCEEDED, Run
from workers import capacity, rescoring, subjects
from workers.models.guest import IS_GUEST
from workers.models.memory import gpu_is_broken, is_out_of_memory, release_gpu_memory
from workers.watchdog import OUT_OF_MEMORY, Stop, Watchdog
from workers.workspace import StoredWorkspace, retry_during_outage

logger = logging.getLogger(__name__)


def drain(
    database: Database, worker_id: str, shutdown: threading.Event, device: Device | None = None
) -> None:
    """Executes runs until none is eligible, since waiting for each message can take a second."""
    while not shutdown.is_set():
        with database.write() as session:
            claim = lifecycle.claim(
                session, worker_id, database.settings.lease_seconds, device=device
            )
        if claim is None:
            return
        execute(database, claim, shutdown, device)


def execute(
    database: Database, claim: Claim, shutdown: threading.Event, device: Device | None = None
) -> None:
    """Executes one claimed attempt under a watchdog, and stores how it ended."""

    def finish() -> None:
        with database.write() as session:
            lifecycle.finish(session, claim, status, reason)

    with Watchdog(database, claim, shutdown) as watchdog, suppress(LeaseLost, Stop):
        status, reason = _outcome(database, claim, watchdog, device)
        if gpu_is_broken():  # every later run of this process would fail too
            watchdog.end_process(Stop(status, reason))
        retry_during_outage(finish, watchdog.heartbeat)
        logger.info("Run %s: %s", claim.run_id, reason or status)
    release_gpu_memory()


def execute_as_guest(database: Database, claim: Claim) -> None:
    """Records how the attempt ended, and then raises whatever it raised, for the caller to see."""

    def finish(status: str, reason: str | None = None) -> None:
        with suppress(LeaseLost), database.write() as session:
            lifecycle.finish(session, claim, status, reason)

    with Watchdog(database, claim, threading.Event()) as watchdog, suppress(LeaseLost):
        try:
            _attempt(database, claim, watchdog, None)
        except LeaseLost:
            raise
        except Stop as stop:
            finish(stop.status, stop.reason)
        except BaseException as error:
            if _is_failure(error):
                finish(FAILED, explain(error, database.settings))
            else:  # Ctrl-C
                finish(CANCELLED)
            raise
        else:
            retry_during_outage(lambda: finish(SUCCEEDED), watchdog.heartbeat)


def _outcome(
    database: Database, claim: Claim, watchdog: Watchdog, device: Device | None
) -> tuple[str, str | None]:
    try:
        _attempt(database, claim, watchdog, device)
    except LeaseLost:
        raise
    except Stop as stop:
        return stop.status, stop.reason
    except BaseException as error:
        if not _is_failure(error):
            raise
        return FAILED, explain(error, database.settings)
    return SUCCEEDED, None


def _is_failure(error: BaseException) -> bool:
    """A plugin that calls `sys.exit` fails its run, and must not end the worker."""
    is_plugin_exit = isinstance(error, SystemExit) and bool(place_in_plugin(error))
    return isinstance(error, Exception) or is_plugin_exit


def explain(error: BaseException, settings: Settings) -> str:
    """Returns the message to show for a failure. Unexpected errors are also logged in full."""
    message = redact(str(error), settings)  # before it is cut, which could halve a secret
    if isinstance(error, UserError):
        return message[:1000]
    if sentence := faults.explain(error):
        return sentence
    if not IS_GUEST.get():  # a guest's caller gets the error itself
        logger.error("A job failed", exc_info=error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    place = f" at {line}" if (line := place_in_plugin(error)) else ""
    details = "" if IS_GUEST.get() else " (the worker's log has details)"
    return f"{type(error).__name__}{place}: {message[:500]}{details}"


def _attempt(database: Database, claim: Claim, watchdog: Watchdog, device: Device | None) -> None:
    def read() -> list[Run]:
        with database.read() as session:
            return launching.ancestry(session, claim.run_id)

    runs = retry_during_outage(read, watchdog.heartbeat)
    workspace = StoredWorkspace(database, runs[-1], claim, watchdog)
    with workspace.buffering_writes():
        workspace.log(f"Attempt {claim.attempt} started")
        _execute_last_run(database, runs, workspace, device)


def _execute_last_run(
    database: Database, runs: list[Run], workspace: StoredWorkspace, device: Device | None
) -> None:
    specs = [runnable_spec(run.spec) for run in runs]
    if not _has_same_items(runs[-1], specs[-1]):
        advice = ", once every process of the lab has been restarted" * is_plugin(
            specs[-1].world.kind
        )
        raise UserError(
            f"This world's items have changed since the launch. Clone the run instead{advice}."
        )
    for run, spec in zip(runs[:-1], specs, strict=False):
        if is_plugin(spec.world.kind) and not _has_same_items(run, spec):
            raise UserError(f"The world of run {run.id}, which this one builds on, has changed.")
    if RESCORED_FROM in runs[-1].provenance:
        rescoring.rescore(database, runs[-1], workspace)
        return
    if device and runs[-1].cpu_gb is None:
        needs = capacity.least_memory(database.settings, specs)
        workspace.store_memory_estimates(*needs)
        if device.needed(*needs) > device.memory_gb:
            raise Stop(QUEUED, f"it does not fit this worker's {device.memory_gb:.3g} GB")
    if runs[-1].attempt > 1:  # one run must never mix the figures of two scorers
        for diagnostic in scorers.changed_since(runs[-1].provenance, specs[-1]):
            workspace.forget(diagnostic)
    workspace.note({"world": runs[-1].world_key})
    ancestors = subjects.with_files(database.settings, runs[:-1])
    subjects.load_and_run(database.settings, specs[-1], workspace, ancestors, runs[0].provenance)


def _has_same_items(run: Run, spec: RunSpec) -> bool:
    """Returns whether the world still generates the items that it did at the launch.

    Worldlab 0.1 hashed every parameter of a user's custom world, so that key is accepted too.
    """
    launched = {name: value for name, value in run.spec["world"].items() if name != "preset"}
    return run.world_key in (world_key(spec.world), digest(spec.world.version, launched))
