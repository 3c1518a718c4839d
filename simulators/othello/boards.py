"""The two sizes of board. The smaller one is the middle of the larger one's bitboard."""

from collections.abc import Sequence

from simulators.othello import bitboards
from simulators.othello.bitboards import BLACK_START, WHITE_START, Bits


class Board:
    """Maps tokens and the squares of pictures, which count row by row, to the bits of bitboards."""

    def __init__(self, size: int) -> None:
        margin = (8 - size) // 2
        lines = range(margin, margin + size)
        self.bits = tuple(8 * row + column for row in lines for column in lines)
        """The bit of each square."""
        self.area = sum(1 << bit for bit in self.bits)
        self.border = sum(1 << b for b in self.bits if {lines[0], lines[-1]} & set(divmod(b, 8)))
        self.token_bits = tuple(b for b in self.bits if not (BLACK_START | WHITE_START) >> b & 1)
        """The bit of each token. The four starting squares have no token."""
        self.token_at = {bit: token for token, bit in enumerate(self.token_bits)}
        self.squares = tuple(map(self.bits.index, self.token_bits))
        """The square of each token."""
        self.names = tuple("abcdefgh"[s % size] + str(s // size + 1) for s in self.squares)

    def legal_moves(self, player: Bits, opponent: Bits) -> Bits:
        return bitboards.legal_moves(player, opponent) & self.area

    def cells(self, first: int, second: int, signs: str) -> str:
        """Returns a character per square: a dot if it is empty, or else the sign of its owner."""
        return "".join(("." + signs)[(first >> b & 1) + 2 * (second >> b & 1)] for b in self.bits)

    def discs(self, cells: Sequence[str], sign: str) -> int:
        """Returns the bitboard of the squares that have this sign."""
        return sum(1 << bit for bit, cell in zip(self.bits, cells, strict=True) if cell == sign)


BOARDS = {size: Board(size) for size in (6, 8)}
