"""Turns validation errors into messages that name the field as the user wrote it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from store.columns import clean

_FIELD_AND_MESSAGE = re.compile(r"([\w.]+): (.*)", re.DOTALL)
_MAX_SHOWN = 5


class Problem(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def from_message(message: str, prefix: Iterable[str] = ()) -> Problem:
    """Splits a message of the form "field: problem", which is how Worldlab words its errors."""
    match = _FIELD_AND_MESSAGE.fullmatch(message)
    return Problem(
        ".".join([*prefix, match[1]] if match else prefix), match[2] if match else message
    )


def from_errors(errors: Iterable[Mapping[str, Any]]) -> list[Problem]:
    """Returns the first few of Pydantic's errors as problems, at most one for each field."""
    problems: list[Problem] = []
    for error in (entry for entry in errors if entry["type"] != "default_factory_not_called"):
        path = [str(part)[:60] for part in error["loc"] if part not in ("body", "query", "path")]
        problem = from_message(_wording(error), path)
        # A list whose only entry is wrong is also reported as too short.
        if not any(f"{other.path}.".startswith(f"{problem.path}.") for other in problems):
            problems.append(problem)
        if len(problems) == _MAX_SHOWN:
            break
    return problems


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    return str(clean("; ".join(map(str, from_errors(errors)))))


def _wording(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            return "no such parameter"
        case "missing":
            return "required"
        case "union_tag_invalid":
            return f"kind: must be one of {context['expected_tags']}, not {context['tag']!r:.60}"
        case "union_tag_not_found":
            return "kind: required"
        case "json_invalid":
            return f"the body is not valid JSON at this character ({context['error']})"
        case "string_pattern_mismatch":
            return "holds characters that are not allowed here, or has the wrong form"
    return str(error["msg"]).removeprefix("Value error, ").removeprefix("Input ")
