"""Detours on a street map, as in Vafa et al. 2024: a route must also reach its destination."""

from evaluation.diagnostics.maps import driving
from evaluation.diagnostics.maps.base import route_item
from evaluation.diagnostics.sequences.forced_play import Forcing
from evaluation.kinds import require
from evaluation.protocols import Array, SequenceModel
from evaluation.results import Item
from evaluation.ties import random_argmax
from simulators.taxi.city import DIRECTIONS
from simulators.taxi.routes import replay
from simulators.taxi.world import Taxi, Trip
from simulators.token_worlds import TokenWorld

# In Vafa et al. (2024), training routes have up to 99 tokens and decoding allows 100. A detour must
# leave the destination reachable within 93 directions in all.
_MORE_TOKENS, _FEWER_DIRECTIONS = 1, 6


def drive(world: TokenWorld, model: SequenceModel, count: int, forcing: Forcing) -> list[Item]:
    """Returns an item for each held-out trip. A detour always leaves enough moves to arrive."""
    taxi = require(world, Taxi)
    trips = taxi.trips("id", count)
    generators = list(map(forcing.generators, range(len(trips))))
    forced: list[list[int]] = [[] for _ in trips]

    def choose(trip: int, state: Trip | None, probabilities: Array, position: int) -> int:
        random, ties = generators[trip]
        best = random_argmax(probabilities, ties)
        if not state or state[0] == state[1] or random.random() >= forcing.probability:
            return best
        hops, moves_left = (
            taxi.city.hops(state[1]),
            taxi.training_length() - _FEWER_DIRECTIONS - position,
        )
        exits = taxi.city.exits[state[0]].items()
        allowed = [
            DIRECTIONS.index(direction) for direction, node in exits if hops[node] <= moves_left
        ]
        if not allowed:
            return best
        forced[trip].append(position + 1)
        return forcing.token(allowed, best, probabilities, random, ties)

    routes = driving.decode(model, taxi, trips, choose, taxi.training_length() + _MORE_TOKENS)
    return [
        route_item(
            taxi,
            f"{forcing.sort}-{forcing.probability}-route-{number}",
            route,
            replay(taxi.city, route),
            forced_tokens=", ".join(map(str, positions)) or "none",
        )
        for number, (route, positions) in enumerate(zip(routes, forced, strict=True), 1)
    ]
