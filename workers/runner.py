"""Executes claimed runs, and records how each attempt ended."""

import logging
import platform
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from evaluation.experiment import conduct
from evaluation.kinds import PlainModelKind, require
from evaluation.models.earlier_run import EarlierRun
from evaluation.models.hf import HuggingFace
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store import launching, lifecycle
from store.database import Database
from store.files import RunFiles
from store.lifecycle import Claim, LeaseLost
from store.tables import FAILED, SUCCEEDED, Run
from workers.models import sources
from workers.models.memory import is_out_of_memory
from workers.watchdog import OUT_OF_MEMORY, Stop, Watchdog
from workers.workspace import StoredWorkspace, outlast_outage

logger = logging.getLogger(__name__)

_LIBRARIES = ("worldlab", "torch", "transformers", "peft", "tokenizers", "numpy")


def drain(database: Database, worker_id: str, shutdown: threading.Event) -> None:
    """Claims until nothing is eligible, because each message can cost a second."""
    while not shutdown.is_set():
        with database.write() as session:
            claim = lifecycle.claim(session, worker_id, database.settings.lease_seconds)
        if claim is None:
            return
        execute(database, claim, shutdown)


def execute(database: Database, claim: Claim, shutdown: threading.Event) -> None:
    def finish() -> None:
        with database.write() as session:
            lifecycle.finish(session, claim, status, reason)

    with Watchdog(database, claim, shutdown) as watchdog, suppress(LeaseLost, Stop):
        status, reason = _outcome(database, claim, watchdog)
        outlast_outage(finish, watchdog.pulse)
        logger.info("Run %s: %s", claim.run_id, reason or status)


def _outcome(database: Database, claim: Claim, watchdog: Watchdog) -> tuple[str, str | None]:
    try:
        _attempt(database, claim, watchdog)
    except LeaseLost:
        raise
    except Stop as stop:
        return stop.status, stop.reason
    except UserError as error:
        return FAILED, str(error)
    except Exception as error:
        logger.exception("Run %s failed", claim.run_id)
        if is_out_of_memory(error):
            return FAILED, OUT_OF_MEMORY
        return FAILED, f"{type(error).__name__}: {str(error)[:500]} (the worker's log has details)"
    return SUCCEEDED, None


def _attempt(database: Database, claim: Claim, watchdog: Watchdog) -> None:
    def read() -> list[Run]:
        with database.read() as session:
            return launching.ancestry(session, claim.run_id)

    runs = outlast_outage(read, watchdog.pulse)
    specs = [RunSpec.model_validate(run.spec) for run in runs]
    workspace = StoredWorkspace(database, runs[-1], claim, watchdog)
    workspace.log(f"Attempt {claim.attempt} started")
    if runs[-1].world_key != specs[-1].world.fingerprint():
        raise UserError("This world's items have changed since the launch. Clone the run instead.")
    workspace.note(
        {
            "world": runs[-1].world_key,
            "versions": {"python": platform.python_version()}
            | {library: version(library) for library in _LIBRARIES},
        }
    )
    ancestors = [
        (spec, RunFiles.of(database.settings, run.id, run.files))
        for spec, run in zip(specs[:-1], runs, strict=False)
    ]
    root = specs[0].model
    if isinstance(root, PlainModelKind):
        model = root.build(specs[-1].world)
    else:
        model = _language_model(database, specs, runs[0], workspace, watchdog)
    conduct(specs[-1], model, workspace, ancestors)


def _language_model(
    database: Database,
    specs: Sequence[RunSpec],
    root: Run,
    workspace: StoredWorkspace,
    watchdog: Watchdog,
) -> object:
    spec = require(specs[0].model, HuggingFace)
    for later in specs[1:]:
        if limit := require(later.model, EarlierRun).max_new_tokens:
            spec = spec.model_copy(update={"max_new_tokens": limit})
    workspace.begin("downloading")
    with watchdog.patience():
        revision = root.provenance.get("revision", spec.revision)
        source = sources.fetch(spec.name, revision, database.settings.all_model_folders)
    workspace.note({"revision": source.revision})
    workspace.begin("loading")
    from workers import loading  # torch takes seconds to import, and oracles do without it

    model = loading.open_model(spec, source, database.settings, workspace.log, workspace.pulse)
    workspace.note(model.provenance())
    workspace.begin("preparing")
    return model
