"""Plans the comparisons of a view, and tests them as families that share one error rate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

from evaluation.analysis.declared_views import FilledView
from evaluation.analysis.results_table import Result
from evaluation.findings import significance
from evaluation.findings.axes import Grid
from evaluation.findings.significance import FEWEST_SEEDS, LEVEL, Errors, Evidence
from evaluation.kinds import ORACLE
from evaluation.registry import metric_info

MOST_COMPARISONS = 2000


def direction(result: Result) -> int:
    """Returns −1 if lower values are better, and otherwise 1."""
    return -1 if metric_info(result.name, result.diagnostic).better == "low" else 1


def merit(result: Result) -> float:
    return direction(result) * (result.value or 0)


class Pair(NamedTuple):
    """Two results to compare, with the lines of a grid that a sentence names for them."""

    line: int
    place: int
    first: Result
    second: Result
    other_line: int = -1
    """The line of `second`, where it is a rival and not a fixed reference."""
    chosen_from: int = 1
    """The number of baselines of which `second` is the best."""

    @property
    def order(self) -> int:
        """1 if the first result has the better value, and otherwise −1."""
        return 1 if merit(self.first) > merit(self.second) else -1


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    evidence: Evidence
    p: float
    """The p-value after Holm's correction."""
    level: float
    """The uncorrected p-value that would settle it, if it is not settled."""

    @property
    def verdict(self) -> int:
        """1 if the first result is significantly better, −1 if it is worse, and otherwise 0."""
        return 0 if self.p >= LEVEL else self.pair.order

    @property
    def may_be_luck(self) -> bool:
        """Whether two trained networks differ, with too few seeds to show how training varies."""
        sides = self.pair.first, self.pair.second
        return (
            bool(self.evidence.gap)
            and sides[0].configuration is not sides[1].configuration
            and all(side.role == "model" and side.configuration.is_trained for side in sides)
            and any(len(side.runs) < FEWEST_SEEDS for side in sides)
        )

    def turned(self) -> "Comparison":
        line, place, first, second, other_line, _ = self.pair
        return replace(self, pair=Pair(other_line, place, second, first, line))


@dataclass
class Tester:
    """Tests families of pairs, and keeps the reasons for which it left any out."""

    errors: Errors
    left_out: Counter[str] = field(default_factory=Counter)
    tested: list[Comparison] = field(default_factory=list)

    def family(self, pairs: Sequence[Pair]) -> list[Comparison]:
        if len(pairs) > MOST_COMPARISONS:
            self.left_out["are too many for one view"] += len(pairs)
            return []
        reasons = [significance.why_not_comparable(pair.first, pair.second) for pair in pairs]
        self.left_out.update(filter(None, reasons))
        kept = [pair for pair, reason in zip(pairs, reasons, strict=True) if not reason]
        evidence = [significance.compare(pair.first, pair.second, self.errors) for pair in kept]
        # The best of several baselines may lead by luck, so falling short of it counts for less.
        raw = [
            e.p * (pair.chosen_from if merit(pair.first) < merit(pair.second) else 1)
            for pair, e in zip(kept, evidence, strict=True)
        ]
        adjusted = significance.holm(raw)
        level = LEVEL / max(1, sum(p >= LEVEL for p in adjusted))
        family = [Comparison(*row, level) for row in zip(kept, evidence, adjusted, strict=True)]
        self.tested += family
        return family


def baselines_of(filled: FilledView, result: Result) -> list[Result]:
    """Returns the view's baselines and controls that were tested on the same items as a result.

    The oracle counts only if the view has no other.
    """
    names = [name for name in filled.view.baselines if name != ORACLE] or filled.view.baselines
    table, configuration = filled.table, result.configuration
    parts = [
        part for part in (table.results[configuration], table.baselines_of(configuration)) if part
    ]
    places = [(*result.place[:3], name, result.breakdown) for name in names if not result.control]
    found = (part.by_place.get(place) for place in places for part in parts)
    return [baseline for baseline in found if baseline and baseline.value is not None]


def with_baselines(filled: FilledView, grid: Grid) -> list[Pair]:
    """Pairs each result with its best baseline. A tie goes to the one that is best most often."""
    candidates = {at: baselines_of(filled, result) for at, result in grid.results.items()}
    wins = Counter(
        baseline.control
        for baselines in candidates.values()
        for baseline in baselines
        if merit(baseline) == max(map(merit, baselines))
    )
    return [
        Pair(
            *at,
            grid.results[at],
            max(each, key=lambda b: (merit(b), wins[b.control])),
            -1,
            len(each),
        )
        for at, each in candidates.items()
        if each
    ]


def between_rows(grid: Grid) -> list[Pair]:
    """Pairs every two rows in each column, because the leader is known only afterwards."""
    return [
        Pair(row, column, first, second, other_row)
        for column in range(len(grid.columns.titles))
        for (row, first), (other_row, second) in combinations(grid.column(column).items(), 2)
        if (*first.place[:3], first.breakdown) == (*second.place[:3], second.breakdown)
    ]


def with_distribution(grid: Grid) -> list[Pair]:
    """Pairs each result under a shift with its row's result in distribution."""
    usual = {row: result for (row, _), result in grid.results.items() if result.split == "id"}
    return _alike(
        Pair(row, column, result, usual[row])
        for (row, column), result in grid.results.items()
        if row in usual and result.split != "id"
    )


def between_ends(grid: Grid) -> list[Pair]:
    """Pairs each row's last result with its first. The row is the pair's place."""
    rows = ((row, grid.row(row)) for row in range(len(grid.rows.titles)))
    return _alike(
        Pair(max(results), row, results[max(results)], results[min(results)], min(results))
        for row, results in rows
        if len(results) > 1
    )


def _alike(pairs: Iterable[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.first.place[:2] == pair.second.place[:2]]
