"""Stores the files that users upload.

A file's id is a hash of its content, so a spec identifies exactly the data that it ran on.
"""

import hashlib
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from simulators.kinds import UserError
from store.settings import Settings
from store.storage import Storage

FOLDER = "uploads"
MAX_UPLOAD_BYTES = 32 * 2**20


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"u[0-9a-f]{24}", text))


def named_in(spec: Mapping[str, Any]) -> list[str]:
    """Returns the ids of the uploads that a run's stored spec refers to."""
    values = (*spec["world"].values(), *spec["model"].values())
    return [value for value in values if isinstance(value, str) and is_id(value)]


def id_of(data: bytes) -> str:
    return "u" + hashlib.sha256(data).hexdigest()[:24]


def save(settings: Settings, data: bytes) -> str:
    if len(data) > MAX_UPLOAD_BYTES:
        raise UserError(f"file: it is larger than the limit of {MAX_UPLOAD_BYTES >> 20} MB")
    upload_id = id_of(data)
    Storage(settings).write(f"{FOLDER}/{upload_id}", io.BytesIO(data))
    return upload_id


def read(settings: Settings, upload_id: str) -> bytes:
    if is_id(upload_id):
        with suppress(FileNotFoundError), Storage(settings).open(f"{FOLDER}/{upload_id}") as file:
            return file.read()
    raise UserError("no upload has this id. Upload the file first, and give the id that it gets")
