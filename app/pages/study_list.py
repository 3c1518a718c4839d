"""The page that lists the lab's studies."""

from fastapi import APIRouter, Request, Response

from app.lab import Reader
from app.pages.rendering import render
from store import queries

router = APIRouter()


@router.get("/studies")
def study_list(request: Request, session: Reader) -> Response:
    return render(request, "studies.html", studies=queries.studies_with_counts(session))
