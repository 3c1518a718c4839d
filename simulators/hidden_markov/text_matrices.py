"""Reads square matrices from text, as spreadsheets, NumPy and people write them."""

import csv
import re
from dataclasses import dataclass, field
from typing import Any

from simulators import tables
from simulators.kinds import UserError

PRIOR = re.compile(
    r"(initial|prior|pi|π|start|stationary)([ _]?(state|prob|dist|belief)[a-z_ ]*)?", re.IGNORECASE
)
"""The names under which a file may give the distribution of the first hidden state."""

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(%|/ ?\d+)?", re.IGNORECASE)
_BRACKETS = re.compile(r"\b(np\.)?(array|tensor)\(|[\[\]()]")
_LABEL = re.compile(r"\s*+([^\W\d][\w ]*+)[:=]\s*+(?=[\d.])")
_COMMENT = re.compile(r"#(?![A-Z/0]{3,5}[!?]|N/A)")  # but not a spreadsheet's #REF! or #N/A
_PADDING = ' \t\n,;"'
_LONGEST_NUMBER, _LONGEST_LINE, _MAX_LINES = 60, 10_000, 20_000


@dataclass
class Table:
    """A matrix or a prior as the file gives it, before its cells are checked."""

    name: str
    rows: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """In a text file, the line of each row."""


def as_number(text: str) -> float | None:
    """Reads 0.25, 0,25, 25% or 1/4. A probability has no thousands, so a comma is decimal."""
    text = " ".join(text.replace(",", ".").replace("−", "-").split())
    if len(text) > _LONGEST_NUMBER or not (match := _NUMBER.fullmatch(text)):
        return None
    divisor = 100 if match[2] == "%" else int((match[2] or "/1")[1:])
    return float(match[1]) / divisor if divisor else None


def read(text: str) -> list[Table]:
    """Returns the matrices, each named by the title above it, and any prior. Raises UserError."""
    blocks, priors, texts = [Table("")], list[Table](), list[list[str]]()
    lines, announced = _lines(text), 0
    width = next((len(cells) for _, cells in lines if not _is_text(cells)), 0)
    for number, cells in lines:
        if not any(cells):
            blocks.append(Table(""))
        elif _is_text(cells) and not _is_damaged_row(cells, width):
            blocks.append(Table(""))
            texts.append(cells)
            announced = number if _announces_prior(cells) else announced
        elif PRIOR.fullmatch(title := _title(texts, len(cells))) or _names_prior(cells[0]):
            priors.append(Table("initial", [cells[as_number(cells[0]) is None :]], [number]))
            blocks.append(Table(""))
            texts = []
        else:
            blocks[-1].name, texts = blocks[-1].name or title, []
            blocks[-1].rows.append(cells)
            blocks[-1].lines.append(number)
    if announced and not priors:
        raise UserError(f"line {announced} must give one row, with a probability for each state")
    blocks = [_without_labels(part) for block in blocks if block.rows for part in _split(block)]
    return [*_squares([block for block in blocks if block.rows]), *priors]


def _title(texts: list[list[str]], width: int) -> str:
    """Returns a matrix's title, given the lines of text above its first row of `width` cells."""
    titles = [" ".join(cells).strip(" :=") for cells in texts[-2:]]
    if not texts or PRIOR.fullmatch(titles[-1]):
        return titles[-1] if titles else ""
    if len(texts[-1]) >= max(width - 1, 2) and as_number(texts[-1][-1]) is None:
        # The last line may name the columns. The title is then above it, or in its corner.
        return titles[0] if len(titles) > 1 else texts[-1][0]
    return titles[-1]


def _names_prior(label: str) -> bool:
    """A row that is labelled `start` belongs to a state of that name."""
    return bool(PRIOR.fullmatch(label := label.strip(" :="))) and label.lower() != "start"


def _announces_prior(cells: list[str]) -> bool:
    """Returns whether a line of text is the title of a prior, or names a first state."""
    if len(cells) == 2 and PRIOR.fullmatch(cells[0].strip(":=")):
        return as_number(cells[1]) is not None or cells[0] != "start"
    return bool(PRIOR.fullmatch(" ".join(cells).strip(" :=")))


def _is_text(cells: list[str]) -> bool:
    """Returns whether a line is a title or a header. A row has two numbers or more."""
    numbers = [as_number(cell) is not None for cell in cells if cell]
    return sum(numbers) < 2 or sum(numbers) < len(numbers) / 2


