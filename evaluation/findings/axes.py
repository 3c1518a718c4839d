"""Reads a filled view as a grid of single results, and names its rows and columns in prose."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from evaluation.analysis.declared_views import FilledView, axis_title
from evaluation.analysis.results_table import Result
from evaluation.analysis.views import architecture
from evaluation.kinds import ORACLE
from evaluation.registry import metric_info

MARK = "\x1f"
"""Stands on both sides of a name in a sentence, so that a page can set the name off."""
_MOST_LISTED = 4

_FACETS: dict[str, Callable[[Result], Hashable]] = {
    "measure": lambda result: (result.diagnostic, result.name),
    "split": lambda result: result.split,
    "case": lambda result: result.breakdown,
    "world": lambda result: result.configuration.run.world_key,
    "model": lambda result: result.configuration.run.model_label,
    "method": lambda result: result.configuration.run.method_label,
}
_PREPOSITIONS = {
    "measure": "on",
    "split": "on",
    "world": "in",
    "size": "at",
    "value": "at",
}


def marked(name: str) -> str:
    return f"{MARK}{name.replace(MARK, ' ')}{MARK}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of a grid."""

    titles: Sequence[str]
    noun: str
    """What differs along it: a key of `_FACETS`, `value` for a numeric setting, or `setting`."""
    unit: str = ""
    """The title of the numeric setting, such as `samples`."""
    is_ordered: bool = False
    """Whether it runs from a low value or a small model to a high value or a large model."""
    has_id: bool = False
    """Whether its lines are splits, of which one is no shift."""

    def name(self, line: int) -> str:
        return self._with_unit(self.titles[line])

    def _with_unit(self, text: str) -> str:
        if self.noun != "value":
            return text
        return f"{text} {self.unit}" if self.unit.endswith("s") else f"{self.unit} {text}"

    @property
    def plural(self) -> str:
        return f"values of {self.unit}" if self.noun == "value" else f"{self.noun}s"

    def subject(self, lines: Sequence[int]) -> str:
        """Names lines as the subject of a sentence, with its verb."""
        if len(lines) == len(self.titles) > 2:
            return f"All {len(lines)} {self.plural} are"
        if len(lines) > _MOST_LISTED:
            others = [marked(self.name(at)) for at in range(len(self.titles)) if at not in lines]
            if len(others) < _MOST_LISTED:
                return f"All {self.plural} except {listed(others)} are"
            return f"{len(lines)} of the {len(self.titles)} {self.plural} are"
        names = listed(marked(self.name(line)) for line in lines)
        return f"{names} {'are' if lines[1:] else 'is'}"

    def where(self, lines: Sequence[int], tested: Collection[int] = ()) -> str:
        """Names lines as the places at which something holds, of those that were `tested`."""
        if len(self.titles) == 1 and self.noun != "split":
            return ""
        preposition = _PREPOSITIONS.get(self.noun, "for")
        if self.noun == "value" and lines[2:] and lines[-1] - lines[0] < len(lines):
            return "at " + self._with_unit(f"{self.titles[lines[0]]} to {self.titles[lines[-1]]}")
        plural = "shifts" if self.noun == "split" else self.plural
        is_every = len(lines) == len(self.titles) - self.has_id
        if is_every and len(lines) > 2:
            return f"{preposition} all {len(lines)} {plural}"
        if is_every and len(lines) == 2 and self.noun != "value":
            return f"{preposition} both {plural}"
        if len(lines) > _MOST_LISTED and set(lines) == set(tested):
            return f"{preposition} all {len(lines)} {plural} tested"
        if len(lines) > _MOST_LISTED:
            return f"{preposition} {len(lines)} of the {len(self.titles) - self.has_id} {plural}"
        names = listed(self.titles[line] for line in lines)
        preposition = "for" if self.noun == "size" else preposition
        return f"{preposition} {self._with_unit(names)}"


