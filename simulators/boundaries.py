"""The true Myhill–Nerode boundary between two states."""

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
    """Returns suffixes that are legal from `first`, and illegal from `second` by their last token.

    They are counted where the world's budget allows it, and are otherwise found by random play.
    Play stops where the suffix and the `read` tokens before it are as long as a sample may be.
    """
    try:
        return _counted(world, first, second, depth, most, random)
    except _TooLarge:
        return sampled_boundary(world, first, second, world.longest_sample() - read, random)


def sampled_boundary(
    world: TokenWorld, first: State, second: State, room: int, random: Random
) -> list[TokenSequence]:
    """Plays up to `room` random tokens from the first state, until one is illegal in the second."""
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


def _counted(
    world: TokenWorld, first: State, second: State, depth: int, most: int, random: Random
) -> list[TokenSequence]:
    """Suffixes of up to `depth` tokens, legal from `first`, that only their last token makes
    illegal from `second`. Of more than `most`, a uniform sample is given.

    They are counted first and then found by rank, as listing them takes exponential time.
    """
    budget = math.inf if world.boundary_budget is None else world.boundary_budget

    @cache
    def size(own: State, other: State | None, room: int) -> int:
        nonlocal budget
        if other is None:
            return 1
        if not room or own == other:
            return 0
        if (budget := budget - len(world.vocabulary())) < 0:
            raise _TooLarge
        return sum(
            size(world.step(own, token), world.step(other, token), room - 1)
            for token in world.legal(own)
        )

    def member(rank: int) -> TokenSequence:
        own, other, suffix = first, second, list[int]()
        while other is not None:
            for token in world.legal(own):
                after = world.step(own, token), world.step(other, token)
                if rank < (below := size(*after, depth - len(suffix) - 1)):
                    break
                rank -= below
            own, other = after
            suffix.append(token)
        return tuple(suffix)

    total = size(first, second, depth)
    ranks = set(range(total)) if total <= most else set()
    while len(ranks) < min(total, most):
        ranks.add(random.randrange(total))
    return sorted(map(member, ranks), key=lambda suffix: (len(suffix), suffix))
