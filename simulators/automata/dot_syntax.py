"""Parses Graphviz DOT into its nodes and edges, as Graphviz itself resolves them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, product
from typing import Any

from simulators.automata.dfa import MAX_ARCS
from simulators.kinds import UserError

MAX_DOT_CHARACTERS = 300_000
MAX_DOT_DEPTH = 20

# The grammar of Graphviz's own parser, which accepts a little more than its manual says: lists of
# nodes with commas, for one. It is LALR(1), so parsing takes linear time.
_GRAMMAR = r"""
start: graph+
graph: [STRICT] (GRAPH | DIGRAPH) [atom] body
body: "{" (_statement ";"?)* "}"
_statement: defaults | assignment | chain
defaults: (GRAPH | NODE | EDGE) attributes
chain: _end (ARROW _end)* [attributes]
_end: nodes | subgraph
nodes: node ("," node)*
node: atom (":" atom (":" atom)?)?
subgraph: ["subgraph"i [atom]] body
attributes: ("[" (assignment (";" | ",")?)* "]")+
assignment: atom "=" atom
atom: NAME | NUMBER | (QUOTED | HTML) ("+" (QUOTED | HTML))*

STRICT: "strict"i
GRAPH: "graph"i
DIGRAPH: "digraph"i
NODE: "node"i
EDGE: "edge"i
ARROW: "->" | "--"
NAME: /[A-Za-z_\x80-\U0010ffff][A-Za-z_0-9\x80-\U0010ffff]*/
// Graphviz would split 5c into two names, with a warning. That is never what was meant.
NUMBER: /-?(?>[0-9]+(\.[0-9]*)?|\.[0-9]+)(?![A-Za-z_.\x80-\U0010ffff])/
QUOTED: /"(?:[^"\\]|\\[\s\S])*+"/
HTML: /<(?:[^<>]|<(?:[^<>]|<[^<>]*+>)*+>)*+>/
%ignore /[ \t\r\n\f]+/
%ignore /(\/\/|#)[^\n]*/
%ignore /\/\*[\s\S]*?\*\//
"""

# Every node and edge gets a copy of the defaults, so the other attributes are dropped.
_KEPT = {"label", "xlabel", "shape", "peripheries", "style", "width", "root", "dir", "key"}

Attributes = dict[str, str]


class Html(str):
    """A value that was written between angle brackets, and so holds markup."""


@dataclass(frozen=True)
class Edge:
    tail: str
    head: str
    attributes: Attributes


@dataclass
class Graph:
    attributes: Attributes = field(default_factory=dict)
    nodes: dict[str, Attributes] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)


def parse_dot(text: str) -> Graph:
    from lark import UnexpectedInput  # slow to import, and most processes never need it

    if len(text) > MAX_DOT_CHARACTERS:
        raise UserError(
            f"a DOT file may hold {MAX_DOT_CHARACTERS:,} characters; save it as AT&T text or JSON"
        )
    try:
        graphs = _parser().parse(text).children
    except UnexpectedInput as error:
        raise UserError(
            f"line {error.line} is not DOT that can be read, at column {error.column}. Put a name "
            "or label in double quotes unless it is one word or one number"
        ) from None
    strict, keyword, _, body = graphs[0].children
    if len(graphs) != 1 or keyword.type != "DIGRAPH":
        raise UserError("it must hold one directed graph, which begins with digraph")
    builder = _Builder(is_strict=strict is not None)
    builder.read(body, [_Scope()])
    return builder.graph


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _text(atom: Any) -> str:
    first = atom.children[0]
    if first.type in ("NAME", "NUMBER"):
        return str(first)
    if first.type == "HTML" and len(atom.children) == 1:
        return Html(first[1:-1])
    joined = "".join(part[1:-1] for part in atom.children)
    return re.sub(r"(?s)\\(.)", lambda pair: {'"': '"', "\n": ""}.get(pair[1], pair[0]), joined)


def _attributes(assignments: list[Any]) -> Attributes:
    pairs = ((_text(pair.children[0]).lower(), _text(pair.children[1])) for pair in assignments)
    # Only a label has a use for more than a few words.
    return {
        name: value if name.endswith("label") or name == "key" else value[:200].strip().lower()
        for name, value in pairs
        if name in _KEPT
    }


@dataclass
class _Scope:
    """A graph or subgraph. A named subgraph can be reopened, and then keeps these contents."""

    defaults: dict[str, Attributes] = field(default_factory=lambda: {"NODE": {}, "EDGE": {}})
    members: dict[str, None] = field(default_factory=dict)
    subgraphs: dict[str, "_Scope"] = field(default_factory=dict)


def _defaults(scopes: list[_Scope], kind: str) -> Attributes:
    return {name: value for scope in scopes for name, value in scope.defaults[kind].items()}


@dataclass
class _Builder:
    is_strict: bool
    graph: Graph = field(default_factory=Graph)
    keyed_edges: dict[tuple[str, str, str], Edge] = field(default_factory=dict)
    edges_written: int = 0

    def read(self, body: Any, scopes: list[_Scope]) -> None:
        """Adds the statements of a body to the graph.

        `scopes` holds the graph and the subgraphs that enclose the body, the innermost last.
        """
        if len(scopes) > MAX_DOT_DEPTH:
            raise UserError(f"its braces are nested more than {MAX_DOT_DEPTH} deep")
        for statement in body.children:
            if statement.data == "chain":
                self._chain(statement, scopes)
                continue
            if statement.data == "assignment":
                kind, values = "GRAPH", _attributes([statement])
            else:
                kind = statement.children[0].type
                values = _attributes(statement.children[1].children)
            if kind != "GRAPH":
                scopes[-1].defaults[kind].update(values)
            elif len(scopes) == 1:
                self.graph.attributes.update(values)

    def _chain(self, statement: Any, scopes: list[_Scope]) -> None:
        *parts, listed = statement.children
        for arrow in parts[1::2]:
            if arrow != "->":
                raise UserError(f"line {arrow.line} has an undirected edge; write -> for --")
        attributes = _attributes(listed.children if listed else [])
        ends = [self._end(part, scopes) for part in parts[::2]]
        if len(ends) == 1 and parts[0].data == "nodes":
            for name in ends[0]:
                self.graph.nodes[name].update(attributes)
        defaults = _defaults(scopes, "EDGE")
        for tail, head in self._pairs(ends):
            self._add_edge(tail, head, defaults, attributes)

    def _pairs(self, ends: list[list[str] | dict[str, None]]) -> Iterator[tuple[str, str]]:
        for tails, heads in pairwise(ends):
            self.edges_written += len(tails) * len(heads)
            if self.edges_written > MAX_ARCS:
                raise UserError(f"it has more transitions than the limit of {MAX_ARCS:,}")
            if tails and heads:
                yield from product(tails, heads)

    def _end(self, end: Any, scopes: list[_Scope]) -> list[str] | dict[str, None]:
        """Returns the names of the nodes at one end of an edge, and creates those that are new."""
        if end.data == "subgraph":
            *_, name, body = end.children
            scope = scopes[-1].subgraphs.setdefault(_text(name), _Scope()) if name else _Scope()
            self.read(body, [*scopes, scope])
            return scope.members
        names = [str(_text(node.children[0])) for node in end.children]  # without their ports
        for name in names:
            if name not in self.graph.nodes:
                self.graph.nodes[name] = _defaults(scopes, "NODE")
            for scope in scopes[1:]:
                scope.members[name] = None
        return names

    def _add_edge(self, tail: str, head: str, defaults: Attributes, given: Attributes) -> None:
        """Adds an edge. In a strict graph, or under the same `key`, a repeat updates the first."""
        key = "" if self.is_strict else given.get("key")
        if key is not None and (earlier := self.keyed_edges.get((tail, head, key))):
            label = earlier.attributes.get("label")
            if label and given.get("label", label) != label:
                raise UserError(
                    f"the edge {tail:.40} -> {head:.40} has two labels, of which Graphviz keeps "
                    f"one. Remove {'`strict`' if self.is_strict else 'its key'}, or write a,b"
                )
            earlier.attributes.update(given)
            return
        self.graph.edges.append(Edge(tail, head, defaults | given))
        if key is not None:
            self.keyed_edges[tail, head, key] = self.graph.edges[-1]
