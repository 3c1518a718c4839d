"""How methods and diagnostics meet models and the run around them. Every call takes a batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from numpy.typing import NDArray

from evaluation.activations import HasActivations
from evaluation.results import Figure, Report, UnitResult
from simulators.kinds import UserError
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json, Question

DOWNLOADING, TRAINING = "downloading", "training"

Array = NDArray[Any]


class Interrupted(Exception):
    """Raised by a workspace to stop its run, which may be resumed later."""


class StorageFailure(UserError):
    """Files could not be written or read. It may pass."""


@dataclass(frozen=True)
class Example:
    prompt: str
    answer: str
    ends: bool = True
    """Whether training also teaches that nothing follows the answer."""


@dataclass(frozen=True)
class Prompt:
    text: str
    answer_length: int
    """Tokens to allow, unless the model's spec sets a limit."""
    shots: tuple[Example, ...] = ()
    opening: str = ""
    """Text with which the reply is made to begin."""
    sample: int | None = None
    """A seed with which to sample at temperature 1. Local models are sampled by their tokens."""


@dataclass(frozen=True)
class Reply:
    text: str
    prompt: str
    """Exactly what the model read, with any chat template."""
    cut_off: bool = False
    data: dict[str, Json] = field(default_factory=dict)
    answer: str | None = None
    """What is scored in place of the text, where a tool or a scaffold gave the answer."""
    failure: str | None = None
    """The verdict, where a tool or a scaffold could give no answer."""
    choice: "Choice | None" = None


@dataclass(frozen=True)
class Choice:
    """Both replies of a model that may call a tool."""

    probability: float
    called: bool
    without_call: Reply
    with_call: Reply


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
class ReadOut:
    """An added loss: the squared error of a fixed linear map from the prompt's last token."""

    layer: int
    weights: Array
    bias: Array
    targets: Array
    """One row for each example; NaN is no target."""
    loss_weight: float


@dataclass(frozen=True)
class TrainingJob:
    name: str
    """Names its stage of progress, its loss curve and its checkpoint."""
    examples: Sequence[Any]
    """`Example`s for a text model, and a world's sequences for any other."""
    dev_loss: Callable[["Trainable"], float]
    """Scores a checkpoint; the lowest is kept."""
    dev_checks: int
    weights: LoraWeights | None
    """None trains them all."""
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    micro_batch_size: int | None = None
    gradient_checkpointing: bool = False
    max_length: int | None = None
    read_out: ReadOut | None = None
    noise: float = 0
    """The standard deviation of what is added to the coordinates that a model reads."""
    first_token_weight: float = 1
    """In the loss, the first token of an answer counts as this many."""

    @property
    def checkpoint(self) -> str:
        """The kept folder from which interrupted training goes on."""
        return f"checkpoint of {self.name}".replace(" ", "-")


@runtime_checkable
class Trainable(Protocol):
    def train(self, jobs: Sequence[TrainingJob], workspace: "Workspace") -> list[Self]:
        """A new model for each job. This one stays as it is."""

    def loss(self, examples: Sequence[Any]) -> float:
        """Mean cross-entropy of the tokens that training would teach."""

    def save_trained(self, folder: Path) -> None:
        """Stores what training changed."""

    def with_trained(self, folder: Path) -> Self: ...


@runtime_checkable
class TrainableModel(TextModel, Trainable, Protocol):
    def opening_probabilities(self, prompts: Sequence[Prompt]) -> list[float]:
        """The probability that each reply would begin with its opening unforced."""


@runtime_checkable
class OpenModel(TrainableModel, HasActivations, Protocol):
    """A language model whose weights can be edited."""

    def original(self) -> Self | None:
        """The model before any adapter or edit; None if it is this one."""

    def with_scaled_neurons(self, neurons: Sequence[Sequence[int]], scale: float) -> Self:
        """Scales these columns of each layer's down projection. This model stays as it is."""

    def save_edit(self, folder: Path) -> Array:
        """Returns the differences from the base weights that it stored."""

    def with_edit(self, folder: Path) -> Self: ...


class Cursor(Protocol):
    """Sequences that grow a token at a time. What they hold is never read again."""

    @property
    def probabilities(self) -> Array:
        """Of the next token, indexed by row and token."""

    def advance(self, rows: Array, tokens: Array) -> None:
        """From now on row i is the old row `rows[i]` followed by `tokens[i]`. Rows may repeat."""


@runtime_checkable
class SequenceModel(Protocol):
    """Predicts the tokens of one world."""

    @property
    def batch_size(self) -> int:
        """How many rows a cursor should hold at once."""

    def predict(self, words: Sequence[TokenSequence]) -> list[Array]:
        """For each word, the distribution before each of its tokens."""

    def follow(self, prefixes: Sequence[TokenSequence]) -> Cursor: ...


@runtime_checkable
class PositionModel(Protocol):
    def next_positions(self, prefixes: PrefixSet) -> Array:
        """Returns the observation expected after each prefix, indexed by prefix and dimension."""


Regressor = Callable[[Array, Array, Array], Array]
"""Given the examples' states and labels, predicts the labels of further states."""


@dataclass(frozen=True)
class Task:
    """Something new to learn: labels for some prefixes, read by a fresh head."""

    training_data: LabelledPrefixes
    classes: int
    """0 where the labels are values."""
    steps: int
    batch_size: int
    """In sequences."""
    learning_rate: float
    seed: int
    checks: int = 1
    """How often to predict, evenly spaced; the last is at the end."""
    regressor: Regressor | None = None
    """How the oracle learns from the true states, if the labels come with no rule."""
    reduce_predictions: Callable[[Iterable[Array]], list[Array]] = list
    """Reduces a check's predictions, which a learner yields a set at a time, to its result."""


@runtime_checkable
class LearnsTasks(Protocol):
    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """By check and set, what a tuned copy predicts. This model stays as it is.

        Values are indexed by prefix and part; chances by class besides.
        """


@runtime_checkable
class ReadsTokensAsText(Protocol):
    def as_sequence_model(self, vocabulary: Sequence[str]) -> SequenceModel:
        """This text model, reading and predicting a world's tokens as text."""


class Files(Protocol):
    def kept(self, name: str) -> Path | None:
        """The folder last kept under this name, by any attempt at the run."""


class Workspace(Files, Protocol):
    """A run's link to the outside. Any call may raise in order to stop the run."""

    checkpoint_seconds: float

    def keep(self, name: str) -> AbstractContextManager[Path]:
        """An empty folder. Once the block ends it is durable, and replaces its namesake."""

    def discard(self, name: str) -> None: ...

    def upload(self, upload_id: str) -> bytes: ...

    def log(self, message: str) -> None: ...

    def note(self, facts: Mapping[str, Json]) -> None:
        """Adds to the run's provenance."""

    def show(self, name: str, figure: Figure) -> None: ...

    def begin(self, stage: str) -> None:
        """Names a stage whose work cannot be counted."""

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        """States the work done and the work in all, for each stage."""

    def advance(self, stage: str, done: int) -> None: ...

    def heartbeat(self) -> None:
        """Shows that the run is alive. It is cheap: call it inside long loops."""

    def finished_units(self, diagnostic: str) -> dict[str, Json]: ...

    def record(self, diagnostic: str, unit_result: UnitResult) -> None: ...

    def remember(self, name: str, units: dict[str, Json]) -> None:
        """Stores what must not be done twice, for `finished_units`. It never stops the run."""

    def report(self, diagnostic: str, report: Report) -> None:
        """Replaces the diagnostic's metrics and figures."""
