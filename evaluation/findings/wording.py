"""Turns families of tested comparisons into short sentences."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from evaluation.analysis.results_table import Result
from evaluation.findings.axes import MARK, Axis, listed, marked
from evaluation.findings.comparisons import Comparison, direction
from evaluation.kinds import ORACLE

Amount = Callable[[Result, float], str]
"""Formats a number in a result's unit."""
Strength = Literal[
    "significant", "partly significant", "not significant", "no difference", "from the means"
]

MOST_SENTENCES = 5
_SMALLEST_P = 0.001


@dataclass(frozen=True)
class Sentence:
    topic: str
    strength: Strength
    marked_text: str
    needed: str = ""
    """What would settle the closest of its comparisons that are not significant."""
    limit: str = ""
    """What its test does not cover, where that could explain the gap."""

    @property
    def parts(self) -> list[str]:
        """The text in pieces, of which every second is a name."""
        return self.marked_text.split(MARK)

    @property
    def text(self) -> str:
        return "".join(self.parts)


def words(*parts: str) -> str:
    return " ".join(filter(None, parts))


def negated(places: str) -> str:
    """Rewords places for a negative clause, because "not … on all" can be read in two ways."""
    places = re.sub(r"\b(on|in|at|for) all (?=\d)", r"\1 any of the ", places)
    return re.sub(r"\b(on|in|at|for) both (\w+)s\b", r"\1 either \2", places)


def _overlaps_with_two_seeds(comparison: Comparison) -> bool:
    sides = comparison.pair.first, comparison.pair.second
    (low, high), (other_low, other_high) = map(_ends, sides)
    has_two_seeds = any(len(side.runs) == 2 for side in sides)
    return has_two_seeds and low <= other_high and other_low <= high


def limit_of(comparisons: Sequence[Comparison]) -> str:
    """Warns that a gap may come from the seeds that were run."""
    if not (doubtful := [comparison for comparison in comparisons if comparison.may_be_luck]):
        if any(c.verdict and _overlaps_with_two_seeds(c) for c in comparisons):
            return "This holds for both seeds, but the intervals overlap: other seeds may differ."
        return ""
    counts = {len(side.runs) for c in doubtful for side in (c.pair.first, c.pair.second)}
    seeds = "one seed each" if counts == {1} else "so few seeds"
    return f"With {seeds}, the test covers items and not seeds: a gap may be luck of training."


def _lead(comparison: Comparison) -> int:
    """Returns 1 if the first result has the better value, −1 if the second has, and else 0."""
    return comparison.pair.order if comparison.evidence.gap else 0


def _relation(comparison: Comparison, among: Sequence[Comparison]) -> str:
    """Says "above" or "below" only if higher is better in all of a sentence's comparisons."""
    if all(direction(other.pair.first) > 0 for other in among):
        return "above" if _lead(comparison) > 0 else "below"
    return "better than" if _lead(comparison) > 0 else "worse than"


def _unsettled_relation(comparisons: Sequence[Comparison], reference: str) -> str:
    """Says which way the gaps that are not significant lie, if they all lie one way."""
    unsettled = [comparison for comparison in comparisons if not comparison.verdict]
    relations = {_relation(c, comparisons) for c in unsettled if _lead(c)}
    if not relations:
        return f"level with {reference}"
    if len(relations) > 1:
        return f"not significantly different from {reference}"
    [relation] = relations
    if not all(map(_lead, unsettled)):
        if relation in ("above", "better than"):
            return f"not significantly {relation} {reference}"
        relation = f"level with or {relation}"
    return f"{relation} {reference}, though not significantly,"


def _p_text(comparisons: Sequence[Comparison]) -> str:
    """Names the test, and gives the weakest significant p-value or else the strongest one."""
    tests = {comparison.evidence.test for comparison in comparisons} - {"exact"}
    if not tests:
        return "exact"
    values, is_settled = [c.p for c in comparisons], bool(comparisons[0].verdict)
    p, name = max(values) if is_settled else min(values), " or ".join(sorted(tests))
    if p < _SMALLEST_P:
        return f"{name} p < {_SMALLEST_P}"
    sign = "=" if len(set(values)) == 1 else "≤" if is_settled else "≥"
    digits = 3 if p < 0.0995 else 2
    if sign != "=":  # a bound must still hold when it is rounded
        p = (math.ceil if is_settled else math.floor)(round(p * 10**digits, 6)) / 10**digits
    return f"{name} p {sign} {p:.{digits}f}".removesuffix(".00")


def _ranges_overlap(comparisons: Sequence[Comparison]) -> bool:
    """Returns whether one range of values for each side would hide the gaps."""
    firsts = [comparison.pair.first.value or 0 for comparison in comparisons]
    seconds = [comparison.pair.second.value or 0 for comparison in comparisons]
    return min(firsts) < max(seconds) and min(seconds) < max(firsts)


