"""Drafts a reply's next tokens from earlier replies, so that one pass can verify several."""

from collections import Counter, defaultdict

from workers.models.inference.padding import Tokens

_CONTEXT = 3
_LONGEST_DRAFT = 12
_MAX_CONTEXTS = 200_000


class Drafter:
    """An n-gram draft model for speculative decoding. A draft never changes the output.

    `pass_cost` is the fixed cost of a forward pass, counted in the tokens that cost as much.
    """

    def __init__(self, pass_cost: float) -> None:
        self._pass_cost = pass_cost
        self._seen: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        self._likeliest: dict[tuple[int, ...], tuple[int, float]] = {}

    def learn(self, tokens: Tokens) -> None:
        """Counts the last token as a follower of the three before it."""
        context = tuple(tokens[-_CONTEXT - 1 : -1])
        if context not in self._seen and len(self._seen) >= _MAX_CONTEXTS:
            return
        followers = self._seen[context]
        followers[tokens[-1]] += 1
        [(token, count)] = followers.most_common(1)
        # Add one to the denominator, so that a context seen once is not treated as certain.
        self._likeliest[context] = token, count / (followers.total() + 1)

    def draft(self, tokens: Tokens, max_tokens: int, rows: int) -> list[int]:
        """Returns the longest continuation that is worth verifying, in a pass for this many rows.

        A draft token costs one token's work. If it is right, it saves that and the row's share of
        a pass, so the last few rows of a batch can afford long shots.
        """
        confidence = rows / (rows + self._pass_cost)
        context, probability = tuple(tokens[-_CONTEXT:]), 1.0
        draft: list[int] = []
        while len(draft) < min(max_tokens, _LONGEST_DRAFT) and context in self._likeliest:
            token, share = self._likeliest[context]
            probability *= share
            if probability < confidence:
                break
            draft.append(token)
            context = (*context, token)[-_CONTEXT:]
        return draft
