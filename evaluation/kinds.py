"""The base classes of model, method and diagnostic kinds."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

from evaluation.protocols import Answerer, Files, Workspace
from evaluation.results import Finding, Measure, Metric, Report
from simulators.kinds import Kind
from simulators.worlds import Json, World

T = TypeVar("T")


def require(value: object, protocol: Callable[..., T]) -> T:
    """Holds a kind to what it declared, so that a wrong declaration fails plainly."""
    if not isinstance(value, cast(type, protocol)):
        raise TypeError(f"{type(value).__name__} is no {protocol.__name__}")
    return cast(T, value)


class ModelKind(Kind):
    control: ClassVar[bool] = False
    """Whether the model is a yardstick rather than a subject of study."""

    def label(self) -> str:
        """Names the model's row in tables."""
        return self.title

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""


class PlainModelKind(ModelKind):
    """A model that needs no torch. For the others, `workers` holds the code."""

    @abstractmethod
    def build(self, world: World) -> object: ...


class Method(Kind):
    trains: ClassVar[bool] = False

    def label(self) -> str:
        """Names the method's column in tables."""
        return self.title

    def check(self, world: World, earlier: Sequence["Method"]) -> None:
        """Raises UserError if it cannot follow the methods that made the model."""

    def training_steps(self) -> int:
        return 0

    def prepare(self, model: object, world: World, seed: int, workspace: Workspace) -> None:
        """Trains, and keeps in the workspace whatever `restore` needs. May be resumed."""

    def restore(self, model: object, files: Files) -> object:
        """The model as `prepare` left it."""
        return model

    def answerer(
        self, subject: "Subject", world: World, seed: int, files: Files
    ) -> Answerer | None:
        """How questions are put to the model. By default, as they were before this method."""
        return subject.answerer


@dataclass(frozen=True)
class Subject:
    """What diagnostics examine."""

    model: object
    answerer: Answerer | None


class Diagnostic(Kind):
    measures: ClassVar[Mapping[str, Measure]]
    """The metrics that it reports, the headline first."""

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""

    @abstractmethod
    def units(self, world: World, subject: Subject) -> list[str]:
        """Names for pieces of work, each of which can be done without the others."""

    @abstractmethod
    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[Finding]: ...

    @abstractmethod
    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        """Metrics and figures from the units finished so far."""

    def controls(self, world: World) -> list[Metric]:
        """The same metrics for the oracle and the trivial baselines, labelled `control`."""
        return []
