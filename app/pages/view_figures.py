"""Draws a study's declared plots."""

from collections import defaultdict

from app import formats
from app.pages.sweeps import is_wide, series_of
from evaluation.analysis.declared_views import FilledView, axis_title
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.results import Figure, Series


def plot(filled: FilledView) -> Figure | None:
    """Returns the figure of a view, or None if it is a table or has no value yet."""
    view = filled.view
    if view.show != "plot":
        return None
    has_numbers = all(type(column.value) in (int, float) for column in filled.columns)
    series: list[Series] = []
    across = MetricKey("", view.against or "")
    for row, cells in zip(filled.rows, filled.cells, strict=True):
        lines: dict[str, list[tuple[float, Result]]] = defaultdict(list)
        for position, (column, cell) in enumerate(zip(filled.columns, cells, strict=True)):
            for result, variant, against in cell.entries:
                x = column.value if has_numbers else position
                if view.against:
                    x = against.value if against else None
                if x is not None and result.value is not None:
                    lines[", ".join(filter(None, (row.title, variant)))].append((x, result))
        for name, points in lines.items():
            line = series_of(name, points)
            # Against a metric, bars on only one axis would suggest that the other is exact.
            if row.is_baseline or view.against:
                del line["low"], line["high"]
            if row.is_baseline:
                line["style"] = "cross" if len(set(line["x"])) == 1 else "reference"
            series.append(line)
    if not series:
        return None
    measure = formats.measure(filled.cells[0][0].metric)
    xs = [x for line in series for x in line["x"]]
    heights = [y for line in series for y in line["y"] if y is not None]
    figure: Figure = {
        "title": view.title,
        "caption": view.caption,
        "x_title": formats.measure(across).title if view.against else axis_title(view.columns),
        "y_title": measure.title,
        "x_log": bool(view.against or has_numbers) and is_wide(xs),
        "y_log": not measure.percent and is_wide(heights),
        "y_percent": measure.percent,
        "series": series,
    }
    if not (view.against or figure["x_log"]):
        figure["x_ticks"] = [
            (column.value if has_numbers else position, column.title)
            for position, column in enumerate(filled.columns)
        ]
    return figure
