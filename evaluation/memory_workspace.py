"""A workspace without a database, for checks, benchmarks and tests."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from evaluation.results import Figure, Item, Report, UnitResult
from simulators.worlds import Json


class MemoryWorkspace:
    """Keeps files under `root`, and everything else in memory."""

    checkpoint_seconds = 60.0

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: dict[str, Path] = {}
        self.lines: list[str] = []
        self.facts: dict[str, Json] = {}
        self.figures: dict[str, Figure] = {}
        self.units: dict[str, dict[str, Json]] = defaultdict(dict)
        self.items: list[Item] = []
        self.reports: dict[str, Report] = {}

    def kept(self, name: str) -> Path | None:
        return self.folders.get(name)

    @contextmanager
    def keep(self, name: str) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.root))
        yield folder
        self.discard(name)
        self.folders[name] = folder

    def discard(self, name: str) -> None:
        if name in self.folders:
            shutil.rmtree(self.folders.pop(name))

    def upload(self, upload_id: str) -> bytes:
        return (self.root / upload_id).read_bytes()

    def log(self, message: str) -> None:
        self.lines.append(message)

    def note(self, facts: Mapping[str, Json]) -> None:
        self.facts.update(facts)

    def show(self, name: str, figure: Figure) -> None:
        self.figures[name] = figure

    def begin(self, stage: str) -> None:
        """Nobody watches this workspace's progress."""

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        """Nobody watches this workspace's progress."""

    def advance(self, stage: str, done: int) -> None:
        """Nobody watches this workspace's progress."""

    def heartbeat(self) -> None:
        """Nothing can cancel work in this workspace."""

    def finished_units(self, diagnostic: str) -> dict[str, Json]:
        return dict(self.units[diagnostic])

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        self.units[diagnostic] |= unit_result.units
        self.items += unit_result.items

    def remember(self, name: str, units: dict[str, Json]) -> None:
        self.units[name] |= units

    def report(self, diagnostic: str, report: Report) -> None:
        self.reports[diagnostic] = report
