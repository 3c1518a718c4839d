"""Reads a city from CSV or from OSMnx's GraphML."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simulators import tables
from simulators.kinds import UserError
from simulators.spelling import decode_text
from simulators.taxi import graphml
from simulators.taxi.city import DIRECTIONS, NOWHERE, City, Floats, moves_by_bearing, sector

MAX_NODES = 20_000
MAX_ROWS = 200_000
"""The limit on the rows of each CSV file, and on the nodes plus edges of a GraphML file."""
END = "end"
CREDIT = "© OpenStreetMap contributors · ODbL"

_EDGE_COLUMNS = {
    "from": ("u", "source"),
    "direction": (),
    "to": ("v", "target"),
    "oneway": ("one_way", "one-way", "one way", "is_oneway"),
}
_NODE_COLUMNS = {
    "node": ("id", "osmid"),
    "lat": ("latitude", "y"),
    "lon": ("lng", "long", "longitude", "x"),
}
_GRAPHML_DATA = {
    spelling: name
    for name in ("lat", "lon", "oneway")
    for spelling in (name, *(_NODE_COLUMNS | _EDGE_COLUMNS)[name])
} | {"from": "from"}
_FORWARD, _BACKWARD, _BOTH = "forward", "backward", "both"
# OpenStreetMap leaves the tag out on a two-way street, and OSMnx runs a reversible one both ways.
_ONEWAY = {
    **dict.fromkeys(("yes", "y", "true", "1"), _FORWARD),
    **dict.fromkeys(("-1", "reverse"), _BACKWARD),
    **dict.fromkeys(("no", "n", "false", "0", "reversible", "alternating"), _BOTH),
    **dict.fromkeys(("", "none", "nan", "null", "na"), _BOTH),
    # OSMnx writes a list for a street that it merged from several, and gives each way its own row.
    **dict.fromkeys(("[false, true]", "[true, false]"), _FORWARD),
}
_WHOLE_NUMBER = re.compile(
    r"(\d+|[1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(?:\2\d{3})*)(?:[.,]0{1,2})?"
)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+?\d+", re.IGNORECASE)
_DECIMALS = re.compile(r"(?<=[.,])\d+")
_OSM_DECIMALS = 7
_MAX_SCHEMATIC_SIZE = 200  # A map this small may be hand-made, and not to scale.
_COMPASS_WORDS = re.compile(r"(n)orth|(s)outh|(e)ast|(w)est|[ _-]")

Places = Mapping[str, tuple[float, float]]


class _Street(NamedTuple):
    where: str
    start: str
    direction: str
    """Empty if the file gives no directions."""
    end: str

    def turned(self) -> "_Street":
        """Returns the same street in the opposite direction."""
        opposite = self.direction and DIRECTIONS[DIRECTIONS.index(self.direction) - 4]
        return _Street(f"the way back of {self.where}", self.end, opposite, self.start)


def direction_of(text: str) -> str | None:
    """Returns the compass direction that the text names, such as NE for “North-east”, or None."""
    short = _COMPASS_WORDS.sub(lambda word: word[word.lastindex or 0].strip(" _-"), text.lower())
    return short.upper() if short.upper() in DIRECTIONS else None


def node_name(text: str, where: str) -> str:
    """Returns a node's id, without the separators and decimals that spreadsheets add to numbers."""
    if _ROUNDED.fullmatch(text):
        raise UserError(
            f"{where} has the node {text}: a spreadsheet has rounded its id. "
            "Import the original file with that column as text"
        )
    if number := _WHOLE_NUMBER.fullmatch(text):
        return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    if not re.fullmatch(r"[^\s,;|\"]{1,40}", text) or text.upper() in (*DIRECTIONS, END.upper()):
        raise UserError(
            f"{where} has the node {text!r:.50}. A node needs an id of one word that is "
            "no direction, and not `end`"
        )
    return text.lower()


