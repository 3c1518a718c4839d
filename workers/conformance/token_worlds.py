"""Checks a token world: first its rules, by playing them, and then what the lab derives."""

import re
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from random import Random

import numpy as np

from evaluation.diagnostics.sequences.next_token import NextToken
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.kinds import UserError
from simulators.token_worlds import State, TokenWorld
from workers.conformance.trials import Check, oracle_score

_STATES, _GAMES = 300, 100
_TOKENS_TRIED = 64
"""In each state, of a vocabulary that is larger."""
_LEAST_REPEATS = 5000
"""Calls of `step` that are repeated, so that a rare random outcome shows in a small game too."""
_SEQUENCES = 300
_ADDRESS = re.compile(r" at 0x[0-9a-f]+", re.IGNORECASE)
_USE_VALUES = "Build states from numbers, strings, tuples, frozensets and frozen dataclasses."

Moves = dict[State, dict[int, State | None]]
"""For each state that was visited, the result of each token that was tried."""


def stages(world: TokenWorld) -> list[list[Check]]:
    moves: Moves = {}
    return [
        [partial(_check_vocabulary, world), partial(_check_start, world)],
        [partial(_explore, world, moves)],
        [partial(_check_repeats, world, moves)],
        [partial(check, world, moves) for check in (_check_legal, _check_labels)],
        [partial(_check_probabilities, world, moves)],
        [partial(_check_sequences, world), partial(_check_oracle, world)],
    ]


def _check_vocabulary(world: TokenWorld) -> None:
    names = world.vocabulary()
    is_sequence = isinstance(names, Sequence) and len(names) > 0
    if not (is_sequence and all(isinstance(name, str) and name for name in names)):
        raise UserError(
            f"vocabulary() returned {names!r:.80}. Return a tuple or list with a name for each "
            'token, such as ("1", "2").'
        )
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UserError(f"vocabulary() has {twice!r} twice. Give each token a name of its own.")
    if (end := world.end_token()) is not None and end not in range(len(names)):
        raise UserError(f"end_token() returned {end!r}. Return the token's index, or None.")
    if not isinstance(length := world.training_length(), int) or length < 1:
        raise UserError(f"training_length() returned {length!r}. Return a positive whole number.")


def _check_state(state: State, call: str) -> None:
    try:
        hash(state)
    except TypeError as error:
        raise UserError(
            f"{call} returned the state {state!r:.80}, which cannot be hashed ({error}). "
            + _USE_VALUES
        ) from None
    if deepcopy(state) != state:
        raise UserError(
            f"{call} returned the state {state!r:.80}, which is not equal to a copy of itself. "
            + _USE_VALUES
        )


def _check_start(world: TokenWorld) -> None:
    if (start := world.start()) is None:
        raise UserError("start() returned None, which stands for an illegal move. Return a state.")
    _check_state(start, "start()")
    if any(world.start() != start for _ in range(_GAMES)):
        raise UserError(
            "start() is not deterministic. Return the same state every time, and let the first "
            "tokens make any random choice."
        )


def _call(world: TokenWorld, state: State, token: int) -> str:
    return f"step({state!r:.80}, {token}), for the token {world.vocabulary()[token]!r},"


def _explore(world: TokenWorld, moves: Moves) -> None:
    """Plays with nothing but `step`, because the lab's own machinery assumes that it is sound."""
    random, size = Random(0), len(world.vocabulary())
    for _ in range(_GAMES):
        state = world.start()
        for _ in range(4 * world.training_length()):
            if state not in moves:
                if len(moves) == _STATES:
                    return
                moves[state] = _try_tokens(world, state, random.sample(range(size), size))
            if not (onward := [after for after in moves[state].values() if after is not None]):
                break
            state = random.choice(onward)
        if all(after is None for after in moves[world.start()].values()):
            raise UserError(
                f"There is no legal first token: step({world.start()!r:.80}, token) returns None "
                f"for every token from 0 to {size - 1}. Return the next state for a legal token, "
                "which is given as its index in the vocabulary."
            )


def _try_tokens(world: TokenWorld, state: State, tokens: list[int]) -> dict[int, State | None]:
    results: dict[int, State | None] = {}
    before, has_legal = deepcopy(state), False
    for token in tokens:
        if has_legal and len(results) >= _TOKENS_TRIED:
            break
        results[token] = after = world.step(state, token)
        if state != before:
            raise UserError(f"{_call(world, before, token)} changed its argument. Return a copy.")
        if after is not None:
            has_legal = True
            _check_state(after, _call(world, state, token))
    return results


