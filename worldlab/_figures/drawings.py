"""Graphs, boards, arrows, clouds and levers, each in a panel of its own."""

import math
from collections.abc import Iterator
from typing import Any

from evaluation.results import Figure, Graph
from worldlab._figures.style import (
    BAD,
    COLOURS,
    INK,
    LINE,
    MUTED,
    Point,
    arrowhead,
    bearing,
    bezier,
    panels,
    plain,
    scatter,
    strokes,
    towards,
    translucent,
)

_NODE_RADIUS, _LOOP_REACH, _BEND = 0.16, 0.48, 0.24
_SIDE = 8
_CLOUD_FRAME, _DENSE_CLOUD = 510, 1500
_ARROW_SHARE = 2 / 3
"""The length of a vector of size one, as a share of the path's greatest radius."""
_BEAM_REACH, _MOST_TILT, _BAR_LENGTH = 7.6, math.radians(7), 8


def _circle(centre: Point, radius: float) -> list[Point]:
    return [towards(centre, step * math.tau / 32, radius) for step in range(33)]


def _filled(outlines: list[list[Point]], colour: str, edge: str = INK, width: float = 1) -> Any:
    return strokes(outlines, edge, width, fill="toself", fillcolor=colour)


def _texts(points: list[Point], texts: list[Any], colour: str = INK) -> Any:
    text = [plain(str(label)) for label in texts]
    return scatter(
        points,
        mode="text",
        text=text,
        textfont={"color": colour},
        hoverinfo="skip",
        cliponaxis=False,
    )


def _add(plot: Any, place: dict[str, int], traces: list[Any]) -> None:
    plot.add_traces(traces, rows=place["row"], cols=place["col"])


def graphs(figure: Figure) -> Any:
    plot, places = panels([graph["name"] for graph in figure["graphs"]])
    for graph, place in zip(figure["graphs"], places, strict=True):
        _add(plot, place, list(_graph_traces(graph)))
    return plot.update_yaxes(autorange="reversed")


def _graph_traces(graph: Graph) -> Iterator[Any]:
    nodes, edges = graph["nodes"], graph["edges"]
    centres: list[Point] = [(node["x"], node["y"]) for node in nodes]
    pairs = {(edge["source"], edge["target"]) for edge in edges}
    taken: list[list[float]] = [[] for _ in nodes]
    for source, target in (pair for pair in pairs if pair[0] != pair[1]):
        taken[source].append(bearing(centres[source], centres[target]))
        taken[target].append(bearing(centres[target], centres[source]))
    curves = []
    for edge in edges:
        start, end = centres[edge["source"]], centres[edge["target"]]
        if edge["source"] == edge["target"]:
            curves.append(_loop(start, _free_direction(taken[edge["source"]], -math.pi / 2)))
        else:
            is_bent = (edge["target"], edge["source"]) in pairs or _crosses(start, end, centres)
            curves.append(_link(start, end, _BEND * math.dist(start, end) * is_bent))
    for node, centre, directions in zip(nodes, centres, taken, strict=True):
        if node.get("start"):
            angle = _free_direction(directions, math.pi)
            tail, tip = (towards(centre, angle, _NODE_RADIUS + more) for more in (0.2, 0))
            yield strokes([[tail, tip], arrowhead(tail, tip, 0.08)], MUTED, 1.5)
    for is_marked, colour in ((False, MUTED), (True, BAD)):
        arcs = [
            (e, *c)
            for e, c in zip(edges, curves, strict=True)
            if bool(e.get("marked")) == is_marked
        ]
        heads = [arrowhead(curve[-3], curve[-1], 0.08) for _, curve, _ in arcs]
        yield strokes([*(curve for _, curve, _ in arcs), *heads], colour, 1.5)
        yield _texts([at for *_, at in arcs], [edge["label"] for edge, *_ in arcs], colour)
        rings = [
            _circle(centre, radius)
            for node, centre in zip(nodes, centres, strict=True)
            if bool(node.get("marked")) == is_marked
            for radius in (_NODE_RADIUS, 0.8 * _NODE_RADIUS)[: 1 + bool(node.get("double"))]
        ]
        yield strokes(rings, BAD if is_marked else COLOURS[0], 1.5)
    yield _texts(centres, [node["label"] for node in nodes])


