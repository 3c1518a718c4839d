"""Reads a hidden Markov process from JSON, NumPy or text, detecting the format from the content."""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from simulators.hidden_markov import text_matrices
from simulators.hidden_markov.processes import Probabilities, Process, stationary
from simulators.hidden_markov.text_matrices import PRIOR, Table, as_number
from simulators.kinds import UserError
from simulators.spelling import decode_text

MAX_FILE_BYTES = 4 * 2**20
MAX_STATES = MAX_TOKENS = 50
_TOLERANCE = 1e-5
_ONE_FOR_EACH_TOKEN = "Give one square matrix for each token"
_LISTS_OF_NAMES = re.compile(r"states|tokens|symbols|alphabet|vocab", re.IGNORECASE)
_TRANSITIONS_AND_EMISSIONS = re.compile(r"emission|emit|observation", re.IGNORECASE)


@lru_cache(maxsize=16)
def read_process(data: bytes) -> Process:
    """Returns the process whose matrices the file holds. Raises UserError."""
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    tables = _tables(data)
    if any(_TRANSITIONS_AND_EMISSIONS.match(table.name) for table in tables):
        raise UserError(
            "it has a separate matrix of emissions. Give one matrix for each token x instead, with "
            "T[x][i][j] = transition[i][j] × emission[j][x]"
        )
    priors = [table for table in tables if PRIOR.fullmatch(table.name)]
    tables = _in_token_order([table for table in tables if not PRIOR.fullmatch(table.name)])
    matrices = _matrices(tables)
    prior = _prior(priors, matrices.shape[1]) if priors else stationary(matrices.sum(axis=0))
    if prior is None:
        raise UserError(
            "its states fall into groups that never reach each other, so it must say where the "
            "process starts. Add `initial`, with a probability for each state"
        )
    return Process(matrices, prior, tuple(f"S{row}" for row in range(1, len(prior) + 1)))


def _tables(data: bytes) -> list[Table]:
    if data.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return _nested("", _read_numpy(data))
    text = decode_text(data).strip()
    if "\0" in text or "\ufffd" in text:
        raise UserError("it is not JSON, text or a NumPy array")
    try:
        if text.startswith(("{", "[")):
            return _nested("", json.loads(text, object_pairs_hook=_without_repeats))
    except (ValueError, RecursionError) as error:
        if text.startswith("{"):  # after a bracket, it may be an array that Python printed
            raise UserError(f"it is not valid JSON: {error}") from None
    if re.search(r'"\s*:\s*\[', text) and not text.startswith("["):
        raise UserError("something stands before its JSON. Remove all before the first {")
    return text_matrices.read(decode_text(data))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise UserError(f"it has the key {name!r:.40} twice")
        members[name] = value
    return members


def _read_numpy(data: bytes) -> Any:
    """Returns the arrays of a .npy or .npz file as lists. Nothing is ever unpickled."""

    def read(content: bytes) -> Any:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        return array.tolist() if array.nbytes else []

    try:
        if not data.startswith(b"PK"):
            return read(data)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if not all(member.filename.endswith(".npy") for member in members):
                raise UserError("it is a workbook or another archive. Save it as CSV or as .npz")
            if sum(member.file_size for member in members) > MAX_FILE_BYTES:
                raise UserError(f"it unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB")
            return {m.filename.removesuffix(".npy"): read(archive.read(m)) for m in members}
    except UserError:
        raise
    except Exception as error:  # NumPy and zipfile raise many sorts of error for a damaged file
        raise UserError(f"it cannot be read as NumPy arrays of numbers: {error!s:.120}") from None


def _nested(name: str, value: Any) -> list[Table]:
    """Returns the matrices and any prior within lists and mappings. Other entries are ignored."""
    if PRIOR.fullmatch(name) and value is not None:
        is_nested = isinstance(value, list) and value and isinstance(value[0], list)
        return [Table(name, value if is_nested else [value])]
    if isinstance(value, dict):
        return [table for key, member in value.items() for table in _nested(key.strip(), member)]
    if not (isinstance(value, list) and value):
        return []
    if not isinstance(value[0], list):
        if isinstance(value[0], dict):
            return [table for member in value for table in _nested("", member)]
        # Names of states or tokens may stand beside the matrices. Other numbers may be a prior.
        is_numeric = all(type(member) in (int, float) and 0 <= member <= 1 for member in value)
        if name and is_numeric and not _LISTS_OF_NAMES.search(name):
            raise UserError(
                f"{name!r:.40} is no matrix. If it is the first belief, name it `initial`"
            )
        return []
    if value[0] and isinstance(value[0][0], list):
        return [Table("", matrix) for matrix in value]
    return [Table(name, value)]


