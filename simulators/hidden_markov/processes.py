"""Hidden Markov processes: their matrices, the Bayesian update and sampling."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]
Belief = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Process:
    """A hidden Markov model that emits a token with each move."""

    matrices: Probabilities
    """The probability of emitting a token and making a move, as `[token, from state, to state]`."""
    prior: Probabilities
    """The distribution of the hidden state before the first token."""
    states: tuple[str, ...]

    @cached_property
    def emissions(self) -> Probabilities:
        """The probability of each next token, as `[state, token]`."""
        return np.ascontiguousarray(self.matrices.sum(axis=2).T)

    def update(self, belief: Belief, token: int) -> Belief | None:
        """Returns the belief after the token, or None if the token is impossible."""
        joint = np.dot(belief, self.matrices[token]).tolist()
        return tuple(part / total for part in joint) if (total := sum(joint)) else None

    def sample(self, random: np.random.Generator, count: int, length: int) -> NDArray[np.int64]:
        """Returns the tokens that random hidden paths emit, as `[sequence, position]`."""
        size = len(self.states)
        # An outcome is a token together with the next state.
        edges = self.matrices.swapaxes(0, 1).reshape(size, -1).cumsum(axis=1)
        states = random.choice(size, count, p=self.prior)
        tokens = np.empty((count, length), np.int64)
        for position in range(length):
            rows = edges[states]
            outcomes = (rows <= random.random((count, 1)) * rows[:, -1:]).sum(axis=1)
            tokens[:, position], states = np.divmod(outcomes, size)
        return tokens


@lru_cache(maxsize=64)
def mess3(x: float, a: float) -> Process:
    """The state moves to each other one with probability x, and then emits its own token with a."""
    stays = np.eye(3, dtype=bool)
    moves, emits = np.where(stays, 1 - 2 * x, x), np.where(stays, a, (1 - a) / 2)
    return Process(moves * emits[:, None, :], np.full(3, 1 / 3), ("A", "B", "C"))


@lru_cache(maxsize=1)
def rrxor() -> Process:
    """Two fair bits and then their XOR, again and again, from an unknown phase."""
    start, after_bit, must_emit = 0, (1, 2), (4, 3)
    matrices = np.zeros((2, 5, 5))
    for token in (0, 1):
        matrices[token, start, after_bit[token]] = 0.5
        matrices[token, must_emit[token], start] = 1
        for first in (0, 1):
            matrices[token, after_bit[first], must_emit[first ^ token]] = 0.5
    names = "start", "bit 0", "bit 1", "xor 1", "xor 0"
    return Process(matrices, np.array([2, 1, 1, 1, 1]) / 6, names)


def stationary(moves: Probabilities) -> Probabilities | None:
    """Returns the distribution that `[from, to]` moves preserve, or None if there are several."""
    size = len(moves)
    reaches = (moves > 0) | np.eye(size, dtype=bool)
    for _ in range(size.bit_length()):
        reaches = reaches @ reaches
    # It is unique exactly if some states can be reached from all states, and it lies on those.
    if not len(recurrent := np.flatnonzero(reaches.all(axis=0))):
        return None
    # The Grassmann–Taksar–Heyman elimination never subtracts, so rare moves keep their precision.
    reduced = moves[np.ix_(recurrent, recurrent)]
    for last in range(len(recurrent) - 1, 0, -1):
        reduced[:last, last] /= reduced[last, :last].sum()
        reduced[:last, :last] += np.outer(reduced[:last, last], reduced[last, :last])
    weights, distribution = np.ones(len(recurrent)), np.zeros(size)
    for state in range(1, len(recurrent)):
        weights[state] = weights[:state] @ reduced[:state, state]
    distribution[recurrent] = weights / weights.sum()
    return distribution
