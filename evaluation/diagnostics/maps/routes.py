"""Scores the routes that a model decodes greedily for held-out trips."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.diagnostics.maps.base import RouteDiagnostic
from evaluation.diagnostics.sequences import base as shared
from evaluation.results import MetricInfo, Report
from simulators.taxi.routes import Drive, Route
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json

_LENGTH_FACTORS = (1, 1.01, 1.05, 1.1, 1.5)
_SLACK_MILES = 1e-9


class Routes(RouteDiagnostic):
    """Decodes greedy routes for held-out trips, and counts those that are valid and shortest."""

    kind: Literal["routes"] = "routes"
    title = "Routes"
    default_priority = 4
    card_tests = (
        CardTest("predicts", "valid", "Of the model's routes, {} are valid.", priority=5),
    )
    scorer_version = 2
    trips_from, sampled, leading = "id", False, 2
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "valid": MetricInfo(
            "Valid routes",
            "The share of routes that follow real streets and end at the destination",
            best="high",
            proportion=True,
        ),
        "shortest": MetricInfo(
            "Shortest routes",
            "The share of routes that are valid and as short as the shortest route",
            best="high",
            proportion=True,
        ),
        "legal_tokens": MetricInfo(
            "Legal tokens in routes",
            "The share of the tokens in the model's routes that are legal, counted up to each "
            "route's first mistake",
            better="high",
            share=True,
        ),
    }

    def outcome(self, world: Taxi, route: Route, drive: Drive) -> Json:
        """Returns the counts of legal and judged tokens, then flags for validity and for length.

        There is one length flag for each factor by which the route may exceed the shortest one.
        """
        valid, driven = drive.verdict == CORRECT, drive.miles(world.city)
        shortest_miles = world.city.shortest(route.destination)[0][route.origin]
        within = [
            valid and driven <= factor * shortest_miles + _SLACK_MILES for factor in _LENGTH_FACTORS
        ]
        return [drive.legal, drive.judged, *map(int, (valid, *within))]

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        rows = np.concatenate(shared.in_order(units))
        valid, *within = rows[:, 2:].sum(axis=0).tolist()
        return Report(
            [
                statistics.proportion("valid", "id", valid, len(rows)),
                statistics.proportion("shortest", "id", within[0], len(rows)),
                statistics.of_totals(
                    "legal_tokens", "id", rows[:, :2], if_undefined="no tokens", share=True
                ),
                *(
                    statistics.proportion("shortest", "id", hits, len(rows), {"factor": factor})
                    for factor, hits in zip(_LENGTH_FACTORS, within, strict=True)
                ),
            ]
        )
