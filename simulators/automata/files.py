"""Reads an automaton from DOT, JFLAP, JSON or AT&T text, detecting the format from the content."""

import json
import re
from collections import Counter
from functools import lru_cache
from typing import Any

from simulators import tables
from simulators.automata.dfa import Arc, DeclaredAutomaton, Dfa
from simulators.automata.dot import read_dot
from simulators.automata.jflap import read_jflap
from simulators.automata.labels import as_symbol
from simulators.kinds import UserError
from simulators.spelling import decode_text

MAX_FILE_BYTES = 2 * 2**20

_DOT = re.compile(r"\b(di)?graph\b[^{}\n]{0,200}+\s{0,200}+\{", re.IGNORECASE)
_WEIGHT = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?", re.IGNORECASE)


@lru_cache(maxsize=16)
def read_language(data: bytes) -> Dfa:
    """Returns the minimal DFA of the automaton in a file. Raises UserError."""
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    declared = _parse_automaton(re.sub(r"\r\n?", "\n", decode_text(data)))
    if not declared.starts:
        raise UserError("it marks no start state")
    if not declared.accepting:
        raise UserError("it marks no accepting state")
    return declared.minimal()


def _parse_automaton(text: str) -> DeclaredAutomaton:
    opening = text.lstrip()[:1]
    if not opening:
        raise UserError("it is empty")
    if opening == "<":
        return read_jflap(text)
    if opening in "{[":
        return _read_json(text)
    if _DOT.search(text):
        return read_dot(text)
    if '"transitions"' in text:
        raise UserError(
            "something stands before its JSON. Remove all that comes before the first {"
        )
    return _read_att(text)


def _read_att(text: str) -> DeclaredAutomaton:
    """Reads AT&T text, whose first line names the start state. Outputs and weights are ignored."""
    starts: list[int] = []
    accepting, arcs = [], []
    for number, line in enumerate(tables.split_lines(text), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        is_arc = len(fields) > 2
        states = fields[: 1 + is_arc]
        weights = fields[4:] if is_arc else fields[1:]
        if not (
            all(state.isdecimal() and len(state) < 20 for state in states)
            and len(weights) < 2
            and all(map(_WEIGHT.fullmatch, weights))
        ):
            raise UserError(
                f"line {number} is neither an AT&T arc (source, target, symbol) nor an accepting "
                "state, and the file is not DOT, JFLAP or JSON"
            )
        if (not is_arc and line.strip("\n ").count("\t") > 1 and "\t " in line) or (
            fields[3:] and fields[2].endswith(",") and fields[2] != ","
        ):
            raise UserError(f"line {number} must have one symbol, which cannot be a space")
        starts = starts or [int(fields[0])]
        if weights and weights[0].lower().startswith("inf"):  # which is how OpenFst says "never"
            continue
        if is_arc:
            arcs.append((int(fields[0]), as_symbol(fields[2]), int(fields[1])))
        else:
            accepting.append(int(fields[0]))
    return DeclaredAutomaton.of(starts, accepting, arcs)


def _read_json(text: str) -> DeclaredAutomaton:
    try:
        values = json.loads(text, object_pairs_hook=_refuse_duplicate_keys)
    except json.JSONDecodeError as error:
        raise UserError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UserError("its JSON is nested too deeply, or holds a huge number") from None
    if not isinstance(values, dict):
        raise UserError("its JSON must be an object with transitions, initial_state and so on")
    fields = {key.strip().lower(): value for key, value in values.items()}

    def field(*spellings: str) -> list[str]:
        """Returns the names listed under the first of these keys that the file has."""
        key = next((key for key in spellings if key in fields), None)
        return _names(fields[key], key) if key else []

    states, symbols = field("states"), list(map(as_symbol, field("input_symbols", "alphabet")))
    declared = DeclaredAutomaton.of(
        field("initial_state", "initial_states"),
        field("final_states", "accepting_states"),
        _json_arcs(fields.get("transitions")),
        symbols,
    )
    if not (declared.starts and declared.accepting):
        raise UserError("its JSON must name an initial_state, and final_states or accepting_states")
    used = declared.starts | declared.accepting | {s for arc in declared.arcs for s in arc[::2]}
    for what, listed, in_use in (("state", states, used), ("symbol", symbols, declared.symbols)):
        if listed and (stray := in_use - set(listed)):
            raise UserError(f"the {what} {min(stray)!r:.60} is used but is not among its {what}s")
    return declared


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise UserError(f"the key {key!r:.60} is given twice; write several targets as a list")
    return dict(pairs)


def _names(value: Any, key: str) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    if not all(type(entry) in (str, int) for entry in entries):
        raise UserError(f"{key} must hold names or whole numbers, not {json.dumps(value):.60}")
    return [str(entry).strip() for entry in entries]


def _stripped(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """Strips each key once, because a long one would otherwise be copied for every target."""
    return [(key.strip(), value) for key, value in mapping.items()]


def _json_arcs(transitions: Any) -> list[Arc]:
    """Reads arcs from automata-lib's state → symbol → targets, or PySimpleAutomata's triples."""
    if isinstance(transitions, dict) and all(isinstance(r, dict) for r in transitions.values()):
        transitions = [
            [source, symbol, target]
            for source, row in _stripped(transitions)
            for symbol, targets in _stripped(row)
            for target in _names(targets, "transitions")
        ]
    if not isinstance(transitions, list) or any(
        not isinstance(arc, list) or len(arc) != 3 for arc in transitions
    ):
        raise UserError(
            "transitions must be state → symbol → state, or a list of [state, symbol, state]"
        )
    triples = (_names(arc, "transitions") for arc in transitions)
    return [(source, as_symbol(symbol), target) for source, symbol, target in triples]
