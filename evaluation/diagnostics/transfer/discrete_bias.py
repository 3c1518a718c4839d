"""The inductive-bias probe of an automaton: each task gives every state a random bit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from random import Random

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.sequences import agreement
from evaluation.diagnostics.sequences.base import pair_item
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.fine_tuning import BiasProbe, ConstantLearner, learn
from evaluation.kinds import Subject
from evaluation.models import trackers
from evaluation.models.trackers import by_lookup, certain_of, hashed
from evaluation.protocols import Array, Task
from evaluation.results import Figure, Item, Metric, Report, UnitResult
from simulators.kinds import UserError
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

LEGAL_ALONE = "legal next tokens alone"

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


def _bits(world: TokenWorld, seed: int, states: Sequence[State]) -> Array:
    """Returns the label that the task with this seed gives to each state."""
    bits = {s: hashed(seed, "bit", world.task_state(s)) % 2 for s in dict.fromkeys(states)}
    return np.array([bits[state] for state in states], int)[:, None]


class _CoinLearner:
    """Labels each prefix by a toss of a coin."""

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        sizes = [(len(prefixes.sequences), 1) for prefixes in asked]
        tosses = [np.random.default_rng(task.seed).integers(2, size=size) for size in sizes]
        return [[certain_of(task, labels) for labels in tosses]]


class _LegalTokensLearner:
    """Tells prefixes apart only by the tokens that may follow them."""

    def __init__(self, world: TokenWorld) -> None:
        self._tracker = trackers.oracle(world)
        self._legal = lru_cache(maxsize=2**15)(lambda state: tuple(world.legal(state)))

    def _keys(self, prefixes: PrefixSet) -> list[TokenSequence]:
        return list(map(self._legal, self._tracker.states_after(prefixes)))

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        predict = by_lookup(task, self._keys(task.training_data.prefixes))
        return [[predict(self._keys(prefixes)) for prefixes in asked]]


class DiscreteBias(BiasProbe[TokenWorld]):
    def points(self) -> dict[str, _Points]:
        found = {split: _held_out(self.world, split, self.n) for split in self.splits}
        return {split: points for split, points in found.items() if points.words}

    def reference_models(self) -> dict[str, object]:
        return {
            "constant": ConstantLearner(),
            "coin": _CoinLearner(),
            LEGAL_ALONE: _LegalTokensLearner(self.world),
        }

    def task(self, number: int, seed: int) -> Task:
        task_seed = hashed(seed, number)
        pool = _pool(self.world, max(_LEAST_POOL, 20 * self.examples))
        rows = Random(task_seed).sample(range(len(pool.words)), min(self.examples, len(pool.words)))
        prefixes = PrefixSet.whole([pool.words[row] for row in rows])
        rule = partial(_bits, self.world, task_seed)
        examples = LabelledPrefixes(prefixes, rule([pool.ends[row] for row in rows]), rule=rule)
        return self.tuning.task(examples, 2, task_seed)

    def unit_result(self, subject: Subject, number: int, seed: int) -> UnitResult:
        task, points = self.task(number, seed), self.points()
        asked = [task.training_data.prefixes, *(PrefixSet.whole(p.words) for p in points.values())]
        outputs = learn(subject, self.world, task, asked)[-1]
        fitted, *held_out = (probabilities.argmax(-1) for probabilities in outputs)
        fit = float((fitted == task.training_data.labels).mean())
        cases = list(zip(points.items(), (bits[:, 0] for bits in held_out), strict=True))
        outcome: dict[str, Json] = {split: agreement.packed(bits) for (split, _), bits in cases}
        outcome["fit"] = fit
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
            metrics += [*scores, _ratio(*scores[:2]), *self._further(points, bits, split)]
            figures = figures or {
                "plane": _plane(*scores[:2]),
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
            if name := self.world.hamming_metrics.get(coding):
                labels = (self.world.probe_labels(end)[coding] for end in points.ends)
                cells = bias_scores.numbered(cell for own in labels for cell in own)
                value = bias_scores.hamming_correlation(
                    bits, states, cells.reshape(len(states), -1)
                )
                note = _SHARED_POINTS if value is not None else "all pairs disagree alike"
                metrics.append(Metric(name, split, value, None, None, len(bits), note=note))
        return metrics


def _plane(r_ib: Metric, d_ib: Metric) -> Figure:
    return {
        "title": "R-IB against D-IB",
        "caption": "A learner that goes by the state scores 1 on both. Either alone is easy.",
        "x_title": "R-IB: one state is treated alike",
        "y_title": "D-IB: different states are told apart",
        "series": [{"name": "this model", "x": [r_ib.value], "y": [d_ib.value], "style": "cross"}],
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
