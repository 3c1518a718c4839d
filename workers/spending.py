"""Counts what a run spends at an endpoint, and keeps it within its limit.

Before a request is sent, the most that it can cost is set aside. Concurrent requests therefore
cannot pass the limit together, as long as the server keeps to each request's token limit.
"""

import asyncio
import json
import uuid
from collections.abc import Mapping
from typing import Any

import openai

from evaluation.protocols import Workspace
from simulators.worlds import Json
from store.runs import spending
from store.settings import EndpointSettings

_CHARGES = "endpoint charges"
_TEMPLATE_TOKENS = 16  # allowed for each message, and four times over for a default system prompt
_UNLIMITED_REPLY_TOKENS = 4096  # assumed if the operator's options remove the token limit
_WAIT_SECONDS = 0.01
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")


class LimitReached(openai.OpenAIError):
    """The next request could pass the limit. The client lets errors of this class through."""


def prompt_texts(request: Mapping[str, Json]) -> list[str]:
    return [turn["content"] for turn in request.get("messages", ())] or [request["prompt"]]


def most_reply_tokens(request: Mapping[str, Json]) -> int:
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    return int(limit or _UNLIMITED_REPLY_TOKENS) * int(request.get("n") or 1)


def _reported_tokens(body: Json) -> tuple[int, int] | None:
    """Returns the prompt and reply tokens that a response reports, or None if it reports none."""
    usage = body.get("usage") if isinstance(body, dict) else None
    if not isinstance(usage, dict):
        return None
    prompt, reply, total = (usage.get(f"{n}_tokens") for n in ("prompt", "completion", "total"))
    # No prompt is empty, so a server that reports 0 has not counted.
    if not (isinstance(prompt, int) and isinstance(reply, int) and prompt > 0 and reply >= 0):
        return None
    # Some servers count reasoning only in the total.
    return prompt, max(reply, total - prompt if isinstance(total, int) else 0)


class Meter:
    """The stored charges of one run, over all of its attempts."""

    def __init__(self, server: EndpointSettings, limit: float | None, workspace: Workspace) -> None:
        self._server, self._workspace = server, workspace
        raised = workspace.finished_units(spending.RAISED_LIMIT).get("limit")
        self._limit = min(filter(None, (raised or limit, server.spend_limit)), default=None)
        charges = workspace.finished_units(_CHARGES).values()
        self._spent: float = sum(charge["cost"] for charge in charges)
        self._assumed: int = sum(charge["assumed"] for charge in charges)
        self._set_aside: list[float] = []
        self._worst_excess = 0.0
        self._has_stopped = False

    def provenance(self) -> dict[str, Json]:
        facts: dict[str, Json] = {"spent": round(self._spent, 9), "currency": self._server.currency}
        if self._assumed:
            facts["requests_without_usage"] = self._assumed
        return facts | {"spend_limit": self._limit, spending.STOPPED: self._has_stopped}

    def http_client(self) -> Any:
        """Returns an HTTP client that meters every request, including the retries of `openai`."""
        meter = self

        class MeteredClient(openai.DefaultAsyncHttpxClient):
            async def send(self, request: Any, **options: Any) -> Any:
                return await meter.paying_for(super().send, request, options)

        return MeteredClient()

    async def paying_for(self, send: Any, request: Any, options: Mapping[str, Any]) -> Any:
        """Sends a request once the limit has room for it, and stores its charge."""
        most = self._most_cost(json.loads(request.content))
        reserved = await self._reserve(most)
        try:
            response = await send(request, **options)
            await response.aread()
        except BaseException as error:
            # After a timeout or a cancel, the server may still finish the reply and bill for it.
            if type(error).__name__ not in _NEVER_SENT:
                self._charge(most, assumed=True)
            raise
        finally:
            self._set_aside.remove(reserved)
        try:
            tokens = _reported_tokens(response.json())
        except ValueError:
            tokens = None
        if tokens:
            cost = self._server.cost(*tokens)
            self._worst_excess = max(self._worst_excess, cost - most)
            self._charge(cost, assumed=False)
        elif response.is_success:
            self._charge(most, assumed=True)
        return response

    def _most_cost(self, request: Mapping[str, Json]) -> float:
        """Returns a request's cost if each byte is a token and the reply uses its whole limit."""
        texts = prompt_texts(request)
        prompt_tokens = sum(len(text.encode()) for text in texts)
        prompt_tokens += _TEMPLATE_TOKENS * (len(texts) + 4 * ("messages" in request))
        return self._server.cost(prompt_tokens, most_reply_tokens(request))

    async def _reserve(self, most: float) -> float:
        """Waits until the limit has room for the cost, sets it aside, and returns that amount."""
        while True:
            amount = most + self._worst_excess
            if not self._limit or self._spent + sum(self._set_aside) + amount <= self._limit:
                self._set_aside.append(amount)
                return amount
            if not self._set_aside:
                break
            await asyncio.sleep(_WAIT_SECONDS)  # those in flight usually cost less than their most
        self._has_stopped = True
        limit, spent, needed = (
            spending.money(value, self._server.currency)
            for value in (self._limit, self._spent, amount)
        )
        raise LimitReached(
            f"This run stopped at its spending limit of {limit}. It has spent {spent}, and its "
            f"next request could cost {needed}. Continue it with a higher limit, on its page or "
            "with the command “worldlab continue”. For a shard, raise the limit in the study's "
            "file and start the shard again. It pays for nothing twice."
        )

    def _charge(self, cost: float, *, assumed: bool) -> None:
        self._spent += cost
        self._assumed += assumed
        self._workspace.remember(_CHARGES, {uuid.uuid4().hex: {"cost": cost, "assumed": assumed}})
