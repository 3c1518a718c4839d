"""Reads and writes the explorer's place: a sequence, the step in view, and an edit."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simulators.token_worlds import TokenSequence, TokenWorld

MAX_TOKENS = 500
MAX_CHARACTERS = 16_000
"""The longest text of a sequence. Servers and proxies refuse much longer URLs."""
MAX_EDIT_CHARACTERS = 200


@dataclass(frozen=True)
class Step:
    """What the model is asked about: the tokens so far, and an edit of its state among them."""

    tokens: TokenSequence
    edit: str = ""
    """The name of the state to set, or of the part to flip. It is empty if nothing is edited."""
    edit_at: int = 0
    """The number of tokens after which the state is edited."""
    wants_probe: bool = False
    """Whether to fit the probe even for a large model, which can take minutes."""
    is_shared: bool = False
    """Whether it comes through a share link, whose visitors cannot start such a fit."""


def written(name: str) -> str:
    """Returns a token's name as it stands in a URL, where spaces separate tokens."""
    is_plain = name.split() == [name] and '"' not in name
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def _readings(text: str) -> Iterator[list[str]]:
    """Yields the ways to split a text into names: as a URL has them, and as people paste them."""
    for separator in " ,;":
        try:
            rows = csv.reader([text], delimiter=separator, skipinitialspace=True)
            names = [name for row in rows for name in row]
        except csv.Error:  # a line break outside quotes
            names = text.replace(separator, " ").split()
        yield names if separator == " " else [name.strip() for name in names if name.strip()]
    yield text.split()
    yield list("".join(text.split()))


def _leading_tokens(names: Sequence[str], vocabulary: Sequence[str]) -> list[int]:
    """Returns the tokens before the first unknown name. Case matters only if it tells two apart."""
    exact = {name: token for token, name in enumerate(vocabulary)}
    folded = {name.casefold(): token for name, token in exact.items()}
    tokens = []
    for name in names:
        token = exact.get(name, folded.get(name.casefold()) if len(folded) == len(exact) else None)
        if token is None:
            break
        tokens.append(token)
    return tokens


def read_sequence(world: TokenWorld, text: str) -> tuple[TokenSequence, str]:
    """Returns the text's tokens as far as they can be played, and why any others were left out."""
    vocabulary = world.vocabulary()
    readings = [(names, _leading_tokens(names, vocabulary)) for names in _readings(text.strip())]
    whole = [(names, tokens) for names, tokens in readings if len(names) == len(tokens)]
    # A text that is partly wrong is never split into characters, which would misread `12 x`.
    names, tokens = whole[0] if whole else max(readings[:-1], key=lambda pair: len(pair[1]))
    states = world.path(tuple(tokens[:MAX_TOKENS]))
    played = len(states) - 1
    if played == len(names):
        return tuple(tokens), ""
    if played == MAX_TOKENS:
        problem = f"Token {played + 1} is past the limit of {MAX_TOKENS} tokens."
    elif played == len(tokens):
        problem = f"Token {played + 1}, “{names[played]:.60}”, is not a token of this world."
    else:
        state = world.state_name(states[-1])[:200]
        problem = f"Token {played + 1}, “{names[played]:.60}”, is illegal in the state {state}."
    return tuple(tokens[:played]), f"{problem} The sequence stops before it."
