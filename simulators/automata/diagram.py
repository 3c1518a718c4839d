"""Lays an automaton out as a graph, which the web layer draws."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from simulators.automata.dfa import DEAD, Dfa
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json

MOST_DRAWN = 40
_LONGEST_LABEL = 24
_TRIES = 12


def graph(
    dfa: Dfa, name: str, state_name: Callable[[int], str], paths: Collection[TokenSequence] = ()
) -> dict[str, Json]:
    """Returns a drawing of the automaton that marks the arcs and the end states of `paths`."""
    size = min(len(dfa.moves), MOST_DRAWN)
    arcs = defaultdict(list)
    for source, row in enumerate(dfa.moves[:size]):
        for symbol, target in zip(dfa.symbols, row, strict=True):
            if 0 <= target < size:
                arcs[source, target].append(symbol)
    taken, ends = set(), set()
    for path in paths:
        state = 0
        for token in (token for token in path if token < len(dfa.symbols)):
            taken.add((state, state := dfa.after(state, token)))
        ends.add(state)
    notes = [f"first {size} of {len(dfa.moves):,} states"] * (size < len(dfa.moves))
    notes += ["the marked path breaks off"] * (DEAD in ends)
    return {
        "name": name + (f" ({'; '.join(notes)})" if notes else ""),
        "nodes": [
            {"label": state_name(state), "x": x, "y": y, "start": state == 0}
            | {"double": dfa.accepting[state], "marked": state in ends}
            for state, (x, y) in enumerate(_layout(size, tuple(arcs)))
        ],
        "edges": [
            {"source": arc[0], "target": arc[1], "label": _label(symbols), "marked": arc in taken}
            for arc, symbols in arcs.items()
        ],
    }


def add_illegal_arc(drawn: dict[str, Json], symbol: str) -> bool:
    """Adds an arc from the marked state to a dead end. Returns False if no state is marked."""
    nodes = drawn["nodes"]
    source = next((index for index, node in enumerate(nodes) if node["marked"]), None)
    if source is None:
        return False
    places = np.array([complex(node["x"], node["y"]) for node in nodes])
    options = places[source] + 0.9 * np.exp(2j * np.pi * (np.arange(16) + 4) / 16)
    others = np.delete(places, source)
    free = options[abs(options[:, None] - others).min(axis=1, initial=1.2).argmax()]
    drawn["edges"].append({"source": source, "target": len(nodes), "label": symbol, "wrong": True})
    nodes.append({"label": "✕", "x": round(free.real, 3), "y": round(free.imag, 3), "wrong": True})
    return True


def _label(symbols: list[str]) -> str:
    text = ", ".join(symbols)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


@lru_cache(maxsize=64)
def _layout(size: int, arcs: tuple[tuple[int, int], ...]) -> list[list[float]]:
    """Returns an (x, y) position for each state.

    Neighbours lie about one unit apart, the long axis is horizontal, and the start is on the left.
    """
    import networkx  # slow to import

    if size == 1:
        return [[0.0, 0.0]]
    links = networkx.Graph([arc for arc in arcs if arc[0] != arc[1]])
    ends = np.array(list(links.edges))
    starts = [None, *np.random.default_rng(0).random((_TRIES * (size < 15), size, 2))]
    layouts = (
        networkx.kamada_kawai_layout(links, pos=start if start is None else dict(enumerate(start)))
        for start in starts
    )
    points = min(
        (np.array([layout[state] for state in range(size)]) for layout in layouts),
        key=lambda points: _crossings(points, ends),
    )
    points -= points.mean(axis=0)
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T
    points *= np.where(points[0] > 0, -1, 1)
    gaps = np.linalg.norm(points[:, None] - points, axis=-1)
    median_gap, nearest = np.median(gaps[*ends.T]), gaps[np.triu_indices(size, 1)].min()
    places: list[list[float]] = (
        (points / np.clip(nearest, median_gap / 2, median_gap)).round(3).tolist()
    )
    return places


def _crossings(points: NDArray[np.float64], ends: NDArray[np.int64]) -> int:
    """Counts edge crossings. Two edges cross if the ends of each lie on both sides of the other."""
    start, stop = (points @ [1, 1j])[ends.T]
    sides = [((end[:, None] - start) * (stop - start).conj()).imag for end in (start, stop)]
    straddles = sides[0] * sides[1] < -1e-9
    return int((straddles & straddles.T).sum())
