"""The base class and helper functions of the diagnostics for token worlds."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from evaluation.asking import sequence_model
from evaluation.kinds import ORACLE, Diagnostic, Subject, require
from evaluation.protocols import Array, SequenceModel
from evaluation.results import Item, MetricInfo, Report, UnitResult
from simulators.kinds import Ability
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json, World

MAX_SEQUENCES = 10_000
BLOCK = 50
"""The number of sequences in one unit of work."""
EXCESS = "excess_cross_entropy"
EXCESS_INFO = MetricInfo(
    "Excess cross-entropy (nats)",
    "How far the model's expected loss per token lies above the oracle's, so that 0 means the "
    "true probabilities",
    best="low",
    lowest=0,
)

_SMALLEST_PROBABILITY = 1e-30
_TOKENS_SHOWN = 8
_PROBABILITIES_AT_ONCE = 2**22


class SequenceDiagnostic(Diagnostic):
    """A diagnostic of a token world.

    A subclass implements `parts`, `examine` and `report`. They are `units`, `measure` and
    `summarise` with the world narrowed to a `TokenWorld` and the model to a `SequenceModel`.
    """

    needs = frozenset({Ability.AUTOMATON, Ability.NEXT_TOKEN})

    @abstractmethod
    def parts(self, world: TokenWorld) -> list[str]:
        """Returns the names of the units of work, which are the same for every model."""

    @abstractmethod
    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]: ...

    @abstractmethod
    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report: ...

    def units(self, world: World, subject: Subject) -> list[str]:
        return self.parts(require(world, TokenWorld))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source = require(world, TokenWorld)
        return self.examine(source, sequence_model(subject.model, source), units, seed)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        return self.report(require(world, TokenWorld), units)

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)


def blocks(count: int, size: int = BLOCK) -> list[str]:
    """Splits `count` sequences into units, each named by the index of its first sequence."""
    return [str(start) for start in range(0, count, size)]


def in_order(units: Mapping[str, Json]) -> list[Json]:
    """Returns the outcomes of the units that `blocks` named, in the order of their sequences."""
    return [units[unit] for unit in sorted(units, key=int)]


def predictions(
    world: TokenWorld, model: SequenceModel, sequences: Sequence[TokenSequence]
) -> Iterator[Array]:
    """Yields `model.predict` for each sequence, in batches small enough for a large vocabulary."""
    per_sequence = len(world.vocabulary()) * max(map(len, sequences), default=1)
    size = max(1, _PROBABILITIES_AT_ONCE // per_sequence)
    for start in range(0, len(sequences), size):
        yield from model.predict(sequences[start : start + size])


def true_distributions(world: TokenWorld, sequence: TokenSequence) -> Array:
    """Returns the true distribution before each token of the sequence, as `[position, token]`."""
    return np.array(list(map(world.probabilities, world.path(sequence)[:-1])))


def log(probabilities: Array) -> Array:
    """Returns the logarithm with a floor, so that one impossible token leaves the loss finite."""
    return np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY, dtype=np.float64))


def divergence(true: Array, predicted: Array) -> Array:
    """Returns the Kullback–Leibler divergence KL(true ‖ predicted) in nats, along the last axis."""
    return np.asarray(np.maximum((true * (log(true) - log(predicted))).sum(axis=-1), 0))


def percent(probability: float) -> str:
    return f"{100 * probability:.3g}%" if probability >= 1e-5 or not probability else "under 0.001%"


def describe_distribution(world: TokenWorld, probabilities: Array) -> str:
    """Lists the likeliest tokens with their probabilities, in the order of the vocabulary."""
    shown = sorted(np.argsort(-probabilities, kind="stable")[:_TOKENS_SHOWN])
    vocabulary = world.vocabulary()
    return ", ".join(f"“{vocabulary[token]}” {percent(probabilities[token])}" for token in shown)


def drawing_data(*sequences: TokenSequence) -> dict[str, Json]:
    """Returns the item data from which the world draws these sequences on the item's page."""
    return {"given": {"words": list(map(list, sequences))}}


def pair_item(
    world: TokenWorld,
    pair: tuple[TokenSequence, TokenSequence],
    name: str,
    score: float,
    verdict: str,
    output: str,
    split: str = "id",
) -> Item:
    """Returns an item that shows two prefixes, A and B, and the states that they reach."""
    first, second = (world.path(prefix)[-1] for prefix in pair)
    gold = f"A reaches {world.state_name(first)}, and B {world.state_name(second)}."
    if first == second:
        gold = f"A and B reach the same state, {world.state_name(first)}."
    prompt = f"A: {world.spell(pair[0])}\nB: {world.spell(pair[1])}"
    return Item(name, split, prompt, gold, output, verdict, score, data=drawing_data(*pair))
