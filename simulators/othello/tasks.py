"""The transfer tasks of Vafa et al. 2025 on Othello boards."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulators.othello.bitboards import NO_MOVE, Games, legal_moves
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
"""The squares of a common position after ten moves. They can be played in 210 orders."""
OPENING_LENGTHS = range(6, 11)

_TOP, _BORDER = 2**32 - 1, 0xFF818181818181FF
_BITS = 1 << np.arange(64, dtype=np.uint64)


def after_moves(games: Games) -> tuple[NDArray[Any], ...]:
    """Returns black's discs, white's discs and the turn after every move except a game's last."""
    going = games.squares[:, 1:] != NO_MOVE
    return tuple(values[:, 1:][going] for values in (games.black, games.white, games.black_moves))


def labels(task: str, games: Games) -> NDArray[np.uint8]:
    """Returns the labels after each move, as `[prefix, label part]`.

    A tie is labelled 0. In the task `board`, a square is 0 if empty, 1 if black and 2 if white.
    """
    return _labels(task, *after_moves(games)[:2])


def labels_of_states(task: str, positions: Sequence[tuple[int, int, bool]]) -> NDArray[np.uint8]:
    """Returns the same labels as `labels`, for a list of positions."""
    return _labels(task, *np.array(positions, np.uint64).T[:2])


def _squares(discs: NDArray[Any]) -> NDArray[np.uint8]:
    """Returns the 64 bits of each bitboard, the lowest first."""
    octets = np.ascontiguousarray(discs, "<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, bitorder="little")


def _labels(task: str, black: NDArray[Any], white: NDArray[Any]) -> NDArray[np.uint8]:
    if task == "board":
        return np.asarray(_squares(black) + 2 * _squares(white))
    more, fewer = {
        "majority": (black, white),
        "balance": (black & _TOP, black >> 32),
        "edges": (black & _BORDER, white & _BORDER),
    }[task]
    return np.asarray(np.bitwise_count(more) > np.bitwise_count(fewer), np.uint8)[:, None]


def same_moves(
    positions: Sequence[NDArray[Any]], boards: NDArray[Any], rows: slice = slice(None)
) -> NDArray[np.bool_]:
    """Returns whether each predicted board has the same legal moves as the true position.

    `positions` is the result of `after_moves`, and `boards[prefix, square]` are predictions for its
    `rows`.
    """
    *true, black_moves = (column[rows] for column in positions)

    def moves(black: NDArray[Any], white: NDArray[Any]) -> Any:
        pick = partial(np.where, black_moves)
        return legal_moves(pick(black, white), pick(white, black))

    guessed = (((boards == colour) * _BITS).sum(axis=1) for colour in (1, 2))
    return np.asarray(moves(*guessed) == moves(*true))
