"""The base classes of model, method and diagnostic kinds."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, Self, TypeVar, cast

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.protocols import Answerer, Array, Files, Workspace
from evaluation.results import Metric, MetricInfo, Report, Series, UnitResult
from evaluation.training_sets import TrainingSet
from simulators.kinds import Ability, Kind, UserError
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json, World

T = TypeVar("T")

BEFORE_SIZE = " · "
"""In a model's label, it parts the architecture from the name of the size."""

ORACLE = "oracle"
SEEN_IN_TRAINING = "seen_in_training"
UNSEEN = {"sequences": "unseen"}
"""Labels a metric over the test sequences that are not in the model's training set."""
ALL_SEEN = "every test sequence was seen in training"
OVERLAP_MEASURES = {
    SEEN_IN_TRAINING: MetricInfo("Test sequences seen in training", proportion=True)
}
"""For the `measures` of a diagnostic that has `sampled_sequences`."""


def require(value: object, protocol: Callable[..., T]) -> T:
    """Holds a kind to what it declared, so that a wrong declaration fails plainly."""
    if not isinstance(value, cast(type, protocol)):
        raise TypeError(f"{type(value).__name__} is no {protocol.__name__}")
    return cast(T, value)


def kept_folder(files: Files, name: str) -> Path:
    folder = files.kept(name)
    if folder is None:
        raise UserError(
            f"The earlier run's {name} is missing from the storage. Launch that run anew."
        )
    return folder


class Checkpoint(NamedTuple):
    """Weights on the Hugging Face hub, or in one of the lab's model folders."""

    name: str
    revision: str | None


class ModelKind(Kind):
    loader: ClassVar[str]
    """Names the module of `workers.loaders` that loads it."""
    recorded: ClassVar[bool] = False
    """Whether its replies were made elsewhere and are read from a file, so it can give no more."""

    def label(self) -> str:
        """Names the model's row in tables."""
        return self.title

    def parent_id(self) -> str | None:
        """The id or label of the earlier run whose model this is, if it is one."""
        return None

    def adjust_root(self, root: "ModelKind") -> "ModelKind":
        """Returns the model with which its chain of runs began, with any settings it overrides."""
        return root

    def snapshot(self) -> Self:
        """Returns the kind with parameters that describe its weights as they are now."""
        return self

    def checkpoint(self) -> Checkpoint | None:
        """The weights that it loads, whose size and layers can be looked up before a download."""
        return None

    def endpoint_name(self) -> str | None:
        """The server that answers for it, which the lab's settings must name."""
        return None

    def least_memory(self, checkpoint_parameters: int, *, trains: bool) -> tuple[float, float]:
        """Returns the bytes that its weights take on a CPU and on a GPU, or zeros if unknown."""
        return 0, 0

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""

    @classmethod
    def choices(cls, parameter: str, world: type[World]) -> dict[str, str]:
        """Returns the values that the world declares for a parameter, each with a description."""
        return {}

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        """Returns the abilities of its kind that these parameters do not have in the world."""
        return frozenset()

    def training_set(self, world: World) -> TrainingSet | None:
        """The sequences that the model learns from before any method is applied."""
        return None

    def check_length(self, tokens: int) -> None:
        """Raises UserError if it cannot read a sequence of this many tokens."""

    def check_uploads(
        self, world: World, diagnostics: Sequence["Diagnostic"], read: Callable[[str], bytes]
    ) -> list[str]:
        """Raises UserError if a file that it names is missing or unfit. May take seconds.

        Returns notices to show before the run starts.
        """
        return []


class PlainModelKind(ModelKind):
    """A model that needs no torch, and so builds itself."""

    loader = "plain"

    @abstractmethod
    def build(self, world: World, seed: int, workspace: Workspace) -> object: ...


class Method(Kind):
    trains: ClassVar[bool] = False
    scaffolded: ClassVar[bool] = False
    """Whether a tool or a harness gives its answers, so that a reply's text alone is not scored."""
    measures: ClassVar[Mapping[str, MetricInfo]] = {}
    """Metrics that it reports itself."""

    def label(self) -> str:
        """Names the method's column in tables."""
        return self.title

    def check(self, world: World, earlier: Sequence["Method"]) -> None:
        """Raises UserError if it cannot follow the methods that made the model."""

    def training_stages(self) -> dict[str, int]:
        """Steps, by the name of the training job."""
        return {}

    def training_items_used(self) -> int:
        """How many items of `train` it uses up, so that a later method can take fresh ones."""
        return 0

    def training_set(self, world: World, seed: int, items_seen: int) -> TrainingSet | None:
        """The sequences that it trains on, after earlier methods have used `items_seen`."""
        return None

    def prepare(self, subject: "Subject", world: World, seed: int, workspace: Workspace) -> None:
        """Trains, and keeps in the workspace whatever `restore` needs. May be resumed."""

    def restore(self, model: object, files: Files) -> object:
        """The model as `prepare` left it."""
        return model

    def answerer(
        self, subject: "Subject", world: World, seed: int, files: Files
    ) -> Answerer | None:
        """How questions are put to the model. By default, as they were before this method."""
        return subject.answerer

    def controls(self, before: "Subject", world: World, files: Files) -> dict[str, Answerer]:
        """What to test beside the prepared model, by name."""
        return {}


