"""Turns specs into queued runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from evaluation.models.earlier_run import EarlierRun
from evaluation.models.endpoint import Endpoint
from evaluation.specs import Lineage, RunSpec, StudySpec
from simulators.kinds import UserError, digest, together
from simulators.worlds import World
from store import uploads
from store.database import Database
from store.settings import Settings
from store.tables import CANCELLED, FAILED, QUEUED, Run, Study, new_id

MAX_QUEUED = 10_000
_LAUNCH_LOCK = 0x6C61756E


def ancestry(session: Session, run_id: str | None) -> list[Run]:
    """The run after those that it builds on, the oldest first."""
    runs: list[Run] = []
    while run_id and (run := session.scalar(select(Run).where(Run.id == run_id))):
        runs.insert(0, run)
        run_id = run.parent_id
    return runs


def lineage(session: Session, spec: RunSpec) -> Lineage:
    """Raises UserError unless the spec can be launched."""
    found = unchecked_lineage(session, spec)
    found.check()
    return found


def unchecked_lineage(session: Session, spec: RunSpec) -> Lineage:
    ancestors: Sequence[Run] = []
    if isinstance(spec.model, EarlierRun):
        ancestors = ancestry(session, spec.model.id)
        if not ancestors:
            raise UserError(
                f"model.id: no run, or earlier label of this study, is {spec.model.id!r}"
            )
        if ancestors[-1].status in (FAILED, CANCELLED):
            raise UserError(
                f"model.id: that run's status is {ancestors[-1].status}; retry it first"
            )
    return Lineage([*(RunSpec.model_validate(run.spec) for run in ancestors), spec])


def opened(settings: Settings, world: World) -> World:
    """Raises UserError if the world cannot be made, as when a file that it names is unfit."""
    try:
        return world.opened(partial(uploads.read, settings))
    except UserError as error:
        raise UserError(f"world.{error}") from None


@dataclass(frozen=True)
class Origin:
    user: str | None = None
    key: str | None = None
    """A request that repeats it, with the same spec, gets the runs of the first."""


class QueueFull(UserError):
    pass


def launch(
    database: Database, spec: RunSpec | StudySpec, origin: Origin | None = None
) -> list[Run]:
    """Queues all of the spec's runs, or none. Files are checked outside the transaction."""
    specs = spec.all_runs() if isinstance(spec, StudySpec) else [spec]
    worlds = {w: opened(database.settings, w) for w in dict.fromkeys(s.world for s in specs)}
    read = partial(uploads.read, database.settings)
    for world, model, diagnostics in dict.fromkeys(
        (s.world, s.model, s.diagnostics) for s in specs
    ):
        if isinstance(model, Endpoint):
            database.settings.endpoint(model.name)
        if together(world.offers) >= model.needs:  # otherwise the launch says what is missing
            try:
                model.check_uploads(worlds[world], diagnostics, read)
            except UserError as error:
                raise UserError(f"model.{error}") from None

    def queue(session: Session) -> list[Run]:
        if isinstance(spec, StudySpec):
            return launch_study(session, spec)
        return [launch_run(session, spec)]

    return once(database, queue, spec.model_dump_json(), origin or Origin())


def once(
    database: Database, queue: Callable[[Session], list[Run]], request: str, origin: Origin
) -> list[Run]:
    """Calls `queue` in a transaction, unless this request was made before under the same key."""
    key = origin.key and digest(origin.key, origin.user, request)
    with database.write() as session:
        if not database.is_sqlite:  # where writers take turns anyway
            session.execute(select(func.pg_advisory_xact_lock(_LAUNCH_LOCK)))
        if key and (first := session.scalar(select(Run).filter_by(launch_key=key))):
            if not first.study_id:
                return [first]
            later = select(Run).where(Run.study_id == first.study_id, Run.number >= first.number)
            return list(session.scalars(later.order_by(Run.number)))
        last = session.scalar(select(func.max(Run.number))) or 0
        runs = queue(session)
        if (session.scalar(select(func.count()).where(Run.status == QUEUED)) or 0) > MAX_QUEUED:
            raise QueueFull(
                f"At most {MAX_QUEUED:,} runs may wait at once. Launch this when more have ended."
            )
        session.execute(update(Run).where(Run.number > last).values(launched_by=origin.user))
        runs[0].launch_key = key
        return runs


def recombined(model_from: Sequence[Run], methods_from: Sequence[Run]) -> Lineage:
    """One ancestry's chain of methods, applied to the model with which another began."""
    first, *later = (RunSpec.model_validate(run.spec) for run in methods_from)
    model = RunSpec.model_validate(model_from[0].spec).model
    family = Lineage([first.model_copy(update={"model": model}), *later])
    for length in range(len(family.specs)):
        Lineage(family.specs[: length + 1]).check()
    return family


def launch_lineage(session: Session, family: Lineage, study_id: str | None) -> Run:
    """Queues the last run, and those of its ancestors that the lab does not hold already."""
    spec = family.specs[-1]
    if len(family.specs) > 1:
        earlier = Lineage(family.specs[:-1])
        alike = select(Run).filter_by(
            recipe=earlier.recipe(), seeds=earlier.seeds(), imported=False
        )
        parent = session.scalar(alike.where(Run.status.not_in((FAILED, CANCELLED))).limit(1))
        parent = parent or launch_lineage(session, earlier, study_id)
        spec = spec.model_copy(update={"model": spec.model.model_copy(update={"id": parent.id})})
    return launch_run(session, spec, study_id)


def launch_run(
    session: Session, spec: RunSpec, study_id: str | None = None, label: str | None = None
) -> Run:
    run = described(lineage(session, spec), study_id, label)
    session.add(run)
    session.flush()
    return run


def described(family: Lineage, study_id: str | None, label: str | None) -> Run:
    """A new row for the last spec."""
    spec = family.specs[-1]
    return Run(
        id=new_id(),
        study_id=study_id,
        parent_id=spec.model.id if isinstance(spec.model, EarlierRun) else None,
        label=label,
        spec=spec.model_dump(mode="json", exclude={"label"}),
        world_key=spec.world.fingerprint(),
        world_label=spec.world.label(),
        model_label=family.root.label(),
        model_caveat=family.root.caveat,
        method_label=family.column(),
        method_caveat=family.caveat(),
        diagnostics=f" {' '.join(diagnostic.kind for diagnostic in spec.diagnostics)} ",
        recipe=family.recipe(),
        seeds=family.seeds(),
    )


def launch_study(session: Session, spec: StudySpec) -> list[Run]:
    study = Study(name=spec.name, description=spec.description)
    session.add(study)
    session.flush()
    runs: list[Run] = []
    labelled: dict[str, str] = {}
    for entry in spec.all_runs():
        if isinstance(entry.model, EarlierRun) and entry.model.id in labelled:
            parent = entry.model.model_copy(update={"id": labelled[entry.model.id]})
            entry = entry.model_copy(update={"model": parent})
        try:
            runs.append(launch_run(session, entry, study.id, entry.label))
        except UserError as error:
            raise UserError(f"{error} (run {entry.label or len(runs) + 1} of the study)") from None
        if entry.label:
            labelled[entry.label] = runs[-1].id
    return runs
