"""Chooses the colour, marker and dashes of each series, for the pages and for the library alike."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import count

from evaluation.results import Figure, Series

COLOURS = 8
"""The number of colours, which are `--series-0` and so on in static/style.css."""
_SHAPES = (
    "circle",
    "square",
    "diamond",
    "triangle-up",
    "triangle-down",
    "star",
    "hourglass",
    "bowtie",
)
_SYMBOLS = (*_SHAPES, *(f"{shape}-open" for shape in _SHAPES))
_CROSSES = ("x", "cross", "x-open", "cross-open")
_DASHES = (
    "solid", "9px,4px", "2px,3px", "10px,3px,2px,3px", "18px,5px", "10px,3px,2px,3px,2px,3px",
    "5px,8px", "18px,3px,6px,3px",
)  # fmt: skip
_REFERENCE_DASHES = ("dash", "dot", "dashdot", "longdash", "longdashdot", "solid")


def with_looks(figure: Figure) -> Figure:
    """Returns the figure with a `look` for each series, so that no two differ only in colour."""
    if not (series := figure.get("series")):
        return figure
    groups = _groups(series)
    # Paths and points are told apart by their markers, and plain lines by their dashes.
    styles = [(line.get("style") or "line").replace("points", "path") for line in series]
    usual = [
        group % len(_DASHES if style == "line" else _SYMBOLS)
        for style, group in zip(styles, groups, strict=True)
    ]
    reserved = set(zip(styles, usual, strict=True))
    marks: dict[str, list[int]] = defaultdict(list)
    dashes: dict[int, set[str]] = defaultdict(set)
    repeats = Counter[tuple[str, int]]()
    styled: list[Series] = []
    for line, style, group, mark in zip(series, styles, groups, usual, strict=True):
        # A group keeps its mark from plot to plot. Its further series get marks that are free.
        colour, earlier = group % COLOURS, marks[style]
        if mark in earlier:
            mark = _first_free({*earlier, *(n for other, n in reserved if other == style)})
        symbol, dash = _nth(_SYMBOLS, mark), _nth(_DASHES, repeats[style, colour])
        if style == "line":
            # Beyond eight lines the dashes repeat, but never within one colour.
            options = [_nth(_DASHES, mark + offset) for offset in range(len(_DASHES))]
            dash = next((d for d in options if d not in dashes[colour]), options[0])
            dashes[colour].add(dash)
        elif style == "reference":
            dash = _nth(_REFERENCE_DASHES, len(earlier))
        elif style in ("cross", "baseline"):
            symbol = _nth(_CROSSES, len(earlier))
        earlier.append(mark)
        repeats[style, colour] += 1
        styled.append(line | {"look": {"colour": colour, "symbol": symbol, "dash": dash}})
    return figure | {"series": styled}


def _nth(choices: Sequence[str], number: int) -> str:
    return choices[number % len(choices)]


def _groups(series: list[Series]) -> list[int]:
    """Returns each series' group. One that has none gets a number that no other has."""
    taken, groups = {line["group"] for line in series if "group" in line}, []
    for line in series:
        if line.get("style") in ("reference", "baseline"):  # all of them are grey
            groups.append(0)
        else:
            groups.append(line.get("group", _first_free(taken)))
            taken.add(groups[-1])
    return groups


def _first_free(taken: Collection[int]) -> int:
    return next(number for number in count() if number not in taken)
