"""Optional protocols that a world can implement. Most correspond to an `Ability`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from simulators.token_worlds import TokenSequence
from simulators.worlds import Json, Question


@dataclass(frozen=True)
class Quantities:
    """The physical quantities behind one question, which probes try to read from a model."""

    stated: dict[str, float]
    """Quantities that are printed in the prompt."""
    derived: dict[str, float]
    """Quantities that the model must compute. Only training and scoring may read them."""
    inputs: list[float]
    """All numbers in the prompt, as a list of fixed length."""


@runtime_checkable
class HasQuantities(Protocol):
    def quantities(self, question: Question) -> Quantities | None:
        """Returns the quantities, or None if the prompt already reveals the derived ones."""


@runtime_checkable
class NumericAnswers(Protocol):
    """A world whose answers can be converted to and from flat lists of numbers."""

    def slots(self, question: Question) -> list[str]:
        """Returns a name for each number that the question asks for."""

    def numbers(self, answer: Json) -> list[float]: ...

    def assemble(self, question: Question, numbers: Sequence[float]) -> Json:
        """Returns the answer made of these numbers, which are in the order of `slots`."""


@runtime_checkable
class ShowsWorking(Protocol):
    """A world that can write out a step-by-step solution to each question."""

    def worked_answer(self, question: Question) -> str:
        """Returns the solution steps and then the gold answer, for use as training text."""

    def working_length(self, question: Question) -> int:
        """Returns a generous token budget for the solution steps."""


class Working(NamedTuple):
    """Solution steps followed by the answer."""

    text: str
    unscored: tuple[tuple[int, int], ...]
    """The spans of `text` that were chosen at random, and so cannot be predicted."""


@runtime_checkable
class WorksInColumns(Protocol):
    """A world that can also write its solutions as column arithmetic, one digit at a time."""

    def columns_refusal(self) -> str | None:
        """Returns why it cannot do so with its present parameters, or None if it can."""

    def columns(self, question: Question) -> Working:
        """Returns the solution of a question of `train` or `dev`."""

    def columns_length(self, question: Question) -> int:
        """Returns a generous number of characters for the solution steps."""


@runtime_checkable
class OffersSimulator(Protocol):
    """A world with a simulator that a model can call as a tool."""

    def answer_opening(self) -> str:
        """Returns the text with which every written answer begins."""

    def call_arguments(self, question: Question) -> str | None:
        """Returns the arguments of the correct call, or None if no call answers the question."""

    def run_call(self, arguments: str) -> Json:
        """Runs the simulation from the arguments alone, without the question. Raises UserError."""


@runtime_checkable
class HasArithmetic(Protocol):
    """A world that can ask for a question's calculation without its subject matter."""

    def as_arithmetic(self, question: Question) -> Question | None:
        """Returns the question as bare arithmetic, or None if it has no such form."""


@runtime_checkable
class MixesWordings(Protocol):
    def trains_on_arithmetic(self) -> bool:
        """Returns whether some items of `train` are worded as `as_arithmetic` words them."""


@runtime_checkable
class HasTasks(Protocol):
    def task_of(self, question: Question) -> str | None:
        """Returns the name of the question's task, by which `accuracy` is also reported."""


@runtime_checkable
class SharesScenes(Protocol):
    """A world in which some parameters change a question's wording or law, but not its scene."""

    def scene_key(self, question: Question) -> str:
        """Returns a hash of the scene, by which runs with different such parameters are paired."""


@runtime_checkable
class AltersLaw(Protocol):
    def usual_law(self) -> Callable[[Question], Json] | None:
        """Returns what answers by the real world's law, if the prompts state another one."""


@dataclass(frozen=True)
class Track:
    """The motion of one object along one axis, in SI units."""

    mass: float
    force: float
    position: float
    velocity: float
    dt: float
    steps: int


@runtime_checkable
class HasMotion(Protocol):
    """A world whose questions can be split into one-dimensional motions."""

    def tracks(self, question: Question) -> list[Track]:
        """Returns the initial tracks, or none unless the question asks for the final state."""

    def state_answer(self, question: Question, ends: Sequence[Track]) -> Json:
        """Returns the answer which states that the tracks end with these values."""


@runtime_checkable
class HasVocabulary(Protocol):
    """A world whose sequences are made of named tokens."""

    @property
    def given_tokens(self) -> int:
        """The number of leading tokens that state the task, and are not trained on or scored."""

    def vocabulary(self) -> Sequence[str]: ...


class OutputFile(Protocol):
    """Outputs that a model produced elsewhere. Diagnostics take them in place of the model."""

    def notice(self) -> str:
        """Returns a sentence about the file's contents, to show before a run starts."""


@runtime_checkable
class ReadsOutputs(Protocol):
    """A world whose uploaded outputs are something other than answers to questions."""

    def read_outputs(self, content: bytes) -> OutputFile:
        """Parses an uploaded file of outputs. Raises UserError if it cannot be read."""


@runtime_checkable
class HasStatements(Protocol):
    """An automaton whose tokens are sentences, so that a model can be asked about them."""

    def continuation_prompt(self, prefix: TokenSequence, token: int) -> str: ...

    def read_verdict(self, text: str) -> bool | None:
        """Returns True if the reply says yes, False if it says no, and None otherwise."""
