"""Reconstructs the street map that a model's routes imply, as in Vafa et al. (2024)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import ClassVar, Literal, cast

from evaluation.diagnostics.maps.base import RouteDiagnostic
from evaluation.diagnostics.sequences import base as shared
from evaluation.kinds import ORACLE, require
from evaluation.results import Atlas, Figure, Metric, MetricInfo, Report
from simulators.kinds import advanced
from simulators.taxi.atlas import atlas
from simulators.taxi.city import DIRECTIONS, NOWHERE, City
from simulators.taxi.files import END
from simulators.taxi.reconstruction import Reconstruction, is_usable
from simulators.taxi.routes import Drive, Route, replay
from simulators.taxi.sampling import ANYWHERE
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, World

CORRUPTED = "corrupted routes"

_NO_INTERVAL_NOTE = "a count on one map, so no interval"
_MAX_DRAWN = 5000


class StreetMap(RouteDiagnostic):
    """Draws the map that the model's sampled routes imply, with the streets that it invents."""

    kind: Literal["map"] = "map"
    title = "Map"
    scorer_version = 2
    trips_from, sampled, featured = ANYWHERE, True, ("map",)
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "false_edges": MetricInfo(
            "False streets",
            "The number of streets that the model's routes imply but the true map lacks",
            better="low",
        ),
        "impossible_orientation": MetricInfo(
            "With an impossible orientation",
            "The number of false streets that do not run in the compass direction that the model "
            "wrote",
            better="low",
        ),
        "flyovers": MetricInfo(
            "Flyovers", "The number of false streets that cross over a true street", better="low"
        ),
        "true_edges_used": MetricInfo(
            "True streets used", "The number of true streets that the model's routes drive along"
        ),
        "sequences": MetricInfo(
            "Routes used", "The number of the model's routes from which the map was reconstructed"
        ),
        "failed": MetricInfo(
            "Routes that fit no map",
            "The number of routes that cannot reach their destination even with false streets "
            "added",
            better="low",
        ),
    }

    max_degree: int = advanced(4, ge=1, le=8)
    """The maximum number of streets that may leave an intersection."""
    max_distance: float = advanced(0.5, gt=0, le=5)
    """The maximum length of a false street, in miles."""

    def control_models(self, world: World) -> tuple[str, ...]:
        """Returns only the oracle. A baseline that never arrives adds no false street, and so
        would look perfect.
        """
        return (ORACLE,)

    def outcome(self, world: Taxi, route: Route, drive: Drive) -> Json:
        return [route.origin, route.destination, *route.tokens]

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        city = require(world, Taxi).city
        rows = (row for block in shared.in_order(units) for row in block)
        routes = [Route(origin, goal, tuple(tokens)) for origin, goal, *tokens in rows]
        metrics, sheet = self._rebuild(city, routes, "This model")
        controls, control_sheet = self._rebuild(
            city, corrupted(city, routes), f"Control: {CORRUPTED}"
        )
        figure: Figure = {
            "title": "The map that the routes imply",
            "caption": "A false street leaves in the direction that the model wrote, and bends to "
            "where the route needs it. The control has as many invalid routes, each from one slip.",
            "atlas": cast(Atlas, atlas(city) | {"sheets": [sheet, control_sheet]}),
        }
        controls = [replace(metric, labels={"control": CORRUPTED}) for metric in controls]
        return Report(metrics + controls, {"map": figure})

    def _rebuild(
        self, city: City, routes: Sequence[Route], name: str
    ) -> tuple[list[Metric], dict[str, Json]]:
        """Reconstructs a map from the routes, and returns its metrics and the data that draws
        it.
        """
        reconstruction = Reconstruction(city, self.max_degree, self.max_distance)
        paths = [reconstruction.add(number, route) for number, route in enumerate(routes)]
        false_streets = [
            vars(street)
            | {
                "impossible": reconstruction.is_impossible(street),
                "flyover": reconstruction.is_flyover(street),
            }
            for street in reconstruction.false
        ]
        used = reconstruction.true_streets_used()
        flagged = (
            sum(street[flag] for street in false_streets) for flag in ("impossible", "flyover")
        )
        counts = len(false_streets), *flagged, len(used), reconstruction.used, reconstruction.failed
        metrics = [
            Metric(measure, "id", count, None, None, len(routes), note=_NO_INTERVAL_NOTE)
            for measure, count in zip(self.measures, counts, strict=True)
        ]
        if not reconstruction.used:
            reason = "no route has both a direction and a final `end`"
            metrics[:3] = [replace(metric, value=None, note=reason) for metric in metrics[:3]]
        causing_routes = {
            street.route: routes[street.route] for street in reconstruction.false[:_MAX_DRAWN]
        }
        summary = (
            f"{len(false_streets):,} false and {len(used):,} true streets "
            f"from {reconstruction.used:,} routes"
        )
        return metrics, {
            "name": name,
            "summary": summary
            + f"; the first {_MAX_DRAWN:,} are drawn" * (len(false_streets) > _MAX_DRAWN),
            "used": used,
            "false": false_streets[:_MAX_DRAWN],
            "routes": {
                str(n): {"tokens": " ".join(r.tokens), "path": paths[n], "goal": r.destination}
                for n, r in causing_routes.items()
            },
        }


def corrupted(city: City, routes: Sequence[Route]) -> list[Route]:
    """Returns control routes, which are valid routes with random errors added at the model's rate.

    Each starts as the model's route, or as the shortest route if the model's was invalid. One of
    its directions is then changed, with a probability equal to the model's share of invalid routes.
    """
    usable, random = list(filter(is_usable, routes)), Random(0)
    valid = [replay(city, route).verdict == CORRECT for route in usable]
    error_rate, control_routes = valid.count(False) / max(len(valid), 1), []
    for route, is_valid in zip(usable, valid, strict=True):
        directions = list(route.tokens[:-1]) if is_valid else _shortest(city, route)
        if directions and random.random() < error_rate:
            position = random.randrange(len(directions))
            directions[position] = random.choice(
                [other for other in DIRECTIONS if other != directions[position]]
            )
        control_routes.append(replace(route, tokens=(*directions, END)))
    return control_routes


def _shortest(city: City, route: Route) -> list[str]:
    """Returns the directions of the shortest route for the same trip."""
    next_direction, node, directions = city.shortest(route.destination)[1], route.origin, []
    while (direction := next_direction[node]) != NOWHERE:
        directions.append(DIRECTIONS[direction])
        node = city.moves[node, direction]
    return directions
