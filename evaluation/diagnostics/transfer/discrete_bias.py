"""The inductive-bias probe for discrete states. Each task gives every state a random bit."""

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
from evaluation.models.trackers import as_predictions, lookup_predictor, stable_hash
from evaluation.protocols import Array, Task
from evaluation.results import Figure, Item, Metric, Report, UnitResult
from simulators.kinds import UserError
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

LEGAL_ALONE = "legal next tokens alone"

_MIN_POOL_SIZE = 2000
_SHARED_POINTS = "no interval, as the pairs share their points and tasks"
_MIN_POINTS = 16


@dataclass(frozen=True)
class _Points:
    """A set of prefixes, with the state that each reaches and its legal next tokens."""

    prefixes: list[TokenSequence]
    end_states: list[State]
    states: list[State]
    """The same states as `world.task_state` gives them. A task's label depends only on this."""
    moves: list[tuple[int, ...]]

    @classmethod
    def of(cls, world: TokenWorld, prefixes: list[TokenSequence]) -> "_Points":
        end_states = [world.path(prefix)[-1] for prefix in prefixes]
        moves = [tuple(world.legal(end)) for end in end_states]
        return cls(prefixes, end_states, list(map(world.task_state, end_states)), moves)

    def scores(self, bits: Array, split: str, first: int | None = None) -> list[Metric]:
        """Returns R-IB and D-IB for `[task, point]` predictions, using only the `first` points."""
        groups = (bias_scores.numbered(keys[:first]) for keys in (self.states, self.moves))
        return bias_scores.scores(bits[:, :first], next(groups), next(groups), split)


@lru_cache(maxsize=8)
def _held_out(world: TokenWorld, split: str, count: int) -> _Points:
    return _Points.of(world, world.task_prefixes(split, count))


@lru_cache(maxsize=2)
def _pool(world: TokenWorld, size: int) -> _Points:
    """Returns one prefix from each of `size` training sequences, for tasks to draw examples
    from.
    """
    random, shortest = Random(0), max(world.given_tokens, 1)
    sequences = [
        sequence for sequence in world.sequences("train", size) if len(sequence) > shortest
    ]
    if not sequences:
        raise UserError("world: its sequences are too short to have a prefix to label")
    return _Points.of(
        world, [sequence[: random.randrange(shortest, len(sequence))] for sequence in sequences]
    )


def _bits(world: TokenWorld, seed: int, states: Sequence[State]) -> Array:
    """Returns the label that the task with this seed gives to each state."""
    bits = {s: stable_hash(seed, "bit", world.task_state(s)) % 2 for s in dict.fromkeys(states)}
    return np.array([bits[state] for state in states], int)[:, None]


class _CoinLearner:
    """A control that labels each prefix by tossing a coin."""

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        sizes = [(len(prefixes.sequences), 1) for prefixes in asked]
        tosses = [np.random.default_rng(task.seed).integers(2, size=size) for size in sizes]
        return [[as_predictions(task, labels) for labels in tosses]]


class _LegalTokensLearner:
    """A control that distinguishes prefixes only by their legal next tokens."""

    def __init__(self, world: TokenWorld) -> None:
        self._tracker = trackers.oracle(world)
        self._legal = lru_cache(maxsize=2**15)(lambda state: tuple(world.legal(state)))

    def _keys(self, prefixes: PrefixSet) -> list[TokenSequence]:
        return list(map(self._legal, self._tracker.states_after(prefixes)))

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        predict = lookup_predictor(task, self._keys(task.training_data.prefixes))
        return [[predict(self._keys(prefixes)) for prefixes in asked]]


