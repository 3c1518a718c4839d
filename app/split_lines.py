"""A split as JSON Lines: the data that the lab's own training and tests use, in constant memory."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Literal

from evaluation.kinds import require
from evaluation.split_based import check_split
from simulators.extras import HasVocabulary
from simulators.kinds import UserError
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import SAMPLED_SPLITS, Json, QuestionWorld, SequenceWorld, World

Form = Literal["questions", "sequences"]

DEFAULT_COUNT = 200
_CACHED_STATE_NAMES = 2**14


def forms(world: World) -> list[Form]:
    """Returns the forms that the world's data can take, with the default first."""
    bases: dict[Form, type] = {"questions": QuestionWorld, "sequences": SequenceWorld}
    return [form for form, base in bases.items() if isinstance(world, base)]


def splits(world: World, form: Form) -> list[str]:
    """Returns the splits that have data in this form."""
    if form == "questions":
        return [*world.test_splits(), "dev", "train"]
    longer = world.longer_splits() if isinstance(world, TokenWorld) else []
    return ["id", *longer, "dev", "train"]


def lines(world: World, split: str, count: int, form: Form | None = None) -> Iterator[str]:
    """Returns the split's first `count` lines, or fewer if it has no more.

    The world must be opened. A split or form that it lacks raises UserError at once.
    """
    available = forms(world)
    if not available:
        raise UserError(f"world: {world.title} has neither questions nor sequences")
    if form and form not in available:
        raise UserError(f"form: {world.title} has only {available[0]}")
    if (form or available[0]) == "questions":
        check_split(world, split, "split")
        records = _questions(require(world, QuestionWorld), split, count)
    else:
        if split not in SAMPLED_SPLITS and split not in (known := splits(world, "sequences")):
            raise UserError(
                f"split: this world has no sequences in {split!r:.50}; "
                f"choose from {', '.join(known)}"
            )
        records = _sequences(world, split, count)
    return (json.dumps(record) + "\n" for record in records)


def _questions(world: QuestionWorld, split: str, count: int) -> Iterator[Json]:
    """Yields a record for each question. All values are text, so every line has one schema."""
    for index in range(count):
        question = world.question_at(split, index)
        gold = world.solve(question)
        record = {"id": question.id, "split": split, "prompt": question.prompt}
        record |= {"answer": world.write(gold), "gold": json.dumps(gold)}
        yield record | {"given": json.dumps(question.given)}


def _sequences(world: World, split: str, count: int) -> Iterator[Json]:
    if isinstance(world, TrajectoryWorld):
        for observations, states in world.observations_with_states(split, count):
            yield {"observations": observations.tolist(), "states": states.tolist()}
    elif isinstance(world, TokenWorld):
        vocabulary = list(world.vocabulary())
        name_of = lru_cache(_CACHED_STATE_NAMES)(world.full_state_name)
        for ids in _token_sequences(world, split, count):
            names = list(map(name_of, world.path(ids)[1:]))
            yield {"tokens": [vocabulary[token] for token in ids], "states": names, "ids": ids}
    else:  # the tokens describe one scene, and lead through no states
        vocabulary = list(require(world, HasVocabulary).vocabulary())
        for ids in chain.from_iterable(require(world, SequenceWorld).sequence_blocks(split, count)):
            yield {"tokens": [vocabulary[token] for token in ids], "ids": ids}


def _token_sequences(world: TokenWorld, split: str, count: int) -> Iterator[TokenSequence]:
    if split in SAMPLED_SPLITS:
        return chain.from_iterable(world.sequence_blocks(split, count))
    return islice(world.cut_walks(split), count)
