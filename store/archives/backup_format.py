"""Format 1 of a lab's backup, and the check that a backup is whole.

A backup is a zip file of `MANIFEST`, each table as JSON Lines, and the stored files. Only the
files that the manifest lists belong to it.
"""

import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy.exc import DataError, IntegrityError

from simulators.kinds import UserError
from store import migrating, uploads
from store.files import LISTING, listing_line

FORMAT = 1
MANIFEST = "worldlab-backup.json"

DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError,
    AttributeError, IntegrityError, DataError,
)  # fmt: skip
"""The errors that can come from reading a file that is damaged or is not the expected archive."""

_KEY = re.compile(r"uploads/\w+|runs/\w+(/\w[\w.-]*){2}")
_MISSING_SHOWN = 5
_MAX_LISTING_BYTES = 2**20


def table_path(table: str) -> str:
    return f"tables/{table}.jsonl"


def is_checkpoint(name: str) -> bool:
    """Returns whether the folder is a training checkpoint.

    A run can do without its checkpoint: it then trains from the start, to the same result.
    """
    return name.startswith("checkpoint")


def verify(archive: zipfile.ZipFile) -> tuple[dict[str, Any], list[str]]:
    """Returns the manifest, and a description of each file that is needed but missing.

    Raises one of `DAMAGE` if the archive does not match its manifest or its checksums.
    """
    manifest = json.loads(archive.read(MANIFEST))
    if manifest["format"] != FORMAT or manifest["revision"] not in migrating.revisions():
        raise UserError("This backup was made by a newer Worldlab; upgrade to restore it.")
    keys = set(manifest["files"])
    if not all(map(_KEY.fullmatch, keys)):
        raise ValueError("a path leaves its folder")
    if not keys <= set(archive.namelist()) or archive.testzip():
        raise ValueError("a file is missing, or a checksum is wrong")
    for table, count in manifest["rows"].items():
        with archive.open(table_path(table)) as lines:
            if sum(1 for _ in lines) != count:
                raise ValueError("rows are missing")
    with archive.open(table_path("runs")) as lines:
        needed = {
            key: description for run in map(json.loads, lines) for key, description in _needed(run)
        }
    return manifest, list(_missing(archive, keys, needed))


def _missing(archive: zipfile.ZipFile, keys: set[str], needed: Mapping[str, str]) -> Iterator[str]:
    folders = defaultdict[str, set[str]](set)
    for key in keys:
        folder, _, name = key.rpartition("/")
        folders[folder].add(listing_line(name, archive.getinfo(key).file_size))
    for key, description in needed.items():
        if key not in keys and key not in folders:
            yield description
        elif f"{key}/{LISTING}" in keys:
            with archive.open(f"{key}/{LISTING}") as listing:
                listed = listing.read(_MAX_LISTING_BYTES).decode(errors="replace").splitlines()
            for line in sorted(set(listed) - folders[key]):
                yield f"all or part of {line.partition(' ')[2]!r:.100} in {description}"


def _needed(run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the key and a description of each folder or upload that the run needs."""
    for name, folder in run["files"].items():
        if not is_checkpoint(name):
            yield f"runs/{run['id']}/{folder}", f"the {name} of run {run['id']}"
    for upload_id in uploads.named_in(run["spec"]):
        yield f"{uploads.FOLDER}/{upload_id}", f"the upload {upload_id}"


def summary(missing: Sequence[str]) -> str:
    """Returns the first few missing files as one phrase, with a count of the rest."""
    unshown = len(missing) - _MISSING_SHOWN
    return ", ".join(missing[:_MISSING_SHOWN]) + (f" and {unshown:,} more" if unshown > 0 else "")
