"""Finds the true Myhill–Nerode boundary between two states: suffixes that tell them apart."""

import math
from functools import cache
from random import Random

from simulators.token_worlds import State, TokenSequence, TokenWorld

_PLAYOUTS = 30


class _TooLarge(Exception):
    """Counting a boundary has used up the world's `boundary_budget`."""


def true_boundary(
    world: TokenWorld,
    first: State,
    second: State,
    depth: int,
    most: int,
    random: Random,
    read: int = 0,
) -> list[TokenSequence]:
    """Returns suffixes that are legal from `first`, and whose last token is the first illegal one
    from `second`.

    Where the world's `boundary_budget` allows, the result is a uniform sample of at most `most`
    suffixes of up to `depth` tokens. Otherwise the suffixes come from random play, which stops when
    the suffix and the `read` tokens of the prefix reach the world's `longest_sample`.
    """
    try:
        return _counted_boundary(world, first, second, depth, most, random)
    except _TooLarge:
        return sampled_boundary(world, first, second, world.longest_sample() - read, random)


def sampled_boundary(
    world: TokenWorld, first: State, second: State, room: int, random: Random
) -> list[TokenSequence]:
    """Returns boundary suffixes from random playouts of up to `room` tokens from `first`.

    A playout stops at the first token that is illegal from `second`.
    """
    suffixes = set()
    for _ in range(_PLAYOUTS):
        state, other, suffix = first, second, list[int]()
        while other is not None and state != other and len(suffix) < room:
            if not (legal := world.legal(state)):
                break
            suffix.append(random.choice(legal))
            state, other = world.step(state, suffix[-1]), world.step(other, suffix[-1])
        if other is None:
            suffixes.add(tuple(suffix))
    return sorted(suffixes, key=lambda suffix: (len(suffix), suffix))


def _counted_boundary(
    world: TokenWorld, first: State, second: State, depth: int, most: int, random: Random
) -> list[TokenSequence]:
    """Returns the boundary suffixes of up to `depth` tokens, or a uniform sample of `most` of them.

    The suffixes are counted and then looked up by rank, because listing them takes exponential
    time.
    """
    budget = math.inf if world.boundary_budget is None else world.boundary_budget

    @cache
    def size(state: State, other: State | None, room: int) -> int:
        nonlocal budget
        if other is None:
            return 1
        if not room or state == other:
            return 0
        if (budget := budget - len(world.vocabulary())) < 0:
            raise _TooLarge
        return sum(
            size(world.step(state, token), world.step(other, token), room - 1)
            for token in world.legal(state)
        )

    def suffix_at(rank: int) -> TokenSequence:
        state, other, suffix = first, second, list[int]()
        while other is not None:
            for token in world.legal(state):
                after = world.step(state, token), world.step(other, token)
                if rank < (below := size(*after, depth - len(suffix) - 1)):
                    break
                rank -= below
            state, other = after
            suffix.append(token)
        return tuple(suffix)

    total = size(first, second, depth)
    ranks = set(range(total)) if total <= most else set()
    while len(ranks) < min(total, most):
        ranks.add(random.randrange(total))
    return sorted(map(suffix_at, ranks), key=lambda suffix: (len(suffix), suffix))
