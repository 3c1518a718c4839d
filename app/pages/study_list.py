"""The page that lists the lab's studies."""

from fastapi import APIRouter, Request, Response

from app.lab import Reader
from app.pages.rendering import render
from store import queries

router = APIRouter()


@router.get("/studies")
def study_list(request: Request, session: Reader) -> Response:
    studies = queries.studies_with_counts(session)
    shown, names = {study.id for study in studies}, queries.study_names(session)
    archived = {study_id: name for study_id, name in names.items() if study_id not in shown}
    return render(request, "studies.html", studies=studies, archived=archived)
