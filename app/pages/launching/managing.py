"""The page on which a study is renamed, extended, cancelled, retried or archived."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError
from sqlalchemy import func, select

from app import problems
from app.api import studies as api
from app.lab import Lab, TheLab, existing_study
from app.pages.launching.fields import fields, typed_values
from app.pages.rendering import render, see_other
from app.problems import Problem
from evaluation.registry import KINDS
from simulators.kinds import UserError
from store.runs import study_actions
from store.runs.extending import AnotherDiagnostic, MoreSeeds
from store.runs.extension_plans import Change
from store.runs.study_actions import MAX_NOTES, Details
from store.tables import ACTIVE, CANCELLED, FAILED, Run

router = APIRouter(prefix="/studies/{study_id}/manage")

_DIAGNOSTIC = "diagnostic"


async def _typed(request: Request) -> dict[str, str]:
    async with request.form() as form:
        return {name: value for name, value in form.multi_items() if isinstance(value, str)}


@router.get("")
def manage(request: Request, study_id: str, lab: TheLab, kind: str = "") -> Response:
    return page(request, lab, study_id, {"kind": kind})


@router.post("")
def act(
    request: Request, study_id: str, lab: TheLab, values: Annotated[dict[str, str], Depends(_typed)]
) -> Response:
    """Answers with the page itself, which says what happened. Repeating an action does no harm."""
    action = values.get("action", "")
    try:
        if action == "edit":
            details = Details(name=values.get("name"), description=values.get("description"))
            study_actions.edit(lab.database, api.existing_id(lab, study_id), details)
            return see_other(f"/studies/{study_id}")
        verb, change = _changed(request, lab, study_id, action, values)
    except ValidationError as error:
        return page(request, lab, study_id, values, problems.from_errors(error.errors()))
    except UserError as error:
        return page(request, lab, study_id, values, [problems.from_message(str(error))])
    return page(request, lab, study_id, values, verb=verb, change=change)


def _changed(
    request: Request, lab: Lab, study_id: str, action: str, values: Mapping[str, str]
) -> tuple[str, Change]:
    match action:
        case "seeds":
            more = MoreSeeds.model_validate({"seeds": values.get("seeds", "")})
            return "Launched", api.add_seeds(study_id, more, lab, request)
        case "diagnostic":
            name = values.get("kind", "")
            kind = KINDS["diagnostics"].get(name)
            typed = typed_values(kind, _DIAGNOSTIC, values) if kind else name
            another = AnotherDiagnostic.model_validate({_DIAGNOSTIC: typed})
            return "Launched", api.add_diagnostic(study_id, another, lab, request)
        case "cancel":
            return "Cancelled", api.cancel_study(study_id, lab)
        case "retry":
            return "Retried", api.retry_study(study_id, lab)
        case "archive":
            return "Archived", api.archive_study(study_id, lab)
        case "restore":
            return "Restored", api.archive_study(study_id, lab, archived=False)
    raise UserError("action: this page has no such button")


def page(
    request: Request,
    lab: Lab,
    study_id: str,
    values: Mapping[str, str],
    errors: list[Problem] | None = None,
    **outcome: Any,
) -> Response:
    """Renders the page with the values as they were typed, and any action's `verb` and `change`."""
    with lab.database.read() as session:
        study = existing_study(session, study_id)
        query = select(Run.archived, Run.status, func.count()).filter_by(study_id=study_id)
        counts: Counter[str] = Counter()
        for archived, status, count in session.execute(query.group_by(Run.archived, Run.status)):
            counts["archived" if archived else status] += count
    kind = KINDS["diagnostics"].get(values.get("kind", ""))
    # A row holds one setting of a diagnostic, so its fields have no Vary control here.
    plain = [replace(f, varied=None) for f in fields(kind, _DIAGNOSTIC, values)] if kind else []
    return render(
        request,
        "manage.html",
        status=422 if errors else 200,
        study=study,
        values=values,
        problems={problem.path: problem for problem in errors or ()},
        references={},
        max_notes=MAX_NOTES,
        shown=counts.total() - counts["archived"],
        active=sum(counts[status] for status in ACTIVE),
        stopped=counts[FAILED] + counts[CANCELLED],
        archived=counts["archived"],
        diagnostics={key: entry.title for key, entry in KINDS["diagnostics"].items()},
        kind=kind,
        choice={"prefix": _DIAGNOSTIC, "fields": plain},
        **outcome,
    )
