"""The interfaces through which methods and diagnostics use a model and the run's workspace.

Every call to a model takes a batch of inputs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, Self, runtime_checkable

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
    """Raised when files cannot be written or read. The fault may be temporary."""


class BeyondLimits(UserError):
    """Raised by a model for an input that it cannot read, such as one longer than its context.

    The diagnostic that asked is skipped, with the message as its note.
    """


@dataclass(frozen=True)
class Example:
    """A prompt with its correct answer, for training or as a few-shot example."""

    prompt: str
    answer: str
    ends: bool = True
    """Whether the model is also trained to end its reply after the answer."""
    unscored: tuple[tuple[int, int], ...] = ()
    """Spans of the answer that were chosen at random. A character network has no loss on them."""


@dataclass(frozen=True)
class Sampling:
    """How to draw one reply at random."""

    temperature: float
    top_p: float
    seed: int


@dataclass(frozen=True)
class Prompt:
    """A request for one reply from a text model."""

    text: str
    answer_length: int
    """The most tokens to generate, unless the model's spec sets a limit."""
    shots: tuple[Example, ...] = ()
    opening: str = ""
    """A prefill: text that the reply is forced to begin with."""
    sample: int | None = None
    """A seed for an endpoint to sample with at temperature 1. Local models do not use it."""
    sampling: Sampling | None = None
    """How any model must sample the reply. A model that cannot do exactly this raises UserError."""


@dataclass(frozen=True)
class Reply:
    """What a model replied to one prompt."""

    text: str
    prompt: str
    """Exactly what the model read, with any chat template."""
    cut_off: bool = False
    data: dict[str, Json] = field(default_factory=dict)
    answer: str | None = None
    """The answer to score in place of the text, if a tool or a scaffold produced one."""
    failure: str | None = None
    """The verdict to record if a tool or a scaffold could produce no answer."""
    choice: "Choice | None" = None


@dataclass(frozen=True)
class Choice:
    """A model's decision on whether to call a tool, with its reply in either case."""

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
    """Answers a world's questions, by prompting a model or in any other way."""

    def answer(self, questions: Sequence[Question]) -> list[Reply]: ...


@runtime_checkable
class TextModel(Batched, Protocol):
    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Returns the replies in order, decoded greedily unless a prompt asks for sampling."""


@runtime_checkable
class FormatsPrompts(Protocol):
    def as_read(self, text: str) -> str:
        """Returns exactly what the model reads when it is given this prompt."""


@dataclass(frozen=True)
class LoraWeights:
    """The shape of a LoRA adapter."""

    rank: int
    alpha: float
    targets: tuple[str, ...]
    """The names of the layers to adapt. An empty tuple means all linear layers."""


@dataclass(frozen=True)
class ReadOut:
    """An auxiliary loss: the squared error of a fixed linear probe at the prompt's last token."""

    layer: int
    weights: Array
    bias: Array
    targets: Array
    """The probe's targets, as `[example, quantity]`. NaN means that there is no target."""
    loss_weight: float


def snapshot_name(step: int) -> str:
    return f"snapshot-of-step-{step}"


