"""Reads answers made elsewhere: JSON Lines or CSV, with `id` and `output`."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from simulators.kinds import UserError
from simulators.spelling import decoded

MAX_ANSWERS = 100_000
_HEADER_WITHIN = 50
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
    lines = io.StringIO(text, newline=None).readlines()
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
    start, separator, header = _find_header(lines)
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    number = start + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row] + [""] * len(header)
            if any(cells[len(header) :]):
                raise UserError(
                    f"line {number} has more cells than the header. "
                    f"Put an output that holds {separator!r} in double quotes"
                )
            name, output = (cells[header.index(column)] for column in _COLUMNS)
            if (
                output.count("\n")
                and start + rows.line_num == len(lines)
                and _is_open(lines, number)
            ):
                raise UserError(f"line {number} opens a double quote that is never closed")
            if any(cells):
                yield Answer(number, name, output)
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {number} cannot be read: {error}") from None


def _is_open(lines: list[str], number: int) -> bool:
    return sum(line.count('"') for line in lines[number - 1 :]) % 2 == 1


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names. Titles above it are passed over."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in ",;\t|":
            [row] = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            names = [cell.strip().lower() for cell in row]
            if set(_COLUMNS) <= set(names):
                if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise UserError(f"line {number} has two columns named {repeated[0]}")
                while not names[-1]:
                    names.pop()
                return number, separator, names
    raise UserError(
        f"none of the first {_HEADER_WITHIN} lines names the columns id and output. "
        "Save the file as CSV with such a header, or as JSON Lines"
    )
