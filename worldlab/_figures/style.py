"""What all figures share: colours, titles and panels."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from plotly.subplots import make_subplots

from evaluation.results import Figure

# The dashboard's light theme, from static/style.css.
COLOURS = ("#6765bf", "#ae561d", "#15a49f", "#611f3d", "#0a4a85", "#a876fc", "#c4860d", "#8e2501")
INK, MUTED, LINE, BAD = "#1a1c27", "#61667a", "#c4c7d4", "#bd2b36"

Point = tuple[float, float]

_CAPTION_WIDTH, _LINE_HEIGHT = 105, 17
_PANEL_HEIGHT = 380


def plain(value: Any) -> Any:
    """Escapes text, because Plotly reads a subset of HTML in any label."""
    return escape(value, quote=False) if isinstance(value, str) else value


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def titled(plot: Any, figure: Figure) -> Any:
    caption = list(map(plain, textwrap.wrap(figure.get("caption", ""), _CAPTION_WIDTH)))
    top = 72 + _LINE_HEIGHT * len(caption)
    height = (plot.layout.height or _PANEL_HEIGHT) + top
    title = {"text": plain(figure.get("title", "")), "x": 0.02, "y": 1 - 24 / height}
    return plot.update_layout(
        template="plotly_white",
        title=title | {"yanchor": "bottom", "subtitle": {"text": "<br>".join(caption)}},
        height=height,
        margin={"t": top, "r": 24, "b": 24, "l": 24},
        hoverlabel={"namelength": -1},
    )


def panels(names: Sequence[str], most_columns: int = 2) -> tuple[Any, list[dict[str, int]]]:
    """Returns a figure of drawings without axes and to scale, and the place of each in it."""
    columns = min(len(names), most_columns)
    rows = math.ceil(len(names) / columns)
    titles = [plain(name) or " " for name in names]
    plot = make_subplots(
        rows, columns, subplot_titles=titles, horizontal_spacing=0.04, vertical_spacing=0.12 / rows
    )
    plot.update_annotations(font_size=12)
    plot.update_xaxes(visible=False).update_yaxes(visible=False)
    places = [{"row": at // columns + 1, "col": at % columns + 1} for at in range(len(names))]
    for number, place in enumerate(places, 1):
        plot.update_yaxes(scaleanchor=f"x{number if number > 1 else ''}", **place)
    return plot.update_layout(height=_PANEL_HEIGHT * rows, showlegend=False), places


def strokes(lines: Iterable[Iterable[Point]], colour: str, width: float, **more: Any) -> Any:
    """Returns one trace of many separate lines."""
    points = [point for line in lines for point in (*line, (None, None))]
    style = {"mode": "lines", "line": {"color": colour, "width": width}, "hoverinfo": "skip"}
    return scatter(points, **style | more)


def scatter(points: Sequence[Sequence[float | None]], **more: Any) -> dict[str, Any]:
    return {"type": "scatter", "x": [p[0] for p in points], "y": [p[1] for p in points]} | more


def towards(point: Point, angle: float, length: float) -> Point:
    return point[0] + length * math.cos(angle), point[1] + length * math.sin(angle)


def bearing(start: Point, end: Point) -> float:
    return math.atan2(end[1] - start[1], end[0] - start[0])


def arrowhead(behind: Point, tip: Point, size: float) -> list[Point]:
    left, right = (towards(tip, bearing(tip, behind) + turn, size) for turn in (-0.4, 0.4))
    return [left, tip, right]


def bezier(*controls: Point, steps: int = 16) -> list[Point]:
    def at(share: float, axis: int) -> float:
        degree = len(controls) - 1
        return sum(
            math.comb(degree, k) * share**k * (1 - share) ** (degree - k) * control[axis]
            for k, control in enumerate(controls)
        )

    return [(at(step / steps, 0), at(step / steps, 1)) for step in range(steps + 1)]
