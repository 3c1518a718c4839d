"""Says why an item has its verdict, from what its world and its diagnostic declare."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from evaluation.kinds import Diagnostic
from evaluation.results import Explanation, Item
from simulators.worlds import CORRECT, Json, World

OUTSIDE_TOLERANCE = "outside_tolerance"
"""The verdict of every wrong item at another tolerance. The more specific verdicts hold only at the
run's original tolerance.
"""
UNJUDGED = ("scored", "undecided", "most_divergent")
"""The verdicts of items that are neither right nor wrong."""

_RELATIVE_ERROR = "the largest |answer − gold| / (1 + |gold|) over the answer's numbers"
_GENERAL_VERDICTS = {
    CORRECT: "The answer is correct.",
    OUTSIDE_TOLERANCE: "The answer is too far from the gold.",
    "other": "The answer differs from the gold.",
    "cut_off": "The reply reached its token limit before it gave an answer.",
    "unanswered": "The reply is empty.",
    "unreadable": "The reply holds no answer that can be read with certainty.",
    "wrong_shape": "The answer lacks some of the numbers that were asked for, or has others.",
    "bad_call": "The model wrote a call that the simulator refused.",
    "undecided": "The outcome depends on a probability that the server did not list.",
}


@dataclass(frozen=True)
class Number:
    """One number of an answer, beside the same number of the gold."""

    name: str
    gold: float
    answer: float
    tolerance: float

    @property
    def error(self) -> float:
        return abs(self.answer - self.gold) / (1 + abs(self.gold))

    @property
    def allowed(self) -> tuple[float, float]:
        margin = self.tolerance * (1 + abs(self.gold))
        return self.gold - margin, self.gold + margin

    @property
    def is_wrong(self) -> bool:
        return self.error > self.tolerance


def verdict_sentence(world: World, diagnostic: Diagnostic, verdict: str) -> str:
    """Returns what a verdict means, or "" if nothing declares it."""
    meanings = {**_GENERAL_VERDICTS, **world.verdict_meanings, **diagnostic.verdict_meanings}
    return meanings.get(verdict, "")


def error_meaning(world: World, diagnostic: Diagnostic, item: Item) -> str:
    """Returns how the item's error is defined, or "" if that is unknown."""
    relative = _RELATIVE_ERROR if numbers(item, 0) else ""
    return diagnostic.error_meaning or world.error_meaning or relative


def numbers(item: Item, tolerance: float) -> list[Number]:
    """Returns the answer's numbers, if the largest of their relative errors is the item's error.

    A world may grade in any other way, and then these ranges would not explain its verdict.
    """
    gold, answer = dict(_leaves(item.gold)), dict(_leaves(item.data.get("prediction")))
    if item.error is None or not gold or gold.keys() != answer.keys():
        return []
    rows = [Number(name, value, answer[name], tolerance) for name, value in gold.items()]
    return rows if math.isclose(max(row.error for row in rows), item.error) else []


def _leaves(value: Json, name: str = "") -> Iterator[tuple[str, float]]:
    """Yields the numbers in a JSON value, named by their keys and by the `id` of their objects."""
    if isinstance(value, dict):
        owner = str(value.get("id", name))
        for key, part in value.items():
            yield from _leaves(part, f"{owner} {key}".strip())
    elif isinstance(value, list):
        for position, part in enumerate(value, 1):
            yield from _leaves(part, f"{name or 'number'} {position}" if value[1:] else name)
    elif isinstance(value, int | float):
        yield name or "value", value


def explained(
    world: World, diagnostic: Diagnostic, item: Item, tolerance: float | None
) -> Explanation:
    """Returns the diagnostic's explanation of an item, with the world's picture of it."""
    explanation = diagnostic.explain(world, item)
    if "given" not in item.data:
        return explanation
    figure = world.sketch_answer(item.data["given"], explanation.prediction, tolerance)
    return replace(explanation, figure=figure)
