"""Reads CSV as spreadsheets save it: with any usual separator, titles and empty rows."""

import csv
from collections.abc import Collection, Iterator, Mapping

from simulators.kinds import UserError

MAX_LINES = 1_000_000
MAX_CELLS = 5_000_000
_HEADER_WITHIN = 50

Columns = Mapping[str, Collection[str]]
"""For each column, the other names that it may have."""


def split_lines(text: str) -> list[str]:
    """Counts the lines first, so that a file of tiny ones is refused before it takes memory."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (count := text.count("\n")) > MAX_LINES:
        raise UserError(f"it has {count:,} lines, empty ones included; the limit is {MAX_LINES:,}")
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + ([last] if last else [])


def rows(
    lines: list[str], columns: Columns, optional: Collection[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds anything, with the number of its first line."""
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
            if is_last and any("\n" in cell for cell in cells) and _is_open(lines, first_line):
                raise UserError(f"line {first_line} opens a double quote that is never closed")
            yield (
                first_line,
                {name: cells[at] if at < len(cells) else "" for name, at in places.items()},
            )
    except csv.Error as error:
        raise UserError(f"line {number} cannot be read: {error}") from None


def _is_open(lines: list[str], number: int) -> bool:
    return sum(line.count('"') for line in lines[number - 1 :]) % 2 == 1


def _find_header(
    lines: list[str], columns: Columns, optional: Collection[str]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names. Titles above it are passed over."""
    required = [column for column in columns if column not in optional]
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in ",;\t|":
            [row] = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            written = [cell.strip().lower() for cell in row]
            aliases = {a: own for own in columns if own not in written for a in columns[own]}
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
