"""Gets routes out of a model: greedy, sampled, or with detours forced on it."""

import re
from collections.abc import Callable, Sequence
from itertools import repeat
from random import Random

import numpy as np

from evaluation.asking import final_text, sequence_model
from evaluation.protocols import Array, Prompt, ReadsTokensAsText, SequenceModel, TextModel
from evaluation.ties import random_argmax
from simulators.reading import after_answer_mark, plain
from simulators.taxi.routes import Route, read_tokens
from simulators.taxi.sampling import END_TOKEN
from simulators.taxi.world import Taxi, Trip

Chooser = Callable[[int, Trip | None, Array, int], int]
"""From the trip's place, its state, the model's chances and the tokens so far, the next token."""

_PIECES_PER_TOKEN = 3


def decode(
    model: SequenceModel,
    world: Taxi,
    trips: Sequence[Trip],
    choose: Chooser,
    limit: int,
    *,
    past_illegal: bool = False,
) -> list[Route]:
    """Each route runs to `end`, to `limit` tokens in all, or to its first illegal token."""
    vocabulary, states = world.vocabulary(), list[Trip | None](trips)
    written: list[list[str]] = [[] for _ in trips]
    for start in range(0, len(trips), model.batch_size):
        going = list(range(start, min(len(trips), start + model.batch_size)))
        cursor = model.follow([world.word(Route(*trips[trip], ())) for trip in going])
        while going:
            moves = []
            for row, (trip, probabilities) in enumerate(
                zip(going, cursor.probabilities, strict=True)
            ):
                state, own = states[trip], written[trip]
                token = choose(trip, state, probabilities, len(own))
                states[trip] = state and world.step(state, token)
                own.append(vocabulary[token])
                has_room = world.given_tokens + len(own) < limit
                if token != END_TOKEN and has_room and (states[trip] or past_illegal):
                    moves.append((row, token))
            if going := [going[row] for row, _ in moves]:
                cursor.advance(*np.array(moves).T.copy())
    return [Route(*trip, tuple(own)) for trip, own in zip(trips, written, strict=True)]


def written_routes(
    model: object, world: Taxi, trips: Sequence[Trip], seeds: Sequence[int], *, greedy: bool = False
) -> list[Route]:
    """Samples a route at temperature 1 with each trip's seed. If greedy, the seed breaks ties."""
    limit = world.longest_sample()
    if isinstance(model, TextModel) and not isinstance(model, ReadsTokensAsText):
        prompts = [
            Prompt(Route(*trip, ()).text(world.city), _PIECES_PER_TOKEN * limit, sample=seed)
            for trip, seed in zip(trips, repeat(None) if greedy else seeds, strict=False)
        ]
        texts = map(final_text, model.generate(prompts))
        return [
            Route(origin, goal, _first_route(text, prompt.text)[: limit - world.given_tokens])
            for (origin, goal), prompt, text in zip(trips, prompts, texts, strict=True)
        ]
    draws = [np.random.default_rng(seed).random(limit) for seed in seeds if not greedy]
    tie_breakers = [Random(seed) for seed in seeds if greedy]

    def choose(trip: int, _: Trip | None, probabilities: Array, done: int) -> int:
        if greedy:
            return random_argmax(probabilities, tie_breakers[trip])
        edges = probabilities.cumsum(dtype=np.float64)
        return min(int(edges.searchsorted(draws[trip][done] * edges[-1], "right")), len(edges) - 1)

    return decode(
        sequence_model(model, world), world, trips, choose, limit, past_illegal=not greedy
    )


def _first_route(text: str, prompt: str) -> tuple[str, ...]:
    """A chat model may repeat the two nodes, and one that continues text may go on to a second."""
    passage = after_answer_mark(text) or plain(text)
    tokens = read_tokens(re.sub(r"[\[\]'→]|->|\.(?!\S)", " ", passage))
    nodes = read_tokens(plain(prompt))
    tokens = tokens[len(nodes) :] if tokens[: len(nodes)] == nodes else tokens
    return tokens[: tokens.index("end") + 1] if "end" in tokens else tokens
