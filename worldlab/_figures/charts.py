"""Series, heat maps and tables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from plotly import graph_objects as go
from plotly.subplots import make_subplots

from app.figures.looks import with_looks
from evaluation.results import Figure, Series
from worldlab._figures.style import COLOURS, LINE, MUTED, plain, translucent

_MODES = {"path": "lines+markers", "points": "markers", "cross": "markers", "baseline": "markers"}
_MAP_HEIGHT, _ROW_HEIGHT, _CHARACTERS_PER_LINE = 220, 30, 80


def series(figure: Figure) -> Any:
    plot, curves = go.Figure(), with_looks(figure).get("series", [])
    if figure.get("y_log"):
        curves = _above_zero(curves)
    for index, curve in enumerate(curves):
        plot.add_traces(list(_traces(curve, index)))
    plot.update_xaxes(
        title=plain(figure.get("x_title")), type="log" if figure.get("x_log") else "-"
    )
    plot.update_yaxes(
        title=plain(figure.get("y_title")), type="log" if figure.get("y_log") else "-"
    )
    if ticks := figure.get("x_ticks"):
        plot.update_xaxes(tickvals=[at for at, _ in ticks], ticktext=[plain(t) for _, t in ticks])
        plot.update_xaxes(ticklabeloverflow="allow")
    if figure.get("y_percent"):
        plot.update_yaxes(tickformat=".0%", range=[-0.03, 1.03])
    elif figure.get("y_log"):
        plot.update_yaxes(range=_log_range(curves))
    if any(isinstance(x, str) for curve in curves for x in curve["x"]):
        plot.update_layout(scattermode="group", scattergap=0.4)
    return plot.update_layout(legend_tracegroupgap=2, showlegend=True)


def _above_zero(curves: list[Series]) -> list[Series]:
    """On a log axis, an interval that reaches zero must run off the axis, not vanish."""
    floor = min((y for curve in curves for y in curve["y"] if y and y > 0), default=0) / 1000
    return [
        curve | {"low": [floor if end is not None and end <= 0 else end for end in curve["low"]]}
        if curve.get("low")
        else curve
        for curve in curves
    ]


def _traces(series: Series, index: int) -> Iterator[Any]:
    style, look = series.get("style"), series["look"]
    colour = MUTED if style in ("reference", "baseline") else COLOURS[look["colour"]]
    line = {"color": colour, "width": 1.2 if style == "reference" else 2, "dash": look["dash"]}
    x, y = list(map(plain, series["x"])), series["y"]
    trace = go.Scatter(
        x=x,
        y=y,
        name=plain(series.get("name")),
        legendgroup=str(index),
        offsetgroup=str(index),
        mode=_MODES.get(style or "", "lines"),
        cliponaxis=False,
        line=line,
        marker={"color": colour, "size": 12 if style == "cross" else 8, "symbol": look["symbol"]},
    )
    if series.get("low") and style == "line":
        yield go.Scatter(
            x=[*x, *reversed(x)],
            y=[*series["high"], *reversed(series["low"])],
            mode="none",
            fill="toself",
            fillcolor=translucent(colour, 0.11),
            legendgroup=str(index),
            showlegend=False,
            hoverinfo="skip",
        )
    elif series.get("low"):
        above, below = (_distances(ends, y) for ends in (series["high"], series["low"]))
        trace.error_y = {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3}
    yield trace


def _distances(ends: Sequence[float | None], values: Sequence[float | None]) -> list[float]:
    pairs = zip(ends, values, strict=True)
    return [0 if end is None or value is None else abs(end - value) for end, value in pairs]


def _log_range(curves: Sequence[Series]) -> list[float] | None:
    """Returns the range of a logarithmic y axis, as powers of ten.

    An interval that nears zero would fill the axis, so it is cut at a third of the lowest value.
    """
    values = [y for curve in curves for y in curve["y"] if y and y > 0]
    ends = [y for curve in curves for y in (*curve.get("low", ()), *curve.get("high", ())) if y]
    shown = [max(y, min(values) / 3) for y in (*values, *ends) if y > 0] if values else []
    return [math.log10(min(shown) / 1.2), math.log10(1.2 * max(shown))] if shown else None


def heat_maps(figure: Figure) -> Any:
    maps = figure["maps"]
    titles = [plain(heat_map["name"]) or " " for heat_map in maps]
    plot = make_subplots(len(maps), 1, subplot_titles=titles, vertical_spacing=0.25 / len(maps))
    for row, heat_map in enumerate(maps, 1):
        x, y = (list(map(plain, labels)) for labels in (heat_map["x"], heat_map["y"]))
        hover = "%{y}, %{x}: %{z}<extra></extra>"
        plot.add_heatmap(
            x=x,
            y=y,
            z=heat_map["z"],
            coloraxis="coloraxis",
            ygap=1,
            hovertemplate=hover,
            row=row,
            col=1,
        )
    plot.update_annotations(font_size=12)
    plot.update_xaxes(showgrid=False).update_xaxes(
        title=plain(figure.get("x_title")), row=len(maps)
    )
    plot.update_yaxes(
        title=plain(figure.get("y_title")), showgrid=False, autorange="reversed", dtick=1
    )
    scale = {"cmin": 0, "cmax": 1, "colorscale": "Viridis", "colorbar": {"thickness": 10}}
    return plot.update_layout(coloraxis=scale, height=60 + _MAP_HEIGHT * len(maps))


def table(figure: Figure) -> Any:
    header, *rows = figure["rows"]
    columns = [[plain(row[at]) for row in rows] for at in range(len(header))]
    widths = [max(6, *(len(row[at]) for row in figure["rows"])) for at in range(len(header))]
    look = {"align": "left", "line_color": LINE, "height": _ROW_HEIGHT}
    plot = go.Figure(
        go.Table(
            columnwidth=widths,
            header={"values": list(map(plain, header)), "fill_color": "#f2f3f7"} | look,
            cells={"values": columns, "fill_color": "white"} | look,
        )
    )
    lines_per_row = math.ceil(sum(widths) / _CHARACTERS_PER_LINE)
    return plot.update_layout(height=40 + _ROW_HEIGHT * lines_per_row * len(figure["rows"]))
