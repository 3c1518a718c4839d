"""Stores weights and uploads in a folder or on S3. A key is a path with forward slashes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from evaluation.protocols import StorageFailure
from store import faults
from store.redaction import redact
from store.settings import Settings

_CHUNK_BYTES = 2**20


class Storage:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with self.guarded():
            url = settings.storage_url or str(settings.home)
            # Other processes write too, so directory listings must not be cached.
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns any error of the back end, except a missing file, into a StorageFailure."""
        try:
            yield
        except (FileNotFoundError, StorageFailure):
            raise
        except Exception as error:  # each back end has errors of its own
            raise self.failure(error) from error

    def failure(self, error: Exception) -> StorageFailure:
        """Returns a StorageFailure whose message explains the error to the user."""
        if faults.is_disk_full(error):
            # The files of a remote storage pass through a temporary folder.
            is_local = not (self._settings.storage_url or "").startswith("s3://")
            return StorageFailure(faults.STORAGE_FULL if is_local else faults.DISK_FULL)
        reason = error.strerror if isinstance(error, OSError) and error.errno else None
        return StorageFailure(
            f"The lab's storage failed: {redact(reason or str(error), self._settings):.300}. "
            "Check its free space and WORLDLAB_STORAGE_URL, then retry."
        )

    def local_path(self, key: str) -> Path | None:
        """Returns the key's path if the storage is a local folder, and otherwise None."""
        return Path(self._root, key) if isinstance(self._files, LocalFileSystem) else None

    def names(self, key: str) -> list[str]:
        """Returns the names directly under the key, without hidden files such as `.DS_Store`."""
        with suppress(FileNotFoundError), self.guarded():
            paths = self._files.ls(f"{self._root}/{key}", detail=False)
            names = (PurePosixPath(path).name for path in paths)
            return sorted(name for name in names if not name.startswith("."))
        return []

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        """Opens a stored file for reading. Raises FileNotFoundError if there is no such file."""
        with self.guarded():
            file = self._files.open(f"{self._root}/{key}", "rb")
        with file:
            yield file

    def copy(self, key: str, target: IO[bytes]) -> None:
        """Copies a stored file to `target`. Raises FileNotFoundError if there is no such file.

        Errors in writing to `target` are raised unchanged, since the storage did not cause them.
        """
        with self.open(key) as source:
            while True:
                with self.guarded():
                    chunk = source.read(_CHUNK_BYTES)
                if not chunk:
                    return
                target.write(chunk)

    def write(self, key: str, source: IO[bytes]) -> None:
        """Stores a file atomically and durably."""
        with self.guarded():
            if path := self.local_path(key):
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_name(f".{secrets.token_hex(8)}")
                try:
                    with partial.open("wb") as file:
                        shutil.copyfileobj(source, file)
                    sync(partial)
                    sync(partial.replace(path).parent)
                finally:
                    partial.unlink(missing_ok=True)
            else:
                with self._files.open(f"{self._root}/{key}", "wb") as file:
                    shutil.copyfileobj(source, file)

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError), self.guarded():
            self._files.rm(f"{self._root}/{key}", recursive=True)


def sync(*paths: Path) -> None:
    """Flushes these files and folders to disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
