"""Reads routes as a model wrote them, legal or not, and replays them on the map."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from simulators import tables
from simulators.kinds import UserError
from simulators.spelling import decode_text
from simulators.taxi.city import City, miles
from simulators.taxi.files import END, direction_of, node_name
from simulators.worlds import CORRECT

MAX_ROUTES, MAX_ROUTE_TOKENS = 20_000, 2000
_MAX_LINE_LENGTH = 100_000
_MAX_TITLE_LINES = 1000

_FIELD = re.compile(r"[^\s,;|\"]+")
_ROUTE_COLUMN = re.compile(r'(?im)(^|[,;\t|])[ "]*route[ "]*([,;\t|]|$)')
_GROUPED = re.compile(r'"(\d{1,3}(?:,\d{3})+)"')


@dataclass(frozen=True)
class Route:
    origin: int
    destination: int
    tokens: tuple[str, ...]
    """The tokens after the two nodes. In a well-formed route they are directions and `end`."""

    def text(self, city: City) -> str:
        return " ".join((city.names[self.origin], city.names[self.destination], *self.tokens))


@dataclass(frozen=True)
class RouteFile:
    routes: list[Route]

    def notice(self) -> str:
        return f"Routes in the file: {len(self.routes):,}."


@dataclass(frozen=True)
class Drive:
    """The result of replaying a route on the true map."""

    verdict: str
    path: list[int]
    """The nodes passed before the first illegal token."""
    judged: int
    """The number of tokens up to and including the first illegal token or `end`."""

    @property
    def legal(self) -> int:
        return self.judged - (self.verdict not in (CORRECT, "no_end"))

    def miles(self, city: City) -> float:
        return float(miles(city.places[self.path[:-1]], city.places[self.path[1:]]).sum())


def replay(city: City, route: Route) -> Drive:
    """Follows the route on the true map until it ends or breaks a rule."""
    path = [route.origin]
    for judged, token in enumerate(route.tokens, 1):
        if token == END:
            if path[-1] != route.destination:
                return Drive("end_at_wrong_node", path, judged)
            if judged < len(route.tokens):
                return Drive("illegal_token", path, judged + 1)
            return Drive(CORRECT, path, judged)
        if token not in city.exits[path[-1]]:
            return Drive("illegal_token", path, judged)
        path.append(city.exits[path[-1]][token])
    return Drive("no_end", path, len(route.tokens))


@lru_cache(maxsize=4096)
def _token(field: str) -> str:
    return END if field.lower() == END else direction_of(field) or field[:40]


def read_tokens(text: str) -> tuple[str, ...]:
    return tuple(map(_token, _FIELD.findall(text)))


def _lines(text: str) -> Iterable[tuple[int, str]]:
    """Returns the `tokens` of JSON Lines, a table's column `route`, or else whole lines."""
    lines = tables.split_lines(text)
    if text.lstrip().startswith('{"'):
        return ((number, _json_route(line, number)) for number, line in enumerate(lines, 1))
    header = next(filter(_ROUTE_COLUMN.search, lines[:5]), "")
    if not header or "origin" in header.lower():
        return enumerate(lines, 1)
    return ((number, row["route"]) for number, row in tables.rows(lines, {"route": ()}))


def _json_route(line: str, number: int) -> str:
    """Returns the `tokens` of a line in the format of a downloaded split, as text."""
    if line.isspace() or len(line) > _MAX_LINE_LENGTH:
        return line  # which is skipped or refused as in any other file
    try:
        tokens = json.loads(line)["tokens"]
        return tokens if isinstance(tokens, str) else " ".join(map(str, tokens))
    except (ValueError, RecursionError, LookupError, TypeError):
        raise UserError(f"line {number} is not a JSON object with a list of `tokens`") from None


def _check_columns(routes: Sequence[Route], city: City) -> None:
    """Refuses extra text on nearly every line, which must be the layout and not a mistake."""
    extras: dict[str, Callable[[tuple[str, ...]], object]] = {
        "a third node before its directions": lambda tokens: (
            tokens[:1] and tokens[0] in city.numbers
        ),
        "more text after `end`": lambda tokens: END in tokens[:-1],
    }
    for extra, has_it in extras.items():
        if len(routes) > 2 and sum(bool(has_it(r.tokens)) for r in routes) >= 0.9 * len(routes):
            raise UserError(
                f"nearly every line has {extra}. Remove that, or name the routes' column `route`"
            )


@lru_cache(maxsize=2)
def read_routes(data: bytes, city: City) -> list[Route]:
    """Reads one route per line. An unknown token makes its route invalid, but raises no error."""
    routes: list[Route] = []
    titles = 0
    for number, line in _lines(decode_text(data)):
        if len(line) > _MAX_LINE_LENGTH:
            raise UserError(f"line {number} is longer than {_MAX_LINE_LENGTH:,} characters")
        if not _FIELD.search(line):
            continue
        fields = _FIELD.findall(_GROUPED.sub(lambda n: n[1].replace(",", ""), line))
        tokens, where = tuple(map(_token, fields[2:])), f"line {number}"
        is_titled = not fields[0][0].isdigit() and fields[0].lower() not in city.numbers
        if not routes and is_titled and not any(map(direction_of, tokens[:1])):
            titles += 1
            if titles > _MAX_TITLE_LINES:
                break
            continue
        if len(fields) < 2:
            raise UserError(f"{where} needs an origin and a destination, then the directions")
        ends = [node_name(field, where) for field in fields[:2]]
        if unknown := [name for name in ends if name not in city.numbers]:
            raise UserError(
                f"{where} has the node {unknown[0]}, which is not on this world's map. "
                "Give the world the edges and nodes that the routes were made for"
            )
        if len(tokens) > MAX_ROUTE_TOKENS or len(routes) == MAX_ROUTES:
            raise UserError(
                f"{where} passes the limit of {MAX_ROUTES:,} routes "
                f"of {MAX_ROUTE_TOKENS:,} tokens each"
            )
        routes.append(Route(city.numbers[ends[0]], city.numbers[ends[1]], tokens))
    if not routes:
        raise UserError("it holds no routes. Each line is: origin destination direction… end")
    _check_columns(routes, city)
    return routes
