"""A lab's pooled results as one DataFrame."""

import re
from typing import TYPE_CHECKING, Any

import httpx2

from simulators.kinds import UserError
from store import results as stored_results
from store.columns import clean
from worldlab._guest import library_call, opened_lab
from worldlab._result import frame

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    "world", "model", "method", "role", "diagnostic", "metric", "split", "labels",
    "value", "low", "high", "n", "settings", "tolerance", "note", "caveat", "baselines",
    "seed_min", "seed_max", "seed_sd", "seeds", "runs", "scorer_version", "resolved_model",
)  # fmt: skip
_FLOATS = ("value", "low", "high", "tolerance", "seed_min", "seed_max", "seed_sd")
_TIMEOUT = httpx2.Timeout(300, connect=10)


def results(
    study: str | None = None, url: str | None = None, token: str | None = None
) -> "pd.DataFrame":
    """Returns a row for each result, pooled over seeds as the dashboard's tables pool it.

    `study` is an id or a name; without one, the rows are the whole lab's. With a `url`, they are
    those of the lab at that address, which may ask for a `token`.
    """
    with library_call() as settings:
        for name, value in {"study": study, "url": url, "token": token}.items():
            if not (value is None or (isinstance(value, str) and value.strip())):
                raise UserError(f"{name}: give it as text, or leave it out")
        if url:
            records = _fetched(study, url.strip(), token and token.strip())
        elif token:
            raise UserError("token: it is for a remote lab, so give that lab's url too")
        else:
            with opened_lab(settings) as database, database.read() as session:
                records = clean(stored_results.records(session, study))
    rows = [
        record
        | {f"labels.{name}": value for name, value in record["labels"].items()}
        | record["settings"]
        for record in records
    ]
    more = {name for row, record in zip(rows, records, strict=True) for name in row.keys() - record}
    return frame(rows, (*_COLUMNS, *sorted(more)), _FLOATS)


def _fetched(study: str | None, url: str, token: str | None) -> list[dict[str, Any]]:
    if not re.fullmatch(r"(?i)https?://[^\s?#]+", url):
        raise UserError("url: give the lab's address, such as https://lab.example.org")
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UserError("token: it holds characters that no token has")
    try:
        response = httpx2.get(
            url.rstrip("/").removesuffix("/api/v1") + "/api/v1/results",
            params={"study": study} if study else {},
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
        )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise UserError(f"url: the lab at {url} could not be reached: {error}") from None
    try:
        body = response.json()
    except ValueError:
        body = None
    if response.is_success and isinstance(body, list):
        return body
    if response.status_code == 401:
        refusal = "does not accept this one" if token else "asks for one"
        raise UserError(f"token: the lab at {url} {refusal}. Its operator can create a token.")
    if response.is_redirect:  # which is not followed, because the token would go with it
        raise UserError(f"url: it leads to {response.headers['location']:.200}. Give that address.")
    detail = body.get("detail") if isinstance(body, dict) else None
    if isinstance(detail, str) and response.status_code != 404:
        raise UserError(detail[:1000])
    raise UserError(
        f"url: {url} answered with status {response.status_code} and no results. "
        "It may not be a lab's address, or that lab may need an upgrade."
    )
