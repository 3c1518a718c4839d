"""Reads DOT automata as AALpy, LearnLib, PySimpleAutomata and Graphviz's gallery write them."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from simulators.automata.dfa import DeclaredAutomaton
from simulators.automata.dot_syntax import Attributes, Graph, Html, parse_dot
from simulators.automata.labels import drawn_symbols
from simulators.kinds import UserError

_MARKER_SHAPES = {"none", "point", "plaintext", "plain"}
_ACCEPTING_SHAPES = {"doublecircle", "doubleoctagon", "tripleoctagon"}
# Matches the titles that the Spot library gives to automata over infinite words.
_INFINITE_WORDS = re.compile(r"\b(Inf|Fin)\(|Büchi\]")


class _Arrow(NamedTuple):
    source: str
    label: str
    target: str
    is_directed: bool


def read_dot(text: str) -> DeclaredAutomaton:
    graph = parse_dot(text)
    if _INFINITE_WORDS.search(_displayed_text(graph.attributes.get("label", ""))):
        raise UserError("it is an automaton over infinite words, not a finite automaton")
    arrows = list(_arrows(graph))
    accepting = {name for name, attributes in graph.nodes.items() if _accepts(attributes)}
    markers, starts = _starts(graph, arrows, accepting)
    moves = [arrow for arrow in arrows if arrow.source not in markers]
    symbols: dict[str, list[str]] = {}
    for source, label, target, is_directed in moves:
        try:
            if not label:
                raise UserError("has no label; write ε for an empty move")
            if not is_directed:
                raise UserError("has dir=none, so it does not say which way it leads")
            if label not in symbols:
                symbols[label] = drawn_symbols(label)
        except UserError as error:
            raise UserError(f"the edge {source:.40} -> {target:.40} {error}") from None
    if not accepting:
        raise UserError("it marks no accepting state; give those shape=doublecircle")
    arcs = ((move.source, symbol, move.target) for move in moves for symbol in symbols[move.label])
    return DeclaredAutomaton.of(starts, accepting, arcs)


def _starts(graph: Graph, arrows: list[_Arrow], accepting: set[str]) -> tuple[set[str], set[str]]:
    """Returns the nodes that are only part of the drawing, and the start states."""
    entered = {arrow.target for arrow in arrows}
    # A state may be drawn without a shape too, but then its edges have symbols.
    reading = {arrow.source for arrow in arrows if arrow.label[:6].lower() not in ("", "start")}
    hidden = {name for name, attributes in graph.nodes.items() if _is_hidden(attributes)}
    named = {name for name in graph.nodes if name.startswith("__start")}
    markers = named | (hidden - entered - reading)
    if starts := {arrow.target for arrow in arrows if arrow.source in (named or markers)}:
        return markers, starts
    exits = Counter(arrow.source for arrow in arrows)
    unlabelled = [arrow for arrow in arrows if not arrow.label and arrow.source not in markers]
    if len(unlabelled) == 1:
        source, target = unlabelled[0].source, unlabelled[0].target
        is_root = graph.nodes[source].get("root") == "true"
        if exits[source] == 1 and source not in entered | accepting and not is_root:
            return markers | {source}, {target}
    if roots := {name for name, node in graph.nodes.items() if node.get("root") == "true"}:
        return markers, roots
    raise UserError("it marks no start state; add an edge to it from a node named __start0")


def _is_hidden(node: Attributes) -> bool:
    is_speck = node.get("label") == "" and node.get("width") in ("0", "0.0")
    return is_speck or node.get("shape") in _MARKER_SHAPES or "invis" in node.get("style", "")


def _accepts(node: Attributes) -> bool:
    """Returns whether the node is drawn with more than one outline, which marks it as accepting."""
    outlines = node.get("peripheries", "")
    return node.get("shape") in _ACCEPTING_SHAPES or (outlines.isdecimal() and int(outlines) > 1)


def _displayed_text(label: str) -> str:
    """Returns the text that Graphviz draws for a label."""
    if isinstance(label, Html):
        label = re.sub(r"<[^<>]*>", "", re.sub(r"(?i)<br[^<>]*>", "\n", label))
    else:
        escapes = {"n": "\n", "l": "\n", "r": "\n", "\\": "\\"}
        label = re.sub(r"\\(?!lambda)(.)", lambda pair: escapes.get(pair[1], pair[0]), label)
    try:
        return html.unescape(label).strip()
    except ValueError:  # a character's number with thousands of digits
        return label.strip()


def _arrows(graph: Graph) -> Iterator[_Arrow]:
    shown = lru_cache(None, typed=True)(
        _displayed_text
    )  # one long label can be the default of every edge
    for edge in graph.edges:
        if "invis" in edge.attributes.get("style", ""):  # it serves only the layout
            continue
        label = shown(edge.attributes.get("label", "")) or shown(edge.attributes.get("xlabel", ""))
        direction = edge.attributes.get("dir")
        if direction != "back":
            yield _Arrow(edge.tail, label, edge.head, direction != "none")
        if direction in ("back", "both"):
            yield _Arrow(edge.head, label, edge.tail, True)
