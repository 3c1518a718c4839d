"""Reads CSV as spreadsheets save it: with any usual separator, titles and empty rows."""

import csv
from collections.abc import Collection, Iterator, Mapping

from simulators.kinds import UserError

MAX_LINES = 1_000_000
MAX_CELLS = 5_000_000
_HEADER_WITHIN = 50

Columns = Mapping[str, Collection[str]]
"""Maps each column's name to the aliases that a header may use for it."""


def split_lines(text: str) -> list[str]:
    """Splits text into lines. It counts them first, to refuse a huge number before using memory."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (count := text.count("\n")) > MAX_LINES:
        raise UserError(f"it has {count:,} lines, empty ones included; the limit is {MAX_LINES:,}")
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + ([last] if last else [])


def rows(
    lines: list[str], columns: Columns, optional: Collection[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line number and the cells, by column name, of each row that is not empty."""
    start, separator, header = _find_header(lines, columns, optional)
    if sum(line.count(separator) for line in lines) > MAX_CELLS:
        raise UserError(f"it has more cells than the limit of {MAX_CELLS:,}")
    places = {column: header.index(column) for column in columns if column in header}
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    number = start + 1
    try:
        for row in reader:
            first_line, number = number, start + reader.line_num + 1
            if not "".join(row).strip():
                continue
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise UserError(
                    f"line {first_line} has more cells than the header. "
                    f"Put a value that holds {separator!r} in double quotes"
                )
            is_last = start + reader.line_num == len(lines)
            if (
                is_last
                and any("\n" in cell for cell in cells)
                and _has_unclosed_quote(lines, first_line)
            ):
                raise UserError(f"line {first_line} opens a double quote that is never closed")
            yield (
                first_line,
                {name: cells[at] if at < len(cells) else "" for name, at in places.items()},
            )
    except csv.Error as error:
        raise UserError(f"line {number} cannot be read: {error}") from None


def _has_unclosed_quote(lines: list[str], number: int) -> bool:
    """Returns whether the text from line `number` onwards leaves a double quote unclosed."""
    return sum(line.count('"') for line in lines[number - 1 :]) % 2 == 1


def _find_header(
    lines: list[str], columns: Columns, optional: Collection[str]
) -> tuple[int, str, list[str]]:
    """Returns the header's line number, separator and column names. Titles above it are skipped."""
    required = [column for column in columns if column not in optional]
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in ",;\t|":
            [row] = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            written = [cell.strip().lower() for cell in row]
            aliases = {
                alias: column
                for column in columns
                if column not in written
                for alias in columns[column]
            }
            names = [aliases.get(name, name) for name in written]
            if set(required) <= set(names):
                if repeated := [name for name in columns if names.count(name) > 1]:
                    raise UserError(f"line {number} has two columns for {repeated[0]}")
                while not names[-1]:
                    names.pop()
                return number, separator, names
    raise UserError(
        f"none of the first {_HEADER_WITHIN} lines names the columns "
        f"{', '.join(required[:-1])} and {required[-1]}. Save the file as CSV with such a header"
    )
