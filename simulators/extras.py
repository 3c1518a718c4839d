"""What a world may offer besides. Each protocol goes with an `Ability`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from simulators.token_worlds import TokenSequence
from simulators.worlds import Json, Question


@dataclass(frozen=True)
class Quantities:
    stated: dict[str, float]
    """Printed in the prompt."""
    derived: dict[str, float]
    """To be worked out, so only training and scoring may read them."""
    inputs: list[float]
    """All numbers of the prompt, in a list of fixed length."""


@runtime_checkable
class HasQuantities(Protocol):
    def quantities(self, question: Question) -> Quantities | None:
        """None for an item whose prompt gives the derived quantities away."""


@runtime_checkable
class NumericAnswers(Protocol):
    def slots(self, question: Question) -> list[str]:
        """Names for the numbers that the question asks for."""

    def numbers(self, answer: Json) -> list[float]: ...

    def assemble(self, question: Question, numbers: Sequence[float]) -> Json:
        """The answer that has these numbers in its slots."""


@runtime_checkable
class ShowsWorking(Protocol):
    def worked_answer(self, question: Question) -> str:
        """The steps of the solution, then the answer. It holds gold, so it is for training."""

    def working_length(self, question: Question) -> int:
        """A generous number of tokens for the steps."""


@runtime_checkable
class OffersSimulator(Protocol):
    def answer_opening(self) -> str:
        """How every written answer begins."""

    def call_arguments(self, question: Question) -> str | None:
        """What a right call would say, or None if no simulation answers the question."""

    def run_call(self, arguments: str) -> Json:
        """Simulates what the text says, knowing nothing of any question. Raises UserError."""


@dataclass(frozen=True)
class Track:
    """One object along one axis, in SI units."""

    mass: float
    force: float
    position: float
    velocity: float
    dt: float
    steps: int


@runtime_checkable
class HasMotion(Protocol):
    def tracks(self, question: Question) -> list[Track]:
        """Where the motion starts. Empty unless the question asks for the final state."""

    def state_answer(self, question: Question, ends: Sequence[Track]) -> Json:
        """The answer that says that the tracks end so."""


@runtime_checkable
class HasVocabulary(Protocol):
    @property
    def given_tokens(self) -> int:
        """The first tokens of a sequence that set the task, and so are not taught or scored."""

    def vocabulary(self) -> Sequence[str]: ...


class OutputFile(Protocol):
    """What a model wrote elsewhere. The world's diagnostics take it in place of the model."""

    def notice(self) -> str:
        """Returns a sentence on what the file holds, to show before a run starts."""


@runtime_checkable
class ReadsOutputs(Protocol):
    """A world whose files of outputs hold something other than answers to questions."""

    def read_outputs(self, content: bytes) -> OutputFile:
        """Raises UserError if the file cannot be read."""


@runtime_checkable
class HasStatements(Protocol):
    """An automaton whose tokens are sentences, so that a model can be asked about them."""

    def continuation_prompt(self, prefix: TokenSequence, token: int) -> str: ...

    def read_verdict(self, text: str) -> bool | None:
        """Whether the reply says yes. None if it says neither yes nor no."""
