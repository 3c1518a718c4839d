"""How methods and diagnostics meet models and the run around them. Every call takes a batch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from evaluation.results import Figure, Finding, Report
from simulators.worlds import Json, Question

TRAINING = "training"
CHECKPOINT = "checkpoint"
"""The kept folder from which interrupted training goes on."""


class Interrupted(Exception):
    """Raised by a workspace to stop its run, which may be resumed later."""


@dataclass(frozen=True)
class Example:
    prompt: str
    answer: str


@dataclass(frozen=True)
class Prompt:
    text: str
    answer_length: int
    """Tokens to allow, unless the model's spec sets a limit."""
    shots: tuple[Example, ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    prompt: str
    """Exactly what the model read, with any chat template."""
    cut_off: bool = False
    data: dict[str, Json] = field(default_factory=dict)


class Batched(Protocol):
    @property
    def batch_size(self) -> int:
        """How many inputs to pass at once."""

    @property
    def batch_sensitive(self) -> bool:
        """Whether an output can depend on the rest of its batch, as it does in half precision."""


@runtime_checkable
class Answerer(Batched, Protocol):
    def answer(self, questions: Sequence[Question]) -> list[Reply]: ...


@runtime_checkable
class TextModel(Batched, Protocol):
    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Greedy replies, in the order of the prompts."""


@dataclass(frozen=True)
class LoraWeights:
    rank: int
    alpha: float
    targets: tuple[str, ...]
    """Names of the layers to adapt; none stands for all linear layers."""


@dataclass(frozen=True)
class TrainingJob:
    name: str
    examples: Sequence[Example]
    dev_loss: Callable[["TrainableModel"], float]
    """Scores a checkpoint; the lowest is kept."""
    dev_checks: int
    weights: LoraWeights
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    micro_batch_size: int | None = None
    gradient_checkpointing: bool = False
    max_length: int | None = None


@runtime_checkable
class TrainableModel(TextModel, Protocol):
    def train(self, jobs: Sequence[TrainingJob], workspace: "Workspace") -> list[Self]:
        """A new model for each job. This one stays as it is."""

    def loss(self, examples: Sequence[Example]) -> float:
        """Mean cross-entropy of the answers' tokens."""

    def save_adapter(self, folder: Path) -> None: ...

    def with_adapter(self, folder: Path) -> Self: ...


class Files(Protocol):
    def kept(self, name: str) -> Path | None:
        """The folder last kept under this name, by any attempt at the run."""


class Workspace(Files, Protocol):
    """A run's link to the outside. Any call may raise in order to stop the run."""

    def keep(self, name: str) -> AbstractContextManager[Path]:
        """An empty folder. Once the block ends it is durable, and replaces its namesake."""

    def discard(self, name: str) -> None: ...

    def log(self, message: str) -> None: ...

    def note(self, facts: Mapping[str, Json]) -> None:
        """Adds to the run's provenance."""

    def show(self, name: str, figure: Figure) -> None: ...

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        """States the work done and the work in all, for each stage."""

    def advance(self, stage: str, done: int) -> None: ...

    def pulse(self) -> None:
        """Shows that the run is alive. It is cheap: call it inside long loops."""

    def finished_units(self, diagnostic: str) -> dict[str, Json]: ...

    def record(self, diagnostic: str, finding: Finding) -> None: ...

    def report(self, diagnostic: str, report: Report) -> None:
        """Replaces the diagnostic's metrics and figures."""