@dataclass(frozen=True)
class Subject:
    """What diagnostics examine."""

    model: object
    answerer: Answerer | None
    controls: Mapping[str, Answerer] = field(default_factory=dict)
    items_seen: int = 0
    heartbeat: Callable[[], None] = lambda: None
    """To be called inside long loops that do not call the model."""
    is_control: bool = False
    """Whether it is the oracle or a baseline, measured beside the run's own model."""


@dataclass(frozen=True)
class ItemFacts:
    """What every release has stored of an item, apart from its texts and scores."""

    id: str
    split: str
    verdict: str
    given: Json
    """The `given` of its data, or None."""


@dataclass(frozen=True)
class Trial:
    """The test that an item posed. Two runs' items are paired only if their trials are equal."""

    sort: str
    """Names the items that are compared together, such as a split."""
    content: Json
    """What the model was asked, without anything that depends on its replies or its prompt."""


class Diagnostic(Kind):
    scorer_version: ClassVar[int] = 1
    """Raise this whenever the same outputs of a model would give other figures."""
    measures: ClassVar[Mapping[str, MetricInfo]]
    """The metrics that it reports, the headline first."""
    leading: ClassVar[int] = 1
    """How many of those a study's overview shows."""
    featured: ClassVar[tuple[str, ...]] = ()
    """The names of its figures that a study's overview shows."""
    paired: ClassVar[bool] = True
    """Whether its items are a sample of tests, on which two runs can be compared."""
    stores_replies: ClassVar[bool] = False
    """Whether it only asks questions and keeps each reply, so that they can be scored again."""
    scores_first_token: ClassVar[bool] = False
    """Whether its figures include the prediction after an empty prefix, if the model makes one."""
    uses_seed: ClassVar[bool] = True
    """Whether `measure` draws from the run's seed. If not, all seeds share their controls."""
    references: ClassVar[tuple[str, ...]] = ()
    """Names its controls that depend on no model, besides the oracle and the world's baselines."""
    control_figures: ClassVar[tuple[str, ...]] = ()
    """Names the figures of each control that `with_controls` reads."""
    compared_keys: ClassVar[tuple[str, ...]] = ()
    """The parts of each unit's outcome that `across_seeds` reads."""
    default_priority: ClassVar[int | None] = None
    """A spec that names no diagnostics gets the one with the lowest number that can work."""
    card_tests: ClassVar[tuple[CardTest, ...]] = ()
    """The checks of a report card that it can decide."""
    card_settings: ClassVar[Mapping[str, Json]] = {}
    """Lighter than its defaults, so that a small network's report card takes minutes."""
    trivial_controls: ClassVar[Mapping[str, str]] = {}
    """Its controls that know nothing of the world, which a model must beat on a report card, each
    with the words that introduce its value. The world's trivial baselines count too."""

    @classmethod
    def measures_declared_by(cls, world: type[World]) -> Mapping[str, MetricInfo]:
        """Returns the metrics beyond `measures` that a world's own declarations add."""
        return {}

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        """Those of `measures` that a table of this world can show."""
        return list(cls.measures)

    def sample_size(self) -> int | None:
        """How many items it tests in each split: by default its setting `n`, if it has one."""
        size = getattr(self, "n", None)
        return size if isinstance(size, int) else None

    def item_id_prefix(self, metric: str) -> str:
        """How the ids begin of the items behind a metric, if it keeps items of several sorts."""
        return ""

    def doubt(self, metrics: Sequence[Metric]) -> str | None:
        """Says why a failed check may be the fault of this test's settings, not of the model."""
        return None

    def scorer(self) -> dict[str, Json]:
        """Its settings, but for those that only say which items are met or kept."""
        return self.model_dump(mode="json", exclude={"n", "splits", "items", "recheck"})

    def trial(self, item: ItemFacts, seed: int) -> Trial | None:
        """Returns the test that a stored item posed, or None to leave it out of comparisons."""
        return Trial(item.split, [item.id, item.given])

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return ("id",)

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""

    @abstractmethod
    def units(self, world: World, subject: Subject) -> list[str]:
        """Names for pieces of work, each of which can be done without the others."""

    @abstractmethod
    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]: ...

    @abstractmethod
    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        """Metrics and figures from the units finished so far."""

    def control_models(self, world: World) -> tuple[str, ...]:
        """Names the oracle and the world's baselines that are measured beside every run."""
        return ()

    def reference_models(self, world: World) -> dict[str, object]:
        """Further models to measure as controls, by name, which only this diagnostic defines."""
        return {}

    def with_controls(self, report: Report, controls: Mapping[str, Report]) -> Report:
        """Adds what the controls measured, by their names, to a finished run's report."""
        metrics = [
            metric
            for name, control in controls.items()
            for metric in statistics.labelled(control.metrics, control=name)
        ]
        return Report([*report.metrics, *metrics], report.figures)

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        """The test sequences of `id`, if training may have drawn the same ones by chance."""
        return []

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        """The headlines of `id` over those of `sampled_sequences` that `keep` marks."""
        return []

    def bounds(
        self, world: World, metric: str, parameter: str, values: Sequence[float]
    ) -> list[Series]:
        """Lines from theory, for a study's figure of a metric against these values."""
        return []

    def across_seeds(self, world: World, seeds: Sequence[Mapping[str, Json]]) -> list[Metric]:
        """Metrics from the units of finished runs that differ only in their seeds."""
        return []
