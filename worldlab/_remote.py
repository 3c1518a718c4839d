"""Requests to a lab at an address."""

import re
from collections.abc import Mapping
from typing import Any

import httpx2

from simulators.kinds import UserError

_TIMEOUT = httpx2.Timeout(300, connect=10)


def get(
    argument: str, lab: str, address: str, query: Mapping[str, str], token: str | None
) -> httpx2.Response:
    """Returns the lab's answer. An error names `argument`, in which the caller gave the `lab`."""
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UserError("token: it holds characters that no token has")
    try:
        response = httpx2.get(
            httpx2.URL(address).copy_merge_params(query),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
        )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise UserError(f"{argument}: the lab at {lab} could not be reached: {error}") from None
    if response.status_code == 401:
        refusal = "does not accept this one" if token else "asks for one"
        raise UserError(f"token: the lab at {lab} {refusal}. Its operator can create a token.")
    if response.is_redirect:  # which is not followed, because the token would go with it
        location = response.headers["location"]
        raise UserError(f"{argument}: it leads to {location:.200}. Give that address.")
    return response


def body_of(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


def detail_of(response: httpx2.Response) -> str | None:
    """Returns the reason that the lab gave for a refusal."""
    body = body_of(response)
    detail = body.get("detail") if isinstance(body, dict) else None
    return detail[:1000] if isinstance(detail, str) else None