def _free_direction(taken: list[float], wanted: float) -> float:
    """Returns the direction furthest from those that are taken, and adds it to them."""

    def apart(first: float, second: float) -> float:
        return abs(math.remainder(first - second, math.tau))

    def room(angle: float) -> float:
        nearest = min((apart(angle, other) for other in taken), default=math.pi)
        return min(math.pi / 2, nearest) - apart(angle, wanted) / 100

    taken.append(max((step * math.pi / 8 for step in range(16)), key=room))
    return taken[-1]


def _crosses(start: Point, end: Point, centres: list[Point]) -> bool:
    return any(
        math.dist(start, centre) + math.dist(centre, end) - math.dist(start, end) < _NODE_RADIUS / 3
        for centre in centres
        if centre not in (start, end)
    )


def _link(start: Point, end: Point, bend: float) -> tuple[list[Point], Point]:
    """Returns an edge's curve, and the place of its label."""
    normal, middle = bearing(start, end) - math.pi / 2, bezier(start, end, steps=2)[1]
    control = towards(middle, normal, bend)
    tail, tip = (towards(node, bearing(node, control), _NODE_RADIUS) for node in (start, end))
    return bezier(tail, control, tip), towards(middle, normal, 0.6 * bend + 0.09)


def _loop(centre: Point, angle: float) -> tuple[list[Point], Point]:
    tail, tip = (towards(centre, angle + turn, _NODE_RADIUS) for turn in (-0.4, 0.4))
    handles = (towards(centre, angle + turn, _LOOP_REACH) for turn in (-0.5, 0.5))
    return bezier(tail, *handles, tip), towards(centre, angle, _LOOP_REACH)


def _square(centre: Point, side: float) -> list[Point]:
    corners = ((-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1))
    return [(centre[0] + x * side / 2, centre[1] + y * side / 2) for x, y in corners]


