"""The true Myhill–Nerode boundary between two states."""

from functools import cache
from random import Random

from simulators.token_worlds import State, TokenSequence, TokenWorld


def true_boundary(
    world: TokenWorld, first: State, second: State, depth: int, most: int, random: Random
) -> list[TokenSequence]:
    """Suffixes of up to `depth` tokens, legal from `first`, that only their last token makes
    illegal from `second`. Of more than `most`, a uniform sample is given.

    They are counted first and then found by rank, as listing them takes exponential time.
    """

    @cache
    def size(own: State, other: State | None, room: int) -> int:
        if other is None:
            return 1
        if not room or own == other:
            return 0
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
