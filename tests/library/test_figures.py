import pytest

import worldlab
from evaluation.results import Figure
from tests.fixtures.library import LENGTH, TOMITA
from worldlab._figures import to_plotly

TAG = "<b>x</b>"
NODES = [{"label": TAG, "x": 0, "y": 0, "start": True}, {"label": "1", "x": 1, "y": 0, "double": 1}]
EDGES = [{"source": s, "target": t, "label": TAG, "marked": s} for s in (0, 1) for t in (0, 1)]
SHEET = {"name": TAG, "summary": TAG, "used": [0], "drives": [{"path": [0, 1], "goal": 1}]}
SHEET["false"] = [{"start": 0, "end": 1, "direction": "N"}]
ATLAS = {"x": [0, 100], "y": [0, 0], "streets": [[0, 1], [1, 0]], "credit": TAG, "sheets": [SHEET]}
LEVER = {"objects": [{"mass": 2, "distance": 3, "side": "L"}, {"mass": None, "side": "R"}]}
LEVER |= {"latent": [[1, 0.2], [2, 1]], "true": 0.9, "predicted": None}
SHAPES = {
    "series": [{"name": TAG, "x": [TAG], "y": [0.5], "low": [0.25], "high": [None]}],
    "maps": [{"name": TAG, "x": [TAG], "y": [TAG], "z": [[0.5]]}],
    "rows": [[TAG, "b"], [TAG, "2"]],
    "graphs": [{"name": TAG, "nodes": NODES, "edges": EDGES}],
    "atlas": ATLAS,
    "boards": [{"name": TAG, "cells": "." * 9 + "b" + "." * 54, "last": 0, "marked": [3]}],
    "arrows": [{"name": TAG, "path": [[3, 0]], "true": [[-1, 0]], "predicted": [[0, 1]]}],
    "clouds": [
        {
            "name": TAG,
            "corners": [{"label": TAG, "x": 0, "y": 400}],
            "groups": [{"colour": [255, 0, 24], "x": [1, 2], "y": [3, 4]}],
        }
    ],
    "levers": [LEVER],
}


def points(trace):
    return [(x, y) for x, y in zip(trace.x, trace.y, strict=True) if x is not None]


def test_every_shape_of_figure_is_listed_here():
    options = {name for name in Figure.__annotations__ if name[:2] in ("x_", "y_")}
    assert SHAPES.keys() == Figure.__annotations__.keys() - options - {
        "title",
        "caption",
        "interval",
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_drawn_with_its_text_as_text(shape):
    plot = to_plotly({"title": TAG, "caption": TAG, "x_title": TAG, shape: SHAPES[shape]})
    drawn = str(plot.to_dict())
    assert plot.data and "&lt;b&gt;x" in drawn and TAG not in drawn


def test_the_drawings_put_things_where_the_data_says():
    def drawn(shape):
        return to_plotly({shape: SHAPES[shape]}).data

    [point] = drawn("series")
    assert (point.error_y.arrayminus, point.error_y.array) == ((0.25,), (0,))
    assert drawn("rows")[0].cells.values[1] == ["2"]
    assert points(drawn("boards")[1])[0] == (1.4, 1)  # the rim of the disc on b2
    assert [points(trace)[:2] for trace in drawn("arrows")[1:]] == [
        [(3, 0), (1, 0)],
        [(3, 0), (3, 2)],
    ]
    assert points(drawn("clouds")[1]) == [(1, 3), (2, 4)]
    start, onward, *_, end = points(drawn("atlas")[2])
    assert (start, end) == ((0, 0), (100, 0)) and onward[1] > 3 * onward[0]  # it leaves northwards
    left, right = points(next(trace for trace in drawn("levers") if trace.line.width == 4))
    assert left[1] < 0 < right[1]


def test_a_diagnostics_name_gives_its_first_figure():
    figures = worldlab.evaluate("oracle", TOMITA, LENGTH).figures
    assert list(figures) == ["length", "length/termination"]
    assert figures["length"] is figures["length/excess"]
    assert figures["length"].data[0].y == pytest.approx([0] * len(figures["length"].data[0].x))
    with pytest.raises(KeyError, match="There are: length, length/termination"):
        figures["lenght"]
