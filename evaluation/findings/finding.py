"""Computes the finding of a view: its sentences, and the notes that limit them."""

from collections.abc import Iterator
from dataclasses import dataclass

from evaluation.analysis.declared_views import FilledView
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.findings import comparisons, significance
from evaluation.findings.axes import Grid, grid_of, listed
from evaluation.findings.comparisons import Tester, direction, merit
from evaluation.findings.leaders import goal_sentence, leaders
from evaluation.findings.significance import FEWEST_SEEDS, Errors
from evaluation.findings.wording import Amount, Sentence, Writer
from evaluation.kinds import ORACLE
from evaluation.registry import metric_info
from evaluation.specs import scorer_version


@dataclass(frozen=True)
class Finding:
    sentences: list[Sentence]
    caveats: list[str]
    """What a reader must know before relying on the sentences."""
    method: str
    """How the sentences were tested."""
    metrics: list[MetricKey]
    """The metrics of which the sentences speak."""


def results_to_pair(filled: FilledView) -> list[Result]:
    """Returns the results whose errors by question would allow a paired test."""
    results = grid_of(filled).results.values()
    baselines = (b for result in results for b in comparisons.baselines_of(filled, result))
    return list(filter(significance.can_be_paired, (*results, *baselines)))


def find(filled: FilledView, errors: Errors, amount: Amount) -> Finding:
    """Returns what the finished runs in a view support. Smoke runs support nothing."""
    grid, tester = grid_of(filled), Tester(errors)
    sentences = []
    for compared in dict.fromkeys(filled.view.compare if grid.results else ()):
        if compared == "baselines":
            topic = "the oracle" if filled.view.baselines == (ORACLE,) else "baselines"
            writer = Writer(f"Against {topic}", grid.rows, grid.columns, amount)
            sentences += writer.against_reference(
                tester.family(comparisons.with_baselines(filled, grid))
            )
        elif compared == "rows":
            sentences += goal_sentence(grid, amount) + _between_rows(grid, tester, amount)
        else:
            sentences += _between_columns(grid, tester, amount)
    metrics = list(dict.fromkeys(MetricKey(*r.place[:2]) for r in grid.results.values()))
    return Finding(sentences, list(_caveats(filled, grid, tester)), _method(grid, tester), metrics)


def _between_rows(grid: Grid, tester: Tester, amount: Amount) -> list[Sentence]:
    rows = grid.rows
    if rows.is_ordered:
        family = tester.family(comparisons.between_ends(grid.transposed()))
        is_doubtful = any(comparison.may_be_luck for comparison in family)
        topic = f"Between {rows.plural}" if is_doubtful else f"Effect of {rows.unit or rows.noun}"
        writer = Writer(topic, rows, grid.columns, amount)
        return writer.between_ends(family, grid.results) if family else []
    writer = Writer(f"Between {rows.plural}", rows, grid.columns, amount)
    family = tester.family(comparisons.between_rows(grid))
    sentences = leaders(writer, family)
    # A scaffolded method or an upper bound is expected to lead, and must not hide the others.
    unaided = [c for c in family if not (_is_aided(c.pair.first) or _is_aided(c.pair.second))]
    columns = (grid.column(at).values() for at in range(len(grid.columns.titles)))
    if any(_is_aided(max(results, key=merit)) for results in columns) and unaided != family:
        writer = Writer(f"Between the other {rows.plural}", rows, grid.columns, amount)
        sentences += leaders(writer, unaided)
    return sentences


def _is_aided(result: Result) -> bool:
    return bool(result.configuration.caveats)


def _between_columns(grid: Grid, tester: Tester, amount: Amount) -> list[Sentence]:
    if grid.columns.noun == "split":
        family = tester.family(comparisons.with_distribution(grid))
        writer = Writer("Under shift", grid.rows, grid.columns, amount)
        return writer.against_reference(family, "its result in distribution")
    if grid.columns.noun == "measure":
        return []
    return _between_rows(grid.transposed(), tester, amount)


def _caveats(filled: FilledView, grid: Grid, tester: Tester) -> Iterator[str]:
    cells = [cell for row in filled.cells for cell in row]
    members = {entry.result.configuration for cell in cells for entry in cell.entries}
    members |= {member for cell in cells for member in cell.unfinished}
    if any(member.is_smoke for member in members):
        yield "Smoke runs are left out, because their figures mean nothing."
    if any(member.working for member in members):
        yield (
            "Some runs have not finished, so this may change."
            if grid.results
            else "No run has finished yet."
        )
    elif any(member.unfinished or not member.is_finished for member in members):
        yield "Some runs failed or were cancelled, and are left out."
    for caveat in dict.fromkeys(c for r in grid.results.values() for c in r.configuration.caveats):
        yield f"{listed(_bearers(grid, caveat))}: “{caveat}”."
    for reason, count in tester.left_out.items():
        subject = "One comparison is" if count == 1 else f"{count:,} comparisons are"
        yield f"{subject} left out, because the results {reason}."
    if any(map(_is_outdated, grid.results.values())):
        yield (
            "Some results come from a scorer that has been corrected since, and may be wrong. "
            "Their runs' pages say what to do."
        )


def _is_outdated(result: Result) -> bool:
    configuration, kind = result.configuration, result.diagnostic
    world, diagnostic = configuration.world, configuration.diagnostic(kind)
    if not (world and diagnostic):  # a kind that is not installed has no version to compare with
        return False
    return configuration.scorer_versions.get(kind) != scorer_version(world, diagnostic)


def _bearers(grid: Grid, caveat: str) -> list[str]:
    """Names the rows, or else the columns, that hold exactly the results with a caveat."""
    for view in (grid, grid.transposed()):
        has_it = {at: caveat in result.configuration.caveats for at, result in view.results.items()}
        rows = {row for (row, _), is_marked in has_it.items() if is_marked}
        if all(is_marked for (row, _), is_marked in has_it.items() if row in rows):
            return [view.rows.name(row) for row in sorted(rows)]
    return ["Some results"]


def _method(grid: Grid, tester: Tester) -> str:
    if not tester.tested:
        return ""
    results, notes = grid.results.values(), []
    lower = dict.fromkeys(
        metric_info(r.name, r.diagnostic).title for r in results if direction(r) < 0
    )
    if lower:
        notes.append(f"For {listed(lower)}, lower is better.")
    if any(r.configuration.world and r.name in r.configuration.world.measures for r in results):
        notes.append("A mean error counts only the readable answers.")
    pairs = [comparison.pair for comparison in tester.tested]
    if any(
        p.first.configuration.run.world_key != p.second.configuration.run.world_key for p in pairs
    ):
        notes.append("Results in different worlds come from different items.")
    seeds = {len(r.configuration.source(r.diagnostic).runs) for r in results}
    fewest, other = min(seeds), "another seed could give a different finding."
    if fewest >= FEWEST_SEEDS:
        notes.append(f"The tests cover the choice of items and of seeds ({fewest} or more each).")
    elif seeds == {1}:
        notes.append(f"Each result has one seed, so {other}")
    elif seeds == {2}:
        notes.append(f"A significant gap holds for each of the two seeds, but {other}")
    else:
        notes.append(f"Where a result has only one or two seeds, {other}")
    return " ".join([*notes, "The p-values are corrected for the number of comparisons."])
