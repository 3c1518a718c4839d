"""Reads the nodes and edges of a GraphML file, with their data as the text that was written."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError, fromstring

from simulators.kinds import UserError
from simulators.spelling import decode_text
from simulators.xml_limits import refuse_costly_xml

_ADVICE = "CSV files go in `edges` and `nodes`"


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    is_directed: bool
    data: dict[str, str]


def read_graph(
    data: bytes, kept: dict[str, str], max_elements: int
) -> tuple[dict[str, dict[str, str]], list[Edge]]:
    """Returns each node's data by its id, and the edges.

    `kept` maps the spellings of the attributes to read to their names, the preferred ones first.
    """
    root = _parse(decode_text(data))
    graph = root.find("{*}graph")
    if graph is None:
        raise UserError(f"it is not GraphML (it holds no graph). {_ADVICE}")
    if graph.find("{*}hyperedge") is not None or graph.find("{*}node/{*}graph") is not None:
        raise UserError("it has hyperedges or graphs inside nodes, which a street map has not")
    if len(graph) > max_elements:
        raise UserError(f"it has more nodes and edges than the limit of {max_elements:,}")
    spellings: dict[str | None, str] = {}
    defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
    for key in root.iterfind("{*}key"):
        if (spelling := key.get("attr.name", "").strip().lower()) in kept:
            spellings[key.get("id")] = spelling
            default = key.findtext("{*}default", "").strip()
            for kind, values in defaults.items():
                if default and key.get("for", "all") in (kind, "all"):
                    values[spelling] = default[:100]

    def data_of(element: Element, kind: str) -> dict[str, str]:
        given = defaults[kind] | {
            spellings[child.get("key")]: (child.text or "").strip()
            for child in element
            if child.get("key") in spellings and child.tag.endswith("data")
        }
        return {kept[name]: given[name] for name in reversed(kept) if name in given}

    by_default = "true" if graph.get("edgedefault") == "directed" else "false"
    nodes = {node.get("id", ""): data_of(node, "node") for node in graph.iterfind("{*}node")}
    edges = [
        Edge(
            edge.get("source", ""),
            edge.get("target", ""),
            edge.get("directed", by_default) in ("true", "1"),
            data_of(edge, "edge"),
        )
        for edge in graph.iterfind("{*}edge")
    ]
    return nodes, edges


def _parse(text: str) -> Element:
    refuse_costly_xml(text)
    try:
        return fromstring(text.lstrip())
    except (ParseError, ValueError) as error:
        raise UserError(f"it is not GraphML ({error!s:.100}). {_ADVICE}") from None
