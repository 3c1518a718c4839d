"""How a world's tokens are written for a language model, whether it is local or on a server."""

from collections.abc import Sequence
from itertools import pairwise

from simulators.kinds import UserError

SPELLINGS = (" {}", " {},", " {}\n")
"""The first format is used in which no token is a prefix of another, as " 1" is of " 10"."""
_MAX_LISTED_TOKENS = 30


def opening(vocabulary: Sequence[str]) -> str:
    """Returns the text that precedes every sequence."""
    named = ", ".join(vocabulary[:_MAX_LISTED_TOKENS])
    more = " and others" * (len(vocabulary) > _MAX_LISTED_TOKENS)
    return f"A sequence of the tokens {named}{more}.\nSequence:"


def spelled_for_server(vocabulary: Sequence[str], *, chat: bool) -> list[str]:
    """Returns each token's text, for a server whose tokenizer is unknown.

    A chat server shows only how its reply begins, so no separator can mark a token's end there.
    """
    for spelling in SPELLINGS[:1] if chat else SPELLINGS:
        texts = list(map(spelling.format, vocabulary))
        clashes = [(a, b) for a, b in pairwise(sorted(texts)) if b.startswith(a)]
        if not clashes:
            return texts
    first, second = (text.strip() for text in clashes[0])
    advice = "an endpoint with the completions API" if chat else "a local model"
    raise UserError(
        f"this endpoint cannot tell the token “{first}” from the start of “{second}”. Use {advice}"
    )
