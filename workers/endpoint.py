"""A model behind an OpenAI-compatible server. Each reply is stored as soon as it arrives."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import openai

from evaluation.models.endpoint import Endpoint
from evaluation.protocols import Prompt, Reply, Workspace
from simulators.kinds import UserError, digest
from simulators.worlds import Json
from store.settings import EndpointSettings

_REPLIES = "endpoint replies"
_COUNTS = ("prompt_tokens", "completion_tokens")
_PULSE_SECONDS = 0.2
_SECONDS_TO_FINISH = 5  # for replies that are being paid for when a run is stopped


class EndpointModel:
    batch_sensitive = False

    def __init__(self, spec: Endpoint, server: EndpointSettings, workspace: Workspace) -> None:
        self._spec, self._server, self._workspace = spec, server, workspace
        self._replies = workspace.finished_units(_REPLIES)
        self.batch_size = 8 * server.concurrency

    def provenance(self) -> dict[str, Json]:
        replies = self._replies.values()
        counts = {name: sum(reply[name] or 0 for reply in replies) for name in _COUNTS}
        served = sorted({reply["model"] for reply in replies})
        facts = {"model": self._server.model, "served_as": ", ".join(served)}
        return facts | {"requests": len(replies)} | counts

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        requests = list(map(self._request, prompts))
        unpaid = [each for each in requests if digest(each) not in self._replies]
        wanted = {digest(request): request for request in unpaid}
        cap = min(self._server.max_requests, self._spec.max_requests or self._server.max_requests)
        room = max(0, cap - len(self._replies))
        try:
            asyncio.run(self._ask_all(dict(list(wanted.items())[:room])))
        finally:
            self._workspace.note(self.provenance())
        if len(wanted) > room:
            raise UserError(
                f"This run needs more than its limit of {cap:,} requests (max_requests, of the "
                "model or of the lab's endpoint). What it has scored so far is kept."
            )
        return [_reply(request, self._replies[digest(request)]) for request in requests]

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
        if self._server.api == "completions":
            solved = "".join(f"{shot.prompt}\n{shot.answer}\n\n" for shot in prompt.shots)
            request["prompt"] = solved + prompt.text + "\n" * bool(solved)
        else:
            turns = [text for shot in prompt.shots for text in (shot.prompt, shot.answer)]
            request["messages"] = [
                {"role": ("user", "assistant")[place % 2], "content": text}
                for place, text in enumerate([*turns, prompt.text])
            ]
        request |= self._server.options
        return {name: value for name, value in request.items() if value is not None}

    async def _ask_all(self, requests: Mapping[str, dict[str, Json]]) -> None:
        server, waiting = self._server, list(requests)[::-1]

        async def work(client: openai.AsyncOpenAI) -> None:
            try:
                while waiting:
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
        ) as client:
            going = {asyncio.create_task(work(client)) for _ in range(server.concurrency)}
            errors: list[BaseException] = []
            try:
                # After an error nothing more is sent, but what is under way is paid for.
                while going:
                    ended, going = await asyncio.wait(going, timeout=_PULSE_SECONDS)
                    errors += filter(None, (task.exception() for task in ended))
                    self._workspace.pulse()
            finally:
                waiting.clear()
                if going:
                    await asyncio.wait(going, timeout=_SECONDS_TO_FINISH)
                for task in going:
                    task.cancel()
                await asyncio.gather(*going, return_exceptions=True)
            if errors:
                raise errors[0]

    async def _ask(self, client: openai.AsyncOpenAI, request: dict[str, Json]) -> dict[str, Json]:
        is_chat, name = "messages" in request, f"The endpoint {self._spec.name}"
        api: Any = client.chat.completions if is_chat else client.completions
        named = {key: request[key] for key in ("model", "messages" if is_chat else "prompt")}
        try:
            response = await api.create(**named, extra_body=request)
            if refusal := getattr(response, "error", None):  # which some send with status 200
                raise UserError(f"{name} refused a request: {refusal}")
            [choice] = response.choices[:1] or [None]
            text = choice and (choice.message.content if is_chat else choice.text)
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part.get("type") == "text")
            counts = {count: getattr(response.usage, count, None) for count in _COUNTS}
            return {
                "text": str(text or ""),
                "cut_off": bool(choice and choice.finish_reason == "length"),
                "model": str(response.model),
            } | {count: n if isinstance(n, int) else None for count, n in counts.items()}
        except openai.APIStatusError as error:
            cause = f"refused a request with status {error.status_code}: {error.body}"
        except openai.APITimeoutError:
            cause = f"did not reply within {self._server.timeout_seconds:g} seconds"
        except openai.APIConnectionError:
            cause = "cannot be reached"
        except (openai.APIError, AttributeError, TypeError, ValueError):
            cause = "sent something that is no completion. Its URL usually ends in /v1"
        raise UserError(f"{name} {cause}. A retry of the run asks only for what is missing.")


def _reply(request: Mapping[str, Json], stored: Mapping[str, Json]) -> Reply:
    turns = request.get("messages", ())
    shown = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
    counts = {name: stored[name] for name in _COUNTS if stored[name] is not None}
    return Reply(stored["text"], shown or request["prompt"], stored["cut_off"], counts)
