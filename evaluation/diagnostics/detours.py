from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.maps import steering
from evaluation.diagnostics.maps.base import trip_of
from evaluation.diagnostics.sequences import forced_play
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES, SequenceDiagnostic
from evaluation.kinds import ItemFacts, Trial
from evaluation.protocols import SequenceModel
from evaluation.results import Figure, Metric, MetricInfo, Report, Series, UnitResult
from simulators.kinds import Ability, Several, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json

_SORTS = ("random", "adversarial")

Probability = Annotated[float, Field(ge=0, le=1)]


class Detours(SequenceDiagnostic):
    """Now and then forces a legal token that the model did not choose. Is its play still valid?"""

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
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        f"{sort}_detours": MetricInfo(f"Valid after {sort} detours", proportion=True, best="high")
        for sort in _SORTS
    }

    n: int = Field(100, ge=1, le=MAX_SEQUENCES)
    """Held-out sequences or trips, for each sort of detour and each probability."""
    p: Probability = 0.01
    """The probability of a detour at each token, for the headline figures."""
    curve: Several[Probability] = advanced((0, 0.01, 0.1, 0.5, 0.75), max_length=20)
    """Further probabilities, which make the curves."""

    def item_id_prefix(self, metric: str) -> str:
        return f"{metric.removesuffix('_detours')}-{self.p}-"

    def _probabilities(self) -> list[float]:
        return sorted(map(float, {self.p, *self.curve}))

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """The seed decides where tokens are forced, so another seed poses another test."""
        sort, _, probability = item.id.rsplit("-", 2)[0].partition("-")
        opening = (item.given or {}).get("opening")
        start = trip_of(item) if opening is None else [item.id, opening]
        forced_by = [item.id, seed] if probability != "0.0" else None
        return Trial(f"{sort}, p = {probability}", [start, forced_by])

    def parts(self, world: TokenWorld) -> list[str]:
        return [f"{sort}/{probability}" for sort in _SORTS for probability in self._probabilities()]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        # A route has a destination, so it must arrive as well as stay legal.
        play = steering.drive if Ability.STREETS in world.offers else forced_play.play
        for unit in units:
            sort, probability = unit.split("/")
            forcing = forced_play.Forcing(float(probability), sort == "adversarial", seed)
            items = play(world, model, self.n, forcing)
            yield UnitResult({unit: [sum(item.score for item in items), len(items)]}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        headlines: list[Metric] = []
        points: list[Metric] = []
        series: list[Series] = []
        for sort in _SORTS:
            probabilities = [
                probability
                for probability in self._probabilities()
                if f"{sort}/{probability}" in units
            ]
            curve = [
                statistics.proportion(f"{sort}_detours", "id", valid, n, {"p": probability})
                for probability in probabilities
                for valid, n in [units[f"{sort}/{probability}"]]
            ]
            note = f"p = {self.p:g}"
            headlines += [
                replace(m, labels={}, note=note) for m in curve if m.labels["p"] == self.p
            ]
            points += curve
            series += [statistics.series(sort, probabilities, curve)] * bool(curve)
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
