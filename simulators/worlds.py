"""The base classes of all worlds, of sequence worlds and of question worlds."""

import re
import zlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import model_validator

from simulators import answers
from simulators.deadlines import check_time
from simulators.kinds import Ability, Kind, UserError, bare_name, digest
from simulators.published import Published
from simulators.reading import Unreadable
from simulators.spelling import as_key, as_text

Json = Any
T = TypeVar("T")
CORRECT = "correct"
_SAMPLED_GOLDS = 256
_AVOIDED_TESTS = 1000
"""The `dev` version of a shift repeats none of this many of the shift's first questions."""
_MAX_REDRAWS = 1000
SEQUENCES_PER_BLOCK = 1000
SAMPLED_SPLITS = ("id", "dev", "train")
"""The splits that every world has."""


class UnknownSplit(UserError, ValueError):
    """It is also a ValueError, because users of the library call a world's methods directly."""


def require_split(split: str, content: str, known: Sequence[str] = SAMPLED_SPLITS) -> None:
    """A split's name seeds its draws, so any other name would give in-distribution items."""
    if split not in known and not str(split).startswith("train/"):  # see `training_split`
        raise UnknownSplit(
            f"split: this world has no {content} in {split!r:.50}; choose from {', '.join(known)}"
        )


class World(Kind):
    """A simulated environment with known ground truth, from which test items are generated."""

    version: ClassVar[int] = 1
    """Raise this whenever the same parameters would give different items."""
    scorer_version: ClassVar[int] = 1
    """Raise this whenever the same reply to the same item would be graded differently."""
    reader_changes: ClassVar[int] = 0
    """Raise this whenever an uploaded file would be parsed into a different world than before."""

    why_lacking: ClassVar[Mapping[Ability, str]] = {}
    """For an ability that a user might expect, the sentence that says why the world lacks it."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Named sets of parameter values."""

    published: ClassVar[Published | None] = None
    """Results that a paper reported on this world, shown apart from those measured here."""
    has_demo: ClassVar[bool] = False
    """Whether the live demo poses this world's questions."""
    suggested: ClassVar[Mapping[str, str]] = {}
    """Parameter values for a newcomer's first run."""

    baselines: ClassVar[Collection[str]] = ()
    """The names of the world's baselines. A mapping also gives descriptions for the launch form."""
    informed_baselines: ClassVar[tuple[str, ...]] = ("ngram",)
    """The baselines that use knowledge of the world. A report card does not require a model to beat
    them.
    """
    measures: ClassVar[tuple[str, ...]] = ()
    """The names of the metrics that `Grade.measures` may hold."""
    verdict_meanings: ClassVar[Mapping[str, str]] = {}
    """For each verdict that only this world gives, a sentence that says what happened."""
    error_meaning: ClassVar[str] = ""
    """Completes "The error is …", if an answer's error is not its largest relative error."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("preset"), str)):
            return values
        presets = {as_key(name): preset for name, preset in cls.presets.items()}
        return presets.get(as_key(values["preset"]), {}) | values

    def results_version(self) -> int:
        """Returns the scorer version, plus `reader_changes` if this world is read from a file.

        The world's key contains the file's id, which does not change when the parser is corrected.
        """
        return self.scorer_version + self.reader_changes * self.names_file()

    def withheld(self) -> Mapping[Ability, str]:
        """Returns the abilities in `offers` that these parameters rule out, each with a reason."""
        return {}

    def names_file(self) -> bool:
        """Returns whether any parameter refers to an uploaded file."""
        return any(
            field.json_schema_extra == {"upload": True} and getattr(self, name)
            for name, field in type(self).model_fields.items()
        )

    def opened(self, read: Callable[[str], bytes]) -> Self:
        """Returns the world ready for use, with its files loaded by `read`. Raises UserError."""
        return self

    @abstractmethod
    def test_splits(self) -> tuple[str, ...]:
        """Returns the in-distribution split `id`, followed by the out-of-distribution splits.

        The splits `train` and `dev` always exist and are not listed.
        """

    def dev_shifts(self) -> Mapping[str, str]:
        """Maps the `dev` version of each shift, such as `dev_ood_mag`, to that shift.

        Such a split is drawn like its shift but holds other items, so that ideas can be compared
        out of distribution without the test items. It is tested only where a spec names it.
        """
        return {}

    def training_split(self, seed: int) -> str:
        """Returns the split from which a run with this seed takes its training items."""
        return "train"

    def split_title(self, split: str) -> str:
        return "In distribution" if split == "id" else split

    def write(self, answer: Json) -> str:
        """Returns an item's gold answer as text."""
        return str(answer)

    def has_tolerance(self) -> bool:
        """Returns whether answers are graded by their distance from the gold."""
        return bool(self.measures)

    def picture(self) -> dict[str, Json] | None:
        """Returns the data for a figure of the whole world, or None if it has no figure."""
        return None

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json] | None:
        """Returns the data for a figure of one item, or None if the world has no such figure."""
        return None

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json] | None:
        """Returns the figure of an item's page, which may add to `sketch` why it is wrong."""
        return self.sketch(given, prediction)

    def fingerprint(self) -> str:
        """Returns the hash of version and parameters from which the world's stored key is made."""
        return self.item_seed()

    def item_seed(self) -> str:
        """Returns a seed for the items. It ignores the scorer and how parameters were spelled."""
        values = {name: value for name, value in self.keyed_values().items() if name != "preset"}
        # A class has the same items in a notebook as in the plugin to which it later moves.
        return digest(self.version, values | {"kind": bare_name(self.kind)})

    def label(self) -> str:
        """Returns a display name: the title, the preset, and the parameters that differ from it."""
        parts = [
            value if name == "preset" else f"{name} {as_text(value)}"
            for name, value in self.brief().items()
            if name != "kind"
        ]
        return " · ".join([self.title, *parts])


