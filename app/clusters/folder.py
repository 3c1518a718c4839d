"""The folder that the shards of one study share. It may lie on a network file system.

study.json            which study the folder is for, and its number of shards
models/               the revision that each model is pinned to
shard-03-of-16.zip    the bundle of a shard that has ended
work/                 each unfinished shard's database, checkpoints and lock
"""

import errno
import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evaluation.kinds import Checkpoint
from simulators.kinds import UserError, digest
from store.settings import Settings
from store.storage import sync
from workers.models.hf import sources


@dataclass(frozen=True)
class Folder:
    path: Path

    def bundle(self, number: int, count: int) -> Path:
        return self.path / f"shard-{number:0{len(str(count))}}-of-{count}.zip"

    def work(self, number: int, count: int) -> Path:
        return self.path / "work" / self.bundle(number, count).stem

    def reserve(self, name: str, key: str, count: int) -> None:
        """Records which study the folder is for. Raises UserError if it is for another."""
        first = _write_once(self.path / "study.json", {"name": name, "key": key, "shards": count})
        if first["shards"] != count:
            raise UserError(
                f"--shard: {self.path} holds a study in {first['shards']} shards, not {count}. "
                "Keep that number, or choose another folder with --out."
            )
        if first["key"] != key:
            raise UserError(
                f"--out: {self.path} holds shards of {first['name']!r}, and the study, a file that "
                "it names or a scorer has changed since. Undo the change, or choose another "
                "folder. Its shards must also agree in --smoke and --skip-missing."
            )

    @contextmanager
    def locked(self, number: int, count: int) -> Iterator[None]:
        """Holds a shard's lock, which the system releases however the process ends."""
        path = self.work(number, count).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise UserError(
                        f"--shard: another process is running shard {number}/{count} in "
                        f"{self.path}. Wait for it, or stop it."
                    ) from None
                raise UserError(
                    f"--out: the file system of {self.path} cannot lock files ({error.strerror}). "
                    "Choose a folder on another one."
                ) from None
            yield

    def _pin_file(self, model: Checkpoint) -> Path:
        return self.path / "models" / f"{model.name.replace('/', '--')}-{digest(*model)}.json"

    def pinned(self, model: Checkpoint) -> str | None:
        path = self._pin_file(model)
        return str(_read(path, {"revision"})["revision"]) if path.exists() else None

    def pin(self, model: Checkpoint, settings: Settings) -> str:
        """Fetches a model at its pinned revision, pinning it if need be, and returns that."""
        wanted = self.pinned(model) or model.revision
        source = sources.fetch(
            model.name, wanted, settings.all_model_folders, convert_pickles=settings.convert_pickles
        )
        values = {"name": model.name, "revision": source.revision}
        return str(_write_once(self._pin_file(model), values)["revision"])


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that gets this name only once it is whole. The caller must hold a lock."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
        sync(partial)
        partial.replace(path)
        with suppress(OSError):  # not every file system can do this for a folder
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _write_once(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Writes the values unless the file exists, and returns those of the first writer."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            partial.write_text(json.dumps(values) + "\n", "utf-8")
            sync(partial)
            os.link(partial, path)  # it is atomic on NFS too, and fails if the name is taken
        except FileExistsError:
            pass
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            partial.replace(path)  # the file system has no hard links
        finally:
            partial.unlink(missing_ok=True)
    return _read(path, set(values))


def _read(path: Path, names: set[str]) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(values := json.loads(path.read_bytes()), dict) and names <= values.keys():
            return values
    raise UserError(f"--out: {path} is damaged, or is not Worldlab's. Choose another folder.")
