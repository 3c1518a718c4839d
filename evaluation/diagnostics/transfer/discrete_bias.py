"""The inductive-bias probe of an automaton: each task gives every state a random bit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.sequences import agreement
from evaluation.diagnostics.sequences.base import pair_item
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.fine_tuning import BiasProbe, learn
from evaluation.kinds import ORACLE, Subject
from evaluation.models.trackers import by_lookup, hashed
from evaluation.protocols import Array, Task, is_oracle
from evaluation.results import Figure, Item, Metric, Report, Series, UnitResult
from simulators.kinds import UserError
from simulators.othello.world import BY_COLOUR, BY_PLAYER
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

HAMMING = {BY_COLOUR: "corr_hamming_absolute", BY_PLAYER: "corr_hamming_relative"}
LEGAL_ALONE = "legal next tokens alone"

_CONTROLS = (ORACLE, "constant", "coin", LEGAL_ALONE)
_LEAST_POOL = 2000
_SHARED_POINTS = "no interval, as the pairs share their points and tasks"
_FEWEST_POINTS = 16


@dataclass(frozen=True)
class _Points:
    words: list[TokenSequence]
    ends: list[State]
    states: list[State]
    """As tasks see them."""
    moves: list[tuple[int, ...]]

    @classmethod
    def of(cls, world: TokenWorld, words: list[TokenSequence]) -> "_Points":
        ends = [world.path(word)[-1] for word in words]
        moves = [tuple(world.legal(end)) for end in ends]
        return cls(words, ends, list(map(world.task_state, ends)), moves)

    def scores(self, bits: Array, split: str, first: int | None = None) -> list[Metric]:
        groups = (bias_scores.numbered(own[:first]) for own in (self.states, self.moves))
        return bias_scores.scores(bits[:, :first], next(groups), next(groups), split)


@lru_cache(maxsize=8)
def _held_out(world: TokenWorld, split: str, count: int) -> _Points:
    return _Points.of(world, world.task_prefixes(split, count))


@lru_cache(maxsize=2)
def _pool(world: TokenWorld, size: int) -> _Points:
    """One prefix of each of some training sequences. Each task draws its examples from these."""
    random, shortest = Random(0), max(world.given_tokens, 1)
    words = [word for word in world.sequences("train", size) if len(word) > shortest]
    if not words:
        raise UserError("world: its sequences are too short to have a prefix to label")
    return _Points.of(world, [word[: random.randrange(shortest, len(word))] for word in words])


def _bits(seed: int, states: Iterable[State]) -> Array:
    return np.array([hashed(seed, "bit", state) % 2 for state in states], int)


class DiscreteBias(BiasProbe[TokenWorld]):
    def points(self) -> dict[str, _Points]:
        found = {split: _held_out(self.world, split, self.n) for split in self.splits}
        return {split: points for split, points in found.items() if points.words}

    def _taught(self, number: int, seed: int) -> tuple[Task, list[int], _Points]:
        own, pool = hashed(seed, number), _pool(self.world, max(_LEAST_POOL, 20 * self.examples))
        rows = Random(own).sample(range(len(pool.words)), min(self.examples, len(pool.words)))
        labels = _bits(own, (pool.states[row] for row in rows))[:, None]
        taught = LabelledPrefixes(PrefixSet.whole([pool.words[row] for row in rows]), labels)
        return self.tuning.task(taught, 2, own), rows, pool

    def task(self, number: int, seed: int) -> Task:
        return self._taught(number, seed)[0]

    def unit_result(self, subject: Subject, number: int, seed: int) -> UnitResult:
        (task, rows, pool), points = self._taught(number, seed), self.points()
        moves = [pool.moves[row] for row in rows]
        controls = {split: _control_labels(task, moves, p) for split, p in points.items()}
        if is_oracle(subject.model):
            fitted, found = task.taught.labels, [controls[split][ORACLE] for split in points]
        else:
            asked = [task.taught.prefixes, *(PrefixSet.whole(p.words) for p in points.values())]
            fitted, *read = (own.argmax(-1) for own in learn(subject, self.world, task, asked)[-1])
            found = [own[:, 0] for own in read]
        fit = float((fitted == task.taught.labels).mean())
        cases = list(zip(points.items(), found, strict=True))
        outcome: dict[str, Json] = {split: agreement.packed(bits) for (split, _), bits in cases}
        outcome["fit"] = fit
        outcome["controls"] = {
            split: {name: agreement.packed(bits) for name, bits in by_name.items()}
            for split, by_name in controls.items()
        }
        items = [self._item(number, fit, *case, bits) for case, bits in cases[:1]]
        return UnitResult({str(number): outcome}, items)

    def _item(self, number: int, fit: float, split: str, points: _Points, bits: Array) -> Item:
        """The shortest two prefixes of one state that the task's model labels differently."""
        order = sorted(range(len(bits)), key=lambda row: len(points.words[row]))
        firsts = {points.states[row]: row for row in reversed(order)}
        pairs = [(firsts[points.states[row]], row) for row in order]
        pairs = [(a, b) for a, b in pairs if a != b] or [(order[0], order[-1])]
        first, second = next((p for p in pairs if bits[p[0]] != bits[p[1]]), pairs[0])
        is_split = points.states[first] == points.states[second] and bits[first] != bits[second]
        said = f"It fits {fit:.0%} of its labels, and gives A {bits[first]} and B {bits[second]}."
        return pair_item(
            self.world,
            (points.words[first], points.words[second]),
            f"task-{number + 1}",
            points.scores(bits[None], split)[0].value or 0.0,
            "splits_one_state" if is_split else CORRECT,
            said,
            split,
        )

    def summarise(self, outcomes: Sequence[Json]) -> Report:
        fits = np.array([outcome["fit"] for outcome in outcomes])
        metrics = [statistics.with_standard_error("label_fit", self.splits[0], fits, "")]
        figures: dict[str, Figure] = {}
        for split in self.splits:
            if not (points := self.points().get(split)):
                why = "no sequence is this long"
                metrics += [
                    Metric(n, split, None, None, None, 0, note=why) for n in bias_scores.NAMES
                ]
                continue
            bits = np.array([agreement.unpacked(o[split], len(points.words)) for o in outcomes])
            scores = points.scores(bits, split)
            controls = _control_scores(outcomes, points, split)
            metrics += [*scores, _ratio(*scores[:2]), *self._further(points, bits, split)]
            for name, control in controls.items():
                metrics += statistics.labelled(control, control=name)
            figures = figures or {
                "plane": _plane({"this model": scores} | controls),
                "settling": _settling(points, bits, split),
            }
        return Report(metrics, figures)

    def _further(self, points: _Points, bits: Array, split: str) -> list[Metric]:
        metrics, states = [], bias_scores.numbered(points.states)
        if len(set(points.words)) < len(points.words):  # a prefix always agrees with itself
            same, equal = (
                bias_scores.disagreements(bits, groups)
                for groups in (states, bias_scores.numbered(points.words))
            )
            values = 1 - bias_scores.twice_the_share(same - equal)
            unlike = statistics.with_standard_error("r_ib", split, values, "no such pairs")
            metrics += statistics.labelled([unlike], pairs="of different prefixes")
        for coding in self.world.probe_labels(points.ends[0]):
            if name := HAMMING.get(coding):
                labels = (self.world.probe_labels(end)[coding] for end in points.ends)
                cells = bias_scores.numbered(cell for own in labels for cell in own)
                value = bias_scores.hamming_correlation(
                    bits, states, cells.reshape(len(states), -1)
                )
                note = _SHARED_POINTS if value is not None else "all pairs disagree alike"
                metrics.append(Metric(name, split, value, None, None, len(bits), note=note))
        return metrics


