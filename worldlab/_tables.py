"""A lab's pooled results as one DataFrame."""

import re
from typing import TYPE_CHECKING, Any

from simulators.kinds import UserError
from store import results as stored_results
from store.columns import clean
from worldlab import _remote as remote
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
    address = url.rstrip("/").removesuffix("/api/v1") + "/api/v1/results"
    response = remote.get("url", url, address, {"study": study} if study else {}, token)
    if response.is_success and isinstance(body := remote.body_of(response), list):
        return body
    if response.status_code != 404 and (detail := remote.detail_of(response)):
        raise UserError(detail)
    raise UserError(
        f"url: {url} answered with status {response.status_code} and no results. "
        "It may not be a lab's address, or that lab may need an upgrade."
    )
