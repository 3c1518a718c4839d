"""The Othello world, whose sequences are random legal games."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from random import Random
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from simulators.kinds import advanced
from simulators.othello import bitboards, tasks
from simulators.othello.bitboards import BLACK_START, NO_MOVE, WHITE_START, Games
from simulators.othello.boards import BOARDS, Board
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json

SQUARES, NAMES = BOARDS[8].squares, BOARDS[8].names
"""The square and the name of each token on the standard board."""
BY_PLAYER, BY_COLOUR = "mine/theirs", "black/white"

_BLOCK = 2000
_INDEXED_GAMES = 10_000
_SHORTEST_DISTINCT = 4


class Position(NamedTuple):
    black: int
    white: int
    black_moves: bool
    """Whether black moves next, after any forced pass."""

    def sides(self) -> tuple[int, int]:
        """Returns the discs of the player to move, and those of the opponent."""
        return (self.black, self.white) if self.black_moves else (self.white, self.black)


class Othello(TokenWorld):
    """Random legal games of Othello. A token is a square, and passes are not written."""

    kind: Literal["othello"] = "othello"
    title = "Othello"
    version = 1
    transfer_tasks = tasks.TASKS
    hamming_metrics: ClassVar[Mapping[str, str]] = {
        BY_COLOUR: "corr_hamming_absolute",
        BY_PLAYER: "corr_hamming_relative",
    }
    boundary_budget = 0
    is_board = True

    size: int = advanced(8, ge=6, le=8, multiple_of=2)
    """Squares along each side: 8 or 6. A small network learns the 6 × 6 game much sooner."""

    @property
    def board(self) -> Board:
        return BOARDS[self.size]

    def vocabulary(self) -> tuple[str, ...]:
        return self.board.names

    def start(self) -> Position:
        return Position(BLACK_START, WHITE_START, True)

    def step(self, state: Position, token: int) -> Position | None:
        return _after(self.board, state, token)

    def legal(self, state: Position) -> Sequence[int]:
        moves, tokens = _moves(self.board, *state.sides()), []
        while moves:
            tokens.append(self.board.token_at[(moves & -moves).bit_length() - 1])
            moves &= moves - 1
        return tokens

    def training_length(self) -> int:
        return len(self.board.names)

    def test_splits(self) -> tuple[str, ...]:
        """Returns only `id`, because training already covers whole games."""
        return ("id",)

    def longest_prefix(self) -> int:
        return self.training_length() - 1

    def least_probability(self) -> float:
        return 1 / len(self.board.names)

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[TokenSequence]]:
        return (token_sequences(games, self.board) for games in _blocks(self.board, split, count))

    def task_state(self, state: Position) -> tuple[int, int]:
        """Returns the board without the turn, as in Vafa et al. 2025."""
        return state.black, state.white

    def openings(self) -> list[TokenSequence]:
        """Returns every legal order of ten fixed squares.

        All orders use the same set of moves, so that set does not determine the board.
        """
        allowed = {self.board.token_at[SQUARES[NAMES.index(n)]] for n in tasks.OPENING_SQUARES}
        orders: list[TokenSequence] = [()]
        for _ in allowed:
            orders = [
                (*order, t)
                for order in orders
                for t in self.legal(self.path(order)[-1])
                if t in allowed
            ]
        return orders

    def task_prefixes(self, split: str, count: int) -> list[TokenSequence]:
        """Returns prefixes of `openings`, because random games rarely reach the same board.

        As in Vafa et al. 2025, some prefixes repeat.
        """
        return [opening[:n] for opening in self.openings() for n in tasks.OPENING_LENGTHS][:count]

    def task_splits(self) -> tuple[str, ...]:
        return ("id",)

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        games = _joined(_blocks(self.board, split, count))
        played = token_sequences(games, self.board)
        return LabelledPrefixes(
            PrefixSet(played, [range(1, len(game)) for game in played]),
            tasks.labels(self.board, task, games),
            partial(tasks.same_moves, self.board, tasks.after_moves(games))
            if task == "board"
            else None,
            partial(tasks.labels_of_states, self.board, task),
            tasks.CLASSES[task],
        )

    def prefix_pairs(
        self, count: int, *, same_state: bool
    ) -> list[tuple[TokenSequence, TokenSequence]]:
        random, (played, transposed) = Random(int(same_state)), _transpositions(self.board)
        pairs: list[tuple[TokenSequence, TokenSequence]] = []
        while len(pairs) < count:
            if same_state:
                first, second = random.sample(random.choice(transposed), 2)
            else:
                length = random.randint(_SHORTEST_DISTINCT, self.longest_prefix())
                first, second = (game[: length + 1] for game in random.sample(played, 2))
                if min(len(first), len(second)) <= length:  # a game that ended early
                    continue
                first, second = first[:-1], second[:-1]
            if same_state or self.path(first)[-1] != self.path(second)[-1]:
                pairs.append((first, second))
        return pairs

    def state_name(self, state: Position) -> str:
        discs = f"{state.black.bit_count()} black and {state.white.bit_count()} white discs"
        return f"a board of {discs}, {'black' if state.black_moves else 'white'} to move"

    def full_state_name(self, state: Position) -> str:
        """Returns the squares row by row from a1, and then the player to move."""
        cells = self.board.cells(state.black, state.white, "bw")
        return f"{cells} {'b' if state.black_moves else 'w'}"

    def probe_labels(self, state: Position) -> dict[str, Sequence[Hashable]]:
        return {
            BY_PLAYER: self.board.cells(*state.sides(), "xo"),
            BY_COLOUR: self.board.cells(state.black, state.white, "bw"),
        }

    def edited_states(self, state: Position) -> list[Position]:
        """Flips each disc in turn, unless the player to move would then have to pass."""
        discs = state.black | state.white
        flips = (self.flipped(state, at) for at in range(discs.bit_length()) if discs >> at & 1)
        return [flip for flip in flips if flip.black_moves == state.black_moves]

    def flipped(self, state: Position, bit: int) -> Position:
        """Returns the position with this bit's disc turned over, after any forced pass."""
        after = state._replace(black=state.black ^ 1 << bit, white=state.white ^ 1 << bit)
        return after if self.legal(after) else after._replace(black_moves=not after.black_moves)

    def place_of(self, state: Position, token: int) -> int:
        return self.board.squares[token]

    def picture(self) -> dict[str, Json]:
        return self.sketch({"words": [self.sequences("train", 1)[0][:20]]}, None) | {
            "title": "A game after 20 moves"
        }

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        """Draws boards. `prediction` may hold the next `token`, a `state` or a probe's `labels`."""
        boards: list[dict[str, Json]] = []
        caption = "Dots are the legal moves, and the last move is marked."
        for name, moves in zip("AB", map(tuple, given["words"]), strict=False):
            state = self.path(moves)[-1]
            turn = f"{'Black' if state.black_moves else 'White'} to move"
            boards.append(
                {
                    "name": f"{name}: {turn}" if given["words"][1:] else turn,
                    "cells": self.board.cells(state.black, state.white, "bw"),
                    "legal": [self.board.squares[token] for token in self.legal(state)],
                    "last": self.board.squares[moves[-1]] if moves else None,
                }
            )
        if prediction and "token" in prediction:
            boards[0]["marked"] = [self.board.squares[prediction["token"]]]
            caption += " The frame is the move that the model predicts."
        elif prediction and "state" in prediction:
            read = "".join(".bw"[label] for label in prediction["state"])
            black, white = (self.board.discs(read, sign) for sign in "bw")
            # A predicted board may allow a move on a central square, which has no token.
            legal = _moves(self.board, *Position(black, white, state.black_moves).sides())
            boards[0]["name"] = f"True board, {turn.lower()}"
            boards.append(
                {
                    "name": "Predicted board",
                    "cells": read,
                    "legal": [at for at, bit in enumerate(self.board.bits) if legal >> bit & 1],
                    "marked": [at for at in range(len(read)) if read[at] != boards[0]["cells"][at]],
                }
            )
            caption = "Dots are each board's legal moves. Frames are the wrongly predicted squares."
        elif prediction:
            colours = str.maketrans("xo", "bw" if state.black_moves else "wb")
            for coding, labels in prediction["labels"].items():
                read = "".join(labels).translate(colours)
                wrong = [at for at, true in enumerate(boards[0]["cells"]) if read[at] != true]
                boards.append({"name": f"Read as {coding}", "cells": read, "marked": wrong})
            caption += " Frames are squares that a probe reads wrongly."
        return {"title": "The board", "caption": caption, "boards": boards}


