"""The tokens and states of token worlds."""

from dataclasses import fields, is_dataclass
from operator import is_
from typing import Any

TokenSequence = tuple[int, ...]
"""A sequence of tokens, each given as its index in the world's vocabulary."""
State = Any
"""A world's state, which can be any hashable value except None."""


def in_fixed_order(state: State) -> State:
    """Returns the state with each set inside it replaced by a sorted tuple.

    Equal sets can print their members in different orders, which differ between processes too.
    Names and random labels are made from the printed state, so they need one order.
    """
    if isinstance(state, frozenset):
        return tuple(sorted(map(in_fixed_order, state), key=repr))
    parts = state if isinstance(state, tuple) else ()
    if is_dataclass(state):
        parts = tuple(getattr(state, field.name) for field in fields(state))
    ordered = tuple(map(in_fixed_order, parts))
    return state if all(map(is_, parts, ordered)) else ordered
