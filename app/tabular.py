"""Results as CSV, Markdown and LaTeX. Whatever users or models wrote stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from app import formats
from app.pages.table import Table
from evaluation.results import Metric
from store.tables import SUCCEEDED

_COLUMNS = (
    "model",
    "method",
    "metric",
    "split",
    "value",
    "low",
    "high",
    "n",
    "tolerance",
    "caveat",
)
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$!]")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"–": "--", "−": "$-$", "→": r"$\to$", "·": r"$\cdot$", "²": "$^2$", "κ": r"$\kappa$"}
)

Row = tuple[str, str, str, list[Metric | None]]
"""A model, a method, what a reader must know about them, and their figures."""


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    written = io.StringIO()
    csv.writer(written).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell
            for cell in row
        ]
        for row in rows
    )
    return written.getvalue()


def _rows(table: Table) -> Iterator[Row]:
    """Of finished runs, each with its controls; and then the yardsticks."""
    for model in table.rows:
        for method in table.columns:
            if (cell := table.cells.get((model, method))) and cell.shown[0].status == SUCCEEDED:
                run = cell.shown[0]
                notes = run.model_caveat, run.method_caveat, "imported" * run.imported
                for control in ("", *cell.controls(table.metric, table.splits[0])):
                    own = [
                        cell.metrics.get((name, split, control)) for _, name, split in table.lines
                    ]
                    name = method + f" (control: {control})" * bool(control)
                    yield model, name, "; ".join(filter(None, notes)), own
    for control, metrics in table.yardsticks.items():
        yield "Yardstick", control, "", [metrics.get((n, split, "")) for _, n, split in table.lines]


def as_csv(table: Table) -> str:
    """A line for each figure, with every digit."""
    lines = (
        [model, method, m.name, m.split, m.value, m.low, m.high, m.n, tolerance, caveat]
        for model, method, caveat, metrics in _rows(table)
        for m in filter(None, metrics)
        for tolerance in [table.tolerance if formats.measure(m.name).by_tolerance else None]
    )
    return csv_lines([_COLUMNS, *lines])


def _cells(table: Table) -> list[list[str]]:
    def shown(metric: Metric | None) -> str:
        if not metric or metric.value is None:
            return "–"
        interval = f"{formats.interval(metric)}; " * (metric.low is not None)
        return f"{formats.value(metric)} ({interval}n = {metric.n:,})"

    within = "" if table.tolerance is None else f" within {table.tolerance:g}"
    header = [table.metrics[table.metric] + within, "Method", *(line[0] for line in table.lines)]
    return [header] + [
        [model, method + f" ({caveat})" * bool(caveat), *map(shown, own)]
        for model, method, caveat, own in _rows(table)
    ]


def as_markdown(table: Table) -> str:
    header, *rows = (
        [_MARKDOWN.sub(r"\\\g<0>", " ".join(c.split())) for c in row] for row in _cells(table)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def as_latex(table: Table) -> str:
    """It needs no package."""
    cells = _cells(table)
    header, *rows = (
        " & ".join(" ".join(c.split()).translate(_LATEX) for c in row) + r" \\" for row in cells
    )
    opening = rf"\begin{{tabular}}{{ll{'r' * (len(cells[0]) - 2)}}}"
    return "\n".join(
        [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    )