def _in_token_order(tables: list[Table]) -> list[Table]:
    """Sorts the matrices if their names count from 0 or 1. Otherwise the file's order holds."""
    matches = [re.search(r"(?<!\d)(\d{1,3})\D{0,20}$", table.name[-80:]) for table in tables]
    numbers = [int(match[1]) for match in matches if match]
    if sorted(numbers) not in (list(range(first, first + len(tables))) for first in (0, 1)):
        return tables
    return [tables[numbers.index(number)] for number in sorted(numbers)]


def _matrices(tables: Sequence[Table]) -> Probabilities:
    """Returns the matrices as `[token, from, to]`, once every row is known to sum to one."""
    if not 2 <= len(tables) <= MAX_TOKENS:
        raise UserError(
            f"it has {len(tables):,} {'matrix' if len(tables) == 1 else 'matrices'}. "
            f"{_ONE_FOR_EACH_TOKEN}, for 2 to {MAX_TOKENS} tokens"
        )
    size = len(tables[0].rows)
    if not 2 <= size <= MAX_STATES:
        raise UserError(f"a process may have 2 to {MAX_STATES} states, but this has {size:,}")
    rows = []
    for token, table in enumerate(tables):
        if not isinstance(table.rows, list) or len(table.rows) != size:
            raise UserError(
                f"the matrix of token {token} does not have {size} rows, as the first has"
            )
        for index, row in enumerate(table.rows):
            line = f" (line {table.lines[index]})" if table.lines else ""
            rows.append(_probabilities(row, size, f"row {index + 1} of token {token}{line}"))
    matrices = np.reshape(rows, (len(tables), size, size))
    totals = matrices.sum(axis=(0, 2))
    if len(wrong := np.flatnonzero(abs(totals - 1) > _TOLERANCE)):
        lines = [str(table.lines[wrong[0]]) for table in tables if table.lines]
        place = f" (lines {', '.join(lines[:4])}{', …' * (len(lines) > 4)})" if lines else ""
        raise UserError(
            f"row {wrong[0] + 1}{place} sums to {totals[wrong[0]]:.6g} over all tokens' matrices "
            f"together, but must sum to 1{_likely_cause(matrices)}"
        )
    return np.asarray(matrices / totals[:, None])


def _likely_cause(matrices: Probabilities) -> str:
    if np.allclose(matrices.sum(axis=(0, 1)), 1):
        return ". The columns do, so transpose the matrices: a row is the state before the move"
    if np.allclose(matrices.sum(axis=2), 1):
        return ". Multiply each row by the probability that its state emits the matrix's token"
    if np.allclose(matrices.sum(axis=(0, 2)), 1, atol=0.002):
        return ". If it was rounded, write more digits, or fractions such as 1/3"
    return ""


def _probabilities(row: Any, size: int, place: str) -> list[float]:
    if not isinstance(row, list) or len(row) != size:
        raise UserError(f"{place} must be a list of {size} numbers, one for each state")
    numbers = []
    for column, cell in enumerate(row, 1):
        number: Any = as_number(cell) if isinstance(cell, str) else cell
        if type(number) not in (int, float) or not 0 <= number <= 1 + _TOLERANCE:
            raise UserError(
                f"{place} has {cell!r:.40} in column {column}, which is no probability from 0 to 1"
            )
        numbers.append(float(number))
    return numbers


def _prior(tables: Sequence[Table], size: int) -> Probabilities:
    if len(tables) > 1 or len(tables[0].rows) > 1:
        raise UserError("it must give the initial distribution once, as one row")
    line = f" (line {tables[0].lines[0]})" if tables[0].lines else ""
    prior = np.array(_probabilities(tables[0].rows[0], size, f"the initial distribution{line}"))
    if abs(prior.sum() - 1) > _TOLERANCE:
        raise UserError(f"the initial distribution{line} sums to {prior.sum():.6g}, not to 1")
    return np.asarray(prior / prior.sum())
