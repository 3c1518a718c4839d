"""Work that the pool's processes do for pages and the API. Arguments and results are pickled."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from evaluation.forecast import Forecast
from evaluation.split_based import check_split
from simulators.kinds import UserError
from simulators.point_mass import engine
from simulators.point_mass.scene import Scene
from simulators.worlds import Json, QuestionWorld, World
from store.runs import launching, planning
from store.settings import Settings
from store.tables import Run

_BLOCK_SECONDS = 0.25

Place = tuple[str, str]
Specs = Sequence[Mapping[str, Json]]


def picture(settings: Settings, world: World) -> str:
    return json.dumps(planning.opened(settings, world).picture())


def sketch(settings: Settings, world: World, given: Json, prediction: Json) -> str:
    try:
        return json.dumps(planning.opened(settings, world).sketch(given, prediction))
    except (LookupError, TypeError, ValueError):
        return "null"  # an item from another lab may hold what this world cannot draw


def launchable(cells: Mapping[Place, tuple[Specs, Specs]]) -> set[Place]:
    """The table's cells in which the model of the first chain can take the second's methods."""
    places = set()
    for place, chains in cells.items():
        with suppress(UserError, ValidationError):  # the latter, if a kind is not installed
            launching.recombined(*([Run(spec=spec) for spec in chain] for chain in chains))
            places.add(place)
    return places


def simulation(scene: Scene) -> bytes:
    """The body of the API's answer."""
    trajectory = engine.simulate(scene)
    states = zip(trajectory.positions, trajectory.velocities, strict=True)
    frames = ",".join(
        json.dumps({"position": x.tolist(), "velocity": v.tolist()}) for x, v in states
    )
    return f'{{"frames":[{frames}],"contacts":{trajectory.contacts}}}'.encode()


def check_forecast(forecast: Forecast) -> None:
    forecast.questions()


def split_lines(world: QuestionWorld, split: str, start: int, stop: int) -> list[str]:
    """The items from `start` on, as JSON Lines: at least one, and as many as a moment allows.

    A long download thus takes turns with the other jobs of its lane.
    """
    if start == 0:
        check_split(world, split, "split")
    lines: list[str] = []
    deadline = time.monotonic() + _BLOCK_SECONDS
    for index in range(start, stop):
        question = world.question_at(split, index)
        gold = world.solve(question)
        record = {"id": question.id, "split": split, "prompt": question.prompt}
        record |= {"answer": world.write(gold), "gold": json.dumps(gold)}
        lines.append(json.dumps(record | {"given": json.dumps(question.given)}) + "\n")
        if time.monotonic() > deadline:
            break
    return lines
