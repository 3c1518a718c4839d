"""Validation errors in words, each with the path of its field as the user wrote it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from store.columns import clean

_OWN_PATH = re.compile(r"([\w.]+): (.*)", re.DOTALL)
_MOST_SHOWN = 5


class Problem(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def from_message(message: str, prefix: Iterable[str] = ()) -> Problem:
    """Our own messages begin with the field that they are about."""
    own = _OWN_PATH.fullmatch(message)
    return Problem(".".join([*prefix, own[1]] if own else prefix), own[2] if own else message)


def from_errors(errors: Iterable[Mapping[str, Any]]) -> list[Problem]:
    found: list[Problem] = []
    for error in (each for each in errors if each["type"] != "default_factory_not_called"):
        path = [str(part)[:60] for part in error["loc"] if part not in ("body", "query", "path")]
        problem = from_message(_wording(error), path)
        # A list whose only entry is wrong is also reported as too short.
        if not any(f"{other.path}.".startswith(f"{problem.path}.") for other in found):
            found.append(problem)
        if len(found) == _MOST_SHOWN:
            break
    return found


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
