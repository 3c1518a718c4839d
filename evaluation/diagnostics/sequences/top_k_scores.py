"""The next-token test of a model that shows only its k likeliest continuations."""

import math
from collections.abc import Sequence

import numpy as np

from evaluation import statistics
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences import top_k
from evaluation.diagnostics.sequences.top_k import ListsTopTokens, TokenBounds
from evaluation.protocols import Array
from evaluation.results import Item, Metric
from simulators.kinds import Ability
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT

Totals = dict[str, float]
"""The counts and summed losses of one sequence, by name."""

_TOKENS_SHOWN = 8


def score(
    world: TokenWorld, model: ListsTopTokens, sequences: Sequence[TokenSequence], first_number: int
) -> tuple[list[Totals], list[Item]]:
    """Returns the totals and the item of each sequence that has a token to score."""
    prefixes = [s[:end] for s in sequences for end in range(world.given_tokens, len(s))]
    bounds = dict(zip(prefixes, model.token_bounds(world, prefixes), strict=True))
    scored = [
        _score_sequence(world, number, sequence, bounds)
        for number, sequence in enumerate(sequences, first_number)
        if len(sequence) > world.given_tokens
    ]
    return [totals for totals, _ in scored], [item for _, item in scored]


def _legal_share(bounds: TokenBounds, legal: Sequence[int]) -> float | None:
    """Returns the legal share of the likeliest tokens, or None if the bounds leave it open."""
    if not bounds.low.any():
        return None
    candidates = np.flatnonzero(bounds.high >= bounds.low.max())
    share = float(np.isin(candidates, legal).mean())
    is_exact_tie = (bounds.high[candidates] == bounds.low[candidates]).all()
    return share if share in (0, 1) or is_exact_tie else None


def _score_sequence(
    world: TokenWorld,
    number: int,
    sequence: TokenSequence,
    bounds: dict[TokenSequence, TokenBounds],
) -> tuple[Totals, Item]:
    states, positions = world.path(sequence), range(world.given_tokens, len(sequence))
    shares = {at: _legal_share(bounds[sequence[:at]], world.legal(states[at])) for at in positions}
    true_token = np.array(
        [
            [row[sequence[at]] for row in (known.listed_shares(), *known.normalised())]
            for at in positions
            for known in [bounds[sequence[:at]]]
        ]
    )
    is_listed = true_token[:, 0] > 0
    listed_loss, worst_loss, best_loss = -shared.log(true_token).sum(axis=0)
    undecided = [at for at, share in shares.items() if share is None]
    errors = [at for at, share in shares.items() if share is not None and share < 1]
    totals = {
        "tokens": len(positions),
        "legal": sum(share or 0.0 for share in shares.values()),
        "undecided": len(undecided),
        "unlisted": int((~is_listed).sum()),
        # The first two mean nothing if a true token is unlisted, and `metrics` then leaves them.
        "loss": float(listed_loss),
        "worst_loss": float(worst_loss),
        "best_loss": float(best_loss),
    }

    if Ability.BELIEFS in world.offers:
        true = np.array([world.probabilities(states[at]) for at in positions])
        totals |= _excess_totals(true, [bounds[sequence[:at]] for at in positions])

    position = (errors or undecided or [positions[-1]])[0]
    shown, legal = bounds[sequence[:position]], world.legal(states[position])
    data = shared.drawing_data(sequence[:position]) | {"whole_sequence": world.spell(sequence)}
    if shares[position] is not None:
        is_shown = np.isin(np.arange(len(shown.low)), legal, invert=bool(errors))
        data["prediction"] = {"token": int((shown.low * is_shown).argmax())}
    item = Item(
        id=f"sequence-{number}",
        split="id",
        prompt=world.spell(sequence[:position]),
        gold=f"Legal in {world.state_name(states[position])}: "
        + ", ".join(f"“{world.spell((token,))}”" for token in legal),
        output=_describe(world, shown),
        verdict="illegal" if errors else top_k.UNDECIDED if undecided else CORRECT,
        score=totals["legal"] / max(1, len(positions) - len(undecided)),
        data=data,
    )
    return totals, item


