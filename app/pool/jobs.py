"""Work that the pool's processes do for pages and the API. Arguments and results are pickled."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from app.demo.network import shipped_answerer
from evaluation.analysis import wrong_answers
from evaluation.exploring.truth import true_view
from evaluation.forecast import Forecast, ForecastScene
from evaluation.kinds import Diagnostic, require
from evaluation.results import Item
from simulators.kinds import UserError
from simulators.point_mass import engine
from simulators.point_mass.scene import Scene
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json, World
from store.runs import launching, planning
from store.settings import Settings
from store.tables import Run

logger = logging.getLogger(__name__)

Cell = tuple[str, str]
"""A cell of the table of results, as the names of its row and its column."""
Specs = Sequence[Mapping[str, Json]]

_explored: dict[tuple[type, str], TokenWorld] = {}
"""The world that was explored last, as a large map would take seconds to open at every click."""


def picture(settings: Settings, world: World) -> str:
    """Returns the world's picture as JSON."""
    return json.dumps(planning.opened(settings, world).picture())


def explanation(
    settings: Settings, world: World, diagnostic: Diagnostic, item: Item, tolerance: float | None
) -> str:
    """Returns the `Explanation` of one item, as JSON."""
    try:
        explained = wrong_answers.explained(
            planning.opened(settings, world), diagnostic, item, tolerance
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        # An item from another lab may hold what this world cannot draw.
        logger.warning("The item %r is shown without its picture", item.id, exc_info=True)
        return "null"
    return json.dumps(vars(explained))


def explorer_view(settings: Settings, world: World, text: str, at: int | None) -> dict[str, Json]:
    """Returns the truth at one step of the explorer."""
    # An upload's id names its content, so a world with the same parameters is the same world.
    key = type(world), world.model_dump_json()
    if key not in _explored:
        _explored.clear()
        _explored[key] = require(planning.opened(settings, world), TokenWorld)
    return true_view(_explored[key], text, at)


def launchable(cells: Mapping[Cell, tuple[Specs, Specs]]) -> set[Cell]:
    """Returns the empty table cells that could be filled by a launch.

    A cell would combine its row's model with its column's methods. Each of the two is given by the
    specs of an existing run and of the runs that it builds on.
    """
    possible = set()
    for cell, chains in cells.items():
        with suppress(UserError, ValidationError):  # ValidationError: a kind is not installed
            launching.recombine_lineage(*([Run(spec=spec) for spec in chain] for chain in chains))
            possible.add(cell)
    return possible


def simulation(scene: Scene) -> bytes:
    """Simulates the scene, and returns the JSON body of the API's response."""
    trajectory = engine.simulate(scene)
    states = zip(trajectory.positions, trajectory.velocities, strict=True)
    frames = ",".join(
        json.dumps({"position": x.tolist(), "velocity": v.tolist()}) for x, v in states
    )
    return f'{{"frames":[{frames}],"contacts":{trajectory.contacts}}}'.encode()


def check_forecast(forecast: Forecast) -> None:
    """Raises UserError if the forecast's questions cannot be built."""
    forecast.questions()


def shipped_forecast(forecast: ForecastScene) -> list[Json]:
    """Returns the shipped network's graded answer at each horizon."""
    return forecast.ask(shipped_answerer())