def _rounded_up(total: int) -> str:
    step = 10 ** max(0, len(str(total)) - 2)
    return f"{-(-total // step) * step:,}"


@dataclass(frozen=True)
class Writer:
    """Writes about the lines of `subjects`, at the places that are the lines of `places`."""

    topic: str
    subjects: Axis
    places: Axis
    amount: Amount
    tested: Collection[int] = ()
    """The places at which the subject has a result."""

    def span(self, results: Iterable[Result]) -> str:
        lowest, *_, highest = sorted(list(results) * 2, key=lambda result: result.value or 0)
        low, high = (self.amount(result, result.value or 0) for result in (lowest, highest))
        dash = " to " if "−" in low + high else "–"
        return low if low == high else f"{low.removesuffix('%')}{dash}{high}"

    def figures(self, comparisons: Sequence[Comparison]) -> str:
        first = self.span(comparison.pair.first for comparison in comparisons)
        if not any(map(_lead, comparisons)):
            is_range = len({comparison.pair.first.value for comparison in comparisons}) > 1
            return f"{first}, equal in each case" if is_range else f"both {first}"
        if len(comparisons) == 2 and _ranges_overlap(comparisons):
            return ", and ".join(self.figures([comparison]) for comparison in comparisons)
        text = f"{first} against {self.span(c.pair.second for c in comparisons)}"
        settled = (comparison.pair for comparison in comparisons if comparison.verdict)
        if any(self.span([pair.first]) == self.span([pair.second]) for pair in settled):
            # Rounding hides a gap that is significant, but that may be too small to matter.
            gaps = [abs(comparison.evidence.gap) for comparison in comparisons]
            gap = self.amount(comparisons[0].pair.first, max(gaps))
            text += f", a gap of {'at most ' * bool(gaps[1:])}{gap}"
        return text

    def segments(self, comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
        """Splits a clause where one range of values would mix metrics, or shifts with no shift."""
        segments = defaultdict(list)
        for comparison in sorted(comparisons, key=lambda comparison: comparison.pair.place):
            result = comparison.pair.first
            segments[result.place[:2], result.split == "id"].append(comparison)
        return list(segments.values())

    def where(self, segment: Sequence[Comparison]) -> str:
        if self.places.noun == "split" and segment[0].pair.first.split == "id":
            return "in distribution"
        return self.places.where(
            sorted({comparison.pair.place for comparison in segment}), self.tested
        )

    def _evidence(self, comparisons: Sequence[Comparison], *, with_p: bool) -> str:
        """Returns where a clause holds, each place with its figures."""
        segments = self.segments(comparisons)
        is_p_inside = with_p and len(segments) <= 2
        texts = [
            words(
                self.where(segment),
                f"({self.figures(segment)}{f', {_p_text(segment)}' * is_p_inside})",
            )
            for segment in segments
        ]
        ending = f", with {_p_text(comparisons)} for each" * (with_p and not is_p_inside)
        return listed(texts) + ending

    def sentence(self, subject: str, reference: str, comparisons: Sequence[Comparison]) -> Sentence:
        """Says where the subject is significantly above or below the reference, and where not."""
        by_relation = defaultdict(list)
        for comparison in sorted(comparisons, key=lambda comparison: -comparison.verdict):
            relation = _relation(comparison, comparisons) if comparison.verdict else ""
            by_relation[relation].append(comparison)
        unsettled = by_relation.pop("", [])
        clauses: list[str] = []
        for relation, alike in by_relation.items():
            evidence = self._evidence(alike, with_p=True)
            clauses.append(words(relation, "it" if clauses else reference, evidence))
        text = ", but ".join(clauses)
        if unsettled:
            with_p = not clauses and any(map(_lead, unsettled))
            relation = _unsettled_relation(comparisons, "it" if clauses else reference)
            evidence = self._evidence(unsettled, with_p=with_p)
            rest = words(relation, negated(evidence) if relation.startswith("not") else evidence)
            text = f"{text}; and {rest}" if text else rest
        text = text.replace(", (", " (")
        strength: Strength = "partly significant" if clauses else "not significant"
        strength = strength if any(map(_lead, comparisons)) else "no difference"
        strength = strength if unsettled else "significant"
        return Sentence(
            self.topic,
            strength,
            f"{subject} {text}.",
            self.needed(unsettled),
            limit_of(comparisons),
        )

    def needed(self, unsettled: Sequence[Comparison]) -> str:
        """Says how many items or seeds would settle the comparison that is closest to it."""
        gaps = [comparison for comparison in unsettled if comparison.evidence.gap]
        if not gaps:
            return ""
        closest = min(gaps, key=lambda comparison: (-_lead(comparison), comparison.evidence.p))
        evidence, gap = closest.evidence, "this gap"
        if unsettled[1:]:
            gap = words("the gap", self.where([closest]), f"({self.figures([closest])})")
        if not (needed := evidence.needed(closest.level)):
            return f"No practical number of items or seeds would settle {gap}."
        totals = [
            f"{_rounded_up(total)} {noun} (now {now:,})"
            for total, now, noun in (
                (needed.items, evidence.item_count, "items"),
                (needed.seeds, evidence.seed_count, "seeds"),
            )
            if total
        ]
        return f"About {' and '.join(totals)} would settle {gap}, if it holds."

    def against_reference(
        self, family: Sequence[Comparison], reference: str = ""
    ) -> list[Sentence]:
        """Writes one sentence for each set of lines that have the same verdicts.

        Without a `reference`, each sentence names its baseline.
        """
        by_line = defaultdict(list)
        for comparison in family:
            by_line[comparison.pair.line].append(comparison)
        groups = defaultdict(list)
        for line, comparisons in by_line.items():
            groups[tuple((c.pair.place, c.verdict) for c in comparisons)].append(line)
        if len(groups) > MOST_SENTENCES:
            return [
                self._tally(family, reference.replace("its ", "their ") or _baseline_name(family))
            ]
        sentences = []
        for lines in sorted(groups.values(), key=lambda g: -sum(c.verdict for c in by_line[g[0]])):
            alike = [comparison for line in lines for comparison in by_line[line]]
            subject = self.subjects.subject(lines)
            named = reference.replace("its ", "their ") if lines[1:] else reference
            writer = replace(self, tested={comparison.pair.place for comparison in alike})
            sentences.append(writer.sentence(subject, named or _baseline_name(alike), alike))
        return sentences

    def _tally(self, family: Sequence[Comparison], reference: str) -> Sentence:
        counts = Counter(_relation(c, family) if c.verdict else "" for c in family)
        unsettled = [comparison for comparison in family if not comparison.verdict]
        parts = [f"{count} significantly {word} it" for word, count in counts.items() if word]
        parts += [f"{len(unsettled)} not significantly different"] * bool(unsettled)
        text = f"{len(family)} results were compared with {reference}: {listed(parts)}."
        strength: Strength = "partly significant" if unsettled else "significant"
        strength = "not significant" if len(unsettled) == len(family) else strength
        return Sentence(self.topic, strength, text, self.needed(unsettled))

    def between_ends(
        self, family: Sequence[Comparison], results: Mapping[tuple[int, int], Result]
    ) -> list[Sentence]:
        """Compares the last line with the first, which may differ from place to place.

        `results` holds every line's results by line and place.
        """
        if len({(c.pair.line, c.pair.other_line) for c in family}) == 1:
            last, first = family[0].pair.line, family[0].pair.other_line
            subject, reference = self.subjects.subject([last]), marked(self.subjects.name(first))
        else:
            noun = f"value of {self.subjects.unit}" if self.subjects.unit else self.subjects.noun
            subject, reference = f"The largest {noun} is", "the smallest"
        sentence = self.sentence(subject, reference, family)
        strays = [
            (line, comparison, result)
            for comparison in family
            for (line, place), result in results.items()
            if place == comparison.pair.place and _lies_beyond(result, comparison)
        ]
        if not strays:
            return [sentence]
        line, comparison, result = strays[0]
        stray = words(
            marked(self.subjects.name(line)), "gives", self.span([result]), self.where([comparison])
        )
        text = f"{sentence.marked_text} The trend is not steady: {stray}."
        return [replace(sentence, marked_text=text)]


def _ends(result: Result) -> list[float]:
    return [(result.value or 0) if end is None else end for end in (result.low, result.high)]


def _lies_beyond(result: Result, comparison: Comparison) -> bool:
    """Returns whether a result's interval is wholly above or wholly below those of both ends."""
    low, high = _ends(result)
    others = _ends(comparison.pair.first) + _ends(comparison.pair.second)
    return result.place[:2] == comparison.pair.first.place[:2] and (
        high < min(others) or low > max(others)
    )


def _baseline_name(comparisons: Sequence[Comparison]) -> str:
    baselines = {
        comparison.pair.second.control: comparison.pair.second for comparison in comparisons
    }
    noun = "control" if {b.role for b in baselines.values()} == {"control"} else "baseline"
    if list(baselines) == [ORACLE]:
        return "the oracle"
    return f"the best {noun}" if len(baselines) > 1 else f"the {noun} {marked(*baselines)}"
