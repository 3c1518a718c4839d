"""Signs a browser in by storing its token in a cookie, and signs it out."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from app import rates
from app.guard import COOKIE, find_user
from app.lab import TheLab
from app.pages.rendering import render, see_other

router = APIRouter()

Next = Annotated[str, Query(alias="next")]

_COOKIE_SECONDS = 30 * 24 * 3600
_LOCAL_PATH = re.compile(r"/(?![/\\])[^\x00-\x20\\]*")


@router.get("/sign-in")
def sign_in_page(request: Request, lab: TheLab) -> Response:
    return render(request, "sign_in.html", refused=False) if lab.sign_in else see_other("/")


@router.post("/sign-in")
def sign_in(
    request: Request, lab: TheLab, token: Annotated[str, Form()] = "", wanted: Next = "/"
) -> Response:
    lab.rates.count(rates.SIGN_INS, request)
    if not find_user(lab.database, token):
        return render(request, "sign_in.html", status=401, refused=True)
    response = see_other(wanted if _LOCAL_PATH.fullmatch(wanted) else "/")
    has_tls = (lab.settings.public_url or "").startswith("https")
    response.set_cookie(COOKIE, token.strip(), _COOKIE_SECONDS, httponly=True, secure=has_tls)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = see_other("/sign-in")
    response.delete_cookie(COOKIE)
    return response