@dataclass(frozen=True)
class Grid:
    """A view's measured results, without its baselines. Each place holds at most one."""

    rows: Axis
    columns: Axis
    results: dict[tuple[int, int], Result]

    def transposed(self) -> "Grid":
        results = {(column, row): result for (row, column), result in self.results.items()}
        return Grid(self.columns, self.rows, dict(sorted(results.items())))

    def row(self, row: int) -> dict[int, Result]:
        return {at[1]: result for at, result in self.results.items() if at[0] == row}

    def column(self, column: int) -> dict[int, Result]:
        return {at[0]: result for at, result in self.results.items() if at[1] == column}


def grid_of(filled: FilledView) -> Grid:
    """Returns the view's results. Each variant in a row's cells gets a row of its own."""
    by_row: dict[tuple[int, str], dict[int, Result]] = {}
    for position, (row, cells) in enumerate(zip(filled.rows, filled.cells, strict=True)):
        for column, cell in enumerate(() if row.is_baseline else cells):
            entries = [entry for entry in cell.entries if _is_finding(entry.result)]
            for result, variant, _ in entries:
                by_row.setdefault((position, variant * bool(entries[1:])), {})[column] = result
    used = sorted({column for results in by_row.values() for column in results})
    results = {
        (row, used.index(column)): result
        for row, of_row in enumerate(by_row.values())
        for column, result in of_row.items()
    }
    rows = [
        (", ".join(filter(None, (filled.rows[at].title, variant))), filled.rows[at].value)
        for at, variant in by_row
    ]
    if len({at for at, _ in by_row}) < len(rows):
        rows = [(title, None) for title, _ in rows]
    columns = [(filled.columns[at].title, filled.columns[at].value) for at in used]
    turned = {(column, row): result for (row, column), result in results.items()}
    grid = Grid(
        _axis(rows, axis_title(filled.view.rows), results),
        _axis(columns, axis_title(filled.view.columns), turned),
        dict(sorted(results.items())),
    )
    # Sentences are about models, methods or worlds, and never about a split or a metric.
    are_tests = [axis.noun in ("measure", "split") for axis in (grid.rows, grid.columns)]
    return grid.transposed() if are_tests == [True, False] else grid


def _is_finding(result: Result) -> bool:
    configuration = result.configuration
    is_oracle = configuration.settings["model.kind"] == ORACLE
    return result.value is not None and not (configuration.is_smoke or is_oracle)


def _axis(
    lines: Sequence[tuple[str, object]], setting: str, results: dict[tuple[int, int], Result]
) -> Axis:
    """Describes the lines, whose numbers come first in the keys of `results`."""
    crossing: dict[int, list[Result]] = {}
    for (_, other), result in sorted(results.items()):
        crossing.setdefault(other, []).append(result)
    firsts = {line: result for (line, _), result in results.items()}
    titles = [title or _usual_title(firsts[line]) for line, (title, _) in enumerate(lines)]
    if lines[1:] and all(type(value) in (int, float) for _, value in lines):
        return Axis(titles, "value", setting, is_ordered=True)
    differing = [
        noun
        for noun, facet in _FACETS.items()
        if any(len(set(map(facet, alike))) > 1 for alike in crossing.values())
    ]
    if "model" in differing or "method" in differing:
        differing = [noun for noun in differing if noun not in ("case", "world")]
    noun = next(iter(differing), "setting")
    runs = [firsts[line].configuration.run for line in range(len(lines))]
    is_by_size = (
        noun == "model"
        and len({architecture(run.model_label)[0] for run in runs}) == 1
        and all(0 < (a.model_size or 0) < (b.model_size or 0) for a, b in pairwise(runs))
    )
    has_id = noun == "split" and any(result.split == "id" for result in results.values())
    return Axis(titles, "size" if is_by_size else noun, is_ordered=is_by_size, has_id=has_id)


def _usual_title(result: Result) -> str:
    return metric_info(result.name, result.diagnostic).title
