"""Keeps examples of a task whose label is a whole state, such as Othello's board."""

from collections import defaultdict

import numpy as np

from evaluation.diagnostics.sequences.base import drawing_data
from evaluation.protocols import Array
from evaluation.results import Item
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

RIGHT_MOVES, WRONG_MOVES = "wrong_state_right_moves", "wrong_moves"
_PER_VERDICT = 20


class StateExamples:
    """Collects, for each verdict, one prefix from each of the first sequences that have it."""

    def __init__(self) -> None:
        self._by_verdict: dict[str, list[tuple[int, TokenSequence, Array, int]]] = defaultdict(list)
        self._sequences = 0

    def add(self, block: PrefixSet, labels: Array, guesses: Array, same_moves: Array) -> None:
        """Takes the next sequences' true and predicted labels, as `[prefix, part]`."""
        wrong_parts, start = (labels != guesses).sum(axis=1), 0
        verdicts = np.where(same_moves, np.where(wrong_parts, RIGHT_MOVES, CORRECT), WRONG_MOVES)
        for sequence, lengths in zip(block.sequences, block.lengths, strict=True):
            self._sequences += 1
            for verdict in (RIGHT_MOVES, CORRECT, WRONG_MOVES):
                [matches] = np.nonzero(verdicts[start : start + len(lengths)] == verdict)
                if len(matches) and len(kept := self._by_verdict[verdict]) < _PER_VERDICT:
                    middle = int(matches[len(matches) // 2])
                    prefix, row = sequence[: lengths[middle]], start + middle
                    kept.append(
                        (self._sequences, prefix, guesses[row].copy(), int(wrong_parts[row]))
                    )
            start += len(lengths)

    def items(self, world: TokenWorld, task: str) -> list[Item]:
        """Returns the examples, with the wrong states whose legal moves are right first."""
        return [
            Item(
                id=f"{task}-{number}-{len(prefix)}",
                split="id",
                prompt=world.spell(prefix),
                gold=f"It reaches {world.state_name(world.path(prefix)[-1])}.",
                output=f"{wrong} of the {len(guess)} parts of the predicted state are wrong, and "
                f"its legal moves are {'wrong' if verdict == WRONG_MOVES else 'right'}.",
                verdict=verdict,
                score=1 - wrong / len(guess),
                data=drawing_data(prefix) | {"prediction": {"state": guess.tolist()}},
            )
            for verdict in (RIGHT_MOVES, CORRECT, WRONG_MOVES)
            for number, prefix, guess, wrong in self._by_verdict[verdict]
        ]


def most_striking(items: list[Item]) -> Json:
    """Returns the data of the wrongest state whose legal moves are right, or None."""
    candidates = [item for item in items if item.verdict == RIGHT_MOVES]
    return min(candidates, key=lambda item: item.score).data if candidates else None
