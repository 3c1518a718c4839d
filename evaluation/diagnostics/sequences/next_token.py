"""The next-token test: how often a model's top prediction is legal, and its loss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics, ties
from evaluation.checks import CardTest
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences import explaining, top_k, top_k_scores
from evaluation.diagnostics.sequences.base import BLOCK, EXCESS, MAX_SEQUENCES, SequenceDiagnostic
from evaluation.grids.dev import MeasurableOnDev
from evaluation.kinds import ALL_SEEN, OVERLAP_MEASURES, ItemFacts, Subject, Trial, require
from evaluation.protocols import Array, HasOtherTokens, SequenceModel
from evaluation.results import Explanation, Item, Metric, MetricInfo, Report, UnitResult
from simulators.kinds import Ability
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json, World

_LARGEST_LOSS = 700  # The exponential of a much larger loss would overflow a float.
_NOT_FINITE = "the model's output is not finite"
_TOP_K = "top_k"
_REMOVED = "removed_probability"


class NextToken(SequenceDiagnostic, MeasurableOnDev):
    """Measures the loss, and how often the likeliest token is legal, on held-out sequences."""

    kind: Literal["next_token"] = "next_token"
    title = "Next token"
    default_priority = 3
    needs = frozenset({Ability.TOKENS, Ability.TOP_TOKENS})
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 300}
    card_tests = (
        # Only a world of beliefs reports the excess here. There, nearly every token is legal.
        CardTest("predicts", EXCESS, "The loss is {} nats above the oracle's.", priority=2),
        CardTest(
            "predicts", "legal", "The likeliest next token is legal {} of the time.", priority=2
        ),
    )
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "At every position of the sequence, the likeliest token is legal.",
        "illegal": "After this prefix, the model's likeliest token is illegal.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "legal": MetricInfo(
            "Legal predictions",
            "The share of positions at which the model's likeliest next token is legal",
            best="high",
            share=True,
        ),
        "loss": MetricInfo(
            "Loss (nats)",
            "The mean negative log-probability that the model gives to the next token of "
            "held-out sequences",
            best="low",
            lowest=0,
        ),
        "perplexity": MetricInfo(
            "Perplexity",
            "The exponential of the loss, which is roughly the number of tokens between which "
            "the model hesitates",
            best="low",
            lowest=1,
        ),
        EXCESS: shared.EXCESS_INFO,
        _REMOVED: MetricInfo(
            "Probability of tokens that the world lacks",
            "The mean probability that the model gives to text outside the world's vocabulary, "
            "which is removed before scoring",
            better="low",
            share=True,
        ),
        **top_k.MEASURES,
    } | OVERLAP_MEASURES
    scorer_version = 2
    scores_first_token = True
    uses_seed = False

    n: int = Field(1000, ge=1, le=MAX_SEQUENCES)
    """The number of sequences. Every run is tested on the same ones, and a smaller n takes the
    first.
    """

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        """Where the state is hidden, most tokens are legal, so the excess is the headline."""
        names = [name for name in cls.measures if name not in (EXCESS, *top_k.MEASURES)]
        return [EXCESS, *names] if Ability.BELIEFS in world.offers else names

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        source = require(world, TokenWorld)
        tests = source.sequences("id", self.n)
        if not self._on_dev:
            return tests
        tested = set(tests)
        return [sequence for sequence in source.sequences("dev", self.n) if sequence not in tested]

    def has_dev_items(self, world: World) -> bool:
        return bool(self.on_dev().sampled_sequences(world))

    def trial(self, item: ItemFacts, seed: int) -> Trial | None:
        """Pairs items by their sequence alone, as the prefix shown depends on the model."""
        return None if item.verdict == top_k.UNDECIDED else Trial("sequences", item.id)

    def explain(self, world: World, item: Item) -> Explanation:
        return explaining.next_token(require(world, TokenWorld), item)

    def parts(self, world: TokenWorld) -> list[str]:
        return shared.blocks(len(self.sampled_sequences(world)))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if not isinstance(subject.model, top_k.ListsTopTokens):
            yield from super().measure(world, subject, units, seed)
            return
        source, sequences = require(world, TokenWorld), self.sampled_sequences(world)
        for start in map(int, units):
            block = sequences[start : start + BLOCK]
            totals, items = top_k_scores.score(source, subject.model, block, start + 1)
            yield UnitResult({str(start): {_TOP_K: totals}}, items)

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        sequences = self.sampled_sequences(world)
        for start in map(int, units):
            block = sequences[start : start + BLOCK]
            cases = zip(block, shared.predictions(world, model, block), strict=True)
            scored = [_score(world, number, *case) for number, case in enumerate(cases, start + 1)]
            rows = [row for row, _ in scored]
            if isinstance(model, HasOtherTokens):
                for row, removed in zip(rows, model.removed_probabilities(block), strict=True):
                    row.append(float(removed[world.given_tokens :].sum()))
            yield UnitResult({str(start): rows}, [item for _, item in scored if item])

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        if any(isinstance(block, dict) for block in units.values()):
            totals = [row for block in shared.in_order(units) for row in block[_TOP_K]]
            return Report(top_k_scores.metrics(totals, "no sequence has a token to score"))
        return Report(_metrics(world, _rows(units), _NOT_FINITE))

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        reason = _NOT_FINITE if keep.any() else ALL_SEEN
        return _metrics(world, _rows(units)[keep], reason)


def _score(
    world: TokenWorld, number: int, sequence: TokenSequence, probabilities: Array
) -> tuple[list[float], Item | None]:
    """Scores one sequence, and returns its row of totals and an item that shows its first error.

    The row has the number of legal predictions, the summed loss and the number of scored tokens,
    and in a world of beliefs the summed excess cross-entropy. If several tokens tie as likeliest,
    the prediction counts as the share of them that is legal.
    """
    states, scored = world.path(sequence), range(world.given_tokens, len(sequence))
    excess = []
    if Ability.BELIEFS in world.offers:
        true = np.array(list(map(world.probabilities, states[:-1])))
        excess.append(float(shared.divergence(true, probabilities)[scored.start :].sum()))
    if not scored:
        return [0, 0, 0, *excess], None
    illegal = ties.argmax_weights(probabilities[scored.start :])
    for row, position in enumerate(scored):
        illegal[row, list(world.legal(states[position]))] = 0
    # Rounding keeps the shares of a tie among illegal tokens from adding up to just under 1.
    illegal_shares = illegal.sum(axis=1).round(12)
    illegal_shares[np.isnan(probabilities[scored.start :]).any(axis=1)] = np.nan
    legal_count = len(scored) - float(illegal_shares.sum())
    loss = -shared.log(probabilities[scored, sequence[scored.start :]]).sum()

    errors = np.flatnonzero(illegal_shares)
    position = scored[errors[0]] if len(errors) else len(sequence) - 1
    token = (illegal[errors[0]] if len(errors) else probabilities[position]).argmax()
    legal = ", ".join(f"“{world.spell((t,))}”" for t in world.legal(states[position]))
    item = Item(
        id=f"sequence-{number}",
        split="id",
        prompt=world.spell(sequence[:position]),
        gold=f"Legal in {world.state_name(states[position])}: {legal}",
        output=shared.describe_distribution(world, probabilities[position]),
        verdict="illegal" if len(errors) else CORRECT,
        score=float(np.nan_to_num(legal_count)) / len(scored),
        data=shared.drawing_data(sequence[:position])
        | {"whole_sequence": world.spell(sequence), "prediction": {"token": int(token)}},
    )
    return [legal_count, float(loss), len(scored), *excess], item


def _rows(units: Mapping[str, Json]) -> Array:
    """Returns the stored rows as `[sequence, column]`, with NaN for a value that was not finite."""
    return np.concatenate([np.array(block, float) for block in shared.in_order(units)])


def _metrics(world: World, rows: Array, if_undefined: str) -> list[Metric]:
    if len(rows) and not rows[:, 2].any():
        if_undefined = "no sequence has a token to score"
    rows = rows[rows[:, 2] > 0]
    legal, losses = rows[:, [0, 2]], rows[:, [1, 2]]
    loss = statistics.of_totals("loss", "id", losses, if_undefined=if_undefined)
    value, low, high = (
        None if end is None else math.exp(min(end, _LARGEST_LOSS))
        for end in (loss.value, loss.low, loss.high)
    )
    metrics = [
        statistics.of_totals("legal", "id", legal, if_undefined=if_undefined, share=True),
        loss,
        replace(loss, name="perplexity", value=value, low=low, high=high),
    ]
    has_excess = Ability.BELIEFS in world.offers
    if has_excess:
        excess = statistics.of_totals(EXCESS, "id", rows[:, [3, 2]], if_undefined=if_undefined)
        metrics.insert(0, excess)
    if rows.shape[1] > 3 + has_excess:
        removed = rows[:, [-1, 2]]
        metrics.append(
            statistics.of_totals(_REMOVED, "id", removed, if_undefined=if_undefined, share=True)
        )
    return metrics
