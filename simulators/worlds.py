"""The protocols by which worlds meet the rest of the lab."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

from pydantic import model_validator

from simulators.kinds import Ability, Kind, bare_name, digest
from simulators.spelling import as_key, as_text

Json = Any
T = TypeVar("T")
CORRECT = "correct"
SEQUENCES_PER_BLOCK = 1000


class World(Kind):
    version: ClassVar[int] = 1
    """Raise this whenever the same parameters would give other items."""
    scorer_version: ClassVar[int] = 1
    """Raise this whenever the same reply to the same item would be graded differently."""
    reader_changes: ClassVar[int] = 0
    """Raise this whenever an uploaded file would be read as another world than before."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Named sets of parameter values."""

    baselines: ClassVar[tuple[str, ...]] = ()
    informed_baselines: ClassVar[tuple[str, ...]] = ("ngram",)
    """Those of `baselines` that know something of the world, and so set no bar on a report card."""
    measures: ClassVar[tuple[str, ...]] = ()
    """Names that `Grade.measures` may hold."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("preset"), str)):
            return values
        presets = {as_key(name): own for name, own in cls.presets.items()}
        return presets.get(as_key(values["preset"]), {}) | values

    def results_version(self) -> int:
        """Returns the scorer version, raised by `reader_changes` if this world names a file.

        The world's key holds the file's id, which stays the same when its reading is corrected.
        """
        return self.scorer_version + self.reader_changes * self.names_file()

    def names_file(self) -> bool:
        return any(
            field.json_schema_extra == {"upload": True} and getattr(self, name)
            for name, field in type(self).model_fields.items()
        )

    def opened(self, read: Callable[[str], bytes]) -> Self:
        """The world with the files that it names, ready for use. Raises UserError."""
        return self

    @abstractmethod
    def test_splits(self) -> tuple[str, ...]:
        """The in-distribution split, then the shifted ones. `train` and `dev` exist besides."""

    def training_split(self, seed: int) -> str:
        """Where a run with this seed takes its training items from."""
        return "train"

    def split_title(self, split: str) -> str:
        return "In distribution" if split == "id" else split

    def write(self, answer: Json) -> str:
        """An item's gold as text."""
        return str(answer)

    def picture(self) -> dict[str, Json] | None:
        """Figure data that pictures the whole world, if it has a picture."""
        return None

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json] | None:
        """Figure data that pictures an item, if the world has a picture."""
        return None

    def fingerprint(self) -> str:
        """Returns a hash of its version and parameters, from which its stored key is made."""
        return self.item_seed()

    def item_seed(self) -> str:
        """Returns a seed for the items. It ignores the scorer and how parameters were spelled."""
        values = {name: value for name, value in self.keyed_values().items() if name != "preset"}
        # A class has the same items in a notebook as in the plugin to which it later moves.
        return digest(self.version, values | {"kind": bare_name(self.kind)})

    def label(self) -> str:
        """The title, the preset, and each parameter that differs from the preset's."""
        parts = [
            value if name == "preset" else f"{name} {as_text(value)}"
            for name, value in self.brief().items()
            if name != "kind"
        ]
        return " · ".join([self.title, *parts])


class SequenceWorld(World):
    """Gives sequences to train on: of tokens, or of positions."""

    @abstractmethod
    def training_length(self) -> int:
        """The most tokens in a training sequence."""

    @abstractmethod
    def sequence_blocks(self, split: str, count: int) -> Iterator[list[Any]]:
        """Yields the first sequences of `train`, `dev` or `id` in blocks, in constant memory.

        They depend on the world's parameters alone, and fewer are the first of more. A split that
        must not repeat itself may hold fewer than `count`.
        """

    def sequences(self, split: str, count: int) -> list[Any]:
        """Returns the sequences of `sequence_blocks` as one list. Override that, not this."""
        return [sequence for block in self.sequence_blocks(split, count) for sequence in block]


def first_in_blocks(stream: Iterable[T], count: int) -> Iterator[list[T]]:
    """Yields the first `count` members of the stream, and draws no more than those."""
    members = islice(stream, count)
    while block := list(islice(members, SEQUENCES_PER_BLOCK)):
        yield block


@dataclass(frozen=True)
class Shift:
    """The one way in which an OOD split differs from the training data."""

    title: str
    axis: str
    logarithmic: bool = False


@dataclass(frozen=True)
class Question:
    """All that a model may see of an item. The gold is not here: it comes from `solve`."""

    id: str
    split: str
    prompt: str
    given: dict[str, Json]


@dataclass(frozen=True)
class Grade:
    verdict: str
    error: float | None = None
    """Distance from the gold, compared with the tolerance. None for an answer that has none."""
    prediction: Json = None
    measures: dict[str, float] = field(default_factory=dict)
    """This item's share of further metrics, by metric name."""


class QuestionWorld(World):
    offers = frozenset({Ability.QUESTIONS})
    shifts: ClassVar[Mapping[str, Shift]] = {}
    """By the name of the OOD split."""
    repeats_are_trials: ClassVar[bool] = False
    """Whether a question that is drawn again gets a new random outcome, and so is asked again."""

    def split_title(self, split: str) -> str:
        return self.shifts[split].title if split in self.shifts else super().split_title(split)

    @abstractmethod
    def question_at(self, split: str, index: int) -> Question:
        """Depends on nothing but the world's parameters, its version and the arguments."""

    @abstractmethod
    def solve(self, question: Question) -> Json:
        """The gold. Only training, scorers and oracles may call this."""

    @abstractmethod
    def guess(self, baseline: str, question: Question) -> Json:
        """The answer of one of `baselines`."""

    @abstractmethod
    def write(self, answer: Json, *, exact: bool = False) -> str:
        """An answer as a model should write it; `exact` keeps every digit."""

    @abstractmethod
    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        """Judges a finished reply from which any reasoning has been removed."""

    @abstractmethod
    def answer_length(self, question: Question) -> int:
        """A generous number of tokens for the answer, judged from the question alone."""

    def shift_sizes(self, question: Question) -> dict[str, float]:
        """Where the item lies on the axis of each of `shifts`."""
        return {}

    def questions(self, split: str, count: int) -> list[Question]:
        return [self.question_at(split, index) for index in range(count)]
