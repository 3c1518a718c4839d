"""Executes one shard of a study in a private store, and writes its bundle."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, update

from app import spec_files
from app.clusters.folder import Folder, replacing
from evaluation.kinds import Checkpoint
from evaluation.specs import StudySpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError
from store import uploads
from store.archives import bundles
from store.archives.bundle_format import RunRecord, Shard
from store.database import Database
from store.migrating import migrate
from store.runs import launching, lifecycle, planning, preparing, sharding, spending
from store.runs.planning import Plan
from store.runs.preparing import Options
from store.settings import Settings
from store.tables import ACTIVE, FAILED, QUEUED, RUNNING, SUCCEEDED, Run, Study
from workers import runner
from workers.watchdog import Watchdog

STOPPED = 3
"""The exit code of a shard that a signal stopped before its end."""

Say = Callable[[str], None]


@dataclass(frozen=True)
class PlannedStudy:
    spec: StudySpec
    plan: Plan
    files: list[bytes]
    """The contents of the files that the study names."""
    notices: list[str]


@contextmanager
def scratch_settings(settings: Settings) -> Iterator[Settings]:
    """Yields settings with which a spec can be loaded without touching the lab."""
    with tempfile.TemporaryDirectory(prefix="worldlab-") as home:
        yield settings.storing_in(Path(home))


def plan_study(name: str, settings: Settings, options: Options | None = None) -> PlannedStudy:
    with scratch_settings(settings) as scratch:
        loaded = spec_files.load(name, scratch)
        spec, notices = preparing.ready(scratch, loaded, {}, options or Options())
        if not isinstance(spec, StudySpec):
            raise UserError(f"{name}: only a study has shards, and this is a single run")
        plan = planning.plan(scratch, spec, {})
        named = {upload for row in plan.runs for upload in uploads.named_in(row["spec"])}
        files = [uploads.read(scratch, upload) for upload in named]
        return PlannedStudy(spec, plan, files, notices + planning.notices(scratch, spec))


def run(
    study: PlannedStudy, number: int, count: int, folder: Folder, settings: Settings, say: Say
) -> Sequence[RunRecord] | None:
    """Executes or resumes a shard, and returns its runs, or None if a signal stopped it."""
    key, shares = sharding.study_key(study.plan, count), sharding.split(study.plan, count)
    folder.reserve(study.spec.name, key, count)
    if not (positions := shares[number - 1]):
        return []
    filled = sum(map(bool, shares))
    shard = Shard(key=key, number=number, count=count, filled=filled, positions=positions)
    bundle, work = folder.bundle(number, count), folder.work(number, count)
    with folder.locked(number, count), _stop_on_signals() as shutdown:
        if bundle.exists() and _all_succeeded(runs := _bundled_runs(bundle, shard)):
            return runs
        database = Database(settings.storing_in(work), exclusive=True)
        try:
            migrate(database)
            study_id = _launch_once(database, study, positions)
            _requeue(database, retry=bundle.exists())
            _follow_spend_limits(database, study.plan, positions)
            bundle.unlink(missing_ok=True)
            _pin_models(database, folder, say)
            if not _execute(database, shutdown, say):
                return None
            runs, has_weights = _write_bundle(database, study_id, shard, bundle, say)
        finally:
            database.engine.dispose()
        if has_weights and _all_succeeded(runs):
            shutil.rmtree(work, ignore_errors=True)
        return runs


def _all_succeeded(runs: Sequence[RunRecord]) -> bool:
    return all(run.status == SUCCEEDED for run in runs)


def _bundled_runs(bundle: Path, shard: Shard) -> list[RunRecord]:
    try:
        with bundle.open("rb") as file:
            manifest, runs = bundles.outline(file)
        if manifest.shard == shard:
            return runs
    except UserError:
        pass
    raise UserError(f"{bundle} is damaged or is another study's. Move it away, and start again.")


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    shutdown = threading.Event()

    def before_kill() -> None:
        if shutdown.is_set():
            os._exit(STOPPED)
        # The run that stalled or ran out of memory has failed. A new process does the others.
        os.execv(sys.executable, sys.orig_argv)

    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = {stop: signal.signal(stop, lambda *_: shutdown.set()) for stop in stops}
    Watchdog.before_kill = before_kill
    try:
        yield shutdown
    finally:
        Watchdog.before_kill = None
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def _launch_once(database: Database, study: PlannedStudy, positions: Sequence[int]) -> str:
    """Queues the shard's runs unless an earlier process has, and returns the study's id."""
    with database.read() as session:
        if study_id := session.scalar(select(Study.id)):
            return str(study_id)
    for content in study.files:
        uploads.save(database.settings, content)
    share = Plan([study.plan.runs[position] for position in positions], study.plan.study)
    return str(launching.launch(database, study.spec, planner=lambda *_: share)[0].study_id)


def _requeue(database: Database, *, retry: bool) -> None:
    """Queues the run that a killed process held and, once the shard has ended, its failed runs.

    Retrying them sooner would let a run that always exhausts the memory hold up all the others.
    """
    with database.write() as session:
        if retry and not session.scalar(select(Run.id).where(Run.status.in_(ACTIVE)).limit(1)):
            for run_id in session.scalars(select(Run.id).filter_by(status=FAILED)).all():
                lifecycle.retry(session, run_id)
        # This process has the shard's lock, so whoever holds a lease is dead.
        session.execute(update(Run).filter_by(status=RUNNING).values(lease_until=0))
        lifecycle.requeue_expired(session)


def _follow_spend_limits(database: Database, plan: Plan, positions: Sequence[int]) -> None:
    """Gives the unfinished runs the limits in the study's file, which may have been raised."""
    limits: dict[str, float | None] = {}
    with database.write() as session:
        stored = session.execute(select(Run.id, Run.status).order_by(Run.number)).all()
        for (run_id, status), position in zip(stored, positions, strict=True):
            row = plan.runs[position]
            limit = row["spec"]["model"].get("spend_limit") or limits.get(row["parent_id"])
            limits[row["id"]] = limit
            if limit and status != SUCCEEDED:
                spending.store_limit(session, run_id, limit)


