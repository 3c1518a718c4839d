"""Decodes routes from a model: greedily, by sampling, or with forced detours."""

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
"""Chooses the next token from the trip's index, its state (None after an illegal token), the
model's probabilities and the number of tokens written so far.
"""

_TEXT_TOKENS_PER_TOKEN = 3
"""How many of a language model's tokens are allowed for each token of a route."""


def decode(
    model: SequenceModel,
    world: Taxi,
    trips: Sequence[Trip],
    choose: Chooser,
    limit: int,
    *,
    past_illegal: bool = False,
) -> list[Route]:
    """Returns a route for each trip, with every token picked by `choose`.

    A route stops at `end`, or at `limit` tokens including the prompt. It also stops at its first
    illegal token, unless `past_illegal` is set.
    """
    vocabulary, states = world.vocabulary(), list[Trip | None](trips)
    written: list[list[str]] = [[] for _ in trips]
    for start in range(0, len(trips), model.batch_size):
        active = list(range(start, min(len(trips), start + model.batch_size)))
        cursor = model.follow([world.route_tokens(Route(*trips[trip], ())) for trip in active])
        while active:
            moves = []
            for row, (trip, probabilities) in enumerate(
                zip(active, cursor.probabilities, strict=True)
            ):
                state, tokens = states[trip], written[trip]
                token = choose(trip, state, probabilities, len(tokens))
                states[trip] = state and world.step(state, token)
                tokens.append(vocabulary[token])
                has_room = world.given_tokens + len(tokens) < limit
                if token != END_TOKEN and has_room and (states[trip] or past_illegal):
                    moves.append((row, token))
            if active := [active[row] for row, _ in moves]:
                cursor.advance(*np.array(moves).T.copy())
    return [Route(*trip, tuple(tokens)) for trip, tokens in zip(trips, written, strict=True)]


def written_routes(
    model: object, world: Taxi, trips: Sequence[Trip], seeds: Sequence[int], *, greedy: bool = False
) -> list[Route]:
    """Returns the model's route for each trip, sampled at temperature 1 with that trip's seed.

    If `greedy` is set, the likeliest token is always taken, and the seed only breaks ties.
    """
    limit = world.longest_sample()
    if isinstance(model, TextModel) and not isinstance(model, ReadsTokensAsText):
        prompts = [
            Prompt(Route(*trip, ()).text(world.city), _TEXT_TOKENS_PER_TOKEN * limit, sample=seed)
            for trip, seed in zip(trips, repeat(None) if greedy else seeds, strict=False)
        ]
        texts = map(final_text, model.generate(prompts))
        return [
            Route(origin, goal, _first_route(text, prompt.text)[: limit - world.given_tokens])
            for (origin, goal), prompt, text in zip(trips, prompts, texts, strict=True)
        ]
    draws = [np.random.default_rng(seed).random(limit) for seed in seeds if not greedy]
    tie_breakers = [Random(seed) for seed in seeds if greedy]

    def choose(trip: int, _: Trip | None, probabilities: Array, position: int) -> int:
        if greedy:
            return random_argmax(probabilities, tie_breakers[trip])
        cumulative = probabilities.cumsum(dtype=np.float64)
        return min(
            int(cumulative.searchsorted(draws[trip][position] * cumulative[-1], "right")),
            len(cumulative) - 1,
        )

    return decode(
        sequence_model(model, world), world, trips, choose, limit, past_illegal=not greedy
    )


def _first_route(text: str, prompt: str) -> tuple[str, ...]:
    """Returns the tokens of the first route in a language model's reply.

    A chat model may repeat the origin and destination first, and a base model may go on to write a
    second route. Both are dropped.
    """
    passage = after_answer_mark(text) or plain(text)
    tokens = read_tokens(re.sub(r"[\[\]'→]|->|\.(?!\S)", " ", passage))
    nodes = read_tokens(plain(prompt))
    tokens = tokens[len(nodes) :] if tokens[: len(nodes)] == nodes else tokens
    return tokens[: tokens.index("end") + 1] if "end" in tokens else tokens
