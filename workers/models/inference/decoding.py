"""Decoding: a fast path for plain attention, and transformers' `generate` otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import GenerationConfig

from evaluation.protocols import Sampling
from simulators.kinds import UserError
from workers.models.inference.forward import Network, Reading, agree, read_padded, run_packed
from workers.models.inference.packing import Cache, Extension, Tree
from workers.models.inference.padding import Tokens, pad
from workers.models.inference.sampling import draw_token
from workers.models.inference.speculation import Drafter

# Finished rows cost only attention, so the cache is copied without them now and then.
_COMPACT_BELOW = 0.75
_SPARE_TOKENS = 40
_BLOCK = 512


@dataclass
class Row:
    """One prompt of a batch, and its reply so far."""

    prompt: Tokens
    limit: int
    has_ended: Callable[[Tokens], bool]
    sampling: Sampling | None = None
    reply: list[int] = field(default_factory=list)
    ended: bool = False

    @property
    def is_open(self) -> bool:
        return not self.ended and len(self.reply) < self.limit

    def next_token(self, logits: Tensor, likeliest: int) -> int:
        """Returns the token that follows the reply so far, given the logits at its end."""
        return draw_token(logits, self.sampling, len(self.reply)) if self.sampling else likeliest

    def append(self, token: int) -> None:
        self.reply.append(token)
        self.ended = self.has_ended(self.reply)


def decode_packed(
    network: Network, rows: Sequence[Row], drafter: Drafter, heartbeat: Callable[[], None]
) -> None:
    """Fills in the rows' replies by speculative decoding, with shared prefixes computed once."""
    cache = Cache(spare=min(_SPARE_TOKENS, max(row.limit for row in rows)))
    tree = Tree([row.prompt for row in rows], cache)
    logits = run_packed(network, tree, [cells[-1] for cells in tree.cells])
    for row, row_logits, token in zip(rows, logits, _likeliest(logits), strict=True):
        row.append(row.next_token(row_logits, token))
        drafter.learn(row.reply)

    while still_open := [index for index, row in enumerate(rows) if row.is_open]:
        heartbeat()
        if len(still_open) < _COMPACT_BELOW * len(rows):
            cache.keep_rows(still_open)
            rows = [rows[index] for index in still_open]
        feeds = [
            [
                row.reply[-1],
                *drafter.draft(row.reply, row.limit - len(row.reply) - 1, len(still_open)),
            ]
            if row.is_open
            else []
            for row in rows
        ]
        step = Extension(feeds, [len(row.prompt) + len(row.reply) - 1 for row in rows], cache)
        logits = run_packed(network, step, range(len(step.tokens)))
        likeliest = _likeliest(logits)
        for row, feed, cells in zip(rows, feeds, step.cells, strict=True):
            for fed, cell in zip(feed, cells, strict=True):
                # A prediction is valid only if the model accepted every draft token before it.
                if fed != row.reply[-1] or not row.is_open:
                    break
                row.append(row.next_token(logits[cell], likeliest[cell]))
                drafter.learn(row.reply)


def _likeliest(logits: Tensor) -> list[int]:
    """Returns each row's first largest entry. It finds the block first, as argmax is slow."""
    size = logits.shape[-1]
    whole = size - size % _BLOCK
    maxima = logits[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).amax(-1)
    if whole < size:
        maxima = torch.cat((maxima, logits[:, whole:].amax(-1, keepdim=True)), dim=1)
    largest, blocks = maxima.max(-1, keepdim=True)
    _refuse_overflow(largest)
    tokens = (blocks * _BLOCK + torch.arange(_BLOCK, device=logits.device)).clamp_(max=size - 1)
    return tokens.gather(1, logits.gather(1, tokens).argmax(-1, keepdim=True)).flatten().tolist()


def _refuse_overflow(largest_logits: Tensor) -> None:
    """Refuses non-finite logits, whose arbitrary tokens would be scored as a wrong answer."""
    if not largest_logits.isfinite().all():
        raise UserError(
            "The model's logits are not finite numbers. Set its `precision` to float32, and check "
            "that its weights are not damaged."
        )


def decode_padded(network: Network, rows: Sequence[Row], heartbeat: Callable[[], None]) -> None:
    """Fills in the rows' replies with transformers' `generate`, padding on the left."""

    def collect(ids: Tensor, *_: object, **__: object) -> Tensor:
        heartbeat()
        for row, token in zip(rows, ids[:, -1].tolist(), strict=True):
            if row.is_open:
                row.append(token)
        return torch.tensor([not row.is_open for row in rows], device=ids.device)

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        """Makes each sampled token the likeliest, so that greedy `generate` takes it."""
        _refuse_overflow(logits.amax(-1)[[row.is_open for row in rows]])
        for row, row_logits in zip(rows, logits, strict=True):
            if row.sampling and row.is_open:
                row_logits[draw_token(row_logits, row.sampling, len(row.reply))] = torch.inf
        return logits

    ids, mask = pad([row.prompt for row in rows], filler=0, side="left")
    network.generate(
        input_ids=ids.to(network.device),
        attention_mask=mask.to(network.device),
        generation_config=_greedy(max(row.limit for row in rows)),
        logits_processor=[choose],
        stopping_criteria=[collect],
    )


def ignores_left_padding(network: Network, sample: Tokens) -> bool:
    """Returns whether left padding leaves the logits unchanged.

    Some recurrent models let padding into their state, so they can batch only equal lengths.
    """
    short, long = sample[:3], sample
    ids, mask = pad([short, long], filler=0, side="left")
    with torch.inference_mode():
        padded = network.generate(
            input_ids=ids.to(network.device),
            attention_mask=mask.to(network.device),
            generation_config=_greedy(1, output_logits=True, return_dict_in_generate=True),
        ).logits[0][:1]
        return agree(padded, read_padded(network, Reading([short], [[2]])))


def _greedy(tokens: int, **options: bool) -> GenerationConfig:
    return GenerationConfig(max_new_tokens=tokens, do_sample=False, pad_token_id=0, **options)
