"""Draws street maps, one in each panel. True streets are muted, and false ones stand out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from evaluation.results import Figure
from worldlab._figures.style import (
    COLOURS,
    MUTED,
    Point,
    bearing,
    bezier,
    panels,
    plain,
    scatter,
    strokes,
    towards,
    translucent,
)

_DIRECTIONS = ("E", "NE", "N", "NW", "W", "SW", "S", "SE")
_STREET, _FALSE_STREET = "#aeb4c4", "#e0115f"


def atlas(figure: Figure) -> Any:
    city = figure["atlas"]
    points: list[Point] = list(zip(city["x"], city["y"], strict=True))
    streets = [(points[start], points[end]) for start, end in city["streets"]]
    block = sorted(math.dist(*street) for street in streets)[len(streets) // 2] if streets else 100
    plot, places = panels([sheet["name"] for sheet in city["sheets"]])
    for sheet, place in zip(city["sheets"], places, strict=True):
        used = set(sheet.get("used", range(len(streets))))
        unused = (street for at, street in enumerate(streets) if at not in used)
        false = (_false_street(street, points, block) for street in sheet.get("false", ()))
        traces = [
            strokes(unused, translucent(_STREET, 0.35), 1, name="true streets, unused"),
            strokes((streets[at] for at in sorted(used)), _STREET, 1.5, name="true streets"),
            strokes(false, _FALSE_STREET, 1.2, name="false streets"),
        ]
        for number, drive in enumerate(sheet.get("drives", ())):
            colour, path = COLOURS[number % len(COLOURS)], [points[at] for at in drive["path"]]
            goal = [] if drive["goal"] is None else [points[drive["goal"]]]
            traces.append(strokes([path], colour, 2.5 if number else 4.5))
            for ends, symbol in ((path[:1], "circle"), (goal, "circle-open")):
                marker = {"color": colour, "size": 12, "symbol": symbol, "line": {"width": 2}}
                traces.append(scatter(ends, mode="markers", marker=marker, hoverinfo="skip"))
        plot.add_traces(traces, rows=place["row"], cols=place["col"])
        if summary := sheet.get("summary"):
            plot.add_annotation(
                text=plain(summary), x=0.5, y=0, xref="x domain", yref="y domain", yanchor="top",
                showarrow=False, font={"size": 11}, **place,
            )  # fmt: skip
    plot.add_annotation(
        text=plain(city["credit"]), x=1, y=0, xref="paper", yref="paper", xanchor="right",
        yanchor="bottom", showarrow=False, font={"size": 10, "color": MUTED},
    )  # fmt: skip
    return plot.update_layout(height=520)


def _false_street(street: Mapping[str, Any], points: Sequence[Point], block: float) -> list[Point]:
    """Returns a curve that leaves in the direction that was written, wherever it must end."""
    start, end, direction = points[street["start"]], points[street["end"]], street["direction"]
    actual, is_loop = bearing(start, end), street["start"] == street["end"]
    angle = _DIRECTIONS.index(direction) * math.pi / 4 if direction in _DIRECTIONS else actual
    reach = max(0.45 * math.dist(start, end), 0.5 * block)
    lead = towards(start, angle, reach)
    # The second handle lies to one side, so that a street which doubles back shows as a loop.
    side = math.copysign(math.pi / 2, math.sin(angle - actual))
    doubling = 1 if is_loop else (1 - math.cos(angle - actual)) / 2
    near_end = (lead[0] + 2 * end[0]) / 3, (lead[1] + 2 * end[1]) / 3
    tail = towards(near_end, (angle if is_loop else actual) + side, 0.7 * reach * doubling)
    return bezier(start, lead, tail, end, steps=10)
