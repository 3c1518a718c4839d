"""A model behind an OpenAI-compatible server. Each reply is stored as soon as it arrives."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import openai

from evaluation.asking import STOP_STRINGS, before_stop
from evaluation.models.endpoint import Endpoint
from evaluation.protocols import Prompt, Reply, Sampling, Workspace
from simulators.kinds import UserError, digest
from simulators.reading import without_reasoning
from simulators.worlds import Json
from store.settings import EndpointSettings
from workers.spending import LimitReached, Meter

_REPLIES = "endpoint replies"
_FIRST_REPLIES = "endpoint replies to ask again"  # kept in case the second request is not answered
_COUNTS = ("prompt_tokens", "completion_tokens")
_HEARTBEAT_SECONDS = 0.2
_SECONDS_TO_FINISH = 5  # for replies that are being paid for when a run is stopped
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 8
# Servers name the reasons for which a reply ended in different ways.
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FAILURES = ("error", "abort", "cancel", "timeout", "insufficient", "filter", "safety", "sensitive")


class NoCompletion(Exception):
    """The server sent status 200, but the model did not answer. The message is the provider's."""


class EndpointModel:
    """Generates replies through an API. A retry reuses stored replies instead of paying again."""

    batch_sensitive = False

    def __init__(self, spec: Endpoint, server: EndpointSettings, workspace: Workspace) -> None:
        self._spec, self._server, self._workspace = spec, server, workspace
        stored = workspace.finished_units(_REPLIES).items()
        self._replies = {key: reply for key, reply in stored if not _may_be_failure(reply)}
        self._first_replies = workspace.finished_units(_FIRST_REPLIES)
        self._cap = min(server.max_requests, spec.max_requests or server.max_requests)
        self._requests_left = 0
        self._meter = Meter(server, spec.spend_limit, workspace) if server.has_prices else None
        self.batch_size = 8 * server.concurrency

    def provenance(self) -> dict[str, Json]:
        replies = self._replies.values()
        counts = {name: sum(reply[name] or 0 for reply in replies) for name in _COUNTS}
        served = sorted({reply["model"] for reply in replies})
        facts = {"model": self._server.model, "served_as": ", ".join(served)}
        cut_off = (reply["text"] for reply in replies if reply["cut_off"])
        if unanswered := sum(not without_reasoning(text).strip() for text in cut_off):
            counts["cut_off_in_reasoning"] = unanswered
        spending = self._meter.provenance() if self._meter else {}
        return facts | {"requests": self._answered_requests()} | counts | spending

    def _answered_requests(self) -> int:
        return sum(reply.get("requests", 1) for reply in self._replies.values())

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        requests = list(map(self._request, prompts))
        return list(map(_reply, requests, self.fetch(requests)))

    def fetch(self, requests: Sequence[dict[str, Json]]) -> list[dict[str, Json]]:
        """Returns the stored reply to each request, after sending those that have none."""
        keys = list(map(digest, requests))
        unpaid = {k: r for k, r in zip(keys, requests, strict=True) if k not in self._replies}
        if unpaid:
            self._send(unpaid)
        return [self._replies[key] for key in keys]

    def _send(self, requests: Mapping[str, dict[str, Json]]) -> None:
        self._requests_left = self._cap - self._answered_requests()
        abandoned = threading.Event()
        asking = self._ask_all(requests, abandoned)
        try:
            # In a thread, because this one may already run an event loop, as a notebook's does.
            with ThreadPoolExecutor(1) as thread:
                try:
                    thread.submit(asyncio.run, asking).result()
                finally:
                    abandoned.set()  # after Ctrl-C, nothing more is sent
        finally:
            self._workspace.note(self.provenance())

    def _request(self, prompt: Prompt) -> dict[str, Json]:
        request: dict[str, Json] = {
            "model": self._server.model,
            self._server.token_limit_field: self._spec.max_new_tokens or prompt.answer_length,
        }
        request |= (
            {"temperature": 0}
            if prompt.sample is None
            else {"temperature": 1, "seed": prompt.sample}
        )
        if prompt.sampling:
            request |= self._sampling_fields(prompt.sampling)
        spec, question = self._spec, self._spec.templated(prompt.text)
        shots = [(spec.templated(shot.prompt), shot.answer) for shot in prompt.shots]
        if self._server.api == "completions":
            solved = "".join(f"{asked}\n{answer}\n\n" for asked, answer in shots)
            request["prompt"] = spec.after_system_prompt(solved + question + "\n" * bool(solved))
            request["stop"] = list(STOP_STRINGS)
        else:
            turns = [text for shot in shots for text in shot]
            system = [{"role": "system", "content": spec.system_prompt}] * bool(spec.system_prompt)
            request["messages"] = system + [
                {"role": ("user", "assistant")[place % 2], "content": text}
                for place, text in enumerate([*turns, question])
            ]
        request |= self._server.options
        return {name: value for name, value in request.items() if value is not None}

    def _sampling_fields(self, sampling: Sampling) -> dict[str, Json]:
        """Returns a request's fields for sampling, unless the lab's options would replace them."""
        fields = asdict(sampling)
        for name, value in fields.items():
            option = self._server.options.get(name, value)
            is_left_at_default = option is None and value == 1 and name != "seed"
            if option != value and not is_left_at_default:
                raise UserError(
                    f"The lab's options for the endpoint {self._spec.name} override `{name}`, so "
                    "it cannot sample as this run asks. Ask the operator to remove that option."
                )
        return fields

    async def _ask_all(
        self, requests: Mapping[str, dict[str, Json]], abandoned: threading.Event
    ) -> None:
        server, waiting = self._server, list(requests)[::-1]

        async def work(client: openai.AsyncOpenAI) -> None:
            try:
                while waiting and not abandoned.is_set():
                    key = waiting.pop()
                    self._replies[key] = reply = await self._ask(client, requests[key])
                    self._workspace.remember(_REPLIES, {key: reply})
            finally:
                waiting.clear()

        async with openai.AsyncOpenAI(
            base_url=server.url,
            # Given none, the client would send OPENAI_API_KEY to whatever server this is.
            api_key=server.api_key.get_secret_value() or "none",
            max_retries=server.retries,
            timeout=server.timeout_seconds,
            http_client=self._meter.http_client() if self._meter else None,
        ) as client:
            running = {asyncio.create_task(work(client)) for _ in range(server.concurrency)}
            errors: list[BaseException] = []
            try:
                # After an error no new request is sent, but those in flight are awaited and kept.
                while running and not abandoned.is_set():
                    ended, running = await asyncio.wait(running, timeout=_HEARTBEAT_SECONDS)
                    errors += filter(None, (task.exception() for task in ended))
                    self._workspace.heartbeat()
            finally:
                waiting.clear()
                if running:
                    await asyncio.wait(running, timeout=_SECONDS_TO_FINISH)
                for task in running:
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)
            if errors:
                raise errors[0]

    async def _ask(self, client: openai.AsyncOpenAI, request: dict[str, Json]) -> dict[str, Json]:
        first_key = digest(request, "with stop strings")
        reply = dict(self._first_replies.get(first_key) or await self._complete(client, request))
        if request.get("stop") != list(STOP_STRINGS):
            return reply
        if not reply["cut_off"] and not without_reasoning(reply["text"]).strip():
            # A blank line before the answer does not stop a local model, but it stops a server.
            self._first_replies[first_key] = reply
            self._workspace.remember(_FIRST_REPLIES, {first_key: reply})
            unstopped = {name: value for name, value in request.items() if name != "stop"}
            first, reply = reply, await self._complete(client, unstopped)
            reply |= {name: (first[name] or 0) + (reply[name] or 0) for name in _COUNTS}
            reply["requests"] = 2
        text = reply["text"]
        # Some servers ignore stop strings, or leave them in the text.
        if without_reasoning(text) == text and before_stop(text) != text.lstrip():
            reply |= {"text": before_stop(text), "cut_off": False}
        return reply

    async def _complete(
        self, client: openai.AsyncOpenAI, request: dict[str, Json]
    ) -> dict[str, Json]:
        """Sends one request and returns the reply to store.

        The client retries failures that have an error status, and this loop retries failures that
        arrive with status 200.
        """
        if self._requests_left <= 0:
            raise UserError(
                f"This run needs more than its limit of {self._cap:,} requests (max_requests, of "
                "the model or of the lab's endpoint). What it has scored so far is kept."
            )
        self._requests_left -= 1
        is_chat = "messages" in request
        api: Any = client.chat.completions if is_chat else client.completions
        named = {key: request[key] for key in ("model", "messages" if is_chat else "prompt")}
        try:
            for retry in range(self._server.retries + 1):
                if retry:
                    wait = _FIRST_WAIT_SECONDS * 2 ** (retry - 1)
                    await asyncio.sleep(min(wait, _LONGEST_WAIT_SECONDS))
                try:
                    response = await api.create(**named, extra_body=request)
                    return self._to_store(request, response.to_dict(warnings=False))
                except NoCompletion as failure:
                    cause = f"gave no answer, with status 200: {str(failure)[:1000]}"
        except LimitReached as stop:
            raise UserError(str(stop)) from None
        except openai.APIStatusError as error:
            cause = f"refused a request with status {error.status_code}: {error.body}"
        except openai.APITimeoutError:
            cause = f"did not reply within {self._server.timeout_seconds:g} seconds"
        except openai.APIConnectionError:
            cause = "cannot be reached"
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError):
            cause = "sent something that is no completion. Its URL usually ends in /v1"
        raise UserError(
            f"The endpoint {self._spec.name} {cause}. "
            "A retry of the run asks only for what is missing."
        )

    def _to_store(
        self, request: Mapping[str, Json], response: Mapping[str, Json]
    ) -> dict[str, Json]:
        return _completion(response, request.get(self._server.token_limit_field))


