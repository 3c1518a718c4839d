"""The base classes of model, method and diagnostic kinds."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, Self, TypeVar, cast

from evaluation import statistics
from evaluation.checks import CardTest
from evaluation.protocols import Answerer, Array, Files, Workspace
from evaluation.results import Explanation, Item, Metric, MetricInfo, Report, Series, UnitResult
from evaluation.training_sets import TrainingSet
from simulators.kinds import Ability, Kind, UserError
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json, World

T = TypeVar("T")

SIZE_SEPARATOR = " · "
"""In a model's label, the text between the architecture and the name of the size."""

ORACLE = "oracle"
SEEN_IN_TRAINING = "seen_in_training"
UNSEEN = {"sequences": "unseen"}
"""The label of a metric over the test sequences that are not in the model's training set."""
STEP = "step"
"""The label of a metric that was measured on the weights after some step of the training."""
EXAMPLE = "-example"
"""Ends the id of an item that was stored because of its verdict, and would bias a comparison."""
ALL_SEEN = "every test sequence was seen in training"
OVERLAP_MEASURES = {
    SEEN_IN_TRAINING: MetricInfo(
        "Test sequences seen in training",
        "The share of test sequences that the model was also trained on, and so could have "
        "memorised",
        proportion=True,
    )
}
"""Metrics to add to the `measures` of a diagnostic that defines `sampled_sequences`."""


def require(value: object, protocol: Callable[..., T]) -> T:
    """Returns the value typed as the protocol. Raises TypeError if a kind declared it wrongly."""
    if not isinstance(value, cast(type, protocol)):
        raise TypeError(f"{type(value).__name__} is not a {protocol.__name__}")
    return cast(T, value)


def kept_folder(files: Files, name: str) -> Path:
    """Returns the folder that a run stored under this name. Raises UserError if it is missing."""
    folder = files.kept(name)
    if folder is None:
        raise UserError(
            f"The earlier run's {name} is missing from the storage. Launch that run again."
        )
    return folder


class Checkpoint(NamedTuple):
    """Weights on the Hugging Face hub, or in one of the lab's model folders."""

    name: str
    revision: str | None


class ModelKind(Kind):
    """The parameters of a model, with what the lab must know of it before loading it."""

    loader: ClassVar[str]
    """The name of the module of `workers.loaders` that loads the model."""
    recorded: ClassVar[bool] = False
    """Whether the model's replies are read from a file, so that it can give no others."""

    def label(self) -> str:
        """Returns the name of the model's row in tables."""
        return self.title

    def parent_id(self) -> str | None:
        """Returns the id or label of the earlier run whose model this is, if there is one."""
        return None

    def adjust_root(self, root: "ModelKind") -> "ModelKind":
        """Returns the first model of its chain of runs, with any settings that this overrides."""
        return root

    def snapshot(self) -> Self:
        """Returns the kind with parameters that describe its weights as they are now."""
        return self

    def checkpoint(self) -> Checkpoint | None:
        """Returns the weights to load, whose size and layers can be read before a download."""
        return None

    def endpoint_name(self) -> str | None:
        """Returns the name of the endpoint that serves the model, if one does."""
        return None

    def least_memory(self, checkpoint_parameters: int, *, trains: bool) -> tuple[float, float]:
        """Returns the bytes that its weights take on a CPU and on a GPU, or zeros if unknown."""
        return 0, 0

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""

    def check_diagnostic(self, world: World, diagnostic: "Diagnostic") -> None:
        """Raises UserError if the diagnostic would ignore one of these parameters."""

    @classmethod
    def choices(cls, parameter: str, world: type[World]) -> dict[str, str]:
        """Returns the values that the world declares for a parameter, each with a description."""
        return {}

    def check_method(self, method: "Method") -> None:
        """Raises UserError, naming the method's field, if the method cannot be applied to it."""

    def needed(self) -> frozenset[Ability]:
        """Returns what the model needs with these parameters. By default, what its kind needs."""
        return self.needs

    def offered(self) -> frozenset[Ability]:
        """Returns what the model offers with these parameters, before `lacks` is subtracted."""
        return self.offers

    def memory_to_train_all(self, checkpoint_parameters: int) -> float:
        """Returns the bytes beyond `least_memory` that a method needs to train all its weights."""
        return 0

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        """Returns the abilities of its kind that these parameters do not have in the world."""
        return frozenset()

    def training_set(self, world: World) -> TrainingSet | None:
        """Returns the sequences that the model is trained on before any method is applied."""
        return None

    def check_length(self, tokens: int) -> None:
        """Raises UserError if the model cannot read a sequence of this many tokens."""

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
    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        """Returns the model, which implements the protocols of the abilities that it offers."""