def boards(figure: Figure) -> Any:
    plot, places = panels([board.get("name", "") for board in figure["boards"]], 3)
    centres: list[Point] = [(square % _SIDE, square // _SIDE) for square in range(_SIDE**2)]
    rim: list[Point] = [*((at, -1) for at in range(_SIDE)), *((-1, at) for at in range(_SIDE))]
    for board, place in zip(figure["boards"], places, strict=True):
        traces = [_filled([_square(centre, 1) for centre in centres], "#2f8f5b", "#1d6b40")]
        for sign, colour in (("b", INK), ("w", "white")):
            held = (c for c, cell in zip(centres, board["cells"], strict=True) if cell == sign)
            traces.append(_filled([_circle(centre, 0.4) for centre in held], colour))
        last = [] if (square := board.get("last")) is None else [square]
        for squares, colour in ((board.get("legal", []), "#ffd166"), (last, COLOURS[1])):
            traces.append(_filled([_circle(centres[s], 0.12) for s in squares], colour, colour))
        frames = [_square(centres[square], 0.9) for square in board.get("marked", [])]
        traces += [strokes(frames, "#ff3d81", 2.5), _texts(rim, [*"abcdefgh", *range(1, 9)], MUTED)]
        _add(plot, place, traces)
    return plot.update_yaxes(autorange="reversed")


def arrows(figure: Figure) -> Any:
    plot, places = panels([orbit["name"] for orbit in figure["arrows"]], 3)
    for number, (orbit, place) in enumerate(zip(figure["arrows"], places, strict=True)):
        length = _ARROW_SHARE * max(math.hypot(*point) for point in orbit["path"])
        sun = {"color": "#e9a800", "size": 14}
        traces = [scatter([(0, 0)], mode="markers", marker=sun, showlegend=False, hoverinfo="skip")]
        for name, vectors, colour in (
            ("true", orbit["true"], MUTED),
            ("predicted", orbit["predicted"], COLOURS[1]),
        ):
            shafts = [
                [(x, y), (x + length * dx, y + length * dy)]
                for (x, y), (dx, dy) in zip(orbit["path"], vectors, strict=True)
                if dx is not None and dy is not None
            ]
            heads = [arrowhead(tail, tip, length / 9) for tail, tip in shafts]
            legend = {"name": name, "legendgroup": name, "showlegend": not number}
            traces.append(strokes([*shafts, *heads], colour, 1.2, **legend))
        _add(plot, place, traces)
    return plot.update_layout(showlegend=True)


def clouds(figure: Figure) -> Any:
    plot, places = panels([cloud["name"] for cloud in figure["clouds"]])
    for cloud, place in zip(figure["clouds"], places, strict=True):
        corners: list[Point] = [(corner["x"], corner["y"]) for corner in cloud["corners"]]
        points, colours = [], []
        for group in cloud["groups"]:
            points += list(zip(group["x"], group["y"], strict=True))
            colours += ["rgb({:d},{:d},{:d})".format(*group["colour"])] * len(group["x"])
        marker = {"color": colours, "size": 2.5 if len(points) > _DENSE_CLOUD else 5}
        labels = [corner["label"] for corner in cloud["corners"]]
        traces = [
            strokes([corners + corners[:1]], LINE, 1),
            scatter(points, mode="markers", marker=marker, hoverinfo="skip"),
            _texts([(1.15 * x, 1.15 * y) for x, y in corners], labels),
        ]
        _add(plot, place, traces)
    frame = {"range": [-_CLOUD_FRAME, _CLOUD_FRAME], "constrain": "domain"}
    return plot.update_xaxes(**frame).update_yaxes(**frame)


def levers(figure: Figure) -> Any:
    plot, places = panels([""] * len(figure["levers"]))
    for lever, place in zip(figure["levers"], places, strict=True):
        _add(plot, place, [*_lever_traces(lever), *_probability_bars(lever)])
    return plot


def _lever_traces(lever: dict[str, Any]) -> Iterator[Any]:
    """Draws a lever tilted by the true probability. Objects with hidden positions are dotted."""
    tilt, objects, latent = (2 * lever["true"] - 1) * _MOST_TILT, lever["objects"], lever["latent"]

    def tilted(*points: Point) -> list[Point]:
        return [towards(towards((0, 0), tilt, x), tilt + math.pi / 2, y) for x, y in points]

    def signs(side: str | None) -> tuple[int, ...]:
        return {"L": (-1,), "R": (1,)}.get(side or "", (-1, 1))

    yield _filled([[(0, 0), (-0.5, -1), (0.5, -1), (0, 0)]], LINE, MUTED)
    half_step = (latent[1][0] - latent[0][0]) / 2
    for sign in signs(objects[-1].get("side")):
        for distance, share in (pair for pair in latent if pair[1] > 0.01):
            ends = ((sign * distance + reach, -0.25) for reach in (-half_step, half_step))
            yield strokes([tilted(*ends)], translucent(COLOURS[1], round(0.8 * share, 2)), 7)
    yield strokes([tilted((-_BEAM_REACH, 0), (_BEAM_REACH, 0))], INK, 4)
    marks = [mark for mark in range(-5, 6) if mark]
    yield _texts(tilted(*((mark, -0.8) for mark in marks)), list(map(abs, marks)), MUTED)
    likeliest, stacked = max(latent, key=lambda pair: pair[1])[0], list[tuple[float, ...]]()
    for weight in objects:
        mass, distance, side = map(weight.get, ("mass", "distance", "side"))
        for sign in signs(side):
            size = 0.6 + 0.2 * math.sqrt(mass or 3)
            x = sign * (distance or (likeliest if weight is objects[-1] else 3))
            below = (top for at, wide, top in stacked if abs(at - x) < (wide + size) / 2)
            bottom = max(below, default=0.1)
            stacked.append((x, size, bottom + size + 0.03))
            centre, is_told = (x, bottom + size / 2), bool(distance and side)
            colour = translucent(COLOURS[0], 0.45 if is_told else 0.1)
            edge = {"color": COLOURS[0], "width": 1, "dash": "solid" if is_told else "dot"}
            yield _filled([tilted(*_square(centre, size))], colour) | {"line": edge}
            yield _texts(tilted(centre), ["?" if mass is None else f"{mass:g}"])


def _probability_bars(lever: dict[str, Any]) -> Iterator[Any]:
    left = -_BAR_LENGTH / 2
    for y, name, colour in ((-2.4, "true", MUTED), (-3.3, "predicted", COLOURS[0])):
        if (probability := lever.get(name)) is not None:
            yield strokes([[(left, y), (-left, y)]], "#e4e5ec", 9)
            yield strokes([[(left, y), (left + _BAR_LENGTH * probability, y)]], colour, 9)
            yield _texts([(left - 2.2, y), (1.3 - left, y)], [f"{name} p(L)", f"{probability:.1%}"])
