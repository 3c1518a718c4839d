"""API routes that change an existing study. The study's management page calls them too."""

from functools import partial

from fastapi import APIRouter, Request

from app.api import shapes
from app.api.shapes import StudyShape
from app.lab import Lab, TheLab, existing_study, origin_of
from app.pool.lanes import LAUNCHES
from store.runs import extending, study_actions
from store.runs.extending import AnotherDiagnostic, MoreRuns, MoreSeeds, Target
from store.runs.extension_plans import Change
from store.runs.study_actions import Details

router = APIRouter(prefix="/studies/{study_id}")


def existing_id(lab: Lab, study_id: str) -> str:
    with lab.database.read() as session:
        return existing_study(session, study_id).id


def target(lab: Lab, study_id: str, request: Request) -> Target:
    user, in_pool = origin_of(request, None).user, partial(lab.pool.run, LAUNCHES)
    return Target(lab.database, existing_id(lab, study_id), user, in_pool)


def waking_workers(lab: Lab, change: Change) -> Change:
    lab.reconciler.nudge()
    return change


@router.patch("")
def edit_study(study_id: str, details: Details, lab: TheLab) -> StudyShape:
    """Renames a study, or replaces its notes. A field that is left out stays as it is."""
    study_actions.edit(lab.database, existing_id(lab, study_id), details)
    with lab.database.read() as session:
        return shapes.study(session, study_id)


@router.post("/runs")
def add_runs(study_id: str, spec: MoreRuns, lab: TheLab, request: Request) -> Change:
    """Launches those of the spec's runs that the study lacks."""
    return waking_workers(lab, extending.add_runs(target(lab, study_id, request), spec))


@router.post("/seeds")
def add_seeds(study_id: str, more: MoreSeeds, lab: TheLab, request: Request) -> Change:
    """Launches every configuration of the study with each of these seeds that it lacks."""
    return waking_workers(lab, extending.add_seeds(target(lab, study_id, request), more))


@router.post("/diagnostics")
def add_diagnostic(
    study_id: str, another: AnotherDiagnostic, lab: TheLab, request: Request
) -> Change:
    """Tests each run's stored model with another diagnostic, in a new run that trains nothing."""
    return waking_workers(lab, extending.add_diagnostic(target(lab, study_id, request), another))


@router.post("/cancel")
def cancel_study(study_id: str, lab: TheLab) -> Change:
    """Cancels the study's queued and running runs."""
    return study_actions.cancel(lab.database, existing_id(lab, study_id))


@router.post("/retry")
def retry_study(study_id: str, lab: TheLab) -> Change:
    """Queues the study's failed and cancelled runs again."""
    return waking_workers(lab, study_actions.retry(lab.database, existing_id(lab, study_id)))


@router.post("/archive")
def archive_study(study_id: str, lab: TheLab, archived: bool = True) -> Change:
    """Archives all runs of a study that has ended, or with `archived=false` restores them."""
    return study_actions.archive(lab.database, existing_id(lab, study_id), archived=archived)
