"""The transfer tasks of Vafa et al. 2025 on Othello boards."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulators.othello.bitboards import NO_MOVE, Games
from simulators.othello.boards import Board
from simulators.prefix_sets import TransferTask

TASKS = {
    "majority": TransferTask("Majority"),
    "balance": TransferTask("Balance"),
    "edges": TransferTask("Edges"),
    "board": TransferTask(
        "Board",
        exact_metrics={
            "exact_board": "Exact boards",
            "exact_legal_set": "Exact sets of legal moves",
        },
    ),
}
CLASSES: Mapping[str, int] = {"majority": 2, "balance": 2, "edges": 2, "board": 3}
OPENING_SQUARES = ("c4", "c3", "d3", "c5", "b3", "b2", "e6", "e3", "f3", "f6")
"""The squares of a common position after ten moves, as the 8 × 8 board names them.

They can be played in 210 orders, and lie on the 6 × 6 board too.
"""
OPENING_LENGTHS = range(6, 11)

_TOP = 2**32 - 1


def after_moves(games: Games) -> tuple[NDArray[Any], ...]:
    """Returns black's discs, white's discs and the turn after every move except a game's last."""
    going = games.squares[:, 1:] != NO_MOVE
    return tuple(values[:, 1:][going] for values in (games.black, games.white, games.black_moves))


def labels(board: Board, task: str, games: Games) -> NDArray[np.uint8]:
    """Returns the labels after each move, as `[prefix, label part]`.

    A tie is labelled 0. In the task `board`, a square is 0 if empty, 1 if black and 2 if white.
    """
    return _labels(board, task, *after_moves(games)[:2])


def labels_of_states(
    board: Board, task: str, positions: Sequence[tuple[int, int, bool]]
) -> NDArray[np.uint8]:
    """Returns the same labels as `labels`, for a list of positions."""
    return _labels(board, task, *np.array(positions, np.uint64).T[:2])


def _squares(discs: NDArray[Any]) -> NDArray[np.uint8]:
    """Returns the 64 bits of each bitboard, the lowest first."""
    octets = np.ascontiguousarray(discs, "<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, bitorder="little")


def _labels(board: Board, task: str, black: NDArray[Any], white: NDArray[Any]) -> NDArray[np.uint8]:
    if task == "board":
        return np.take(_squares(black) + 2 * _squares(white), board.bits, axis=1)
    more, fewer = {
        "majority": (black, white),
        "balance": (black & _TOP, black >> 32),
        "edges": (black & board.border, white & board.border),
    }[task]
    return np.asarray(np.bitwise_count(more) > np.bitwise_count(fewer), np.uint8)[:, None]


def same_moves(
    board: Board, positions: Sequence[NDArray[Any]], boards: NDArray[Any], rows: slice = slice(None)
) -> NDArray[np.bool_]:
    """Returns whether each predicted board has the same legal moves as the true position.

    `positions` is the result of `after_moves`, and `boards[prefix, square]` are predictions for its
    `rows`.
    """
    *true, black_moves = (column[rows] for column in positions)

    def moves(black: NDArray[Any], white: NDArray[Any]) -> Any:
        pick = partial(np.where, black_moves)
        return board.legal_moves(pick(black, white), pick(white, black))

    bits = 1 << np.array(board.bits, np.uint64)
    guessed = (((boards == colour) * bits).sum(axis=1) for colour in (1, 2))
    return np.asarray(moves(*guessed) == moves(*true))