def _pin_models(database: Database, folder: Folder, say: Say) -> None:
    """Gives each waiting run its model's pinned revision.

    It goes into the provenance, where the loader looks first. In the spec, it would change the
    model's label, and the run would no longer pool with an unsharded one.
    """
    with database.read() as session:
        waiting = session.scalars(select(Run).filter_by(status=QUEUED)).all()
    users: dict[Checkpoint, list[str]] = {}
    for row in waiting:
        model = runnable_spec(row.spec).model.checkpoint()
        if model and "revision" not in row.provenance:
            users.setdefault(model, []).append(row.id)
    for model, run_ids in users.items():
        try:
            revision = folder.pinned(model) or folder.pin(model, database.settings)
        except UserError as error:  # its runs fail, and the others go on
            say(f"{error} On nodes without a network, use `worldlab download` beforehand.")
            continue
        with database.write() as session:
            for row in session.scalars(select(Run).where(Run.id.in_(run_ids))):
                row.provenance = row.provenance | {"revision": revision}


def _execute(database: Database, shutdown: threading.Event, say: Say) -> bool:
    """Executes the queued runs in order, and returns whether all of them have ended."""
    with database.read() as session:
        run_ids = session.scalars(select(Run.id).order_by(Run.number)).all()
    lease = database.settings.lease_seconds
    for position, run_id in enumerate(run_ids, 1):
        if shutdown.is_set():
            break
        with database.write() as session:
            claim = lifecycle.claim(session, f"shard-{os.getpid()}", lease, run_id)
        if claim:
            runner.execute(database, claim, shutdown)
            with database.read() as session:
                row = session.scalars(select(Run).filter_by(id=run_id)).one()
            labels = f"{row.world_label} · {row.model_label} · {row.method_label}"
            outcome = "interrupted" if row.status == QUEUED else row.status
            say(f"Run {position} of {len(run_ids)}, {labels}, seed {row.seeds}: {outcome}")
    with database.read() as session:
        return not session.scalar(select(Run.id).where(Run.status.in_(ACTIVE)).limit(1))


def _write_bundle(
    database: Database, study_id: str, shard: Shard, path: Path, say: Say
) -> tuple[list[RunRecord], bool]:
    """Writes a bundle and reads it back. Returns its runs, and whether it holds their weights."""

    def write(*, weights: bool) -> list[RunRecord]:
        with replacing(path) as file:
            bundles.write(database, study_id, file, weights=weights, shard=shard)
            return bundles.outline(file)[1]

    try:
        return write(weights=True), True
    except UserError as error:  # they may exceed what a lab imports
        say(f"The bundle leaves out the weights, which stay in {database.settings.home}. {error}")
        return write(weights=False), False