class DiscreteBias(BiasProbe[TokenWorld]):
    """Measures whether fine-tuned copies of a model label held-out prefixes by their state."""

    def points(self) -> dict[str, _Points]:
        """Returns the held-out points of each split that has any."""
        by_split = {split: _held_out(self.world, split, self.n) for split in self.splits}
        return {split: points for split, points in by_split.items() if points.prefixes}

    def reference_models(self) -> dict[str, object]:
        return {
            "constant": ConstantLearner(),
            "coin": _CoinLearner(),
            LEGAL_ALONE: _LegalTokensLearner(self.world),
        }

    def task(self, number: int, seed: int) -> Task:
        """Returns the task with this number: a few training prefixes, labelled by their state."""
        task_seed = stable_hash(seed, number)
        pool = _pool(self.world, max(_MIN_POOL_SIZE, 20 * self.examples))
        rows = Random(task_seed).sample(
            range(len(pool.prefixes)), min(self.examples, len(pool.prefixes))
        )
        prefixes = PrefixSet.whole([pool.prefixes[row] for row in rows])
        rule = partial(_bits, self.world, task_seed)
        examples = LabelledPrefixes(
            prefixes, rule([pool.end_states[row] for row in rows]), rule=rule
        )
        return self.tuning.task(examples, 2, task_seed)

    def unit_result(self, subject: Subject, number: int, seed: int) -> UnitResult:
        """Fine-tunes on one task, and stores its training accuracy and its held-out predictions."""
        task, points = self.task(number, seed), self.points()
        asked = [
            task.training_data.prefixes,
            *(PrefixSet.whole(p.prefixes) for p in points.values()),
        ]
        outputs = learn(subject, self.world, task, asked)[-1]
        fitted, *held_out = (probabilities.argmax(-1) for probabilities in outputs)
        fit = float((fitted == task.training_data.labels).mean())
        cases = list(zip(points.items(), (bits[:, 0] for bits in held_out), strict=True))
        outcome: dict[str, Json] = {split: agreement.packed(bits) for (split, _), bits in cases}
        outcome["fit"] = fit
        items = [self._item(number, fit, *case, bits) for case, bits in cases[:1]]
        return UnitResult({str(number): outcome}, items)

    def _item(self, number: int, fit: float, split: str, points: _Points, bits: Array) -> Item:
        """Returns an item that shows two short prefixes with the same state.

        It prefers a pair that the fine-tuned model labels differently.
        """
        order = sorted(range(len(bits)), key=lambda row: len(points.prefixes[row]))
        firsts = {points.states[row]: row for row in reversed(order)}
        pairs = [(firsts[points.states[row]], row) for row in order]
        pairs = [(a, b) for a, b in pairs if a != b] or [(order[0], order[-1])]
        first, second = next((p for p in pairs if bits[p[0]] != bits[p[1]]), pairs[0])
        is_split = points.states[first] == points.states[second] and bits[first] != bits[second]
        output = f"It fits {fit:.0%} of its labels, and gives A {bits[first]} and B {bits[second]}."
        return pair_item(
            self.world,
            (points.prefixes[first], points.prefixes[second]),
            f"task-{number + 1}",
            points.scores(bits[None], split)[0].value or 0.0,
            "splits_one_state" if is_split else CORRECT,
            output,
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
            bits = np.array([agreement.unpacked(o[split], len(points.prefixes)) for o in outcomes])
            scores = points.scores(bits, split)
            metrics += [*scores, _ratio(*scores[:2]), *self._extra_metrics(points, bits, split)]
            figures = figures or {
                "plane": _plane_figure(*scores[:2]),
                "settling": _convergence_figure(points, bits, split),
            }
        return Report(metrics, figures)

    def _extra_metrics(self, points: _Points, bits: Array, split: str) -> list[Metric]:
        """Returns R-IB without pairs of identical prefixes, and the world's Hamming
        correlations.
        """
        metrics, states = [], bias_scores.numbered(points.states)
        if len(set(points.prefixes)) < len(points.prefixes):  # a prefix always agrees with itself
            same, equal = (
                bias_scores.disagreements(bits, groups)
                for groups in (states, bias_scores.numbered(points.prefixes))
            )
            values = 1 - bias_scores.twice_the_share(same - equal)
            distinct = statistics.with_standard_error("r_ib", split, values, "no such pairs")
            metrics += statistics.labelled([distinct], pairs="of different prefixes")
        for coding in self.world.probe_labels(points.end_states[0]):
            if name := self.world.hamming_metrics.get(coding):
                labels = (self.world.probe_labels(end)[coding] for end in points.end_states)
                cells = bias_scores.numbered(cell for parts in labels for cell in parts)
                value = bias_scores.hamming_correlation(
                    bits, states, cells.reshape(len(states), -1)
                )
                note = _SHARED_POINTS if value is not None else "all pairs disagree alike"
                metrics.append(Metric(name, split, value, None, None, len(bits), note=note))
        return metrics


def _plane_figure(r_ib: Metric, d_ib: Metric) -> Figure:
    """Plots the model as one point, with R-IB on one axis and D-IB on the other."""
    return {
        "title": "R-IB against D-IB",
        "caption": "A learner that uses the true state scores 1 on both. Either alone is easy.",
        "x_title": "R-IB: one state is treated alike",
        "y_title": "D-IB: different states are told apart",
        "series": [{"name": "this model", "x": [r_ib.value], "y": [d_ib.value], "style": "cross"}],
    }


def _ratio(r: Metric, d: Metric) -> Metric:
    if r.value is None or d.value is None or d.value >= 1:
        return Metric("ib_ratio", r.split, None, None, None, r.n, note="it needs a D-IB below 1")
    note = "no interval; see those of R-IB and D-IB"
    return Metric("ib_ratio", r.split, r.value / (1 - d.value), None, None, r.n, note=note)


def _convergence_figure(points: _Points, bits: Array, split: str) -> Figure:
    """Plots R-IB and D-IB against the number of points, to show whether they have converged."""
    total = len(points.prefixes)
    sizes = [
        total >> halvings for halvings in range(12, -1, -1) if total >> halvings >= _MIN_POINTS
    ]
    scores = [points.scores(bits, split, size) for size in sizes]
    return {
        "title": "The estimates as points are added",
        "x_title": "held-out points",
        "x_log": True,
        "series": [
            statistics.series(name, sizes, [metrics[index] for metrics in scores])
            for index, name in enumerate(("R-IB", "D-IB"))
        ],
    }
