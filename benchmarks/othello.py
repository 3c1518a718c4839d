"""Times random Othello games on bitboards against a plain engine with a list of squares."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import race
from simulators.othello import bitboards, world

GAMES = 2000

_STEPS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]


def _flips(board: list[int], player: int, square: int, size: int) -> list[int]:
    flipped = []
    for down, right in _STEPS:
        row, column, run = square // size + down, square % size + right, []
        while 0 <= row < size and 0 <= column < size and board[size * row + column] == -player:
            run.append(size * row + column)
            row, column = row + down, column + right
        if 0 <= row < size and 0 <= column < size and board[size * row + column] == player:
            flipped += run
    return flipped


def plain_game(draws: Iterable[float], size: int = 8) -> tuple[int, ...]:
    """Plays one game with the plain engine. Equal draws must give the bitboard engine's game."""
    board, player, tokens = [0] * size**2, 1, []
    centre = (size // 2 - 1) * (size + 1)
    board[centre + 1] = board[centre + size] = 1
    board[centre] = board[centre + size + 1] = -1
    squares = [at for at, disc in enumerate(board) if not disc]
    for draw in draws:
        for _ in range(2):
            if legal := [at for at in squares if not board[at] and _flips(board, player, at, size)]:
                break
            player = -player
        else:
            break
        square = legal[int(draw * len(legal))]
        for changed in (square, *_flips(board, player, square, size)):
            board[changed] = player
        tokens.append(squares.index(square))
        player = -player
    return tuple(tokens)


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    draws = np.random.default_rng(0).random((GAMES, bitboards.MOVES))
    plain, fast, times = race(
        lambda: list(map(plain_game, draws.tolist())),
        lambda: world.token_sequences(bitboards.random_games(draws)),
        rounds or 3,
    )
    if plain != fast:
        raise SystemExit("The games differ")
    return {"name": "othello", "games": GAMES, **times}
