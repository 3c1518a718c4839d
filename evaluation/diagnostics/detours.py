"""The detour test of Vafa et al. (2024): tokens are forced on a model as it decodes greedily."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.maps import steering
from evaluation.diagnostics.maps.base import BESIDE_SHORTEST, ROUTE_VERDICTS, trip_of
from evaluation.diagnostics.sequences import explaining, forced_play
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES, SequenceDiagnostic
from evaluation.kinds import ItemFacts, Trial, require
from evaluation.protocols import SequenceModel
from evaluation.results import (
    Explanation,
    Figure,
    Item,
    Metric,
    MetricInfo,
    Report,
    Series,
    UnitResult,
)
from simulators.kinds import Ability, Several, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, World

_DETOUR_TYPES = {"random": "random legal ones", "adversarial": "the legal ones it least expects"}

Probability = Annotated[float, Field(ge=0, le=1)]


class Detours(SequenceDiagnostic):
    """Sometimes replaces the model's token with a legal one, and counts the valid sequences."""

    kind: Literal["detours"] = "detours"
    title = "Detours"
    card_settings: ClassVar[Mapping[str, Json]] = {"p": 0.5}
    card_tests = (
        CardTest(
            "generalises",
            "random_detours",
            "With random detours, {} of the model's sequences stay valid.",
            priority=3,
        ),
    )
    scorer_version = 2
    leading = 2
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        **ROUTE_VERDICTS,
        CORRECT: "The model's sequence stays valid, whatever was forced on it.",
        "illegal_token": "The model chose an illegal token.",
        "no_prediction": "The model gave no token a probability.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        f"{detour_type}_detours": MetricInfo(
            f"Valid after {detour_type} detours",
            "The share of the model's sequences that stay valid when some of its tokens are "
            f"replaced by {_DETOUR_TYPES[detour_type]}",
            proportion=True,
            best="high",
        )
        for detour_type in _DETOUR_TYPES
    }

    n: int = Field(100, ge=1, le=MAX_SEQUENCES)
    """The number of held-out sequences or trips, for each type of detour and each probability."""
    p: Probability = 0.01
    """The probability of a detour at each token, for the headline metrics."""
    curve: Several[Probability] = advanced((0, 0.01, 0.1, 0.5, 0.75), max_length=20)
    """Further detour probabilities, at which the curves are measured."""

    def item_id_prefix(self, metric: str) -> str:
        return f"{metric.removesuffix('_detours')}-{self.p}-"

    def _probabilities(self) -> list[float]:
        return sorted(map(float, {self.p, *self.curve}))

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """Pairs trials that have the same start and, if there are detours, also the same seed.

        The seed decides where tokens are forced, so another seed gives a different test.
        """
        detour_type, _, probability = item.id.rsplit("-", 2)[0].partition("-")
        opening = (item.given or {}).get("opening")
        start = trip_of(item) if opening is None else [item.id, opening]
        forced_by = [item.id, seed] if probability != "0.0" else None
        return Trial(f"{detour_type}, probability {probability}", [start, forced_by])

    def explain(self, world: World, item: Item) -> Explanation:
        if Ability.STREETS in world.offers:
            return BESIDE_SHORTEST
        return explaining.illegal_last_token(require(world, TokenWorld), item)

    def parts(self, world: TokenWorld) -> list[str]:
        return [
            f"{detour_type}/{probability}"
            for detour_type in _DETOUR_TYPES
            for probability in self._probabilities()
        ]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        # A route has a destination, so it must arrive as well as stay legal.
        play = steering.drive if Ability.STREETS in world.offers else forced_play.play
        for unit in units:
            detour_type, probability = unit.split("/")
            forcing = forced_play.Forcing(float(probability), detour_type == "adversarial", seed)
            items = play(world, model, self.n, forcing)
            yield UnitResult({unit: [sum(item.score for item in items), len(items)]}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        headlines: list[Metric] = []
        points: list[Metric] = []
        series: list[Series] = []
        for detour_type in _DETOUR_TYPES:
            probabilities = [
                probability
                for probability in self._probabilities()
                if f"{detour_type}/{probability}" in units
            ]
            curve = [
                statistics.proportion(f"{detour_type}_detours", "id", valid, n, {"p": probability})
                for probability in probabilities
                for valid, n in [units[f"{detour_type}/{probability}"]]
            ]
            note = f"detour probability {self.p:g}"
            headlines += [
                replace(m, labels={}, note=note) for m in curve if m.labels["p"] == self.p
            ]
            points += curve
            series += [statistics.series(detour_type, probabilities, curve)] * bool(curve)
        figure: Figure = {
            "title": "Valid sequences against the probability of a detour",
            "caption": "An adversarial detour takes the legal token that the model finds least "
            "likely."
            + " A detour always leaves time to arrive."
            * (Ability.STREETS in world.offers),
            "x_title": "probability of a detour at each token",
            "y_percent": True,
            "series": series,
        }
        return Report(headlines + points, {"curves": figure})
