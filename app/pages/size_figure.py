"""A results table's metric, drawn against the size of the model."""

from collections import defaultdict

from app import formats
from app.pages.table import Table, architecture
from evaluation import statistics
from evaluation.results import Figure, Metric, Series


def size_figure(table: Table) -> Figure | None:
    """A line for each method and, where models come in named sizes, for each architecture."""
    key = table.metric, table.splits[0], ""
    lines: dict[str, list[tuple[float, Metric]]] = defaultdict(list)
    for column in table.columns:
        for label, row in table.rows.items():
            cell, (family, size) = table.cells.get((label, column)), architecture(label)
            if row.model_size and cell and key in cell.metrics:
                parts = [family] * bool(size) + [column] * (not size or len(table.columns) > 1)
                lines[", ".join(parts)].append((row.model_size, cell.metrics[key]))
    if not any(metric.value is not None for line in lines.values() for _, metric in line):
        return None
    series: list[Series] = [
        statistics.series(name, [size for size, _ in points], [metric for _, metric in points])
        for name, points in lines.items()
    ]
    sizes = sorted({size for each in series for size in each["x"]})
    ends = [sizes[0] / 1.5, sizes[-1] * 1.5]
    series += [
        {"name": name, "x": ends, "y": [metrics[key].value] * 2, "style": "reference"}
        for name, metrics in table.yardsticks.items()
        if key in metrics
    ]
    apart = [b for a, b in zip([0, *sizes], sizes, strict=False) if b > 1.3 * a]
    measure = formats.measure(table.metric)
    return {
        "title": f"{measure.title} against model size",
        "caption": f"{table.world.split_title(key[1])}, with 95% intervals.",
        "x_title": "parameters",
        "x_log": True,
        "x_ticks": [(size, formats.size(size)) for size in apart],
        "y_percent": measure.percent,
        "series": series,
    }
