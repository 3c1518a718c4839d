"""The part of a step that needs no model: the true state, its picture and its next tokens."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Protocol, runtime_checkable

import numpy as np

from evaluation.exploring.steps import read_sequence, written
from evaluation.protocols import Array
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import Json

_ALWAYS_LISTED = 24
_MAX_LEGAL_ROWS, _MAX_ILLEGAL_ROWS = 24, 6
_NOTABLE = 0.01
_MAX_SUGGESTIONS = 200
_MAX_CELLS, _CELLS_IN_A_ROW = 400, 8
_LONGEST_NAME = 400


@runtime_checkable
class HasPlaces(Protocol):
    """A world whose tokens can be played by clicking on its picture."""

    def place_of(self, state: State, token: int) -> int:
        """Returns the square or the node to which a legal token leads."""


def true_view(world: TokenWorld, text: str, at: int | None) -> dict[str, Json]:
    """Describes the world after the first `at` tokens of the text, or by default after all."""
    tokens, problem = read_sequence(world, text)
    at = len(tokens) if at is None else min(at, len(tokens))
    names, state = world.vocabulary(), world.path(tokens[:at])[-1]
    legal = legal_after(world, tokens[:at], state)
    true = true_probabilities(world, legal, state)
    figure = _picture(world, tokens[:at], state, legal)
    is_setting_up = 0 < at < world.given_tokens
    return {
        "tokens": tokens,
        "names": [names[token] for token in tokens],
        "words": [written(names[token]) for token in tokens],
        "at": at,
        "problem": problem,
        # A taxi's short name does not tell an origin without a destination from the start.
        "state": world.full_state_name(state) if is_setting_up else state_title(world, state),
        "figure": figure,
        "grid": None if figure or has_ended(world, tokens[:at]) else _true_grid(world, state),
        "has_ended": not legal,
        "random": random_word(world, true),
        "suggestions": [written(names[token]) for token in legal[:_MAX_SUGGESTIONS]],
        "table": token_table(world, {"true": true}),
        "training_length": world.training_length(),
    }


def state_title(world: TokenWorld, state: State) -> str:
    name = str(world.state_name(state))
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def has_ended(world: TokenWorld, tokens: TokenSequence) -> bool:
    """Returns whether the last token is the end token, after which no state is meaningful."""
    return bool(tokens) and tokens[-1] == world.end_token()


def legal_after(world: TokenWorld, tokens: TokenSequence, state: State) -> Sequence[int]:
    """Returns the legal tokens, of which there are none after the end token."""
    return [] if has_ended(world, tokens) else world.legal(state)


def true_probabilities(world: TokenWorld, legal: Sequence[int], state: State) -> Array:
    if not legal:
        return np.zeros(len(world.vocabulary()))
    return np.asarray(world.played_probabilities(state), float)


def random_word(world: TokenWorld, weights: Array) -> str | None:
    """Draws a token by its weight. It avoids the end token, so that the sequence can go on."""
    tokens = np.flatnonzero(weights).tolist()
    tokens = [token for token in tokens if token != world.end_token()] or tokens
    if not tokens:
        return None
    return written(world.vocabulary()[Random().choices(tokens, weights[tokens].tolist())[0]])


def token_table(world: TokenWorld, columns: Mapping[str, Array]) -> dict[str, Json]:
    """Lists next-token probabilities, which `columns` gives by name, with `true` among them.

    A large vocabulary gets rows for its likeliest tokens, and one each for the other legal and
    illegal tokens, so that every column still sums to one.
    """
    names, is_legal = world.vocabulary(), columns["true"] > 0
    largest = np.max(list(columns.values()), axis=0)
    is_listed = np.full(len(names), len(names) <= _ALWAYS_LISTED)
    order = np.lexsort((-np.sum(list(columns.values()), axis=0), -largest))
    is_listed[order[is_legal[order]][:_MAX_LEGAL_ROWS]] = True
    is_listed[order[~is_legal[order] & (largest[order] >= _NOTABLE)][:_MAX_ILLEGAL_ROWS]] = True
    if "edited_true" in columns:  # a token that the edit makes legal is what the user looks for
        is_listed[order[(~is_legal & (columns["edited_true"] > 0))[order]][:_MAX_LEGAL_ROWS]] = True

    def sums(chosen: Json) -> dict[str, float]:
        return {name: float(np.sum(column[chosen])) for name, column in columns.items()}

    listed = np.flatnonzero(is_listed).tolist()
    if len(names) > _ALWAYS_LISTED:
        listed.sort(key=lambda token: not is_legal[token])
    rows = [
        {"token": token, "name": names[token], "word": written(names[token])}
        | {"is_legal": bool(is_legal[token]), "values": sums(token)}
        for token in listed
    ]
    others = [
        {"count": int(rest.sum()), "is_legal": legality, "values": sums(rest)}
        for legality in (True, False)
        if (rest := ~is_listed & (is_legal == legality)).any()
    ]
    return {"columns": list(columns), "rows": rows, "others": others}


def label_grid(labels: Sequence[object], true: Sequence[object]) -> dict[str, Json] | None:
    """Lays out the parts of a state, as a square if they form one, and marks the untrue ones."""
    if not 1 < len(labels) <= _MAX_CELLS:
        return None
    side = math.isqrt(len(labels))
    cells = [
        {"text": f"{label!s:.24}", "differs": str(label) != str(other)}
        for label, other in zip(labels, true, strict=True)
    ]
    width = side if side**2 == len(labels) else min(len(labels), _CELLS_IN_A_ROW)
    return {"cells": cells, "width": width}


def first_labels(world: TokenWorld, state: State) -> list[str]:
    """Returns the state in the encoding that gives the probe's headline result."""
    return list(map(str, next(iter(world.probe_labels(state).values()))))


def _true_grid(world: TokenWorld, state: State) -> dict[str, Json] | None:
    labels = [] if isinstance(world, BeliefWorld) else first_labels(world, state)
    return label_grid(labels, labels)


def _picture(
    world: TokenWorld, tokens: TokenSequence, state: State, legal: Sequence[int]
) -> dict[str, Json] | None:
    """Returns the world's drawing of the sequence, with the places that a click can play."""
    figure = None
    with suppress(LookupError):  # a plugin's sketch may expect the items of its own diagnostic
        figure = world.sketch({"words": [list(tokens)]}, None)
    if figure and (world.is_board or isinstance(world, BeliefWorld)):
        for drawing in figure.get("boards") or figure.get("graphs", ()):
            drawing["name"] = ""  # it would repeat the state's name
    if figure and isinstance(world, HasPlaces):
        names = world.vocabulary()
        figure["picks"] = [
            {"place": world.place_of(state, token), "title": f"Play {names[token]}"}
            | {"action": "play", "value": written(names[token])}
            for token in legal
        ]
    return figure
