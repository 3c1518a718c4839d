"""Finds the item's id and the model's reply in one record that another tool wrote."""

import json
import re
from dataclasses import dataclass, replace

from simulators.kinds import UserError
from simulators.worlds import Json

# OpenAI's finish_reason, Inspect's stop_reason and sample limits, and the Responses API's reason.
_OUT_OF_TOKENS = ("length", "max_tokens", "model_length", "token", "context", "max_output_tokens")
_NOT_THE_MODELS_REPLY = ("error", "content_filter")
_NUMBER = re.compile(r"[-+\d.eE ]+")


@dataclass(frozen=True)
class Answer:
    """A model's reply to one item, as read from a file."""

    id: str = ""
    output: str = ""
    cut_off: bool = False
    failure: str = ""
    """Why the request gave no reply. Such an answer is never scored."""
    has_more: bool = False
    """Whether the file holds further replies to the item, which are not scored."""
    epoch: int | None = None
    """Which repetition of an Inspect sample this is."""
    filter: str | None = None
    """The lm-eval filter. That tool writes the same reply once for each of a task's filters."""
    place: str = ""
    """Where the record is in the file, such as `line 3`."""


def read_record(record: dict[str, Json], place: str) -> Answer:
    """Returns the answer in a record, whose format is recognised by its keys."""
    fields = {key.strip().lower(): value for key, value in record.items()}
    if "id" in fields and "output" in fields:
        tool, read = "Inspect", _inspect_sample if _is_inspect(fields) else _plain
    elif "custom_id" in fields:
        tool, read = "the OpenAI Batch API", _batch_result
    elif "resps" in fields:
        tool, read = "lm-eval", _lm_eval_sample
    else:
        raise UserError(
            f"{place} has no {'output' if 'id' in fields else 'id'!r}, and is not a record of the "
            "OpenAI Batch API, Inspect or lm-eval"
        )
    try:
        answer = read(fields)
    except UserError as error:
        raise UserError(f"{place} {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise UserError(f"{place} does not hold a reply in the form that {tool} writes") from None
    return replace(answer, id=answer.id.strip(), output=answer.output.strip(), place=place)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _failed(error: Json) -> Answer:
    message = error.get("message") if isinstance(error, dict) else None
    return Answer(failure=" ".join(_as_text(message or error)[:200].split()) or "no reason given")


def _finished_answer(text: str, reason: Json) -> Answer:
    if reason in _NOT_THE_MODELS_REPLY:
        return _failed(f"it ended with {reason}")
    return Answer(output=text, cut_off=reason in _OUT_OF_TOKENS)


def _message_text(message: Json) -> str:
    """Returns the text of a chat message, without its reasoning parts."""
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    return "\n".join(
        part.get("text") or part.get("refusal") or ""
        for part in content
        if part.get("type", "text") in ("text", "output_text", "refusal")
    )


def _completion(body: Json) -> Answer:
    """Reads an OpenAI chat or text completion, or an Inspect model output."""
    choices = body.get("choices") or []
    if not choices:
        return _failed(body.get("error") or "the response has no choices")
    choice = choices[0]
    text = _message_text(choice["message"]) if "message" in choice else _as_text(choice["text"])
    answer = _finished_answer(text, choice.get("finish_reason") or choice.get("stop_reason"))
    if (error := body.get("error") or choice.get("error")) and not answer.cut_off:
        return _failed(error)
    return replace(answer, has_more=len(choices) > 1)


def _response(body: Json) -> Answer:
    """Reads an object of OpenAI's Responses API."""
    status = body.get("status", "completed")
    reason = (body.get("incomplete_details") or {}).get("reason")
    if body.get("error") or (status != "completed" and reason not in _OUT_OF_TOKENS):
        return _failed(body.get("error") or f"it ended with {reason or status}")
    messages = [part for part in body["output"] if part["type"] == "message"]
    return _finished_answer(_message_text(messages[-1]) if messages else "", reason)


def _batch_result(fields: Json) -> Answer:
    if "response" not in fields and "body" in fields:
        raise UserError("is a request to the OpenAI Batch API; give the batch's output file")
    if fields.get("error"):
        answer = _failed(fields["error"])
    else:
        status, body = fields["response"].get("status_code", 200), fields["response"].get("body")
        if str(status) != "200":
            reason = _failed(body.get("error") if isinstance(body, dict) else body).failure
            answer = _failed(f"status {status}, {reason}")
        else:
            answer = _response(body) if "output" in body else _completion(body)
    return replace(answer, id=_as_text(fields["custom_id"]))


def _is_inspect(fields: Json) -> bool:
    output = fields["output"]
    return isinstance(output, dict) and ("choices" in output or "epoch" in fields)


def _inspect_sample(fields: Json) -> Answer:
    limit = (fields.get("limit") or {}).get("type")
    answer = _failed(fields["error"]) if fields.get("error") else _completion(fields["output"])
    if limit in _OUT_OF_TOKENS and not fields.get("error"):
        answer = Answer(output=answer.output, cut_off=True)
    if answer.output.startswith("attachment://"):
        attached = fields["attachments"][answer.output.removeprefix("attachment://")]
        answer = replace(answer, output=_as_text(attached))
    epoch = fields.get("epoch")
    return replace(answer, id=_as_text(fields["id"]), epoch=epoch if type(epoch) is int else None)


def _lm_eval_sample(fields: Json) -> Answer:
    """Reads an lm-eval sample's raw reply. The world's parser replaces the task's filters."""
    if "id" not in fields["doc"]:
        raise UserError("has no doc.id; keep the downloaded split's `id` in the task's documents")
    replies = fields["resps"][0]
    replies = [replies] if isinstance(replies, str) else replies
    if not isinstance(replies[0], str):
        raise UserError("holds no generated text; run the task with output_type: generate_until")
    return Answer(
        _as_text(fields["doc"]["id"]),
        replies[0],
        has_more=len(replies) > 1,
        filter=_as_text(fields.get("filter")),
    )


def _plain(fields: Json) -> Answer:
    """Reads `id` and `output`. A list of numbers is one answer; a list of texts is several."""
    output, has_more = fields["output"], False
    if isinstance(output, list):
        if output and all(isinstance(entry, dict) and "role" in entry for entry in output):
            output = _message_text(output[-1]) if output[-1]["role"] == "assistant" else ""
        elif all(isinstance(entry, str) for entry in output) and (
            len(output) < 2 or not all(map(_NUMBER.fullmatch, output))
        ):
            output, has_more = "".join(output[:1]), len(output) > 1
    answer = _finished_answer(_as_text(output), fields.get("finish_reason"))
    # In a record that has a reply, `error` probably means its distance from the truth.
    error = fields.get("error")
    if error and isinstance(error, str | dict | bool) and not answer.output.strip():
        answer = _failed(error)
    return replace(answer, id=_as_text(fields["id"]), has_more=has_more)
