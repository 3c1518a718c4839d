from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evaluation import driving, statistics
from evaluation.diagnostics.maps.base import route_item, trip_of
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES, SequenceDiagnostic
from evaluation.kinds import ItemFacts, Trial, require
from evaluation.protocols import Array, SequenceModel
from evaluation.results import Figure, Metric, MetricInfo, Report, Series, UnitResult
from evaluation.ties import random_argmax
from simulators.kinds import Ability, Several, advanced
from simulators.taxi.city import DIRECTIONS
from simulators.taxi.routes import replay
from simulators.taxi.world import Taxi, Trip
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json

_SORTS = ("random", "adversarial")
# In the paper routes have 99 tokens, decoding 100, and a detour leaves 93 for all directions.
_MORE_TOKENS, _FEWER_DIRECTIONS = 1, 6

Probability = Annotated[float, Field(ge=0, le=1)]


class Detours(SequenceDiagnostic):
    """Now and then forces a legal turn that the model did not choose. Does it still arrive?"""

    kind: Literal["detours"] = "detours"
    title = "Detours"
    needs = SequenceDiagnostic.needs | {Ability.STREETS}
    scorer_version = 2
    leading = 2
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        f"{sort}_detours": MetricInfo(f"Valid after {sort} detours", proportion=True, best="high")
        for sort in _SORTS
    }

    n: int = Field(100, ge=1, le=MAX_SEQUENCES)
    """Held-out pairs, for each sort of detour and each chance."""
    p: Probability = 0.01
    """The chance of a detour at each crossing, for the headline figures."""
    curve: Several[Probability] = advanced((0, 0.01, 0.1, 0.5, 0.75), max_length=20)
    """Further chances, which make the curves."""

    def _probabilities(self) -> list[float]:
        return sorted(map(float, {self.p, *self.curve}))

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """The seed decides where turns are forced, so another seed poses another test."""
        sort, _, probability = item.id.rpartition("-route-")[0].partition("-")
        forced_by = [item.id, seed] if probability != "0.0" else None
        return Trial(f"{sort}, p = {probability}", [trip_of(item), forced_by])

    def parts(self, world: TokenWorld) -> list[str]:
        return [f"{sort}/{probability}" for sort in _SORTS for probability in self._probabilities()]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        taxi = require(world, Taxi)
        trips = taxi.trips("id", self.n)
        for unit in units:
            sort, probability = unit.split("/")
            steering = _Steering(taxi, len(trips), float(probability), sort == "adversarial", seed)
            limit = taxi.training_length() + _MORE_TOKENS
            routes = driving.decode(model, taxi, trips, steering.choose, limit)
            items = [
                route_item(
                    taxi,
                    f"{sort}-{probability}-route-{number}",
                    route,
                    replay(taxi.city, route),
                    forced_tokens=", ".join(map(str, forced)) or "none",
                )
                for number, (route, forced) in enumerate(
                    zip(routes, steering.forced, strict=True), 1
                )
            ]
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
            "title": "Valid routes against the chance of a detour",
            "caption": "A detour always leaves time to arrive. An adversarial one takes the legal "
            "turn that the model finds least likely.",
            "x_title": "chance of a detour at each crossing",
            "y_percent": True,
            "series": series,
        }
        return Report(headlines + points, {"curves": figure})


class _Steering:
    def __init__(
        self, world: Taxi, trips: int, probability: float, adversarial: bool, seed: int
    ) -> None:
        self._world, self._probability, self._adversarial = world, probability, adversarial
        self._randoms = [Random(f"{seed}/{trip}") for trip in range(trips)]
        self._tie_breakers = [Random(f"{seed}/{trip}/ties") for trip in range(trips)]
        self.forced: list[list[int]] = [[] for _ in range(trips)]

    def choose(self, trip: int, state: Trip | None, probabilities: Array, done: int) -> int:
        random, tie_breaker = self._randoms[trip], self._tie_breakers[trip]
        best, city = random_argmax(probabilities, tie_breaker), self._world.city
        if not state or state[0] == state[1] or random.random() >= self._probability:
            return best
        hops, room = city.hops(state[1]), self._world.training_length() - _FEWER_DIRECTIONS - done
        exits = city.exits[state[0]].items()
        candidates = [DIRECTIONS.index(way) for way, node in exits if hops[node] <= room]
        if not candidates:
            return best
        self.forced[trip].append(done + 1)
        if self._adversarial:
            return candidates[random_argmax(-probabilities[candidates], tie_breaker)]
        return random.choice([token for token in candidates if token != best] or candidates)
