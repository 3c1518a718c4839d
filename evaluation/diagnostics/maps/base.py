"""What the diagnostics that judge whole routes have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from pydantic import Field

from evaluation.diagnostics.maps import driving
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences.base import SequenceDiagnostic
from evaluation.kinds import ItemFacts, Subject, Trial, require
from evaluation.protocols import SequenceModel
from evaluation.results import Item, UnitResult
from simulators.kinds import Ability
from simulators.taxi.routes import MAX_ROUTES, Drive, Route, RouteFile, replay
from simulators.taxi.world import Taxi, Trip
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, World

_USUAL_ROUTES = 1000
_BLOCK = 250


class RouteDiagnostic(SequenceDiagnostic):
    needs = frozenset({Ability.STREETS, Ability.ROUTES})
    trips_from: ClassVar[str]
    sampled: ClassVar[bool]

    n: int | None = Field(None, ge=1, le=MAX_ROUTES)
    """Routes. By default 1,000, or all of a file's. A smaller n takes the first."""

    @abstractmethod
    def outcome(self, world: Taxi, route: Route, drive: Drive) -> Json:
        """What `report` needs of a route."""

    def _trips(self, world: TokenWorld) -> list[Trip]:
        return require(world, Taxi).trips(self.trips_from, self.n or _USUAL_ROUTES)

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """A file may hold any trips in any order, so a route's number says nothing of its trip."""
        return Trial("routes", trip_of(item))

    def parts(self, world: TokenWorld) -> list[str]:
        return shared.blocks(len(self._trips(world)), _BLOCK)

    def units(self, world: World, subject: Subject) -> list[str]:
        if isinstance(subject.model, RouteFile):
            return shared.blocks(len(subject.model.routes[: self.n]), _BLOCK)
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
                routes = model.routes[: self.n][start : start + _BLOCK]
            else:
                trips = self._trips(world)[start : start + _BLOCK]
                seeds = [seed * MAX_ROUTES + start + place for place in range(len(trips))]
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
    city = world.city
    least = city.shortest(route.destination)[0][route.origin]
    here, valid = city.names[drive.path[-1]], drive.verdict == CORRECT
    verdicts = {
        CORRECT: f"It arrives after {drive.miles(city):.3g} miles.",
        "illegal_token": f"Token {drive.judged} is illegal at node {here}.",
        "end_at_wrong_node": f"It ends at node {here}.",
        "no_end": f"It stops at node {here} without `end`.",
    }
    return Item(
        id=name,
        split="id",
        prompt=Route(route.origin, route.destination, ()).text(city),
        gold=f"The shortest route is {least:.3g} miles."
        if least < 1e9
        else "No route leads there.",
        output=" ".join(route.tokens),
        verdict=drive.verdict,
        score=float(valid),
        data=shared.pictured(world.word(route)) | {"outcome": verdicts[drive.verdict]} | details,
    )
