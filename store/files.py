"""Stores a run's folders, such as its weights and checkpoints.

Each attempt writes to folders with unique names, and a finished folder is never changed.
"""

import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError

from evaluation.protocols import StorageFailure
from store.settings import Settings
from store.storage import Storage, sync

LISTING = "worldlab-files.txt"
"""The file in each stored folder that lists its other files. Worldlab 0.1 did not write it."""


def listing_line(name: str, size: int) -> str:
    return f"{size} {name}"


def _write_listing(folder: Path) -> None:
    # A copied folder keeps the original's listing, so files lost from the original are detected.
    if not (folder / LISTING).exists():
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
        lines = (listing_line(file.name, file.stat().st_size) + "\n" for file in files)
        (folder / LISTING).write_text("".join(lines), "utf-8")


class RunFiles:
    """Reads and writes the stored folders of one run."""

    def __init__(self, settings: Settings, run_id: str, names: Mapping[str, str]) -> None:
        self.storage, self.root = Storage(settings), f"runs/{run_id}"
        self.names = names
        """The run's `files` column, which maps names to folders. Any other folder is ignored."""

    @cached_property
    def _copies(self) -> Path:
        """A temporary folder for copies from remote storage. It is removed with this object."""
        folder = tempfile.mkdtemp(prefix="worldlab-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _on_disk(self, folder: str) -> Path:
        return self.storage.local_path(f"{self.root}/{folder}") or self._copies / folder

    def keys(self, name: str) -> list[str]:
        """Returns the storage keys of the files in the named folder."""
        folder = f"{self.root}/{self.names[name]}"
        return [f"{folder}/{file}" for file in self.storage.names(folder)]

    def kept(self, name: str) -> Path | None:
        """Returns the local path of the named folder, downloading it if needed, or None."""
        if name not in self.names:
            return None
        path = self._on_disk(self.names[name])
        if not path.is_dir() and (keys := self.keys(name)):
            with self.storage.guarded():
                partial = Path(tempfile.mkdtemp(dir=self._copies))
                for key in keys:
                    with (
                        self.storage.open(key) as source,
                        (partial / Path(key).name).open("wb") as to,
                    ):
                        shutil.copyfileobj(source, to)
                partial.rename(path)
        return path if path.is_dir() else None

    @contextmanager
    def new_folder(self, name: str, attempt: int) -> Iterator[Path]:
        """Yields a new folder to write into. Its files are safely stored once the block ends."""
        path = self._on_disk(f"{name}-attempt{attempt}-{secrets.token_hex(4)}")
        try:
            path.mkdir(parents=True)
            yield path
            _write_listing(path)
            if self.storage.local_path(self.root):
                sync(*path.iterdir(), path, path.parent, path.parent.parent)
                return
            for file in path.iterdir():
                with file.open("rb") as source:
                    self.storage.write(f"{self.root}/{path.name}/{file.name}", source)
        except Exception as error:
            shutil.rmtree(path, ignore_errors=True)
            if isinstance(error, OSError | SafetensorError):
                raise self.storage.failure(error) from error
            raise

    def remove_unused_folders(self, attempt: int) -> None:
        """Tries to remove unused folders that this attempt or an earlier one wrote."""
        with suppress(StorageFailure):
            for folder in set(self.storage.names(self.root)) - set(self.names.values()):
                written_by = folder.rpartition("-attempt")[2].partition("-")[0]
                if written_by.isdecimal() and int(written_by) <= attempt:
                    self.storage.remove(f"{self.root}/{folder}")
                    shutil.rmtree(self._on_disk(folder), ignore_errors=True)