def _completion(response: Mapping[str, Json], token_limit: int | None) -> dict[str, Json]:
    """Returns the fields to store of a response. Raises NoCompletion if it reports a failure."""
    if not response.get("choices") or response.get("error"):
        raise NoCompletion(response.get("error") or f"no choices in {response}")
    choice, usage = response["choices"][0], response.get("usage") or {}
    message, reason = choice.get("message") or {}, str(choice.get("finish_reason") or "").lower()
    if choice.get("error") or any(marker in reason for marker in _FAILURES):
        detail = choice.get("error") or choice.get("native_finish_reason")
        raise NoCompletion(f"finish_reason {reason or 'null'}" + (f", {detail}" if detail else ""))
    text = message.get("content") or message.get("refusal") or choice.get("text") or ""
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    counts = {name: n if isinstance(n := usage.get(name), int) else None for name in _COUNTS}
    # Some servers report `stop`, or nothing, when reasoning has used every token.
    is_spent = bool(token_limit and (counts["completion_tokens"] or 0) >= token_limit)
    has_answer = bool(without_reasoning(str(text)).strip())
    cut_off = reason in _OUT_OF_TOKENS or (is_spent and not (has_answer and reason))
    if not (text or reason or cut_off):
        raise NoCompletion("a choice with neither text nor a finish_reason")
    facts = {"cut_off": cut_off, "finish_reason": reason, "model": str(response.get("model"))}
    return {"text": str(text)} | facts | counts


def _may_be_failure(stored: Mapping[str, Json]) -> bool:
    """Returns whether a stored reply may really be a failure that Worldlab 0.1 recorded.

    That release stored a failure as an empty reply, and stored no `finish_reason`.
    """
    return "finish_reason" not in stored and not stored["cut_off"] and not stored["text"].strip()


def _reply(request: Mapping[str, Json], stored: Mapping[str, Json]) -> Reply:
    turns = request.get("messages", ())
    shown = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
    counts = {name: stored[name] for name in _COUNTS if stored[name] is not None}
    return Reply(stored["text"], shown or request["prompt"], stored["cut_off"], counts)