class SequenceWorld(World):
    """A world that generates training sequences, either of tokens or of observations."""

    @abstractmethod
    def training_length(self) -> int:
        """Returns the maximum number of tokens in a training sequence."""

    @abstractmethod
    def sequence_blocks(self, split: str, count: int) -> Iterator[list[Any]]:
        """Yields the first sequences of `train`, `dev` or `id` in blocks, in constant memory.

        The sequences depend only on the world's parameters, and a smaller `count` gives the start
        of a larger one. A split that must not contain duplicates may yield fewer than `count`.
        """

    def sequences(self, split: str, count: int) -> list[Any]:
        """Returns the sequences of `sequence_blocks` as one list. Override that, not this."""
        require_split(split, "sequences")
        return [sequence for block in self.sequence_blocks(split, count) for sequence in block]


def first_in_blocks(stream: Iterable[T], count: int) -> Iterator[list[T]]:
    """Yields the first `count` members of the stream, and draws no more than those."""
    members = islice(stream, count)
    while block := list(islice(members, SEQUENCES_PER_BLOCK)):
        yield block


@dataclass(frozen=True)
class Shift:
    """The one way in which an out-of-distribution split differs from the training data."""

    title: str
    axis: str
    logarithmic: bool = False


@dataclass(frozen=True)
class Question:
    """Everything that a model may see of an item. The gold answer comes from `solve` instead."""

    id: str
    split: str
    prompt: str
    given: dict[str, Json]


@dataclass(frozen=True)
class Grade:
    """The result of grading one reply."""

    verdict: str
    error: float | None = None
    """The distance from the gold, which is compared with the tolerance. None if it is undefined."""
    prediction: Json = None
    measures: dict[str, float] = field(default_factory=dict)
    """This item's values for further metrics, by metric name."""


