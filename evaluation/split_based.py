"""The base class and helpers of diagnostics that test on a chosen set of splits."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Annotated

from pydantic import AfterValidator, Field

from evaluation.kinds import Diagnostic, require
from simulators.deadlines import OutOfTime, check_time
from simulators.kinds import Several, UserError, digest
from simulators.spelling import as_key
from simulators.worlds import Question, QuestionWorld, World, known_splits

MAX_ITEMS = 10_000

SplitName = Annotated[str, Field(max_length=44), AfterValidator(as_key)]


def check_split(world: World, split: str, field: str) -> None:
    """Raises UserError, naming `field`, if the world lacks the split or it has no questions."""
    known = known_splits(world)
    if split not in known:
        raise UserError(f"{field}: no split {split!r} here; choose from {', '.join(known)}")
    try:
        if isinstance(world, QuestionWorld):
            check_time()
            world.question_at(split, 0)
    except OutOfTime:
        pass  # the split may well have items, so the verdict is left to the worker
    except UserError as error:
        raise UserError(f"{field}: {str(error).removeprefix('world: ')}") from None


def distinct_indices(world: QuestionWorld, split: str, draws: int) -> Iterator[int]:
    """Yields the index at which each distinct question first occurs among the split's first draws.

    A question that is asked twice would count one answer as two independent trials.
    """
    if world.repeats_are_trials:
        yield from range(draws)
        return
    seen = set()
    for index in range(draws):
        if (content := _content(world, split, index)) not in seen:
            seen.add(content)
            yield index


def dev_indices(world: QuestionWorld, tested: Sequence[str], draws: int) -> Iterator[int]:
    """Yields the `distinct_indices` of `dev`, except those of questions in the tested splits."""
    splits = () if world.repeats_are_trials else set(tested) - {"dev"}
    tests = set()
    for split, index in product(splits, range(draws)):
        check_time()
        tests.add(_content(world, split, index))
    for index in distinct_indices(world, "dev", draws):
        if _content(world, "dev", index) not in tests:
            yield index


def in_question_order(units: Iterable[str]) -> list[str]:
    """Sorts units named `control/split/index`, so that a metric's `errors` pair with another's.

    A resumed run reads its finished units in no fixed order.
    """
    return sorted(units, key=lambda unit: int(unit.rpartition("/")[2]))


@lru_cache(maxsize=MAX_ITEMS)
def _content(world: QuestionWorld, split: str, index: int) -> str:
    """Returns a hash of a question. It is cached so that controls do not generate it again."""
    question = world.question_at(split, index)
    return digest(question.prompt, question.given)


class SplitDiagnostic(Diagnostic):
    n: int = Field(50, ge=1, le=MAX_ITEMS)
    """Items in each split. Every run is tested on the same ones; a smaller n takes the first."""
    splits: Several[SplitName] = Field((), max_length=20, examples=["id, ood_mag"])
    """Splits to test on. By default `id` and every OOD split. For trying things out there are
    `dev` and a `dev` version of each shift, such as `dev_ood_mag`.
    """

    def tested_splits(self, world: World) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.splits)) or world.test_splits()

    def check(self, world: World) -> None:
        for split in self.tested_splits(world):
            check_split(world, split, "splits")

    def questions(self, world: World, reach: int = 0) -> Iterator[Question]:
        """Yields the first `max(n, reach)` questions of every tested or default split, in turn."""
        source = require(world, QuestionWorld)
        for index in range(max(self.n, reach)):
            for split in dict.fromkeys((*self.tested_splits(world), *source.test_splits())):
                yield source.question_at(split, index)