def _is_damaged_row(cells: list[str], width: int) -> bool:
    """A row that has lost some numbers is kept, so that the message can name its cell."""
    has_fraction = any(0 < (as_number(cell) or 0) < 1 for cell in cells)
    return has_fraction and (len(cells) == width or as_number(cells[0]) is not None)


def _lines(text: str) -> list[tuple[int, list[str]]]:
    """Returns each line's number and cells, without brackets and empty margins."""
    lines = tables.split_lines(text)
    if len(lines) > _MAX_LINES or max(map(len, lines), default=0) > _LONGEST_LINE:
        raise UserError(f"it may have {_MAX_LINES:,} lines, of up to {_LONGEST_LINE:,} characters")
    parsed = [_cells(line) for line in lines]
    rows = [cells for cells in parsed if not _is_text(cells)]
    margin = min((next(at for at, c in enumerate(cells) if c) for cells in rows), default=0)
    return [
        (number, cells if any(cells[:margin]) else cells[margin:])
        for number, cells in enumerate(parsed, 1)
    ]


def _cells(line: str) -> list[str]:
    """Splits a line by the separator that it uses. A line that is only a comment is one cell."""
    line, comment, *_ = *_COMMENT.split(line, maxsplit=1), ""
    if not line.strip(_PADDING):
        return [comment.strip(_PADDING)]
    line = _BRACKETS.sub(" ", line).rstrip(" \t\n,;")
    if label := _LABEL.match(line):
        return [label[1], *_cells(line[label.end() :])]
    separator = next((sign for sign in ";\t|" if sign in line), ",")
    words = line.split()
    # Spaces separate the cells of "0.5 0.5" and of "0,5 0,5", but not those of "0.5, 0.5".
    is_spaced = len(words) > 1 and all(w[-1] != "," and as_number(w) is not None for w in words)
    if separator == "," and (is_spaced or "," not in line):
        return words or [""]
    [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _counts(cells: list[str]) -> bool:
    """Returns whether the cells are 0, 1, 2, … or 1, 2, 3, …, as the labels of states may be."""
    return any(cells == [str(first + at) for at in range(len(cells))] for first in (0, 1))


def _split(block: Table) -> list[Table]:
    """Cuts a block at each header of numbers, as pandas writes them, and drops those headers."""
    first = block.rows[0]
    has_corner = as_number(first[0]) is None
    size = len(first) - has_corner
    # The header "0,1" could be a row too, so the number of rows must agree as well.
    starts = range(0, len(block.rows), size + 1)
    is_repeated = len(block.rows) % (size + 1) == 0 and all(
        block.rows[start][-size:] == first[-size:] for start in starts
    )
    if size < 2 or not _counts(first[-size:]):
        return [block]
    if not is_repeated:
        is_header = not first[0] or len(block.rows) % size == 1
        return [Table(block.name, block.rows[is_header:], block.lines[is_header:])]
    names = [block.rows[start][0] * has_corner or block.name * (not start) for start in starts]
    parts = (slice(start + 1, start + 1 + size) for start in starts)
    return [Table(n, block.rows[p], block.lines[p]) for n, p in zip(names, parts, strict=True)]


def _without_labels(block: Table) -> Table:
    """Drops a first column that names or numbers the rows."""
    labels, size = [row[0] for row in block.rows], len(block.rows[0]) - 1 if block.rows else 0
    is_numbered = _counts(labels) and size > 1 and len(labels) % size == 0
    if is_numbered or all(label and as_number(label) is None for label in labels):
        return Table(block.name, [row[1:] for row in block.rows], block.lines)
    return block


def _squares(blocks: list[Table]) -> list[Table]:
    """Cuts the rows into square matrices, so that blank lines between them are optional."""
    rows = [
        (block.name if not at else "", row, line)
        for block in blocks
        for at, (row, line) in enumerate(zip(block.rows, block.lines, strict=True))
    ]
    if not rows:
        return []
    size = len(rows[0][1])
    for _, row, line in rows:
        if len(row) != size:
            raise UserError(
                f"line {line} has {len(row)} numbers, but line {rows[0][2]} has {size}. "
                "Write 0 for a move that never happens"
            )
    if len(rows) % size:
        raise UserError(
            f"its {len(rows):,} rows of {size} numbers do not make square matrices. Put one matrix "
            "for each token below the other, and begin the row of a first belief with `initial`"
        )
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    return [Table(p[0][0], [row for _, row, _ in p], [line for *_, line in p]) for p in parts]
