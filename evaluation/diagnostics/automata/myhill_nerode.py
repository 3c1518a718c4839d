"""The compression and distinction tests of Vafa et al. (2024), after the Myhill–Nerode theorem.

A trial compares two prefixes, A and B. Their boundary is the set of minimal suffixes that are
accepted after A but not after B. Compression tests that prefixes with the same state have no
boundary in the model. Distinction compares the model's boundary with the true one for prefixes
with different states.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from random import Random
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.automata import statements, suffixes, top_k_trials
from evaluation.diagnostics.automata.pair_scores import PRECISION, RECALL, PairScorer
from evaluation.diagnostics.automata.suffixes import Pair
from evaluation.diagnostics.sequences import top_k
from evaluation.diagnostics.sequences.base import SequenceDiagnostic
from evaluation.kinds import ItemFacts, Subject, Trial, require
from evaluation.protocols import Array, SequenceModel, TextModel
from evaluation.results import MetricInfo, Report, UnitResult
from simulators.automata.finite import FiniteWorld
from simulators.boundaries import true_boundary
from simulators.extras import HasStatements
from simulators.kinds import Ability, UserError, advanced
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json, World

COMPRESSION, DISTINCTION = "compression", "distinction"
_DEFAULT_EPSILON = 0.01
_MAX_BATCH_TRIALS = 100
"""Keeps memory flat for a baseline, whose batch size would admit every trial at once."""
_WHY_UNDEFINED = {
    PRECISION: "the model told no suffix apart",
    RECALL: "the true boundary is empty",
}


class MyhillNerode(SequenceDiagnostic):
    """Tests whether the model accepts the same suffixes after two prefixes that reach one state,
    and the right different ones after prefixes that reach different states.
    """

    kind: Literal["myhill_nerode"] = "myhill_nerode"
    title = "Myhill–Nerode"
    card_tests = (
        CardTest(
            "compresses",
            "compression_precision",
            "The model continues {} of the pairs of prefixes with equal states alike.",
            priority=1,
            floor=0,
            companion=CardTest("distinguishes", "distinction_recall"),
        ),
        CardTest(
            "distinguishes",
            "distinction_recall",
            "The model finds {} of the shortest continuations that tell two states apart.",
            priority=1,
        ),
    )
    needs = frozenset({Ability.AUTOMATON, Ability.ACCEPTANCE})
    scorer_version = 2
    leading = 3
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The model treats the two prefixes as their true states require.",
        "splits_one_state": "The two prefixes reach the same state, but the model continues them "
        "differently.",
        "false_difference": "The model tells the two prefixes apart by a continuation that does "
        "not tell their states apart.",
        "missed_difference": "The model misses a continuation that tells the two states apart.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "compression_precision": MetricInfo(
            "Compression precision",
            "The share of pairs of prefixes with the same state that the model continues alike, "
            "which a model that ignores its input also does",
            better="high",
            proportion=True,
        ),
        PRECISION: MetricInfo(
            "Distinction precision",
            "Of the continuations that the model accepts after only one of two prefixes, the "
            "share that is truly legal only there",
            best="high",
            share=True,
        ),
        RECALL: MetricInfo(
            "Distinction recall",
            "Of the shortest continuations that tell two states apart, the share that the model "
            "accepts only where they are legal",
            best="high",
            share=True,
        ),
        statements.UNREADABLE: MetricInfo(
            "Unreadable comparisons",
            "The share of comparisons that are left out because a reply was neither yes nor no",
            better="low",
            share=True,
        ),
        top_k.UNDECIDED_SHARE: top_k.MEASURES[top_k.UNDECIDED_SHARE],
    }

    n: int = Field(100, ge=1, le=10_000)
    """The number of trials of each of the two tests. Every run is tested on the same prefixes."""
    epsilon: float | None = advanced(None, gt=0, lt=1)
    """The model accepts a suffix if each token's probability is above this. By default 0.01, or
    half the smallest true probability where 0.01 would reject legal tokens.
    """
    depth: int = advanced(5, ge=1, le=20)
    """The maximum length of a suffix in the true boundary."""
    compression_suffixes: int = advanced(30, ge=1, le=1000)
    """The number of suffixes sampled in a compression trial."""
    distinction_suffixes: int = advanced(5, ge=1, le=1000)
    """The number of suffixes sampled in a distinction trial."""
    boundary_size: int = advanced(200, ge=1, le=10_000)
    """If the true boundary is larger than this, recall tests a uniform sample of this size."""
    max_length: int | None = advanced(None, ge=2, le=1000)
    """The length at which sampling stops, counting the prefix. By default, the world's limit."""

    def item_id_prefix(self, metric: str) -> str:
        return metric.replace("_", "-")

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        absent = PRECISION if isinstance(world, HasStatements) else statements.UNREADABLE
        return [name for name in cls.measures if name not in (absent, top_k.UNDECIDED_SHARE)]

    def check(self, world: World) -> None:
        longest = require(world, TokenWorld).longest_prefix()
        if self.max_length and self.max_length <= longest:
            raise UserError(f"max_length: must be above {longest}, the longest prefixes' length")

    def threshold(self, world: TokenWorld) -> float:
        """Returns the epsilon to use. Raises UserError if it would reject a legal token."""
        least = world.least_probability()
        # Only a finite world knows its smallest probability exactly. Others give a lower bound.
        if self.epsilon and self.epsilon >= least and isinstance(world, FiniteWorld):
            raise UserError(
                f"epsilon: must be below {least:.3g}, or even the oracle rejects legal tokens"
            )
        return self.epsilon or (_DEFAULT_EPSILON if least > _DEFAULT_EPSILON * 1.01 else least / 2)

    def trial(self, item: ItemFacts, seed: int) -> Trial | None:
        """An unreadable or undecided trial is left out, as it is from the metrics."""
        if item.verdict in ("unreadable", top_k.UNDECIDED):
            return None
        return Trial(item.id.rpartition("-")[0].replace("-", " "), [item.id, item.given])

    def parts(self, world: TokenWorld) -> list[str]:
        self.threshold(world)  # so that a run is refused before it trains
        return [
            f"{test}/{index}"
            for test in (COMPRESSION, DISTINCTION)
            for index in range(len(self.pairs(world, test)))
        ]

    def pairs(self, world: TokenWorld, test: str) -> list[Pair]:
        """Returns the prefix pairs of a test. For compression, both prefixes reach one state."""
        return _pairs(world, self.n, test == COMPRESSION)

    def draws(self, world: TokenWorld, test: str, index: int, seed: int) -> Array:
        """Returns the uniform random numbers that sample a trial's suffixes, as `[suffix,
        position]`.

        Each trial has a separate generator, so that its result does not depend on its batch.
        """
        count = self.compression_suffixes if test == COMPRESSION else self.distinction_suffixes
        random = np.random.default_rng([seed, test == COMPRESSION, index])
        return random.random((count, self.max_length or world.longest_sample()))

    def boundary(self, world: TokenWorld, pair: Pair, index: int) -> list[TokenSequence]:
        """Returns the pair's true boundary, or a sample of it if it exceeds `boundary_size`."""
        first, second = (world.path(prefix)[-1] for prefix in pair)
        limits, prefix_length = (self.depth, self.boundary_size), max(map(len, pair))
        return true_boundary(world, first, second, *limits, Random(index), prefix_length)

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if isinstance(world, HasStatements) and isinstance(subject.model, TextModel):
            return self._statement_trials(require(world, TokenWorld), subject.model, units)
        if isinstance(subject.model, top_k.ListsTopTokens):
            return self._top_k_trials(require(world, TokenWorld), subject.model, units, seed)
        return super().measure(world, subject, units, seed)

    def _top_k_trials(
        self, world: TokenWorld, model: top_k.ListsTopTokens, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        """Runs each trial on a model of which only the likeliest tokens are known."""
        epsilon = self.threshold(world)
        decided = top_k_trials.DecidedTokens(model, world, epsilon)
        for unit in units:
            test, index = unit.split("/")[0], int(unit.split("/")[1])
            pair = self.pairs(world, test)[index]
            sampled = decided.sampled_boundary(pair, self.draws(world, test, index, seed))
            true_suffixes = self.boundary(world, pair, index)
            traces = decided.traces(pair, true_suffixes)
            if traces is None:
                true_suffixes = []
            trial = PairScorer(world, epsilon, pair, sampled or [], true_suffixes, traces or [])
            scores = trial.compression() if test == COMPRESSION else trial.distinction()
            outcome: dict[str, Json] = {top_k.UNDECIDED: []}
            items = []
            for name, (score, verdict, sentence) in scores.items():
                item_id = f"{name.replace('_', '-')}-{index + 1}"
                if (traces if name == RECALL else sampled) is None:
                    outcome[top_k.UNDECIDED].append(name)
                    items.append(trial.item(item_id, 0, top_k.UNDECIDED, top_k_trials.EXPLANATION))
                    continue
                outcome[name] = score
                if score is not None:
                    note = top_k_trials.BOUND_NOTE * (verdict != CORRECT)
                    items.append(trial.item(item_id, score, verdict, sentence + note))
            yield UnitResult({unit: outcome}, items)

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if isinstance(world, HasStatements):
            yield from self._statement_trials(world, model, units)
            return
        for test in (COMPRESSION, DISTINCTION):
            suffix_count = (
                self.compression_suffixes if test == COMPRESSION else self.distinction_suffixes
            )
            for batch in self._batches(world, test, units, model.batch_size // (2 * suffix_count)):
                yield self._suffix_trials(world, model, test, batch, seed)

    def _batches(
        self, world: TokenWorld, test: str, units: Sequence[str], size: int
    ) -> Iterator[dict[int, Pair]]:
        """Yields the pending trials of one test in batches, as prefix pairs by trial number."""
        pairs, size = self.pairs(world, test), max(1, min(size, _MAX_BATCH_TRIALS))
        pending = [int(unit.split("/")[1]) for unit in units if unit.startswith(test)]
        for start in range(0, len(pending), size):
            yield {index: pairs[index] for index in pending[start : start + size]}

    def _statement_trials(
        self, world: TokenWorld, model: SequenceModel | TextModel, units: Sequence[str]
    ) -> Iterator[UnitResult]:
        """Runs the trials of a puzzle world, in which the model judges single statements."""
        for test in (COMPRESSION, DISTINCTION):
            for batch in self._batches(
                world, test, units, model.batch_size // statements.MAX_QUESTIONS
            ):
                yield statements.trials(world, model, test, batch, self.threshold(world))

    def _suffix_trials(
        self, world: TokenWorld, model: SequenceModel, test: str, batch: dict[int, Pair], seed: int
    ) -> UnitResult:
        """Runs one batch of trials by sampling suffixes and scoring the true boundaries."""
        pairs, epsilon = list(batch.values()), self.threshold(world)
        draws = np.array([self.draws(world, test, index, seed) for index in batch])
        sampled = suffixes.model_boundaries(model, pairs, draws, epsilon, world.end_token())
        true_boundaries = [self.boundary(world, pair, index) for index, pair in batch.items()]
        traces = suffixes.trace_suffixes(model, pairs, true_boundaries, epsilon)
        unit_result = UnitResult({}, [])
        trials = map(partial(PairScorer, world, epsilon), pairs, sampled, true_boundaries, traces)
        for index, trial in zip(batch, trials, strict=True):
            scores = trial.compression() if test == COMPRESSION else trial.distinction()
            unit_result.units[f"{test}/{index}"] = {
                name: score for name, (score, _, _) in scores.items()
            }
            unit_result.items.extend(
                trial.item(f"{name.replace('_', '-')}-{index + 1}", *outcome)
                for name, outcome in scores.items()
                if outcome[0] is not None
            )
        return unit_result

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        if isinstance(world, HasStatements):
            return statements.report(units)

        def scores(name: str) -> list[float | None]:
            return [units[unit][name] for unit in sorted(units) if name in units[unit]]

        passed = scores("compression_precision")
        compression = statistics.proportion(
            "compression_precision", "id", passed.count(1), len(passed)
        )
        metrics = [
            compression if passed else replace(compression, note="no two prefixes share a state")
        ]
        reference_convention = []
        for name, reason in _WHY_UNDEFINED.items():
            trials = scores(name)
            defined = [score for score in trials if score is not None]
            note = f"{len(trials) - len(defined)} of {len(trials)} trials left out: {reason}"
            metric = statistics.mean_share(name, defined)
            metrics.append(replace(metric, note=note) if len(defined) < len(trials) else metric)
            filled = statistics.mean_share(
                name, [1.0 if score is None else score for score in trials]
            )
            reference_convention.append(
                replace(filled, labels={"convention": "undefined counts as 1"})
            )
        metrics += reference_convention
        if any(top_k.UNDECIDED in outcome for outcome in units.values()):
            metrics = top_k_trials.with_undecided(metrics, units)
        return Report(metrics)


@lru_cache(maxsize=16)
def _pairs(world: TokenWorld, count: int, same_state: bool) -> list[Pair]:
    return world.prefix_pairs(count, same_state=same_state)
