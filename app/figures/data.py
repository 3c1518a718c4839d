"""Writes the values that a figure draws as CSV, with one line for each point, cell or edge."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from app.tabular import csv_lines
from evaluation.results import QUARTILES, Figure

Rows = Iterator[Sequence[Any]]
"""A header, followed by the lines."""


def _interval(figure: Figure) -> str:
    is_older_quartiles = figure.get("caption", "").startswith("Median and quartiles")
    return figure.get("interval", QUARTILES if is_older_quartiles else "95% interval")


def _series(figure: Figure) -> Rows:
    yield "series", "x", "x_label", "y", "low", "high", "interval", "x_title", "y_title", "caption"
    ticks, interval = dict(figure.get("x_ticks", ())), _interval(figure)
    about = figure.get("x_title"), figure.get("y_title") or figure["title"], figure.get("caption")
    for line in figure.get("series", ()):
        lows, highs = (
            ends or [None] * len(line["x"]) for ends in (line.get("low"), line.get("high"))
        )
        for x, y, low, high in zip(line["x"], line["y"], lows, highs, strict=True):
            ends = low, high, None if low is None else interval
            yield line.get("name"), x, ticks.get(x), y, *ends, *about


def _maps(figure: Figure) -> Rows:
    yield "panel", "x", "y", "value", "x_title", "y_title"
    for panel in figure["maps"]:
        for y, row in zip(panel["y"], panel["z"], strict=True):
            for x, value in zip(panel["x"], row, strict=True):
                yield panel["name"], x, y, value, figure.get("x_title"), figure.get("y_title")


def _graphs(figure: Figure) -> Rows:
    flags = ("marked", "start", "double")
    yield "panel", "part", "node", "target", "label", *flags
    for graph in figure["graphs"]:
        for number, node in enumerate(graph["nodes"]):
            values = (bool(node.get(flag)) for flag in flags)
            yield graph["name"], "node", number, None, node["label"], *values
        for edge in graph["edges"]:
            link = edge["source"], edge["target"], edge["label"], bool(edge.get("marked"))
            yield graph["name"], "edge", *link, None, None


def _boards(figure: Figure) -> Rows:
    yield "panel", "square", "disc", "legal", "marked", "last"
    for board in figure["boards"]:
        for at, cell in enumerate(board["cells"]):
            square, disc = (
                f"{'abcdefgh'[at % 8]}{at // 8 + 1}",
                {"b": "black", "w": "white"}.get(cell),
            )
            flags = at in board.get("legal", ()), at in board.get("marked", ())
            yield board.get("name"), square, disc, *flags, at == board.get("last")


def _arrows(figure: Figure) -> Rows:
    yield "panel", "x", "y", "true_x", "true_y", "predicted_x", "predicted_y"
    for orbit in figure["arrows"]:
        for at, true, predicted in zip(
            orbit["path"], orbit["true"], orbit["predicted"], strict=True
        ):
            yield orbit["name"], *at, *true, *predicted


def _clouds(figure: Figure) -> Rows:
    yield "panel", "corner", "x", "y", "red", "green", "blue"
    for cloud in figure["clouds"]:
        for corner in cloud["corners"]:
            yield cloud["name"], corner["label"], corner["x"], corner["y"], None, None, None
        for group in cloud["groups"]:
            for x, y in zip(group["x"], group["y"], strict=True):
                yield cloud["name"], None, x, y, *group["colour"]


def _levers(figure: Figure) -> Rows:
    yield "panel", "part", "mass", "distance", "side", "value"
    for number, lever in enumerate(figure["levers"], 1):
        for weight in lever["objects"]:
            yield number, "object", *map(weight.get, ("mass", "distance", "side")), None
        for distance, likelihood in lever["latent"]:
            yield number, "relative likelihood", None, distance, None, likelihood
        for name in ("true", "predicted"):
            yield number, f"{name} probability", None, None, "L", lever.get(name)


def _atlas(figure: Figure) -> Rows:
    yield "panel", "part", "start", "end", "start_x", "start_y", "end_x", "end_y", "credit"
    city = figure["atlas"]
    x, y = city["x"], city["y"]
    for sheet in city["sheets"]:
        used = set(sheet.get("used", range(len(city["streets"]))))
        parts = [
            ("true street" if at in used else "true street, unused", start, end)
            for at, (start, end) in enumerate(city["streets"])
        ]
        parts += [("false street", s["start"], s["end"]) for s in sheet.get("false", ())]
        for number, drive in enumerate(sheet.get("drives", ()), 1):
            steps = zip(drive["path"], drive["path"][1:], strict=False)
            parts += [(f"drive {number}", start, end) for start, end in steps]
        for part, start, end in parts:
            names = city["names"][start], city["names"][end]
            yield sheet["name"], part, *names, x[start], y[start], x[end], y[end], city["credit"]


_WRITERS: dict[str, Callable[[Figure], Rows]] = {
    "atlas": _atlas,
    "graphs": _graphs,
    "boards": _boards,
    "arrows": _arrows,
    "clouds": _clouds,
    "levers": _levers,
    "rows": lambda figure: iter(figure["rows"]),
    "maps": _maps,
}


def as_csv(figure: Figure) -> str:
    write = next((write for shape, write in _WRITERS.items() if figure.get(shape)), _series)
    return csv_lines(write(figure))