def _excess_totals(true: Array, bounds: Sequence[TokenBounds]) -> Totals:
    """Sums the divergence from the true `[position, token]` distributions, and its two bounds."""
    cases = np.array([[known.listed_shares(), *known.normalised()] for known in bounds])
    listed, worst, best = shared.divergence(true[:, None], cases).sum(axis=0).tolist()
    is_unlisted = (true > 0) & (cases[:, 0] == 0)
    totals = {"excess": listed, "worst_excess": worst, "best_excess": best}
    return totals | {"unlisted_legal": int(is_unlisted.sum())}


def _excess_metrics(rows: Sequence[Totals], if_undefined: str) -> list[Metric]:
    """Returns the excess cross-entropy, which needs the probability of every legal token."""
    if not (rows and "excess" in rows[0]):
        return []
    known, worst, best = (
        statistics.of_totals(
            shared.EXCESS,
            "id",
            np.array([[row[name], row["tokens"]] for row in rows]),
            if_undefined=if_undefined,
        )
        for name in ("excess", "worst_excess", "best_excess")
    )
    if unlisted := sum(row["unlisted_legal"] for row in rows):
        note = f"a legal token lies below the top k {unlisted:,.0f} times"
        worst = Metric(shared.EXCESS, "id", None, None, None, len(rows), note=note)
        return [worst, *top_k.within_bounds(worst, worst, best)[2:]]
    return top_k.within_bounds(known, worst, best)


def _describe(world: TokenWorld, bounds: TokenBounds) -> str:
    """Lists the likeliest tokens with what is known of their probabilities."""
    lowest, highest = bounds.normalised()
    parts = []
    for token in sorted(np.lexsort((-highest, -lowest))[:_TOKENS_SHOWN]):
        low, high = shared.percent(lowest[token]), shared.percent(highest[token])
        known = low if low == high else f"{low} to {high}" if lowest[token] else f"at most {high}"
        parts.append(f"“{world.vocabulary()[token]}” {known}")
    return ", ".join(parts)


def metrics(rows: Sequence[Totals], if_undefined: str) -> list[Metric]:
    """Returns the test's metrics, and how often the cut-off mattered."""
    tokens, legal, undecided, unlisted, loss, worst_loss, best_loss = (
        np.array([row[name] for row in rows], float)
        for name in ("tokens", "legal", "undecided", "unlisted", "loss", "worst_loss", "best_loss")
    )

    def ratio(name: str, total: object, count: object = tokens, *, share: bool = True) -> Metric:
        pairs = np.c_[total, count]
        return statistics.of_totals(name, "id", pairs, if_undefined=if_undefined, share=share)

    known, worst, best = (
        ratio("loss", sums, share=False) for sums in (loss, worst_loss, best_loss)
    )
    if unlisted.any():
        note = f"{unlisted.sum():,.0f} of {tokens.sum():,.0f} true tokens lie below the top k"
        worst = Metric("loss", "id", None, None, None, len(rows), note=note)
        losses = [worst, *top_k.within_bounds(worst, worst, best)[2:]]
    else:
        losses = top_k.within_bounds(known, worst, best)
    value, low, high = (
        None if end is None else math.exp(end)
        for end in (losses[0].value, losses[0].low, losses[0].high)
    )
    note_of_loss = losses[0].note if value is None else None
    return [
        *_excess_metrics(rows, if_undefined),
        *top_k.within_bounds(
            ratio("legal", legal, tokens - undecided),
            ratio("legal", legal),
            ratio("legal", legal + undecided),
        ),
        *losses,
        Metric("perplexity", "id", value, low, high, losses[0].n, note=note_of_loss),
        ratio(top_k.UNDECIDED_SHARE, undecided),
        ratio(top_k.UNLISTED_SHARE, unlisted),
    ]