class QuestionWorld(World):
    """A world that poses questions in text, each with one right answer, called the gold.

    A subclass defines `question`, and may set `shifts` and `unit`. Worldlab derives the parsing and
    grading of replies, the oracle, the training text and the baseline `constant`.
    """

    offers = frozenset({Ability.QUESTIONS})
    baselines: ClassVar[Collection[str]] = {"constant": "gives the best single answer on `train`"}
    shifts: ClassVar[Sequence[str] | Mapping[str, Shift]] = ()
    """The names of the out-of-distribution splits."""
    unit: ClassVar[str] = ""
    """The SI unit of a numeric gold, such as `m/s`. Replies in other units are converted to it."""
    repeats_are_trials: ClassVar[bool] = False
    """Whether a repeated question has a new random outcome, and so counts as a separate trial."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if hasattr(cls, "as_arithmetic"):
            cls.offers = cls.offers | {Ability.ARITHMETIC}

    def question(self, rng: np.random.Generator, split: str) -> tuple[str, Any]:
        """Returns a prompt and its gold: a number, a list of numbers or a string.

        `split` is `train`, `dev`, `id` or one of `shifts`. Draw all randomness from `rng`.
        """
        raise UserError(f"{type(self).__name__} must define question(rng, split).")

    @model_validator(mode="after")
    def _check_shifts(self) -> Self:
        if isinstance(self.shifts, str) or not all(
            isinstance(name, str) and re.fullmatch(r"(?!(id|dev|train)\Z)[a-z0-9_]{1,40}", name)
            for name in self.shifts
        ):
            raise ValueError(
                f"{type(self).__name__}.shifts must be a sequence of names in lower case, such as "
                f'("longer",), without id, dev and train. It is {self.shifts!r:.80}'
            )
        return self

    def measured_shifts(self) -> Mapping[str, Shift]:
        """Returns the shifts that have a numeric axis, on which `shift_sizes` places each item."""
        return self.shifts if isinstance(self.shifts, Mapping) else {}

    def test_splits(self) -> tuple[str, ...]:
        return ("id", *dict.fromkeys(self.shifts))

    def dev_shifts(self) -> Mapping[str, str]:
        # A `question_at` that knew nothing of these splits would draw them in distribution.
        return dev_versions(self) if type(self).question_at is QuestionWorld.question_at else {}

    def split_title(self, split: str) -> str:
        if tested := self.dev_shifts().get(split):
            return f"{self.split_title(tested)} (dev)"
        shift = self.measured_shifts().get(split)
        return shift.title if shift else super().split_title(split)

    def question_at(self, split: str, index: int) -> Question:
        """Returns an item, which depends only on the world's parameters and on the arguments.

        A world that overrides this method must also override `solve`, `guess`, `write`, `grade` and
        `answer_length`, and need not define `question`.
        """
        prompt, _ = _prompt_and_gold(self, split, index)
        return Question(f"Q{index}_{digest(split, prompt)}", split, prompt, {})

    def solve(self, question: Question) -> Json:
        """Returns the gold. Only training, scorers and oracles may call this."""
        return _prompt_and_gold(self, question.split, int(question.id[1:].partition("_")[0]))[1]

    def guess(self, baseline: str, question: Question) -> Json:
        """Returns the answer of one of `baselines`."""
        return _best_constant(self)

    def answer_rule(self, baseline: str | None) -> Callable[[Question], Json]:
        """Returns the function that answers for a baseline, or for the oracle if given None."""
        return self.solve if baseline is None else partial(self.guess, baseline)

    def write(self, answer: Json, *, exact: bool = False) -> str:
        """Returns an answer as a model should write it; `exact` keeps every digit."""
        return answers.write(answer, exact=exact)

    def has_tolerance(self) -> bool:
        if type(self).question is QuestionWorld.question:
            return super().has_tolerance()
        return not isinstance(_prompt_and_gold(self, "id", 0)[1], str)

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        """Grades a finished reply from which any reasoning has been removed."""
        gold = self.solve(question)
        try:
            if isinstance(gold, str):
                known = [g for g in _sampled_golds(self, question.split) if isinstance(g, str)]
                said = answers.read_string(text, [gold, *known])
                return Grade(CORRECT, 0.0, said) if said == gold else Grade("other", None, said)
            prediction = answers.read_numbers(text, gold, self.unit)
        except Unreadable as reason:
            return Grade(reason.verdict)
        error = float(answers.relative_error(prediction, gold))
        return Grade(CORRECT if error <= tolerance else "other", error, prediction)

    def answer_length(self, question: Question) -> int:
        """Returns a generous token budget for the answer, without using this item's gold."""
        return 64 + 2 * max(len(self.write(g)) for g in _sampled_golds(self, question.split))

    def shift_sizes(self, question: Question) -> dict[str, float]:
        """Returns the item's position on the axis of each of `measured_shifts`."""
        return {}

    def questions(self, split: str, count: int) -> list[Question]:
        require_split(split, "questions", known_splits(self))
        return [self.question_at(split, index) for index in range(count)]


def known_splits(world: World) -> tuple[str, ...]:
    return (*world.test_splits(), "dev", "train", *world.dev_shifts())


def dev_versions(world: QuestionWorld) -> dict[str, str]:
    """Returns `dev_shifts` for a world that can draw the `dev` version of every shift."""
    tested = world.test_splits()
    return {f"dev_{shift}": shift for shift in tested[1:] if f"dev_{shift}" not in tested}


@lru_cache(maxsize=2**14)
def _prompt_and_gold(world: QuestionWorld, split: str, index: int) -> tuple[str, answers.Gold]:
    rng = np.random.default_rng([zlib.crc32(split.encode()), index])
    if (shift := world.dev_shifts().get(split)) is None:
        return _draw(world, rng, split)
    for _ in range(_MAX_REDRAWS):
        prompt, gold = _draw(world, rng, shift)
        if world.repeats_are_trials or prompt not in _test_prompts(world, shift):
            return prompt, gold
    raise UserError(f"world: {shift} has so few questions that its tests leave none for {split}")


@lru_cache(maxsize=64)
def _test_prompts(world: QuestionWorld, split: str) -> frozenset[str]:
    prompts = set()
    for index in range(_AVOIDED_TESTS):
        check_time()
        prompts.add(_prompt_and_gold(world, split, index)[0])
    return frozenset(prompts)


def _draw(world: QuestionWorld, rng: np.random.Generator, split: str) -> tuple[str, answers.Gold]:
    """Calls the subclass's `question`, and checks what it returns."""
    returned: Any = world.question(rng, split)
    try:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("it must return the prompt and the gold as a pair")
        if not isinstance(returned[0], str) or not returned[0].strip():
            raise ValueError("the prompt must be a string that is not empty")
        return str(returned[0]), answers.as_gold(returned[1])
    except ValueError as fault:
        method = f"{type(world).__name__}.question(rng, {split!r})"
        raise UserError(f"{method} returned {returned!r:.120}, but {fault}.") from None


@lru_cache(maxsize=64)
def _sampled_golds(world: QuestionWorld, split: str) -> list[answers.Gold]:
    return [_prompt_and_gold(world, split, index)[1] for index in range(_SAMPLED_GOLDS)]


@lru_cache(maxsize=64)
def _best_constant(world: QuestionWorld) -> answers.Gold:
    return answers.best_constant(_sampled_golds(world, "train"))