def _blocks(board: Board, stream: str, count: int) -> Iterator[Games]:
    """Yields random games, in blocks that are small enough for the processor's cache."""
    random = np.random.default_rng(zlib.crc32(stream.encode()))
    for start in range(0, count, _BLOCK):
        draws = random.random((min(_BLOCK, count - start), len(board.names)))
        yield bitboards.random_games(draws, board.area)


def _joined(blocks: Iterator[Games]) -> Games:
    return Games(
        *map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True))
    )


def token_sequences(played: Games, board: Board = BOARDS[8]) -> list[TokenSequence]:
    """Returns each game as a sequence of tokens."""
    tokens = np.searchsorted(board.token_bits, played.squares).tolist()
    lengths = (played.squares != NO_MOVE).sum(axis=1).tolist()
    return [tuple(row[:length]) for row, length in zip(tokens, lengths, strict=True)]


_moves = lru_cache(maxsize=2**14)(Board.legal_moves)


@lru_cache(maxsize=2**14)
def _after(board: Board, state: Position, token: int) -> Position | None:
    (player, opponent), move = state.sides(), 1 << board.token_bits[token]
    if not _moves(board, player, opponent) & move:
        return None
    player, opponent = bitboards.play(player, opponent, move)
    passes = not _moves(board, opponent, player) and bool(_moves(board, player, opponent))
    black, white = (player, opponent) if state.black_moves else (opponent, player)
    return Position(black, white, state.black_moves == passes)


@cache
def _transpositions(board: Board) -> tuple[list[TokenSequence], list[list[TokenSequence]]]:
    """Returns random games and, for each position that they reach in several ways, its prefixes."""
    games = _joined(_blocks(board, "prefixes", _INDEXED_GAMES))
    played, black, white, turns = (
        token_sequences(games, board),
        games.black,
        games.white,
        games.black_moves,
    )
    transposed = []
    for length in range(len(board.names)):
        prefixes: dict[Hashable, set[TokenSequence]] = defaultdict(set)
        _, group, counts = np.unique(black[:, length], return_inverse=True, return_counts=True)
        for game in np.flatnonzero(counts[group] > 1).tolist():
            if length < len(played[game]):
                state = black[game, length], white[game, length], turns[game, length]
                prefixes[state].add(played[game][:length])
        transposed += [sorted(same) for same in prefixes.values() if len(same) > 1]
    return played, transposed