@dataclass(frozen=True)
class TrainingJob:
    """The data and hyperparameters of one training."""

    name: str
    """The name of the job's progress stage, loss curve and checkpoint."""
    examples: Sequence[Any]
    """`Example`s for a text model, and a world's sequences for any other."""
    dev_loss: Callable[["Trainable"], float]
    """Scores a checkpoint on held-out data. The checkpoint with the lowest score is kept."""
    dev_checks: int
    weights: LoraWeights | None
    """The LoRA adapter to train, or None to train all of the model's weights."""
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    micro_batch_size: int | None = None
    gradient_checkpointing: bool = False
    max_length: int | None = None
    read_out: ReadOut | None = None
    noise: float = 0
    """The standard deviation of the noise added to the coordinates that a model reads."""
    first_token_weight: float = 1
    """The weight in the loss of an answer's first token. Every other token has weight 1."""
    snapshot_steps: tuple[int, ...] = ()
    """The steps after which the weights are stored, each in the folder `snapshot_name(step)`."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """The optimiser of a job that trains all weights."""

    @property
    def checkpoint(self) -> str:
        """The name of the stored folder from which interrupted training resumes."""
        return f"checkpoint of {self.name}".replace(" ", "-")


@runtime_checkable
class Trainable(Protocol):
    def train(self, jobs: Sequence[TrainingJob], workspace: "Workspace") -> list[Self]:
        """Returns a newly trained model for each job, and leaves this model unchanged."""

    def loss(self, examples: Sequence[Any]) -> float:
        """Returns the mean loss over the tokens that the model would be trained on."""

    def save_trained(self, folder: Path) -> None:
        """Saves the weights that training changed."""

    def with_trained(self, folder: Path) -> Self:
        """Returns a copy of this model with the weights that `save_trained` saved."""


@runtime_checkable
class TrainableModel(TextModel, Trainable, Protocol):
    def opening_probabilities(self, prompts: Sequence[Prompt]) -> list[float]:
        """Returns the probability that each reply would begin with its `opening` unforced."""


@runtime_checkable
class OpenModel(TrainableModel, HasActivations, Protocol):
    """A language model whose weights can be edited."""

    def original(self) -> Self | None:
        """Returns the model without any adapter or edit, or None if this model has neither."""

    def with_scaled_neurons(
        self, neurons: Sequence[Sequence[int]], scale: float, max_change: float | None = None
    ) -> Self:
        """Returns a copy in which these columns of each layer's down projection are scaled.

        No weight changes by more than `max_change`.
        """

    def save_edit(self, folder: Path) -> Array:
        """Saves the edit, and returns its differences from the base weights."""

    def with_edit(self, folder: Path) -> Self:
        """Returns a copy of this model with the edit that `save_edit` saved."""


class Cursor(Protocol):
    """A batch of sequences that grow one token at a time, without rereading their prefixes."""

    @property
    def probabilities(self) -> Array:
        """The probabilities of the next token, as `[row, token]`."""

    def advance(self, rows: Array, tokens: Array) -> None:
        """Makes row i the old row `rows[i]` followed by `tokens[i]`. Rows may repeat."""


@runtime_checkable
class SequenceModel(Protocol):
    """Predicts the tokens of one world."""

    @property
    def batch_size(self) -> int:
        """How many rows a cursor should hold at once."""

    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        """Returns the distribution before each token of each sequence, as `[position, token]`."""

    def follow(self, prefixes: Sequence[TokenSequence]) -> Cursor:
        """Reads the prefixes, and returns a cursor with one row for each."""


@runtime_checkable
class HasOtherTokens(Protocol):
    """A sequence model that renormalises, because its vocabulary may exceed the world's."""

    def removed_probabilities(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        """Returns the probability that the other tokens had before each token of each sequence."""


@runtime_checkable
class PositionModel(Protocol):
    def next_positions(self, prefixes: PrefixSet) -> Array:
        """Returns the observation expected after each prefix, indexed by prefix and dimension."""


Regressor = Callable[[Array, Array, Array], Array]
"""Takes training states, their labels and test states, and predicts the test states' labels."""


@dataclass(frozen=True)
class Task:
    """A fine-tuning task: predict the labels of some prefixes through a new output head."""

    training_data: LabelledPrefixes
    classes: int
    """The number of classes, or 0 for a regression task."""
    steps: int
    batch_size: int
    """The most sequences in one step."""
    learning_rate: float
    seed: int
    checks: int = 1
    """How many times to predict during training, evenly spaced. The last time is at the end."""
    regressor: Regressor | None = None
    """How the oracle learns the labels from the true states, if no rule is given for them."""
    reduce_predictions: Callable[[Iterable[Array]], list[Array]] = list
    """Reduces one evaluation's predictions, which arrive a prefix set at a time, to its result."""


@runtime_checkable
class LearnsTasks(Protocol):
    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """Fine-tunes a copy of the model, and returns its predictions by check and prefix set.

        Regression values are `[prefix, output]`, and probabilities are `[prefix, output, class]`.
        """


@runtime_checkable
class ReadsTokensAsText(Protocol):
    def as_sequence_model(self, vocabulary: Sequence[str]) -> SequenceModel:
        """Returns a view of this text model that reads and predicts a world's tokens as text."""


class Files(Protocol):
    def kept(self, name: str) -> Path | None:
        """Returns the folder last stored under this name by any attempt at the run, or None."""


class Workspace(Files, Protocol):
    """A run's access to files, logs, progress and results. Any call may raise to stop the run."""

    checkpoint_seconds: float

    def keep(self, name: str) -> AbstractContextManager[Path]:
        """Yields an empty folder, and stores it durably under `name` when the block ends.

        It replaces any folder that was stored under that name.
        """

    def discard(self, name: str) -> None:
        """Deletes the folder stored under this name, if there is one."""

    def upload(self, upload_id: str) -> bytes:
        """Returns the contents of a file that a user uploaded."""

    def log(self, message: str) -> None: ...

    def note(self, facts: Mapping[str, Json]) -> None:
        """Adds these facts to the run's provenance."""

    def show(self, name: str, figure: Figure) -> None:
        """Stores a figure that belongs to no diagnostic, such as a loss curve."""

    def begin(self, stage: str) -> None:
        """Reports the start of a stage whose progress cannot be counted."""

    def plan(self, stages: Mapping[str, tuple[int, int]]) -> None:
        """Reports the work done and the total work of each stage."""

    def advance(self, stage: str, done: int) -> None:
        """Reports how much of a stage's work is done."""

    def heartbeat(self) -> None:
        """Shows that the run is alive. It is cheap: call it inside long loops."""

    def finished_units(self, diagnostic: str) -> dict[str, Json]:
        """Returns the outcomes of the units that any attempt has stored, by unit name."""

    def record(self, diagnostic: str, unit_result: UnitResult) -> None:
        """Stores finished units with their items."""

    def remember(self, name: str, units: dict[str, Json]) -> None:
        """Stores work that must not be repeated, for `finished_units`. It never stops the run."""

    def report(self, diagnostic: str, report: Report) -> None:
        """Replaces the diagnostic's metrics and figures."""