class Method(Kind):
    """A way to prepare a model, such as fine-tuning, and to put questions to it."""

    trains: ClassVar[bool] = False
    scaffolded: ClassVar[bool] = False
    """Whether a tool or a harness gives its answers, so that a reply's text alone is not scored."""
    measures: ClassVar[Mapping[str, MetricInfo]] = {}
    """The metrics that the method itself reports."""

    def label(self) -> str:
        """Returns the name of the method's column in tables."""
        return self.title

    def check(self, world: World, earlier: Sequence["Method"]) -> None:
        """Raises UserError if the method cannot work in the world after the earlier methods."""

    def trains_all_weights(self) -> bool:
        """Returns whether it trains every weight of a text model, and not an adapter."""
        return False

    def training_stages(self) -> dict[str, int]:
        """Returns the number of steps of each training job, by the job's name."""
        return {}

    def training_items_used(self) -> int:
        """Returns how many `train` items the method uses, so that a later one can take others."""
        return 0

    def training_set(self, world: World, seed: int, items_seen: int) -> TrainingSet | None:
        """Returns the sequences that it trains on, after earlier methods used `items_seen`."""
        return None

    def prepare(self, subject: "Subject", world: World, seed: int, workspace: Workspace) -> None:
        """Trains, and stores in the workspace whatever `restore` needs. It may be resumed."""

    def restore(self, model: object, files: Files) -> object:
        """Returns the model as `prepare` left it."""
        return model

    def answerer(
        self, subject: "Subject", world: World, seed: int, files: Files
    ) -> Answerer | None:
        """Returns how questions are put to the model. By default, as before this method."""
        return subject.answerer

    def controls(self, before: "Subject", world: World, files: Files) -> dict[str, Answerer]:
        """Returns the controls to test beside the prepared model, by name."""
        return {}

    def evaluation_steps(self) -> tuple[int, ...]:
        """Returns the steps whose weights `prepare` stores, for the diagnostics to test too."""
        return ()

    def subject_at(
        self, step: int, before: "Subject", world: World, seed: int, files: Files
    ) -> "Subject":
        """Returns the model as it was after one of the `evaluation_steps`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Subject:
    """The model that diagnostics test, with its answerer and the method's controls."""

    model: object
    answerer: Answerer | None
    controls: Mapping[str, Answerer] = field(default_factory=dict)
    items_seen: int = 0
    heartbeat: Callable[[], None] = lambda: None
    """Call this inside long loops that do not call the model."""
    is_control: bool = False
    """Whether this is the oracle or a baseline, measured beside the run's model."""
    trained_in: tuple[World, ...] = ()
    """The world of each run that has trained the model."""


@dataclass(frozen=True)
class ItemFacts:
    """The fields of an item that every release has stored, apart from its texts and scores."""

    id: str
    split: str
    verdict: str
    given: Json
    """The `given` entry of the item's data, or None."""


@dataclass(frozen=True)
class Trial:
    """The test that an item posed. Two runs' items are paired only if their trials are equal."""

    sort: str
    """The name of the group of items that are compared together, such as a split."""
    content: Json
    """What the model was asked, without anything that depends on its replies or its method."""


