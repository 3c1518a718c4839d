"""Scores one Myhill–Nerode trial, and explains its verdict."""

from dataclasses import dataclass

from evaluation.diagnostics.automata.suffixes import Pair, Trace
from evaluation.diagnostics.sequences import base as shared
from evaluation.results import Item
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT

PRECISION, RECALL = "distinction_precision", "distinction_recall"

Outcome = tuple[float | None, str, str]
"""A trial's score (None if undefined), its verdict, and a sentence that explains it."""


@dataclass(frozen=True)
class PairScorer:
    """Scores one pair of prefixes from the model's probabilities after each of them."""

    world: TokenWorld
    epsilon: float
    pair: Pair
    sampled: list[Trace]
    """The sampled suffixes that the model accepts after A and rejects after B."""
    true_suffixes: list[TokenSequence]
    traces: list[Trace]
    """The model's probabilities for each suffix of the true boundary, `true_suffixes`."""

    def compression(self) -> dict[str, Outcome]:
        outcome = 1.0, CORRECT, "Every suffix sampled after A is accepted after B too."
        if self.sampled:
            outcome = 0.0, "splits_one_state", f"Yet {self._describe_difference(self.sampled[0])}"
        return {"compression_precision": outcome}

    def distinction(self) -> dict[str, Outcome]:
        return {PRECISION: self._precision(), RECALL: self._recall()}

    def _precision(self) -> Outcome:
        """Scores the share of the model's sampled boundary that is truly legal only after A."""

        def legal(trace: Trace) -> list[bool]:
            return [self.world.allows(self.world.start(), p + trace.suffix) for p in self.pair]

        false_positives = [trace for trace in self.sampled if legal(trace) != [True, False]]
        score = 1 - len(false_positives) / len(self.sampled) if self.sampled else None
        if not false_positives:
            return score, CORRECT, "Every sampled suffix that it rejects after B is illegal there."
        truth = "legal after both" if legal(false_positives[0])[0] else "illegal after A"
        return (
            score,
            "false_difference",
            f"Yet {self._describe_difference(false_positives[0])} It is {truth}.",
        )

    def _recall(self) -> Outcome:
        """Scores the share of the true boundary that the model accepts only after A."""
        missed = [
            (suffix, trace)
            for suffix, trace in zip(self.true_suffixes, self.traces, strict=True)
            if trace.rejected_at(0, self.epsilon) is not None
            or trace.rejected_at(1, self.epsilon) is None
        ]
        score = 1 - len(missed) / len(self.true_suffixes) if self.true_suffixes else None
        if not missed:
            return score, CORRECT, "The model accepts each suffix of the boundary only after A."
        suffix, trace = missed[0]
        mistake = (
            "accepts it after both"
            if trace.rejected_at(0, self.epsilon) is None
            else "rejects it after A"
        )
        sentence = f"“{self.world.spell(suffix)}” is legal only after A, yet the model {mistake}"
        return score, "missed_difference", f"{sentence} ({self._last_probabilities(trace)})."

    def _describe_difference(self, trace: Trace) -> str:
        suffix, probabilities = self.world.spell(trace.suffix), self._last_probabilities(trace)
        return f"the model writes “{suffix}” after A, and rejects it after B ({probabilities})."

    def _last_probabilities(self, trace: Trace) -> str:
        first, second = map(shared.percent, trace.probabilities[:, -1])
        return f"“{self.world.spell(trace.suffix[-1:])}” has {first} against {second}"

    def item(self, name: str, score: float | None, verdict: str, sentence: str) -> Item:
        return shared.pair_item(self.world, self.pair, name, score or 0.0, verdict, sentence)
