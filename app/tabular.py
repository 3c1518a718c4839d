"""Exports results as CSV, Markdown and grids of text, escaping whatever users or models wrote."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from app import formats
from evaluation.analysis.results_table import MetricKey, Result, ResultsTable
from evaluation.analysis.sweeps import curves
from evaluation.analysis.views import Section, WorldView

_COLUMNS = (
    "model", "method", "metric", "split", "value", "low", "high", "n", "tolerance", "caveat",
    "world", "diagnostic", "labels", "settings", "role", "baselines", "note",
    "seed_min", "seed_max", "seed_sd", "seeds", "runs", "scorer_version", "resolved_model",
)  # fmt: skip
"""The CSV columns. Users' scripts read the first ten by position, so add new ones at the end."""
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$!]")

Grid = list[list[str]]
"""A header row followed by the data rows."""


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Returns the rows as CSV, with an apostrophe before text that looks like a formula."""
    written = io.StringIO()
    csv.writer(written).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell
            for cell in row
        ]
        for row in rows
    )
    return written.getvalue()


def _names(result: Result) -> tuple[str, str, str]:
    """Returns the model, the method, and what a reader must know about them."""
    if result.role == "baseline":
        return "Yardstick", result.control, ""
    run, control = result.configuration.run, f" (control: {result.control})" * bool(result.control)
    imported = any(run.imported for run in result.configuration.runs)
    notes = [*result.configuration.notes, *["imported"] * imported]
    return run.model_label, run.method_label + control, "; ".join(notes)


def _csv_line(table: ResultsTable, result: Result) -> Iterator[Any]:
    record = table.record(result)
    record["model"], record["method"], record["caveat"] = _names(result)
    for value in map(record.get, _COLUMNS):
        if isinstance(value, dict | list):
            yield json.dumps(value, ensure_ascii=False) if value else ""
        else:
            yield value


def as_csv(table: ResultsTable, results: Iterable[Result]) -> str:
    """Returns CSV with one line for each result, at full precision."""
    return csv_lines([_COLUMNS, *(list(_csv_line(table, result)) for result in results)])


def curves_as_csv(sections: Iterable[Section], metric: MetricKey, parameter: str) -> str:
    """Returns the points of a study's curve, with their lines' names and parameter values."""
    points = [
        [*_csv_line(section.table, result), name, result.configuration.settings[parameter]]
        for section in sections
        for name, line in curves(section, metric, parameter).items()
        for _, result in line
    ]
    return csv_lines([(*_COLUMNS, "line", parameter), *points])


def _lines_of(view: WorldView) -> Iterator[list[Result | None]]:
    """Yields each finished configuration, its controls and its breakdowns, then the baselines."""
    metrics = {column.metric for column in view.lines}
    finished = [view.table.results[config] for config in view.in_order if config.is_finished]
    for results in (*finished, *view.table.baselines):
        variants = dict.fromkeys(place[3:] for place in results.by_place if place[:2] in metrics)
        for variant in sorted(variants, key=lambda variant: (bool(variant[1]), bool(variant[0]))):
            yield [results.get(column.metric, column.split, *variant) for column in view.lines]


def results_of(view: WorldView) -> list[Result]:
    return [result for line in _lines_of(view) for result in line if result]


def _cell_text(result: Result | None) -> str:
    if not result or result.value is None:
        return "–"
    interval = f"{formats.interval(result)}; " * (result.low is not None)
    seeds = f"; {len(result.runs)} seeds" * (len(result.runs) > 1)
    return f"{formats.value(result)} ({interval}n = {result.n:,}{seeds})"


def _described(table: ResultsTable, result: Result) -> list[str]:
    """Returns the model and the method, with all that tells this line from the others."""
    model, method, caveat = _names(result)
    settings = "" if result.role == "baseline" else table.describe(result.configuration)
    baselines = table.baselines_of(result.configuration)
    named = f"baselines {baselines.name}" if baselines and baselines.name else ""
    notes = "; ".join(filter(None, (settings, result.breakdown, caveat, named)))
    return [model, method + f" ({notes})" * bool(notes)]


def _title(metric: MetricKey, tolerance: float | None) -> str:
    return formats.measure(metric).title + ("" if tolerance is None else f" within {tolerance:g}")


def world_grid(view: WorldView) -> Grid:
    """Returns one metric, with a column for each split."""
    header = [_title(view.metric, view.tolerance), "Method", *(c.title for c in view.lines)]
    return [header] + [
        [*_described(view.table, first), *map(_cell_text, line)]
        for line in _lines_of(view)
        if (first := next(filter(None, line), None))
    ]


def long_grid(table: ResultsTable, results: Iterable[Result]) -> Grid:
    """Returns one row for each result, which suits a table of several worlds and diagnostics."""
    return [["World", "Model", "Method", "Metric", "Split", "Value"]] + [
        [
            result.configuration.run.world_label,
            *_described(table, result),
            _title(MetricKey(result.diagnostic, result.name), result.tolerance),
            result.configuration.split_title(result.split),
            _cell_text(result),
        ]
        for result in results
    ]


def as_markdown(grid: Grid) -> str:
    header, *rows = (
        [_MARKDOWN.sub(r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in grid
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