class Diagnostic(Kind):
    """A test of a model. It splits its work into units, and summarises them as metrics."""

    scorer_version: ClassVar[int] = 1
    """Raise this whenever the same outputs of a model would give different metrics."""
    measures: ClassVar[Mapping[str, MetricInfo]]
    """The metrics that the diagnostic reports, with the headline metric first."""
    verdict_meanings: ClassVar[Mapping[str, str]] = {}
    """For each verdict of its items, a sentence that says what happened."""
    error_meaning: ClassVar[str] = ""
    """Completes "The error is …" for its items, if the world does not grade them."""
    items_span_splits: ClassVar[bool] = False
    """Whether each item is tested on every split, and stored under the one where it failed."""
    leading: ClassVar[int] = 1
    """How many of the first `measures` a study's overview and the top of a run's page show."""
    featured: ClassVar[tuple[str, ...]] = ()
    """The names of its figures that a study's overview shows."""
    paired: ClassVar[bool] = True
    """Whether its items are a sample of tests, on which two runs can be compared."""
    stores_replies: ClassVar[bool] = False
    """Whether it only asks questions and keeps each reply, so that they can be scored again."""
    scores_first_token: ClassVar[bool] = False
    """Whether its figures include the prediction after an empty prefix, if the model makes one."""
    uses_seed: ClassVar[bool] = True
    """Whether `measure` depends on the run's seed. If not, all seeds share their controls."""
    references: ClassVar[tuple[str, ...]] = ()
    """The names of its model-independent controls, besides the oracle and the world's baselines."""
    control_figures: ClassVar[tuple[str, ...]] = ()
    """The names of the figures of each control that `with_controls` reads."""
    compared_keys: ClassVar[tuple[str, ...]] = ()
    """The parts of each unit's outcome that `across_seeds` reads."""
    default_priority: ClassVar[int | None] = None
    """A spec that names no diagnostics gets the one with the lowest number that can run."""
    card_tests: ClassVar[tuple[CardTest, ...]] = ()
    """The checks of a report card that it can decide."""
    card_settings: ClassVar[Mapping[str, Json]] = {}
    """Settings cheaper than the defaults, so that a small network's report card takes minutes."""
    trivial_controls: ClassVar[Mapping[str, str]] = {}
    """The controls that know nothing of the world, which a model must beat on a report card.

    Each maps to the phrase that introduces its value. The world's trivial baselines count too.
    """

    @classmethod
    def measures_declared_by(cls, world: type[World]) -> Mapping[str, MetricInfo]:
        """Returns the metrics beyond `measures` that a world's own declarations add."""
        return {}

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        """Returns the names of the `measures` that a table of this world can show."""
        return list(cls.measures)

    def sample_size(self) -> int | None:
        """Returns how many items are tested in each split: by default the setting `n`, if any."""
        size = getattr(self, "n", None)
        return size if isinstance(size, int) else None

    def model_copies(self) -> int:
        """Returns how many copies of the model's weights it holds in memory at once."""
        return 1

    def item_id_prefix(self, metric: str) -> str:
        """Returns the id prefix of the items behind a metric, if several sorts are stored."""
        return ""

    def item_tolerance(self) -> float | None:
        """Returns the limit on a right item's error: by default the setting `tolerance`, if any."""
        tolerance = getattr(self, "tolerance", None)
        return tolerance if isinstance(tolerance, int | float) else None

    def explain(self, world: World, item: Item) -> Explanation:
        """Returns what the page of a stored item sets beside the truth."""
        return Explanation(item.data.get("prediction"))

    def pass_caveat(self, metrics: Sequence[Metric]) -> str | None:
        """Says why a result beyond the pass mark does not show what the check asks."""
        return None

    def failure_caveat(self, metrics: Sequence[Metric]) -> str | None:
        """Says why a failed check may be the fault of this test's settings, not of the model."""
        return None

    def scorer(self) -> dict[str, Json]:
        """Returns the settings, except those that only choose which items are tested or kept."""
        return self.model_dump(mode="json", exclude={"n", "splits", "items", "recheck"})

    def trial(self, item: ItemFacts, seed: int) -> Trial | None:
        """Returns the test that a stored item posed, or None to leave it out of comparisons."""
        return None if item.id.endswith(EXAMPLE) else Trial(item.split, [item.id, item.given])

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return ("id",)

    def check(self, world: World) -> None:
        """Raises UserError if these parameters cannot work in the world."""

    def check_method(self, method: Method) -> None:
        """Raises UserError if it cannot test a model that was last changed by this method."""

    @abstractmethod
    def units(self, world: World, subject: Subject) -> list[str]:
        """Returns the names of the pieces of work, each of which can be done on its own."""

    @abstractmethod
    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        """Does the work of these units, and yields their results as they finish."""

    @abstractmethod
    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        """Returns the metrics and figures from the units that have finished so far."""

    def control_models(self, world: World) -> tuple[str, ...]:
        """Returns the names of the oracle and baselines that are measured beside every run."""
        return ()

    def reference_models(self, world: World) -> dict[str, object]:
        """Returns further control models that only this diagnostic defines, by name."""
        return {}

    def with_controls(self, report: Report, controls: Mapping[str, Report]) -> Report:
        """Returns a finished run's report with the controls' metrics added, labelled by name."""
        metrics = [
            metric
            for name, control in controls.items()
            for metric in statistics.labelled(control.metrics, control=name)
        ]
        return Report([*report.metrics, *metrics], report.figures)

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        """Returns the test sequences of `id`, if training may have drawn the same ones."""
        return []

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        """Returns the headline metrics of `id` over the `sampled_sequences` that `keep` marks."""
        return []

    def bounds(
        self, world: World, metric: str, parameter: str, values: Sequence[float]
    ) -> list[Series]:
        """Returns theoretical bounds, for a study's plot of a metric against these values."""
        return []

    def across_seeds(self, world: World, seeds: Sequence[Mapping[str, Json]]) -> list[Metric]:
        """Returns metrics from the units of finished runs that differ only in their seeds."""
        return []
