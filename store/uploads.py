"""Files that users bring. Each is named by its content, so a spec pins what it ran on."""

import hashlib
import re
import secrets

from simulators.kinds import UserError
from store.settings import Settings

MAX_UPLOAD_BYTES = 32 * 2**20


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"u[0-9a-f]{24}", text))


def save(settings: Settings, data: bytes) -> str:
    if len(data) > MAX_UPLOAD_BYTES:
        raise UserError(f"file: it is larger than the limit of {MAX_UPLOAD_BYTES >> 20} MB")
    upload_id = "u" + hashlib.sha256(data).hexdigest()[:24]
    folder = settings.home / "uploads"
    folder.mkdir(exist_ok=True)
    partial = folder / f".{secrets.token_hex(8)}"
    partial.write_bytes(data)
    partial.replace(folder / upload_id)
    return upload_id


def read(settings: Settings, upload_id: str) -> bytes:
    path = settings.home / "uploads" / upload_id
    if not (is_id(upload_id) and path.is_file()):
        raise UserError(
            "no upload has this id. Upload the file first, and give the id that it gets"
        )
    return path.read_bytes()
