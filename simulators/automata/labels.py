"""Parses the labels of automaton arcs into symbols, in the ways that people write them."""

import re
import unicodedata

from simulators.automata.dfa import EMPTY_MOVE, MAX_SYMBOL_LENGTH
from simulators.kinds import UserError

# Besides epsilon and lambda: the Latin open e and the Cyrillic letters that look like an epsilon.
_EMPTY = {*"ελɛєԑ", "eps", "epsilon", "varepsilon", "lambda", "@0@", "@_epsilon_symbol_@"}
_SPELLED_OUT = re.compile(r"<(\w+)>|&(\w+);|\$?\\(\w+)\$?")

# Patterns of labels that are not symbols. The first one that matches gives the error message.
_NOT_SYMBOLS = {
    r"(?i)\b(push|pop)\s*\(|[/;:]\s*(push|pop)\b": (
        "works on a stack: this is a pushdown automaton, not a finite automaton"
    ),
    r"^[!¬~]|[&∧\u2228=≤≥≠]|\S\s*[<>]\s*\S(?<!->\S)(?<!-> \S)|^not |\s(and|or)\s|\|": (
        "is a formula, not a symbol. For either of two symbols, write a,b"
    ),
    r"[\s:(]\d*\.\d+\)?$": "has a weight or a probability, which a finite automaton lacks",
    r"\S\s*(/|->|→|;)|\w\s*:\s*\w": (
        "reads one thing and writes another: this is a transducer, a pushdown automaton or a "
        "Turing machine, not a finite automaton"
    ),
    r"^\w ?(-|–|\.\.+) ?\w$|^\[.*[-^].*\]$|Σ|∑|^…$|^(?i:other(s|wise)?|any)$|^\S( \S)+$"
    r"|[\w)][*⁺]|^\w\+\w$| \+ ": (
        "stands for several symbols or strings. List its symbols, as in a,b"
    ),
    r"^[^(\[{]*[)\]}]$|^[(\[{][^)\]}]*$|\([^)]*$": (
        "has a comma or a line break inside brackets, so it is unclear where a symbol ends"
    ),
}


def as_symbol(label: str) -> str:
    """Returns the label as one symbol, or `EMPTY_MOVE` for any spelling of ε or λ."""
    label = label.strip()
    if len(label) > MAX_SYMBOL_LENGTH:
        return label
    name = unicodedata.normalize("NFKC", label).lower()  # which makes one letter of ε and ϵ
    if spelled := _SPELLED_OUT.fullmatch(name):
        name = spelled[spelled.lastindex or 0]
    return EMPTY_MOVE if name in _EMPTY else label


def alternatives(label: str) -> list[str]:
    """Splits a label such as `0,1` or `{0,1}` into its symbols. A comma alone is a symbol."""
    if label.startswith("{") and label.endswith("}") and "," in label[2:-2]:
        label = label[1:-1]
    parts = [part for part in re.split(r"[,\n]", label) if part.strip()]
    return list(map(as_symbol, parts or [label]))


def drawn_symbols(label: str) -> list[str]:
    """Returns the symbols of a label in a drawing, where any text at all can stand on an edge."""
    symbols = alternatives(label)
    for symbol in dict.fromkeys(symbols):
        # One character, an operator such as <= or a closing tag is a symbol like any other.
        is_compound = len(symbol) > 1 and any(map(str.isalnum, symbol))
        is_tag = re.fullmatch(r"</\w+>", symbol)
        if (is_compound and not is_tag) or symbol in ("Σ", "∑", "…"):
            for pattern, reason in _NOT_SYMBOLS.items():
                if re.search(pattern, symbol[: 2 * MAX_SYMBOL_LENGTH]):
                    raise UserError(
                        f"has the label {label!r:.60}, which {reason}. If {symbol!r:.45} is one "
                        "symbol, save the automaton as JSON, whose symbols are taken as written"
                    )
    if "..." in symbols[1:-1]:
        raise UserError(f"has the label {label!r:.60}, which leaves symbols out; list them all")
    return symbols