def _control_labels(
    task: Task, taught_moves: Sequence[TokenSequence], points: _Points
) -> dict[str, Array]:
    """Returns the label that each control gives to each point in this task."""
    states = bias_scores.numbered(points.states)
    return {
        ORACLE: _bits(task.seed, dict.fromkeys(points.states))[states],
        "constant": np.zeros(len(states), int),
        "coin": np.random.default_rng(task.seed).integers(2, size=len(states)),
        LEGAL_ALONE: by_lookup(task, taught_moves, points.moves).argmax(-1)[:, 0],
    }


def _control_scores(
    outcomes: Sequence[Json], points: _Points, split: str
) -> dict[str, list[Metric]]:
    """There are none if the run began in a release that stored no controls with its tasks."""
    if not all("controls" in outcome for outcome in outcomes):
        return {}
    scores = {}
    for name in _CONTROLS:
        packed = (outcome["controls"][split][name] for outcome in outcomes)
        bits = np.array([agreement.unpacked(text, len(points.words)) for text in packed])
        scores[name] = points.scores(bits, split)
    return scores


def _plane(scores: Mapping[str, Sequence[Metric]]) -> Figure:
    series: list[Series] = [
        {"name": name, "x": [r.value], "y": [d.value], "style": "points" if place else "cross"}
        for place, (name, (r, d, *_)) in enumerate(scores.items())
    ]
    return {
        "title": "R-IB against D-IB",
        "caption": "A learner that goes by the state scores 1 on both. Either alone is easy.",
        "x_title": "R-IB: one state is treated alike",
        "y_title": "D-IB: different states are told apart",
        "series": series,
    }


def _ratio(r: Metric, d: Metric) -> Metric:
    if r.value is None or d.value is None or d.value >= 1:
        return Metric("ib_ratio", r.split, None, None, None, r.n, note="it needs a D-IB below 1")
    note = "no interval; see those of R-IB and D-IB"
    return Metric("ib_ratio", r.split, r.value / (1 - d.value), None, None, r.n, note=note)


def _settling(points: _Points, bits: Array, split: str) -> Figure:
    total = len(points.words)
    sizes = [
        total >> halvings for halvings in range(12, -1, -1) if total >> halvings >= _FEWEST_POINTS
    ]
    scores = [points.scores(bits, split, size) for size in sizes]
    return {
        "title": "The estimates as points are added",
        "x_title": "held-out points",
        "x_log": True,
        "series": [
            statistics.series(name, sizes, [own[place] for own in scores])
            for place, name in enumerate(("R-IB", "D-IB"))
        ],
    }
