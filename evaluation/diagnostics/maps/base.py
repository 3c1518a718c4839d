"""The base class of the diagnostics that judge whole routes."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from pydantic import Field

from evaluation.diagnostics.maps import driving
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences.base import SequenceDiagnostic
from evaluation.kinds import ItemFacts, Subject, Trial, require
from evaluation.protocols import SequenceModel
from evaluation.results import Explanation, Item, UnitResult
from simulators.kinds import Ability
from simulators.taxi.routes import MAX_ROUTES, Drive, Route, RouteFile, replay
from simulators.taxi.world import Taxi, Trip
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, World

ROUTE_VERDICTS = {
    CORRECT: "The route follows real streets, and ends at its destination.",
    "illegal_token": "The route has a token that the map does not allow there.",
    "end_at_wrong_node": "The route ends somewhere other than at its destination.",
    "no_end": "The route never ends.",
}
BESIDE_SHORTEST = Explanation({"shortest": True})
"""Asks the map to draw the shortest route beside an item's route."""

_DEFAULT_ROUTES = 1000
_ROUTES_PER_UNIT = 250


class RouteDiagnostic(SequenceDiagnostic):
    """Has the model write a route for each trip, or reads a file of routes, and replays them.

    A subclass sets `trips_from`, which says where the trips come from, and `sampled`, which is
    false for greedy decoding.
    """

    needs = frozenset({Ability.STREETS, Ability.ROUTES})
    trips_from: ClassVar[str]
    sampled: ClassVar[bool]
    verdict_meanings: ClassVar[Mapping[str, str]] = ROUTE_VERDICTS

    n: int | None = Field(None, ge=1, le=MAX_ROUTES)
    """The number of routes: by default 1,000, or all in a file. A smaller n takes the first."""

    @abstractmethod
    def outcome(self, world: Taxi, route: Route, drive: Drive) -> Json:
        """Returns what `report` needs to know about one route."""

    def _trips(self, world: TokenWorld) -> list[Trip]:
        return require(world, Taxi).trips(self.trips_from, self.n or _DEFAULT_ROUTES)

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """Pairs routes by origin and destination, because a file may list trips in any order."""
        return Trial("routes", trip_of(item))

    def explain(self, world: World, item: Item) -> Explanation:
        return BESIDE_SHORTEST

    def parts(self, world: TokenWorld) -> list[str]:
        return shared.blocks(len(self._trips(world)), _ROUTES_PER_UNIT)

    def units(self, world: World, subject: Subject) -> list[str]:
        if isinstance(subject.model, RouteFile):
            return shared.blocks(len(subject.model.routes[: self.n]), _ROUTES_PER_UNIT)
        return super().units(world, subject)

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        return self._unit_results(require(world, Taxi), subject.model, units, seed)

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        return self._unit_results(require(world, Taxi), model, units, seed)

    def _unit_results(
        self, world: Taxi, model: object, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        for start in map(int, units):
            if isinstance(model, RouteFile):
                routes = model.routes[: self.n][start : start + _ROUTES_PER_UNIT]
            else:
                trips = self._trips(world)[start : start + _ROUTES_PER_UNIT]
                seeds = [seed * MAX_ROUTES + start + index for index in range(len(trips))]
                routes = driving.written_routes(model, world, trips, seeds, greedy=not self.sampled)
            cases = [(route, replay(world.city, route)) for route in routes]
            yield UnitResult(
                {str(start): [self.outcome(world, *case) for case in cases]},
                [route_item(world, f"route-{n}", *case) for n, case in enumerate(cases, start + 1)],
            )


def trip_of(item: ItemFacts) -> Json:
    """Returns the tokens of the origin and the destination of an item from `route_item`."""
    return item.given["words"][0][:2] if item.given else item.id


def route_item(world: Taxi, name: str, route: Route, drive: Drive, **details: str) -> Item:
    """Returns the item that shows a route and what happened when it was replayed on the map."""
    city = world.city
    shortest_miles = city.shortest(route.destination)[0][route.origin]
    last_node, valid = city.names[drive.path[-1]], drive.verdict == CORRECT
    explanations = {
        CORRECT: f"It arrives after {drive.miles(city):.3g} miles.",
        "illegal_token": f"Token {drive.judged} is illegal at node {last_node}.",
        "end_at_wrong_node": f"It ends at node {last_node}.",
        "no_end": f"It stops at node {last_node} without `end`.",
    }
    return Item(
        id=name,
        split="id",
        prompt=Route(route.origin, route.destination, ()).text(city),
        gold=f"The shortest route is {shortest_miles:.3g} miles."
        if shortest_miles < 1e9
        else "No route leads there.",
        output=" ".join(route.tokens),
        verdict=drive.verdict,
        score=float(valid),
        data=shared.drawing_data(world.route_tokens(route))
        | {"outcome": explanations[drive.verdict]}
        | details,
    )
