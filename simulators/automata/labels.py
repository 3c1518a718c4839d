"""The labels of arcs, as people write them."""

import re

from simulators.automata.dfa import EMPTY_MOVE

_EMPTY = {"ε", "ϵ", "λ", "<eps>", "<epsilon>", "epsilon", "&epsilon;", "@0@", "@_epsilon_symbol_@"}


def as_symbol(label: str) -> str:
    return EMPTY_MOVE if label.strip().lower() in _EMPTY else label.strip()


def alternatives(label: str) -> list[str]:
    """`0,1` and `{0,1}` mean either symbol. A comma alone is a symbol."""
    label = re.sub(r"^\{(.+,.+)\}$", r"\1", label)
    parts = [part for part in re.split(r"[,\n]", label) if part.strip()]
    return list(map(as_symbol, parts or [label]))
