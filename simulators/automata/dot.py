"""Reads Graphviz DOT, in the dialects of AALpy, LearnLib, PySimpleAutomata and the gallery."""

import html
import re
import threading
from collections.abc import Iterator, Mapping
from itertools import accumulate, islice, product
from typing import Any

from simulators.automata.dfa import MAX_ARCS, Declared
from simulators.automata.labels import alternatives
from simulators.kinds import UserError

# pydot reads some 20 kB a second, and each level of braces multiplies its time.
MAX_DOT_CHARACTERS = 300_000
_MOST_DEPTH = 3
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_MARKER_SHAPES = {"none", "point", "plaintext", "plain"}
_PARSER_LOCK = threading.Lock()  # pyparsing is not thread-safe

Attributes = dict[str, str]


def read_dot(text: str) -> Declared:
    nodes: dict[str, Attributes] = {}
    edges = list(islice(_edges(_parse(text), nodes, {}, {}), MAX_ARCS + 1))
    entered = {target for _, _, target in edges}
    hidden = {name for name, look in nodes.items() if _is_hidden(look) and name not in entered}
    named = {name for name in nodes if name.startswith("__start")}
    # A state may be drawn without a shape too, but then its edges have symbols.
    reading = {source for source, label, _ in edges if label.lower() not in ("", "start")}
    markers = named | (hidden - reading)
    starts = {target for source, _, target in edges if source in (named or markers)}
    starts = starts or {name for name, look in nodes.items() if look.get("root") == "true"}
    if not starts:
        raise UserError("it marks no start state; add an edge to it from a node named __start0")
    moves = [edge for edge in edges if edge[0] not in markers]
    for source, label, target in moves:
        if not label:
            raise UserError(
                f"the edge {source:.40} -> {target:.40} has no label; write ε for an empty move"
            )
    arcs = ((a, symbol, b) for a, label, b in moves for symbol in alternatives(label))
    accepting = [
        name
        for name, look in nodes.items()
        if look.get("shape") == "doublecircle" or look.get("peripheries") == "2"
    ]
    if not accepting:
        raise UserError("it marks no accepting state; give those shape=doublecircle")
    return Declared.of(starts, accepting, arcs)


def _is_hidden(look: Attributes) -> bool:
    is_speck = look.get("label") == "" and look.get("width") in ("0", "0.0")
    return is_speck or look.get("shape") in _MARKER_SHAPES or "invis" in look.get("style", "")


def _parse(text: str) -> Mapping[str, Any]:
    from pydot.dot_parser import GraphParser  # slow to import
    from pyparsing import ParseBaseException

    if len(text) > MAX_DOT_CHARACTERS:
        raise UserError(
            f"a DOT file may hold {MAX_DOT_CHARACTERS:,} characters; save it as AT&T text or JSON"
        )
    braces = re.findall(r"[{}]", _QUOTED.sub("", text))
    if max(accumulate(1 if brace == "{" else -1 for brace in braces), default=0) > _MOST_DEPTH:
        raise UserError(f"its braces are nested more than {_MOST_DEPTH} deep")
    try:
        with _PARSER_LOCK:  # pydot's own entry point prints an error instead of raising it
            graphs = GraphParser.parser.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        raise UserError(
            f"line {error.lineno} is not DOT that can be read. Check it; also give each node a "
            "statement of its own, and part attributes with commas"
        ) from None
    except RecursionError:
        raise UserError("it is nested too deeply") from None
    if len(graphs) != 1 or graphs[0].get_type().lower() != "digraph":
        raise UserError("it must hold one directed graph, which begins with digraph")
    found: Mapping[str, Any] = graphs[0].obj_dict
    return found


def _plain(value: object) -> str:
    text = str(value).strip()
    if text.startswith("<") and text.endswith(">"):
        text = re.sub(r"<[^<>]*>", "", re.sub(r"(?i)<br[^<>]*>", "\n", text[1:-1]))
    elif len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    return html.unescape(re.sub(r"\\[nlr]", "\n", text.replace('\\"', '"'))).strip()


def _edges(
    graph: Mapping[str, Any], nodes: dict[str, Attributes], usual: Attributes, on_edges: Attributes
) -> Iterator[tuple[str, str, str]]:
    """Fills `nodes` on its way. A default holds for what is first named after it, in its braces."""
    usual, on_edges = dict(usual), dict(on_edges)
    statements = [
        statement
        for kind in ("nodes", "edges", "subgraphs")
        for alike in graph[kind].values()
        for statement in alike
    ]

    def named(end: Any) -> list[str]:
        if isinstance(end, Mapping):  # such as {a b}
            if (
                end["edges"]
                or end["subgraphs"]
                or "node" in end["nodes"]
                or any(n["attributes"] for alike in end["nodes"].values() for n in alike)
            ):
                raise UserError(
                    "braces at the end of an edge may hold only names, as in a -> {b c}"
                )
            return [name for inner in end["nodes"] for name in named(inner)]
        quoted = _QUOTED.match(str(end))
        name = _plain(quoted[0] if quoted else str(end).partition(":")[0])  # without its port
        nodes.setdefault(name, dict(usual))
        return [name]

    for statement in sorted(statements, key=lambda statement: statement["sequence"]):
        look = {
            _plain(key).lower(): _plain(value) if key.lower() == "label" else _plain(value).lower()
            for key, value in statement["attributes"].items()
        }
        if statement["type"] == "edge":
            look = on_edges | look
            if "invis" in look.get("style", ""):  # it serves only the layout
                continue
            for source, target in product(*map(named, statement["points"])):
                if look.get("dir") != "back":
                    yield source, look.get("label", ""), target
                if look.get("dir") in ("back", "both"):
                    yield target, look.get("label", ""), source
        elif statement["type"] != "node":
            yield from _edges(statement, nodes, usual, on_edges)
        elif (keyword := statement["name"].lower()) in ("node", "edge", "graph"):
            {"node": usual, "edge": on_edges}.get(keyword, {}).update(look)
        else:
            nodes[named(statement["name"])[0]].update(look)
