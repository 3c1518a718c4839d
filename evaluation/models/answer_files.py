"""Reads a file of answers that another tool produced: JSON Lines, CSV or an Inspect JSON log."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from evaluation.models.answer_formats import Answer, read_record
from simulators import tables
from simulators.kinds import UserError
from simulators.spelling import decode_text
from simulators.worlds import Json

MAX_ANSWERS = 100_000
# Each parsed value takes some 70 bytes, however short it is in the file.
_MAX_JSON_VALUES = 3_000_000
_JSON_START = re.compile(r"\s*+(\[\s*+)?\{")
_OPTIONAL_COLUMNS = ("error", "finish_reason")
_COLUMNS = dict.fromkeys(("id", "output", *_OPTIONAL_COLUMNS), ())

Records = Iterator[tuple[str, dict[str, Json]]]
"""Pairs of a place in the file, such as `line 3`, and the record that is there."""


def read_answers(data: bytes) -> dict[str, Answer]:
    """Returns the answers by their id in lower case."""
    if data.startswith(b"PK\x03\x04"):
        raise UserError(
            "it is a zip archive. Save a spreadsheet as CSV, or turn an Inspect .eval log "
            "into JSON with `inspect log dump`"
        )
    answers: dict[str, Answer] = {}
    for count, (place, record) in enumerate(_records(decode_text(data)), 1):
        if count > MAX_ANSWERS:
            raise UserError(f"a file may hold {MAX_ANSWERS:,} answers at most")
        answer = read_record(record, place)
        if not answer.id:
            raise UserError(f"{place} has no id")
        key = answer.id.lower()
        answers[key] = _resolve_duplicate(answers[key], answer) if key in answers else answer
    if not answers:
        raise UserError("the file holds no answers")
    return answers


def _resolve_duplicate(first: Answer, second: Answer) -> Answer:
    """Chooses between two records of one item, if the tool had a reason to write both."""
    if first.failure or second.failure:  # a failed request was sent again
        return second if first.failure else first
    if first.epoch is not None and second.epoch is not None and first.epoch != second.epoch:
        return replace(first if first.epoch < second.epoch else second, has_more=True)
    if first.filter != second.filter and first.output == second.output:
        return first
    raise UserError(f"{second.place} repeats the id {second.id:.60} of {first.place}")


def _records(text: str) -> Records:
    lines = tables.split_lines(text)
    if not text.strip():
        return iter(())
    if not _JSON_START.match(text):
        _refuse_text_before_json(lines)
        rows = tables.rows(lines, _COLUMNS, _OPTIONAL_COLUMNS)
        return ((f"line {number}", row) for number, row in rows)
    if sum(map(text.count, "{[,")) > _MAX_JSON_VALUES:
        raise UserError(f"it has more brackets and commas than the limit of {_MAX_JSON_VALUES:,}")
    log = _json_object(text)
    if log is not None and "eval" in log and "output" not in log:
        return _inspect_samples(log)
    return _json_lines(lines)


def _refuse_text_before_json(lines: list[str]) -> None:
    """Raises a clear error if a title or a code fence would make JSON Lines look like a table."""
    for number, line in enumerate(lines[:5], 1):
        if '"' in line and not line.startswith("{"):  # it may open a table's cell of several lines
            return
        if line.startswith('{"'):
            raise UserError(f"there is other text before the JSON on line {number}; remove it")


def _json_object(text: str) -> dict[str, Json] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _inspect_samples(log: dict[str, Json]) -> Records:
    samples = log.get("samples")
    if not isinstance(samples, list) or not all(isinstance(sample, dict) for sample in samples):
        raise UserError("this Inspect log holds no samples; dump it without --header-only")
    return ((f"sample {number}", sample) for number, sample in enumerate(samples, 1))


def _json_lines(lines: list[str]) -> Records:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        if (record := _json_object(line)) is None:
            raise UserError(f"line {number} is not a JSON object; JSON Lines has one on each line")
        yield f"line {number}", record