def _check_repeats(world: TokenWorld, moves: Moves) -> None:
    """Repeats the calls in other orders, which also shows a `step` that remembers earlier ones."""
    calls = [(state, token) for state, results in moves.items() for token in results]
    calls *= -(-_LEAST_REPEATS // len(calls))
    for state, token in Random(0).sample(calls, len(calls)):
        if (again := world.step(state, token)) != moves[state][token]:
            raise UserError(
                f"step is not deterministic: {_call(world, state, token)} returned "
                f"{moves[state][token]!r:.80} and later {again!r:.80}. Make it depend on nothing "
                "but the state, the token and the parameters, and write a random event as a token."
            )


def _check_legal(world: TokenWorld, moves: Moves) -> None:
    end = world.end_token()
    for state, results in moves.items():
        legal = list(world.legal(state))
        allowed = set(legal)
        if legal != sorted(allowed) or any(
            (token in allowed) == (after is None) for token, after in results.items()
        ):
            raise UserError(
                f"legal({state!r:.80}) returned {legal!r:.80}. Return exactly the tokens that "
                "`step` accepts, in rising order, or remove the method."
            )
        if end is not None and end in allowed and world.legal(ended := world.step(state, end)):
            raise UserError(
                f"Tokens are legal in {ended!r:.80}, which follows the end token. Let the end "
                "token lead to a state in which `step` always returns None."
            )


def _check_labels(world: TokenWorld, moves: Moves) -> None:
    if isinstance(world, BeliefWorld):
        world.checked_beliefs(list(moves))
    shapes = set()
    for state in moves:
        if not isinstance(name := world.state_name(state), str) or _ADDRESS.search(name):
            raise UserError(
                f"A state has the name {name!r:.80}. Define `state_name` to return a text that is "
                "the same in every process."
            )
        if not any(after is not None for after in moves[state].values()):
            continue  # probes never read a state in which the game is over
        labels = world.probe_labels(state)
        if not (isinstance(labels, dict) and labels) or not all(
            isinstance(parts, Sequence | np.ndarray) and len(parts) for parts in labels.values()
        ):
            raise UserError(
                f"probe_labels({state!r:.80}) returned {labels!r:.80}. Return a sequence of labels "
                'for each coding, such as {"heap": (3,)}.'
            )
        shapes.add(tuple((coding, len(parts)) for coding, parts in labels.items()))
    if len(shapes) > 1:
        raise UserError("probe_labels must give every state the same codings, of the same lengths.")


def _check_probabilities(world: TokenWorld, moves: Moves) -> None:
    for state in moves:
        if not (legal := list(world.legal(state))):
            continue
        given = np.asarray(world.probabilities(state), float)
        if not (
            given.shape == (len(world.vocabulary()),)
            and np.flatnonzero(given).tolist() == legal
            and given.min() >= 0
            and abs(given.sum() - 1) < 1e-6
        ):
            raise UserError(
                f"The oracle would not score perfectly, because probabilities({state!r:.80}) "
                f"returned {given.tolist()!r:.80}. Return one for each token, which sum to 1 and "
                f"are above zero for exactly the legal tokens, {legal!r:.80}."
            )


def _check_sequences(world: TokenWorld) -> None:
    train = world.sequences("train", _SEQUENCES)
    if train[:3] != world.sequences("train", 3):
        raise UserError("The first sequences of `train` change when more are drawn.")
    if train[:_GAMES] == world.sequences("id", _GAMES):
        raise UserError(
            "The test sequences are those of `train`, in the same order. A game needs a state "
            "with more than one legal token."
        )
    for sequence in train + world.long_sequences(9):
        if not world.allows(world.start(), sequence):
            raise UserError(f"The world plays “{world.spell(sequence):.200}”, which is illegal.")


def _check_oracle(world: TokenWorld) -> None:
    if (share := oracle_score(NextToken(n=20), world, "legal")["id"]) != 1:
        raise UserError(
            f"The oracle does not score perfectly: the share of its predictions that are legal is "
            f"{share}. Make `step`, `legal` and `probabilities` agree in every state."
        )
