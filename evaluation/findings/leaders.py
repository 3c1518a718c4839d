"""Says which rows of a grid lead, and which reach a metric's goal first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from evaluation.findings.axes import Grid, listed, marked
from evaluation.findings.comparisons import Comparison, direction, merit
from evaluation.findings.wording import (
    MOST_SENTENCES,
    Amount,
    Sentence,
    Writer,
    limit_of,
    negated,
    words,
)
from evaluation.registry import metric_info

_MOST_NAMED = 3


@dataclass
class _Lead:
    """The places at which the same lines lead."""

    wins: list[Comparison] = field(default_factory=list)
    close: list[Comparison] = field(default_factory=list)
    """The leader's comparisons that are not significant."""
    least_share: float = 1
    """The smallest share of the other lines that they beat at any of the places."""

    @property
    def places(self) -> set[int]:
        return {comparison.pair.place for comparison in self.wins}


def leaders(writer: Writer, family: Sequence[Comparison]) -> list[Sentence]:
    """Says which lines lead significantly at each place, and where none does."""
    by_place = defaultdict(list)
    for comparison in (*family, *(comparison.turned() for comparison in family)):
        by_place[comparison.pair.place].append(comparison)
    leads: dict[tuple[tuple[int, ...], str], _Lead] = defaultdict(_Lead)
    unsettled = []
    for _, comparisons in sorted(by_place.items()):
        top, beaten = _top_and_beaten(comparisons)
        close = [c for c in comparisons if c.pair.line == top[0] and not c.verdict]
        if not beaten:
            unsettled += close
            continue
        others = {comparison.pair.line for comparison in comparisons} - set(top)
        # Among many rivals, one sentence covers all the places at which a line leads.
        is_many = len(others) > _MOST_NAMED or len(beaten) == _MOST_NAMED
        lead = leads[tuple(sorted(top)), "" if is_many else _names(writer, beaten)]
        lead.wins += [c for c in comparisons if c.pair.line in top and c.pair.other_line in beaten]
        lead.close += close
        lead.least_share = min(lead.least_share, len(beaten) / len(others))
    ordered = sorted(leads.items(), key=lambda pair: -len(pair[1].places))
    sentences = []
    for (lines, rivals), lead in ordered[:MOST_SENTENCES]:
        share = (
            "all" if lead.least_share == 1 else "most of" if lead.least_share > 0.5 else "some of"
        )
        subject = writer.subjects.subject(lines)
        tested = {c.pair.place for c in family if {c.pair.line, c.pair.other_line} & set(lines)}
        reference = rivals or f"{share} the others"
        sentence = replace(writer, tested=tested).sentence(subject, reference, lead.wins)
        sentences.append(replace(sentence, needed=_closest_rival(writer, lead.close)))
    if untold := {place for _, lead in ordered[MOST_SENTENCES:] for place in lead.places}:
        where = writer.places.where(sorted(untold))
        limit = limit_of([win for _, lead in ordered[MOST_SENTENCES:] for win in lead.wins])
        sentences.append(Sentence(writer.topic, "significant", f"Others lead {where}.", "", limit))
    return sentences + ([_no_leader(writer, unsettled)] if unsettled else [])


def _top_and_beaten(comparisons: Sequence[Comparison]) -> tuple[list[int], set[int]]:
    """Returns the best lines at one place, the leader first, and the lines that they all beat."""
    merits = {comparison.pair.line: merit(comparison.pair.first) for comparison in comparisons}
    beats = defaultdict(set)
    for comparison in (comparison for comparison in comparisons if comparison.verdict > 0):
        beats[comparison.pair.line].add(comparison.pair.other_line)
    leader, *others = sorted(merits, key=lambda line: (-merits[line], line))
    beaten = beats[leader]
    return [leader, *(line for line in others if beaten and beats[line] >= beaten)], beaten


def _names(writer: Writer, lines: Collection[int]) -> str:
    return listed(marked(writer.subjects.name(line)) for line in sorted(lines))


def _closest_rival(writer: Writer, close: Sequence[Comparison]) -> str:
    if not (gaps := [comparison for comparison in close if comparison.evidence.gap]):
        return ""
    closest = min(gaps, key=lambda comparison: comparison.evidence.p)
    names = listed(map(writer.subjects.name, (closest.pair.line, closest.pair.other_line)))
    where = words(writer.where([closest]), f"({writer.figures([closest])})")
    return f"{names} cannot yet be told apart {where}. {writer.needed([closest])}"


def _no_leader(writer: Writer, unsettled: Sequence[Comparison]) -> Sentence:
    lines = {line for c in unsettled for line in (c.pair.line, c.pair.other_line)}
    if len(lines) == 2:
        [(ahead, _)] = Counter(c.pair.line for c in unsettled).most_common(1)
        alike = [c if c.pair.line == ahead else c.turned() for c in unsettled]
        subject = writer.subjects.subject([ahead])
        return writer.sentence(subject, _names(writer, lines - {ahead}), alike)
    places = []
    for segment in writer.segments(unsettled):
        values = writer.span(result for c in segment for result in (c.pair.first, c.pair.second))
        places.append(words(negated(writer.where(segment)), f"({values})"))
    text = f"No {writer.subjects.noun} leads significantly {listed(places)}."
    needed = writer.needed(unsettled)
    return Sentence(writer.topic, "not significant", text, needed, limit_of(unsettled))


def goal_sentence(grid: Grid, amount: Amount) -> list[Sentence]:
    """Says where along a numeric setting each row first reaches its metric's goal."""
    example = next(iter(grid.results.values()))
    measure = metric_info(example.name, example.diagnostic)
    metrics = {result.place[:2] for result in grid.results.values()}
    if grid.columns.noun != "value" or not measure.goals or len(metrics) > 1:
        return []
    rows_at: dict[int, list[str]] = defaultdict(list)
    for row in range(len(grid.rows.titles)):
        reached = (
            at
            for at, result in grid.row(row).items()
            if merit(result) >= direction(result) * measure.goals[0]
        )
        first, name = next(reached, -1), marked(grid.rows.name(row))
        last = max(grid.row(row))
        if first < 0 and last < len(grid.columns.titles) - 1:
            name += f" (tried up to {grid.columns.titles[last]})"
        rows_at[first].append(name)
    never = rows_at.pop(-1, [])
    parts = [f"at {grid.columns.name(at)} for {listed(rows_at[at])}" for at in sorted(rows_at)]
    parts += [f"at none for {listed(never)}"] if never else []
    goal = amount(example, measure.goals[0]) if measure.percent else f"{measure.goals[0]:g}"
    text = f"Of the values tried, {measure.title} first reaches {goal} {'; '.join(parts)}."
    return [Sentence(f"{grid.columns.unit.capitalize()} needed", "from the means", text)]
