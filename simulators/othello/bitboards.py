"""The rules of Othello on bitboards, which are Python integers or arrays of uint64.

Bit 8 × row + column stands for a square, and row 0 is on top.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = Any

FULL = 2**64 - 1
BLACK_START, WHITE_START = 1 << 28 | 1 << 35, 1 << 27 | 1 << 36
MOVES = 60
NO_MOVE = -1

_INNER_COLUMNS = 0x7E7E7E7E7E7E7E7E
# A run of discs to flip never lies on the edge that it runs towards, so none wraps around.
_LINES = ((1, _INNER_COLUMNS), (7, _INNER_COLUMNS), (8, FULL), (9, _INNER_COLUMNS))


def _runs(start: Bits, walls: Bits, shift: int) -> tuple[Bits, Bits]:
    """Returns the unbroken runs of up to six `walls` next to `start`, both ways along a line."""
    up, down = walls & start << shift, walls & start >> shift
    up |= walls & up << shift
    down |= walls & down >> shift
    pairs_up = walls & walls << shift
    pairs_down = pairs_up >> shift
    for _ in range(2):
        up |= pairs_up & up << 2 * shift
        down |= pairs_down & down >> 2 * shift
    return up, down


def legal_moves(player: Bits, opponent: Bits) -> Bits:
    """Returns the bitboard of the squares on which the player may move."""
    moves = player & 0
    for shift, mask in _LINES:
        up, down = _runs(player, opponent & mask, shift)
        moves |= up << shift | down >> shift
    return moves & (FULL ^ (player | opponent))


def play(player: Bits, opponent: Bits, move: Bits) -> tuple[Bits, Bits]:
    """Returns the player's and the opponent's discs after a legal move, or after none for zero."""
    flipped = player & 0
    for shift, mask in _LINES:
        up, down = _runs(move, opponent & mask, shift)
        flipped |= up * (player & up << shift != 0) | down * (player & down >> shift != 0)
    return player | flipped | move, opponent ^ flipped


@dataclass(frozen=True)
class Games:
    """A batch of games, as arrays `[game, ply]`. The boards are those before the ply's move."""

    squares: NDArray[np.int8]
    """The square that is played, or NO_MOVE once the game is over."""
    black: NDArray[np.uint64]
    white: NDArray[np.uint64]
    black_moves: NDArray[np.bool_]


def random_games(draws: NDArray[np.float64], area: int = FULL) -> Games:
    """Plays random games within `area`. `draws[game, ply]`, in [0, 1), picks a legal move."""
    shape = draws.shape[::-1]
    squares, turns = np.empty(shape, np.int8), np.empty(shape, bool)
    movers, waiters = np.empty((2, *shape), np.uint64)
    player, opponent = (
        np.full(len(draws), start, np.uint64) for start in (BLACK_START, WHITE_START)
    )
    is_black = np.ones(len(draws), bool)
    for ply, draw in enumerate(draws.T):
        moves = legal_moves(player, opponent) & area
        if len(passing := np.flatnonzero(moves == 0)):
            player[passing], opponent[passing] = opponent[passing], player[passing]
            is_black[passing] ^= True
            moves[passing] = legal_moves(player[passing], opponent[passing]) & area
        movers[ply], waiters[ply], turns[ply] = player, opponent, is_black
        square = _nth_square(moves, (draw * np.bitwise_count(moves)).astype(np.uint8))
        squares[ply] = np.where(moves == 0, NO_MOVE, square.astype(np.int8))
        opponent, player = play(player, opponent, moves & 1 << square)
        is_black = ~is_black
    black, white = np.where(turns, movers, waiters), np.where(turns, waiters, movers)
    return Games(squares.T, black.T, white.T, turns.T)


def _nth_square(moves: NDArray[np.uint64], rank: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Returns the square of the move with this rank, counted from the lowest bit, by bisection."""
    square = np.zeros_like(moves)
    for width in (32, 16, 8, 4, 2, 1):
        below = np.bitwise_count(moves << 64 - width - square)
        square += (below <= rank) * np.uint64(width)
    return square