@contextmanager
def _naming(field: str) -> Iterator[None]:
    """Prefixes the name of the field to any UserError that is raised in the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{field}: {error}") from None


@lru_cache(maxsize=4)
def read_tables(edges: bytes, nodes: bytes) -> City:
    """Reads a city from two CSV files, of streets and of nodes. Raises UserError."""
    with _naming("nodes"):
        places, note = _places(nodes)
    with _naming("edges"):
        streets = _directed(list(_streets(edges, places)))
        names, coordinates = _in_order({name: places[name] for s in streets for name in s[1::2]})
        numbers = {name: number for number, name in enumerate(names)}
        if not streets[0].direction:
            pairs = [(numbers[start], numbers[end]) for _, start, _, end in streets]
            return _by_bearing(names, coordinates, pairs, note)
        moves = np.full((len(names), len(DIRECTIONS)), NOWHERE)
        for where, start, direction, end in streets:
            cell = numbers[start], DIRECTIONS.index(direction)
            if moves[cell] not in (NOWHERE, numbers[end]):
                raise UserError(f"{where} is a second street going {direction} from {start}")
            moves[cell] = numbers[end]
        city = City(names, coordinates, moves, CREDIT, note)
        _check_bearings(city)
        return city


def _check_bearings(city: City) -> None:
    start, direction, end = city.streets.T
    turns = (sector(city.places[start], city.places[end]) - direction) % len(DIRECTIONS)
    if (
        np.isin(turns, (0, 1, len(DIRECTIONS) - 1)).mean() < 0.7
        and len(turns) > _MAX_SCHEMATIC_SIZE
    ):
        raise UserError(
            "many of its streets do not run in their direction. "
            "Are `lat` and `lon` swapped in `nodes`, or `from` and `to` here?"
        )


def _rows(
    data: bytes, columns: tables.Columns, *optional: str
) -> Iterator[tuple[str, dict[str, str]]]:
    rows = tables.rows(tables.split_lines(decode_text(data)), columns, optional)
    for count, (line, row) in enumerate(rows, 1):
        if count > MAX_ROWS:
            raise UserError(f"it has more rows than the limit of {MAX_ROWS:,}")
        yield f"line {line}", row


def _places(data: bytes) -> tuple[Places, str]:
    """Returns each node's coordinates, and a warning if they look rounded.

    Rounding can change which route is the shortest.
    """
    places, decimals = dict[str, tuple[float, float]](), 0
    for where, row in _rows(data, _NODE_COLUMNS):
        name, place = node_name(row["node"], where), _place(row["lat"], row["lon"], where)
        if places.setdefault(name, place) != place:
            raise UserError(f"{where} gives the node {name} a second place")
        decimals = max(decimals, 0, *map(len, _DECIMALS.findall(f"{row['lat']} {row['lon']}")))
    if decimals >= _OSM_DECIMALS or len(places) <= _MAX_SCHEMATIC_SIZE:
        return places, ""
    problem = (
        f"coordinates have only {decimals} decimals, where OpenStreetMap's have {_OSM_DECIMALS}"
    )
    if decimals < 5:
        raise UserError(
            f"its {problem}. A spreadsheet may have rounded them; use the original file"
        )
    return places, f"Its {problem}. If they were rounded, other routes may now be the shortest."


def _place(latitude: object, longitude: object, where: str) -> tuple[float, float]:
    def degrees(name: str, value: object, most: int) -> float:
        try:
            number = float(str(value).replace(",", ".").replace("−", "-").rstrip("°"))
        except ValueError:
            number = np.nan
        if not abs(number) <= most:
            raise UserError(
                f"{where} has the {name} {value!r:.30}, which is not from −{most} to {most} "
                "degrees. The map must not be projected, nor its decimal points lost"
            )
        return number

    return degrees("latitude", latitude, 90), degrees("longitude", longitude, 180)


def _streets(data: bytes, places: Places) -> Iterator[tuple[_Street, str]]:
    """Yields each row, and which way it runs. Without a column `oneway`, it runs as written."""
    for where, row in _rows(data, _EDGE_COLUMNS, "direction", "oneway"):
        start, end = (node_name(row[column], where) for column in ("from", "to"))
        if lacking := [name for name in (start, end) if name not in places]:
            raise UserError(f"{where} has the node {lacking[0]}, which `nodes` lacks")
        direction = direction_of(row["direction"][:100]) if "direction" in row else ""
        if direction is None:
            raise UserError(
                f"{where} has the direction {row['direction']!r:.30}; "
                f"write one of {', '.join(DIRECTIONS)}"
            )
        yield _Street(where, start, direction, end), _way(row.get("oneway", "yes"), where)


def _way(oneway: str, where: str) -> str:
    spelling = re.sub(r"[.,]0+$", "", oneway[:100].lower().replace("−", "-"))
    if spelling not in _ONEWAY:
        raise UserError(
            f"{where} has the oneway {oneway!r:.30}; write yes, no, or -1 for a street that "
            "runs only backwards"
        )
    return _ONEWAY[spelling]


def _directed(rows: list[tuple[_Street, str]]) -> list[_Street]:
    """Returns one-way streets. A two-way street adds its reverse, unless the file lists that."""
    streets = [street.turned() if way == _BACKWARD else street for street, way in rows]
    listed = {(street.start, street.end) for street in streets}
    return streets + [
        street.turned()
        for street, way in rows
        if way == _BOTH and (street.end, street.start) not in listed
    ]


def _in_order(places: Places) -> tuple[tuple[str, ...], Floats]:
    """Returns the sorted names of the nodes and their coordinates, after checking them."""
    if not 2 <= len(places) <= MAX_NODES:
        raise UserError(f"its streets must join 2 to {MAX_NODES:,} nodes, not {len(places):,}")
    names = tuple(sorted(places, key=lambda name: (len(name), name)))
    coordinates = np.array([places[name] for name in names])
    if len(np.unique(coordinates, axis=0)) < 0.9 * len(names):
        raise UserError(
            "over a tenth of its nodes share their place with another. A spreadsheet may have "
            "rounded the coordinates; use the original file"
        )
    return names, coordinates


def _by_bearing(
    names: tuple[str, ...], places: Floats, pairs: list[tuple[int, int]], note: str = ""
) -> City:
    """Builds a city whose streets get their compass directions from their bearings."""
    streets = np.unique(pairs, axis=0)
    moves = moves_by_bearing(places, streets)
    lost = len(streets) - int((moves != NOWHERE).sum())
    left_out = f"Left out: {lost:,} that share their direction with a straighter one." * bool(lost)
    return City(names, places, moves, CREDIT, f"{left_out} {note}".strip())


@lru_cache(maxsize=4)
def read_graphml(data: bytes) -> City:
    with _naming("file"):
        nodes, edges = graphml.read_graph(data, _GRAPHML_DATA, MAX_ROWS)
        ends = dict.fromkeys(node for edge in edges for node in (edge.source, edge.target))
        named = {node: node_name(node, "it") for node in ends}
        places = {}
        for node, name in named.items():
            given = nodes.get(node, {})
            if not given.keys() >= {"lat", "lon"}:
                raise UserError(f"the node {name} has no x and y, nor lat and lon")
            places[name] = _place(given["lat"], given["lon"], f"the node {name}")
        names, coordinates = _in_order(places)
        numbers = {name: number for number, name in enumerate(names)}
        streets = _directed([_graphml_street(edge, named) for edge in edges])
        pairs = [(numbers[street.start], numbers[street.end]) for street in streets]
        return _by_bearing(names, coordinates, pairs)


def _graphml_street(edge: graphml.Edge, names: Mapping[str, str]) -> tuple[_Street, str]:
    start, end = names[edge.source], names[edge.target]
    where = f"the edge from {start} to {end}"
    way = _way(edge.data.get("oneway", "yes" if edge.is_directed else "no"), where)
    if way != _BOTH and not edge.is_directed:
        # The ends of an undirected edge come in any order. OSMnx keeps the first under `from`.
        if edge.data.get("from") not in (edge.source, edge.target):
            raise UserError(
                f"{where} is one-way but undirected, so its direction is unknown. "
                'Save the map as a directed graph, with edgedefault="directed"'
            )
        if edge.data["from"] != edge.source:
            start, end = end, start
    return _Street(where, start, "", end), way
