"""Draws a study's views."""

from collections import defaultdict

from app import formats
from app.pages.sweeps import is_wide, series_of
from evaluation.analysis.declared_views import FilledView, axis_title
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.lineage import SMOKE_CAVEAT
from evaluation.results import Figure, Series

_MOST_SERIES = 16


def _title(filled: FilledView) -> str:
    """Marks smoke runs in the title, because a saved figure leaves the page's notice behind."""
    entries = (entry for row in filled.cells for cell in row for entry in cell.entries)
    has_smoke = any(entry.result.configuration.is_smoke for entry in entries)
    return filled.view.title + f" ({SMOKE_CAVEAT})" * has_smoke


def _coloured(series: list[Series], filled: FilledView) -> list[Series]:
    """Tells the rows apart by colour if all of them show one model.

    The first row keeps the model's colour, and the others get colours that no model has.
    """
    rows = [line for line in series if line["style"] not in ("reference", "baseline")]
    if len({line.get("group") for line in rows}) == 1 and "group" in rows[0]:
        last = max(member.model_colour or 0 for member in filled.table.configurations)
        for group, line in enumerate(rows[1:], last + 1):
            line["group"] = group
    return series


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
                    parts = (row.title, "" if row.is_baseline else variant)
                    lines[", ".join(filter(None, parts))].append((x, result))
        for name, points in lines.items():
            line = series_of(name, points)
            # Against a metric, bars on only one axis would suggest that the other is exact.
            if row.is_baseline or view.against:
                del line["low"], line["high"]
            if row.is_baseline:
                line["style"] = "baseline" if len(set(line["x"])) == 1 else "reference"
            series.append(line)
    if not series:
        return None
    measure = formats.measure(filled.cells[0][0].metric)
    xs = [x for line in series for x in line["x"]]
    heights = [y for line in series for y in line["y"] if y is not None]
    figure: Figure = {
        "title": _title(filled),
        "caption": view.caption,
        "x_title": formats.measure(across).title if view.against else axis_title(view.columns),
        "y_title": measure.title,
        "x_log": bool(view.against or has_numbers) and is_wide(xs),
        "y_log": not measure.percent and is_wide(heights),
        "y_percent": measure.percent,
        "series": _coloured(series, filled),
    }
    if not (view.against or figure["x_log"]):
        figure["x_ticks"] = [
            (column.value if has_numbers else position, column.title)
            for position, column in enumerate(filled.columns)
        ]
    return figure


def _has_stacked_marks(line: Series) -> bool:
    return len(set(zip(line["x"], line["y"], strict=True))) > len(set(line["x"]))


def dots(filled: FilledView) -> Figure | None:
    """Draws a table's results as points, as far as they can share an axis with the first."""
    cells = (cell for row in filled.cells for cell in row)
    shown = [e.result for cell in cells for e in cell.entries if e.result.value is not None]
    if not shown:
        return None
    measure = formats.measure(shown[0])
    titles = [column.title or measure.title for column in filled.columns]
    series: list[Series] = []
    metrics = set()
    for row, row_cells in zip(filled.rows, filled.cells, strict=True):
        lines: dict[str, list[tuple[float, Result]]] = defaultdict(list)
        for position, cell in enumerate(row_cells):
            for result, variant, _ in cell.entries:
                other = formats.measure(result)
                if result.value is not None and (
                    other == measure or (other.percent and measure.percent)
                ):
                    parts = (row.title, "" if row.is_baseline else variant)
                    lines[", ".join(filter(None, parts))].append((position, result))
                    metrics.add(other.title)
        for name, points in lines.items():
            line = series_of(name, points)
            line["x"], line["style"] = [titles[int(at)] for at, _ in points], "points"
            if row.is_baseline:
                del line["low"], line["high"]
                line["style"] = "baseline"
            series.append(line)
    if len(series) > _MOST_SERIES:
        return None
    caption = filled.view.caption or "Each bar is a 95% interval."
    if any(line["style"] == "baseline" and _has_stacked_marks(line) for line in series):
        caption += " A baseline has several crosses, as it is measured beside each result."
    return {
        "title": _title(filled),
        "caption": caption,
        "y_title": measure.title if len(metrics) == 1 else "",
        "y_log": not measure.percent
        and measure.better == "low"
        and is_wide(y for line in series for y in line["y"]),
        "y_percent": measure.percent,
        "series": _coloured(series, filled),
    }
