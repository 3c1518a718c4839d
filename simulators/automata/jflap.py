"""Reads the XML of JFLAP 6, 7 and 8."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from simulators.automata.dfa import MAX_SYMBOL_LENGTH, Arc, DeclaredAutomaton
from simulators.automata.labels import alternatives
from simulators.kinds import UserError
from simulators.xml_limits import refuse_costly_xml

_OTHER_MACHINES = {"pda": "a pushdown automaton", "turing": "a Turing machine"}


def read_jflap(text: str) -> DeclaredAutomaton:
    refuse_costly_xml(text)
    try:
        root = ElementTree.fromstring(text.lstrip(), forbid_dtd=True)
    except ParseError as error:
        line = error.position[0] + text[: len(text) - len(text.lstrip())].count("\n")
        raise UserError(f"line {line} is not well-formed XML") from None
    except DefusedXmlException:
        raise UserError("its XML has a document type, which JFLAP never writes") from None
    if (machine := root.find(".//structure[@type='fsa']")) is not None or root.get("type") == "fsa":
        return _version_8(root if machine is None else machine)
    if root.tag != "structure":
        raise UserError("it is XML, but no JFLAP file")
    inner = root.find(".//structure[@mode]")
    kind = _text(root, "type").lower() or ("" if inner is None else inner.get("type", ""))
    if kind != "fa":
        what = _OTHER_MACHINES.get(kind, f"of the type {kind!r:.40}")
        raise UserError(f"it is {what}, not a finite automaton")
    return _version_7(root)


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _version_7(root: Element) -> DeclaredAutomaton:
    states = {state.get("id", "").strip(): state for state in root.iter("state")}
    moves = [(_text(t, "from"), _text(t, "read"), _text(t, "to")) for t in root.iter("transition")]
    starts, accepting = (
        [name for name, state in states.items() if state.find(mark) is not None]
        for mark in ("initial", "final")
    )
    return DeclaredAutomaton.of(starts, accepting, _arcs(moves, set(states), set()))


def _version_8(machine: Element) -> DeclaredAutomaton:
    def listed(part: str, path: str) -> set[str]:
        elements = machine.iterfind(f"structure[@type='{part}']/{path}")
        return {(element.text or "").strip() for element in elements}

    symbols = listed("input_alph", "symbol") - {","}
    moves = [
        (_text(move, "from/id"), _text(move, "input"), _text(move, "to/id"))
        for move in machine.iter("fsa_trans")
    ]
    arcs = _arcs(moves, listed("state_set", "state/id"), symbols)
    starts, accepting = listed("start_state", "state/id"), listed("final_states", "state/id")
    return DeclaredAutomaton.of(
        starts, accepting, arcs, (s for label in symbols for s in alternatives(label))
    )


def _arcs(moves: list[Arc], states: set[str], symbols: set[str]) -> Iterator[Arc]:
    """Yields the arcs. As in JFLAP, `ab` reads a and then b, and `[0-9]` reads any digit."""
    for number, (source, label, target) in enumerate(moves, 1):
        if stray := {source, target} - states:
            raise UserError(f"transition {number} names {min(stray)!r:.40}, which is no state")
        if len(label) > 10 * MAX_SYMBOL_LENGTH:
            raise UserError(f"transition {number} reads over {10 * MAX_SYMBOL_LENGTH} characters")
        options = alternatives(label)
        if span := re.fullmatch(r"\[([!-~])-([!-~])\]", label):
            options = list(map(chr, range(ord(span[1]), ord(span[2]) + 1)))
        for option in options:
            reads = [option] if option in symbols or not option else [*"".join(option.split())]
            stops = [source, *(f"{number} {option} {at}" for at in range(1, len(reads))), target]
            yield from zip(stops, reads, stops[1:], strict=False)
