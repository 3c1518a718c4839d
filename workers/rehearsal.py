"""Collects the requests that a run would send to an endpoint, without sending any."""

import re
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evaluation.diagnostics.sequences.top_k import TokenBounds
from evaluation.experiment import restore
from evaluation.kinds import require
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models import trackers
from evaluation.models.endpoint import Endpoint
from simulators.deadlines import check_time
from simulators.kinds import digest
from simulators.states import State
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json, World
from store.settings import EndpointSettings
from workers.endpoint_tokens import TopTokensModel
from workers.spending import most_reply_tokens, prompt_texts

_REHEARSED_ITEMS = 4
# Roughly how tokenizers split text: short words, digits and signs, and spaces before digits.
_PIECE = re.compile(r"[A-Za-z]{1,8}|\S|\n| (?=\d)")
_TOKENS_AROUND_A_MESSAGE = 4
_EMPTY_REPLY = {"text": "", "cut_off": False, "prompt_tokens": None, "completion_tokens": None}


class Usage(NamedTuple):
    requests: float
    prompt_tokens: float
    reply_tokens: float
    """The tokens of all replies, if each reaches its limit."""


class _StandIn(TopTokensModel):
    """Replies with no text, and predicts tokens as the oracle does."""

    requests: dict[str, dict[str, Json]]

    def fetch(self, requests: Sequence[dict[str, Json]]) -> list[dict[str, Json]]:
        check_time()
        self.requests |= {digest(request): request for request in requests}
        return [dict(_EMPTY_REPLY) for _ in requests]

    def token_bounds(
        self, world: TokenWorld, prefixes: Sequence[TokenSequence]
    ) -> list[TokenBounds]:
        self.fetch(list(map(self._listing_request, self._texts(world, prefixes))))
        oracle = trackers.oracle(world)

        @cache
        def state_after(prefix: TokenSequence) -> State:
            return oracle.step(state_after(prefix[:-1]), prefix[-1]) if prefix else oracle.start

        rows = (oracle.probabilities(state_after(prefix)) for prefix in sorted(prefixes, key=len))
        by_prefix = dict(zip(sorted(prefixes, key=len), rows, strict=True))
        return [TokenBounds(by_prefix[prefix], by_prefix[prefix], 0) for prefix in prefixes]

    def take_usage(self, scale: float) -> Usage:
        """Returns the usage of the requests since the last call, multiplied by `scale`."""
        requests, self.requests = list(self.requests.values()), {}
        prompt_tokens = sum(
            len(_PIECE.findall(text)) + _TOKENS_AROUND_A_MESSAGE * ("messages" in request)
            for request in requests
            for text in prompt_texts(request)
        )
        reply_tokens = sum(map(most_reply_tokens, requests))
        return Usage(len(requests) * scale, prompt_tokens * scale, reply_tokens * scale)


def expected_usage(run: Lineage, world: World, server: EndpointSettings) -> Usage:
    """Returns the usage of the lineage's last run, scaled up from a few items of each test."""
    spec = run.specs[-1]
    with tempfile.TemporaryDirectory() as folder:
        workspace = MemoryWorkspace(Path(folder))
        model = _StandIn(require(run.root, Endpoint), server, workspace)
        model.requests = {}
        chain = [(link, workspace) for link in run.specs]
        spec.method.prepare(restore(model, world, chain[:-1]), world, spec.seed, workspace)
        subject, parts = restore(model, world, chain), [model.take_usage(1)]
        for diagnostic in spec.diagnostics:
            size = getattr(diagnostic, "n", None)
            scale = max(1, size / _REHEARSED_ITEMS) if isinstance(size, int) else 1
            small = diagnostic.model_copy(update={"n": _REHEARSED_ITEMS} if scale > 1 else {})
            for _ in small.measure(world, subject, small.units(world, subject), spec.seed):
                check_time()
            parts.append(model.take_usage(scale))
    return Usage(*map(sum, zip(*parts, strict=True)))
