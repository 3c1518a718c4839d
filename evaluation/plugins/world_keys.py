"""The key of a world, which for a plugin's world also covers what its code does.

A built-in world's `version` is raised whenever its items change. A plugin's author may forget to,
so its key holds a digest of its first items: a new comment changes nothing, and a new rule does.
"""

import json
from collections.abc import Iterator
from contextvars import Context
from functools import lru_cache

import numpy as np

from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.kinds import digest, is_plugin
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import Json, QuestionWorld, World

_ITEMS = 32
_TRAJECTORIES, _STEPS = 4, 8
"""Only a trajectory's start counts, as chaos would magnify how two machines round."""


def world_key(world: World) -> str:
    """Returns the key under which runs on this world are stored, pooled and put in one table."""
    if not (
        is_plugin(world.kind) and isinstance(world, QuestionWorld | TokenWorld | TrajectoryWorld)
    ):
        return world.fingerprint()
    # A new context has no time limit, which would otherwise cut the search for items short.
    return Context().run(_plugin_key, world)


@lru_cache(maxsize=256)
def _plugin_key(world: World) -> str:
    # The items of a world that names a file cannot be drawn until that file is opened.
    items = [] if world.names_file() else list(_first_items(world))
    text = json.dumps(items, default=lambda value: np.asarray(value).tolist())
    rounded = json.loads(text, parse_float=lambda number: round(float(f"{float(number):.6g}"), 9))
    return digest(world.kind, world.fingerprint(), rounded)


def _first_items(world: World) -> Iterator[Json]:
    yield world.test_splits()
    if isinstance(world, QuestionWorld):
        for split in world.test_splits():
            yield [(q.prompt, world.solve(q)) for q in world.questions(split, _ITEMS)]
    if isinstance(world, TokenWorld):
        yield list(world.vocabulary()), world.training_length()
        yield from _with_truth(world, world.sequences("id", _ITEMS))
    if isinstance(world, TrajectoryWorld):
        systems = world.trajectories("id", _TRAJECTORIES)
        yield systems.observed.shape, systems.observed[:, :_STEPS], systems.states[:, :_STEPS]


def _with_truth(world: TokenWorld, sequences: list[TokenSequence]) -> Iterator[Json]:
    """States go by the order of their first visits, as their text may differ between processes."""
    numbers: dict[object, int] = {}
    for sequence in sequences:
        yield sequence, [numbers.setdefault(state, len(numbers)) for state in world.path(sequence)]
    for state in numbers:
        legal = list(world.legal(state))
        yield legal, np.asarray(world.probabilities(state))[legal] if legal else []
    if isinstance(world, BeliefWorld):
        yield world.checked_beliefs(list(numbers))
