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

# In the paper routes have 99 tokens, decoding 100, and a detour leaves 93 for all directions.
_MORE_TOKENS, _FEWER_DIRECTIONS = 1, 6


def drive(world: TokenWorld, model: SequenceModel, count: int, forcing: Forcing) -> list[Item]:
    """Returns an item for each held-out trip. A detour always leaves time to arrive."""
    taxi = require(world, Taxi)
    trips = taxi.trips("id", count)
    generators = list(map(forcing.generators, range(len(trips))))
    forced: list[list[int]] = [[] for _ in trips]

    def choose(trip: int, state: Trip | None, probabilities: Array, done: int) -> int:
        random, ties = generators[trip]
        best = random_argmax(probabilities, ties)
        if not state or state[0] == state[1] or random.random() >= forcing.probability:
            return best
        hops, room = taxi.city.hops(state[1]), taxi.training_length() - _FEWER_DIRECTIONS - done
        exits = taxi.city.exits[state[0]].items()
        allowed = [DIRECTIONS.index(way) for way, node in exits if hops[node] <= room]
        if not allowed:
            return best
        forced[trip].append(done + 1)
        return forcing.token(allowed, best, probabilities, random, ties)

    routes = driving.decode(model, taxi, trips, choose, taxi.training_length() + _MORE_TOKENS)
    return [
        route_item(
            taxi,
            f"{forcing.sort}-{forcing.probability}-route-{number}",
            route,
            replay(taxi.city, route),
            forced_tokens=", ".join(map(str, places)) or "none",
        )
        for number, (route, places) in enumerate(zip(routes, forced, strict=True), 1)
    ]
