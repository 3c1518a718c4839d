"""Plots a results table's metric against the size of the model."""

from collections import defaultdict

from app import formats
from app.pages.sweeps import series_of
from evaluation.analysis.results_table import Result
from evaluation.analysis.views import WorldView, architecture
from evaluation.results import Figure


def size_figure(view: WorldView) -> Figure | None:
    """Draws a line for each method and, where models come in named sizes, each architecture."""
    lines: dict[str, list[tuple[float, Result]]] = defaultdict(list)
    for column in view.columns:
        for label, row in view.rows.items():
            family, size = architecture(label)
            for configuration in view.cells.get((label, column), ()):
                result = view.headline(configuration)
                if row.model_size and result and configuration.is_finished:
                    parts = [family] * bool(size) + [column] * (not size or len(view.columns) > 1)
                    name = ", ".join(filter(None, [*parts, view.variant(configuration)]))
                    lines[name].append((row.model_size, result))
    if not any(result.value is not None for line in lines.values() for _, result in line):
        return None
    series = [series_of(name, points) for name, points in lines.items()]
    sizes = sorted({size for line in series for size in line["x"]})
    ends = [sizes[0] / 1.5, sizes[-1] * 1.5]
    # With several sets of baselines, no one line would hold for every point.
    for baselines in view.table.baselines if len(view.table.baselines) == 1 else ():
        series += [
            {"name": name, "x": ends, "y": [baseline.value] * 2, "style": "reference"}
            for name in baselines.controls([view.metric])
            if (baseline := baselines.get(view.metric, view.splits[0], name))
            and baseline.value is not None
        ]
    apart = [b for a, b in zip([0, *sizes], sizes, strict=False) if b > 1.3 * a]
    measure = formats.measure(view.metric)
    return {
        "title": f"{measure.title} against model size",
        "caption": f"{view.lines[0].title}{f', task {view.task}' * bool(view.task)}, "
        "with 95% intervals.",
        "x_title": "parameters",
        "x_log": True,
        "x_ticks": [(size, formats.size(size)) for size in apart],
        "y_percent": measure.percent,
        "series": series,
    }
