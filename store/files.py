"""A run's folders on disk. Each attempt writes under its own name."""

import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from store.settings import Settings


@dataclass(frozen=True)
class RunFiles:
    root: Path
    names: Mapping[str, str]
    """As in the run's row. A folder that no row names does not count."""

    @classmethod
    def of(cls, settings: Settings, run_id: str, names: Mapping[str, str]) -> "RunFiles":
        return cls(settings.home / "runs" / run_id, names)

    def kept(self, name: str) -> Path | None:
        folder = self.root / self.names[name] if name in self.names else None
        return folder if folder and folder.is_dir() else None

    def new_folder(self, name: str, attempt: int) -> Path:
        folder = self.root / f"{name}-attempt{attempt}-{secrets.token_hex(4)}"
        folder.mkdir(parents=True)
        return folder

    def make_durable(self, folder: Path) -> None:
        for path in (*folder.iterdir(), folder, self.root, self.root.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove(self, name: str) -> None:
        if folder := self.kept(name):
            shutil.rmtree(folder, ignore_errors=True)
