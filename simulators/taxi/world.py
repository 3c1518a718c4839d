"""The taxi world, whose sequences are an origin, a destination, directions and an end token."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import count as endless
from random import Random
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from simulators.kinds import Ability, UserError, advanced, upload
from simulators.prefix_sets import TransferTask
from simulators.taxi import files, sampling
from simulators.taxi.atlas import atlas
from simulators.taxi.city import DIRECTIONS, NOWHERE, City, Floats
from simulators.taxi.generated import generated_city
from simulators.taxi.routes import Route, RouteFile, read_routes
from simulators.taxi.sampling import END_TOKEN, FIRST_NODE
from simulators.token_tasks import DEFAULT_TASKS, LEGAL_COUNT, Labeller
from simulators.token_worlds import TOKEN_BASELINES, TokenSequence, TokenWorld
from simulators.worlds import Json, first_in_blocks, require_split

Trip = tuple[int, int]
"""The current node and the destination, which together are the world's state."""

SHORTEST_DRIVER = "shortest_path"

_UNKNOWN = -1
_START, _ENDED = (_UNKNOWN, _UNKNOWN), (-2, -2)
# The limits of Vafa et al. 2024, in tokens. Other cities derive theirs from `length`.
_PAPER_LENGTH, _PAPER_SAMPLE, _PREFIX_MARGIN = 99, 128, 4
_ORACLE_FLOOR = 0.02  # The oracle accepts every legal turn, yet its samples still arrive.
_DRAWS_PER_PAIR = 200


