"""Turns specs into queued runs."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaluation.models.earlier_run import EarlierRun
from evaluation.specs import Lineage, RunSpec, StudySpec
from simulators.kinds import UserError
from store.tables import CANCELLED, FAILED, Run, Study, new_id


def ancestry(session: Session, run_id: str | None) -> list[Run]:
    """The run after those that it builds on, the oldest first."""
    runs: list[Run] = []
    while run_id and (run := session.scalar(select(Run).where(Run.id == run_id))):
        runs.insert(0, run)
        run_id = run.parent_id
    return runs


def lineage(session: Session, spec: RunSpec) -> Lineage:
    """Raises UserError unless the spec can be launched."""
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
    found = Lineage([*(RunSpec.model_validate(run.spec) for run in ancestors), spec])
    found.check()
    return found


def launch_run(
    session: Session, spec: RunSpec, study_id: str | None = None, label: str | None = None
) -> Run:
    family = lineage(session, spec)
    run = Run(
        id=new_id(),
        study_id=study_id,
        parent_id=spec.model.id if isinstance(spec.model, EarlierRun) else None,
        label=label,
        spec=spec.model_dump(mode="json", exclude={"label"}),
        world_key=spec.world.fingerprint(),
        world_label=spec.world.label(),
        model_label=family.root.label(),
        method_label=family.column(),
        diagnostics=f" {' '.join(diagnostic.kind for diagnostic in spec.diagnostics)} ",
        recipe=family.recipe(),
        seeds=" → ".join(str(each.seed) for each in family.specs),
    )
    session.add(run)
    session.flush()
    return run


def launch_study(session: Session, spec: StudySpec) -> tuple[Study, list[Run]]:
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
    return study, runs
