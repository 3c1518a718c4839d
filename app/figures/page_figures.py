"""Offers each figure of a page as a file, at the page's own address with `figure=NAME.csv`.

The page is rendered as usual and its figures are noted on the way, so a file always holds what the
page shows, and a new plot needs no route.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, urlencode

from fastapi import HTTPException, Request, Response

from app.api.exports import attachment
from app.figures import data
from evaluation.results import Figure
from simulators.kinds import UserError, digest
from store.columns import clean

PARAMETER = "figure"


class Offer(NamedTuple):
    id: str
    """An id for the page's elements. A figure's name may hold any character."""
    csv: str
    """The address of the figure's CSV file."""
    python: str
    """The lines that draw the figure again."""
    origin: str


@dataclass
class PageFigures:
    request: Request
    origin: str
    needs_token: bool
    figures: dict[str, Figure] = field(default_factory=dict)

    def offer(self, figure: Figure, key: str) -> Offer:
        name = key
        while name in self.figures:
            name += "+"
        self.figures[name] = figure
        query = [pair for pair in self.request.query_params.multi_items() if pair[0] != PARAMETER]
        path = quote(self.request.scope["path"])
        page = self.origin + path + f"?{urlencode(query)}" * bool(query)
        arguments = [json.dumps(text, ensure_ascii=False) for text in (page, name)]
        arguments += ['token=os.environ["WORLDLAB_TOKEN"]'] * self.needs_token
        lines = ["import os", ""] * self.needs_token + ["import worldlab", ""]
        lines += [
            "figure = worldlab.figure(",
            *(f"    {a}," for a in arguments),
            ")",
            "figure.show()",
        ]
        address = f"{path}?{urlencode([*query, (PARAMETER, f'{name}.csv')], errors='replace')}"
        return Offer(digest(path, name)[:12], address, "\n".join(lines), self.origin)

    def file(self) -> Response | None:
        """Returns the file that the request asks for, or None if it asks for the page."""
        if (wanted := self.request.query_params.get(PARAMETER)) is None:
            return None
        name, _, form = wanted.rpartition(".")
        if form not in ("csv", "json"):
            raise UserError(f"{PARAMETER}: give a figure's name, followed by .csv or .json.")
        if not (figure := self.figures.get(name)):
            names = ", ".join(map(repr, self.figures)) or "none"
            raise HTTPException(404, f"This page has no figure {name[:80]!r}. It has: {names}.")
        if form == "json":
            return Response(json.dumps(clean(figure)), media_type="application/json")
        try:
            text = "\ufeff" + clean(data.as_csv(figure))  # Excel needs this mark to read UTF-8
        except (LookupError, TypeError, ValueError):  # an imported bundle may hold anything
            raise UserError(f"{PARAMETER}: the data of {name[:80]!r} is damaged.") from None
        title = re.sub(r"[^\w.]+", "-", figure.get("title", ""), flags=re.ASCII).strip("-.")
        headers = attachment(f"{title[:100] or 'figure'}.csv")
        return Response(text, headers=headers, media_type="text/csv")


_current: ContextVar[PageFigures | None] = ContextVar("page_figures", default=None)


@contextmanager
def noting(page: PageFigures | None) -> Iterator[None]:
    """Surrounds the rendering of a page, whose macros have no access to the request."""
    token = _current.set(page)
    try:
        yield
    finally:
        _current.reset(token)


def offer(figure: Figure, key: str) -> Offer | None:
    """Notes a figure of the page. Returns None if the page has no address, as a preview has not."""
    page = _current.get()
    return page.offer(figure, key) if page else None
