"""Reads answers made elsewhere: JSON Lines or CSV, with `id` and `output`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from simulators import tables
from simulators.kinds import UserError
from simulators.spelling import decoded

MAX_ANSWERS = 100_000
_JSON_START = re.compile(r"\s*(\[\s*)?\{")
_COLUMNS = ("id", "output")


@dataclass(frozen=True)
class Answer:
    line: int
    id: str
    output: str


def read_answers(data: bytes) -> dict[str, Answer]:
    """Answers by their id in lower case."""
    text = decoded(data)
    lines = tables.split_lines(text)
    answers: dict[str, Answer] = {}
    for answer in (_json_lines if _JSON_START.match(text) else _table)(lines):
        if not answer.id:
            raise UserError(f"line {answer.line} has no id")
        if (first := answers.setdefault(answer.id.lower(), answer)) is not answer:
            raise UserError(
                f"line {answer.line} repeats the id {answer.id:.60} of line {first.line}"
            )
        if len(answers) > MAX_ANSWERS:
            raise UserError(f"a file may hold {MAX_ANSWERS:,} answers at most")
    if not answers:
        raise UserError("the file holds no answers")
    return answers


def _json_lines(lines: list[str]) -> Iterator[Answer]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"line {number} is not a JSON object; JSON Lines has one on each line")
        fields = {key.strip().lower(): value for key, value in record.items()}
        if missing := [name for name in _COLUMNS if name not in fields]:
            raise UserError(f"line {number} has no {missing[0]!r}")
        name, output = (
            value if isinstance(value, str) else "" if value is None else json.dumps(value)
            for value in map(fields.get, _COLUMNS)
        )
        yield Answer(number, name.strip(), output.strip())


def _table(lines: list[str]) -> Iterator[Answer]:
    for number, row in tables.rows(lines, dict.fromkeys(_COLUMNS, ())):
        yield Answer(number, row["id"], row["output"])
