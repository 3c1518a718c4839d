"""A new game, from its rules to the report card of a network that was trained on it."""

import worldlab

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@worldlab.register
class TicTacToe(worldlab.TokenWorld):
    def vocabulary(self):
        return [column + row for row in "123" for column in "abc"]

    def start(self):
        return "." * 9

    def step(self, board, square):
        is_won = any(board[a] == board[b] == board[c] != "." for a, b, c in LINES)
        if is_won or board[square] != ".":
            return None
        return board[:square] + "ox"[board.count(".") % 2] + board[square + 1 :]

    def probe_labels(self, board):
        return {"board": board}  # a probe reads each square


if __name__ == "__main__":
    method = {"kind": "pretrain", "steps": 1000}
    print(worldlab.evaluate({"kind": "scratch", "size": "tiny"}, "tic_tac_toe", method=method).card)