class Taxi(TokenWorld):
    """Routes through a city, as compass directions. The map is generated or uploaded."""

    kind: Literal["taxi"] = "taxi"
    title = "Taxi"
    version = 1
    reader_changes = 1
    offers = TokenWorld.offers - {Ability.PROBABILITIES} | {Ability.STREETS}
    baselines: ClassVar[Collection[str]] = {
        **TOKEN_BASELINES,
        SHORTEST_DRIVER: "knows the map, and takes only the shortest way",
    }
    informed_baselines: ClassVar[tuple[str, ...]] = ("ngram", SHORTEST_DRIVER)
    given_tokens = 2
    boundary_budget = None
    transfer_tasks: ClassVar[Mapping[str, TransferTask]] = {
        "streets_left": TransferTask("Streets left to the destination", numeric=True),
        "quadrant": TransferTask("Quadrant of the destination"),
        LEGAL_COUNT: DEFAULT_TASKS[LEGAL_COUNT],
    }

    routes: Literal["shortest", "noisy", "random_walks"] = "shortest"
    """The training routes: shortest paths, shortest paths under random traffic, or random walks."""
    size: int = Field(7, ge=4, le=70)
    """Crossings along each side of the generated city."""
    seed: int = advanced(0, ge=0, lt=2**31)
    """Which city is generated."""
    edges: str | None = upload(None)
    """A real map's streets: CSV with `from` and `to`, and optionally `direction` and `oneway`."""
    nodes: str | None = upload(None)
    """A real map's crossings: CSV with `node`, `lat` and `lon`."""
    file: str | None = upload(None)
    """A real map as one GraphML file, as OSMnx saves it, in place of `edges` and `nodes`."""
    length: int | None = advanced(None, ge=8, le=500)
    """The most tokens in a training route. By default 99 on a real map, or else 4 × `size`."""

    _uploaded_city: City | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and (self.edges or self.nodes):
            raise ValueError("file: give a GraphML file, or edges and nodes, but not both")
        if bool(self.edges) != bool(self.nodes):
            raise ValueError(f"{'nodes' if self.edges else 'edges'}: a map needs both CSV files")
        for field in ("size", "seed") if self.file or self.edges else ():
            if getattr(self, field) != Taxi.model_fields[field].default:
                raise ValueError(f"{field}: it applies only to a generated city")
        return self

    def label(self) -> str:
        without_files = self.model_copy(update={"edges": None, "nodes": None, "file": None})
        upload_id = self.file or self.edges
        rest = TokenWorld.label(without_files.model_copy(update={"routes": "shortest"})).split(
            " · "
        )[1:]
        name = [f"map {upload_id[:7]}"] if upload_id else []
        return " · ".join([self.title, *name, self.routes.replace("_", " "), *rest])

    def opened(self, read: Callable[[str], bytes]) -> Self:
        def content(field: str) -> bytes:
            try:
                return read(getattr(self, field))
            except UserError as error:
                raise UserError(f"{field}: {error}") from None

        world = self.model_copy()
        if self.file:
            world._uploaded_city = files.read_graphml(content("file"))
        elif self.edges:
            world._uploaded_city = files.read_tables(content("edges"), content("nodes"))
        return world

    @cached_property
    def city(self) -> City:
        if not (self.file or self.edges):
            return generated_city(self.size, self.seed)
        if self._uploaded_city is None:
            raise TypeError("a world with files must be opened before it is used")
        return self._uploaded_city

    @cached_property
    def _vocabulary(self) -> tuple[str, ...]:
        return (*DIRECTIONS, files.END, *self.city.names)

    def vocabulary(self) -> tuple[str, ...]:
        return self._vocabulary

    def end_token(self) -> int:
        return END_TOKEN

    def start(self) -> Trip:
        return _START

    def step(self, state: Trip, token: int) -> Trip | None:
        node, destination = state
        if destination == _UNKNOWN:
            if token < FIRST_NODE:
                return None
            return (token - FIRST_NODE, _UNKNOWN) if state == _START else (node, token - FIRST_NODE)
        if state == _ENDED or token > END_TOKEN:
            return None
        if token == END_TOKEN:
            return _ENDED if node == destination else None
        reached = self.city.exits[node].get(DIRECTIONS[token])
        return None if reached is None else (reached, destination)

    def legal(self, state: Trip) -> Sequence[int]:
        if state[1] == _UNKNOWN:
            return range(FIRST_NODE, len(self._vocabulary))
        return [token for token in range(FIRST_NODE) if self.step(state, token)]

    def probabilities(self, state: Trip) -> Floats:
        """Puts most probability on the shortest route, and a little on every other legal token."""
        return self._driver(state, _ORACLE_FLOOR)

    def played_probabilities(self, state: Trip) -> Floats:
        """A random walk takes every street alike. Other routes mostly take the shortest way."""
        is_walk = self.routes == "random_walks"
        return super().probabilities(state) if is_walk else self.probabilities(state)

    def least_difference(self) -> float:
        """The oracle's floor is not in the training routes, so the best turn itself must differ."""
        return super().least_difference() if self.routes == "random_walks" else 0.5

    def baseline_probabilities(self, baseline: str, state: Trip) -> Floats:
        """Returns the probabilities of a perfect driver, who always takes the shortest route."""
        return self._driver(state, 0)

    def _driver(self, state: Trip, floor: float) -> Floats:
        (node, destination), legal = state, self.legal(state)
        probabilities, best = np.zeros(len(self._vocabulary)), NOWHERE
        if destination >= 0:
            best = END_TOKEN if node == destination else self.city.shortest(destination)[1][node]
        if best != NOWHERE:
            probabilities[legal] = floor
            probabilities[best] += 1 - probabilities.sum()
        elif legal:
            probabilities[legal] = 1 / len(legal)
        return probabilities

    def training_length(self) -> int:
        return self.length or (_PAPER_LENGTH if self.file or self.edges else 4 * self.size)

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def least_probability(self) -> float:
        return _ORACLE_FLOOR

    def longest_sample(self) -> int:
        return round(self.training_length() * _PAPER_SAMPLE / _PAPER_LENGTH)

    def longest_prefix(self) -> int:
        return self.training_length() - _PREFIX_MARGIN + 1

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[TokenSequence]]:
        stream = sampling.route_stream(self.city, self.routes, split, self.training_length())
        return first_in_blocks(stream, count)

    def sequences(self, split: str, count: int) -> list[TokenSequence]:
        """Returns the split's first routes. Held-out ones are slow to find, so they are cached."""
        require_split(split, "sequences")
        draw = sampling.routes if split.startswith("train") else _cached_routes
        return draw(self.city, self.routes, split, count, self.training_length())

    def trips(self, split: str, count: int) -> list[Trip]:
        """Returns pairs whose shortest route fits the length. They do not depend on `routes`."""
        routes = _cached_routes(self.city, "shortest", split, count, self.training_length())
        return [(route[0] - FIRST_NODE, route[1] - FIRST_NODE) for route in routes]

    def read_outputs(self, content: bytes) -> RouteFile:
        return RouteFile(read_routes(content, self.city))

    def route_tokens(self, route: Route) -> TokenSequence:
        """Returns the route's tokens: its two nodes and its leading valid directions."""
        tokens = [route.origin + FIRST_NODE, route.destination + FIRST_NODE]
        for token in route.tokens:
            if token not in DIRECTIONS:
                break
            tokens.append(DIRECTIONS.index(token))
        return tuple(tokens)

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        random, pairs = Random(int(same_state)), list[tuple[TokenSequence, TokenSequence]]()
        for draws in endless():
            if len(pairs) == count or draws > _DRAWS_PER_PAIR * (len(pairs) + 1):
                break
            first, room = self._random_state(random)
            second, other_room = (first, room) if same_state else self._random_state(random)
            if min(room, other_room) < 1 or (first == second) != same_state:
                continue
            steps = random.randint(1, room)
            prefix, other = (self._backwards(state, steps, random) for state in (first, second))
            if prefix and other and prefix != other:
                pairs.append((prefix, other))
        return pairs

    def _random_state(self, random: Random) -> tuple[Trip, int]:
        """Returns a random state, and the most directions that leave room to finish the route."""
        node, destination = random.sample(range(len(self.city.names)), 2)
        room = self.training_length() - _PREFIX_MARGIN - self.city.hops(destination)[node]
        return (node, destination), int(max(room, 0))

    def _backwards(self, state: Trip, steps: int, random: Random) -> TokenSequence | None:
        """Returns a random prefix that reaches the state in `steps` directions, or None."""
        node, directions = state[0], []
        for _ in range(steps):
            if not self.city.entries[node]:
                return None
            node, direction = random.choice(self.city.entries[node])
            directions.append(direction)
        return (node + FIRST_NODE, state[1] + FIRST_NODE, *reversed(directions))

    def state_name(self, state: Trip) -> str:
        if state[1] < 0:
            return "the end" if state == _ENDED else "the start"
        return "node {}, bound for {}".format(*(self.city.names[node] for node in state))

    def full_state_name(self, state: Trip) -> str:
        node, destination = state
        is_origin_only = node >= 0 and destination == _UNKNOWN
        return f"node {self.city.names[node]}" if is_origin_only else self.state_name(state)

    def probe_labels(self, state: Trip) -> dict[str, Sequence[Hashable]]:
        return {"node": (self.city.names[state[0]],)}

    def edited_states(self, state: Trip) -> list[Trip]:
        """Puts the taxi at each other crossing, and keeps its destination."""
        nodes = range(len(self.city.names)) if state[1] >= 0 else ()
        return [(node, state[1]) for node in nodes if node != state[0]]

    def task_labeller(self, task: str) -> tuple[Labeller, int]:
        def quadrant(state: Trip) -> list[int]:
            here, there = self.city.places[list(state)]
            return [int((there > here) @ [1, 2])]

        if task == "streets_left":
            return lambda state: [self.city.hops(state[1])[state[0]]], 0
        return (quadrant, 4) if task == "quadrant" else super().task_labeller(task)

    def probe_lengths(self, sequence: TokenSequence, split: str) -> Sequence[int]:
        """Returns the prefix lengths at the origin and after each direction."""
        return [1, *range(3, len(sequence))]

    def place_of(self, state: Trip, token: int) -> int:
        """Returns the node that a legal token names or drives to."""
        if token >= FIRST_NODE:
            return token - FIRST_NODE
        return state[0] if token == END_TOKEN else int(self.city.exits[state[0]][DIRECTIONS[token]])

    def picture(self) -> dict[str, Json]:
        city = self.city
        size = f"{len(city.names):,} crossings and {len(city.streets):,} one-way streets."
        figure = {"title": "The true map", "caption": f"{size} {city.note}".strip()}
        return figure | {"atlas": atlas(city) | {"sheets": [{"name": ""}]}}

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        drives = []
        for sequence in filter(None, map(tuple, given["words"])):
            states = self.path(sequence)[1:]
            path = [node for node, _ in (states[1:] or states) if node >= 0]
            drives.append(
                {"path": path, "goal": sequence[1] - FIRST_NODE if sequence[1:] else None}
            )
        return {
            "title": "On the true map",
            "caption": "From the dot, as far as the tokens are legal. The ring is the destination.",
            "atlas": atlas(self.city) | {"sheets": [{"name": "", "drives": drives}]},
        }

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json]:
        """Adds the trip's `shortest` route, an illegal `token`, or a probe's `labels`."""
        figure, prediction = self.sketch(given, None), prediction or {}
        drives = figure["atlas"]["sheets"][0]["drives"]
        if "labels" in prediction:
            figure["atlas"]["marks"] = [{"role": "probe", "name": prediction["labels"]["node"][0]}]
            figure["caption"] += " The dashed ring is the crossing that the probe reads."
        elif (token := self.illegal_prediction(given, prediction)) is not None:
            figure["caption"] += f" The model's next token, “{self.spell((token,))}”, is illegal."
        elif "shortest" in prediction:
            path, goal = drives[0]["path"][:1], drives[0]["goal"]
            next_direction = self.city.shortest(goal)[1]
            while (direction := next_direction[path[-1]]) != NOWHERE:
                path.append(int(self.city.moves[path[-1], direction]))
            drives.append({"path": path, "goal": goal})
            figure["caption"] = (
                "The thick line is the model's route, as far as it is legal, and the thin line is "
                "the shortest route. They start at the dot, and the ring is the destination."
            )
        return figure


_cached_routes = lru_cache(maxsize=16)(sampling.routes)
