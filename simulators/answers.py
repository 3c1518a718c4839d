"""Checks, writes and reads the gold answers of worlds that define only `question`."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from simulators.reading import Asked, Unreadable, after_answer_mark, final_choice, final_numbers
from simulators.reading.quantities import LARGEST

Gold = float | list[float] | str

_MOST_CHOICES = 32
"""Above this many distinct gold strings, a reply is no longer searched for every one of them."""
_USUAL_TOLERANCE = 0.05
_DECORATION = " \t\n.!\"'`*"


def as_gold(value: Any) -> Gold:
    """Returns the value in plain Python types. Raises ValueError with what is wrong with it."""
    if isinstance(value, str):
        if not value.strip():
            raise ValueError("the gold must not be an empty string")
        return str(value).strip()
    if isinstance(value, bool | np.bool_):
        raise ValueError('a model cannot answer with a bool, so use a string such as "yes"')
    entries = value.tolist() if isinstance(value, np.ndarray) else value
    numbers = list(entries) if isinstance(entries, list | tuple) else [entries]
    numbers = [number.item() if isinstance(number, np.generic) else number for number in numbers]
    if not numbers or any(type(number) not in (int, float) for number in numbers):
        raise ValueError("the gold must be a number, a flat list of numbers or a string")
    if not all(abs(number) <= LARGEST for number in numbers):
        raise ValueError(f"the gold must be finite, and at most {LARGEST:g} in size")
    gold: Gold = numbers if isinstance(entries, list | tuple) else numbers[0]
    return gold


def write(answer: Gold, *, exact: bool) -> str:
    """Returns the answer as text. Floats keep six significant digits unless `exact` is set."""
    if isinstance(answer, str):
        return answer
    if isinstance(answer, list):
        return f"[{', '.join(write(number, exact=exact) for number in answer)}]"
    return json.dumps(answer if exact or isinstance(answer, int) else float(f"{answer:.6g}"))


def read_numbers(reply: str, gold: float | list[float], unit: str) -> float | list[float]:
    """Returns the reply's final answer in the gold's shape. Raises Unreadable."""
    numbers = final_numbers(reply, Asked(np.size(gold), unit))
    return numbers if isinstance(gold, list) else numbers[0]


def relative_error(prediction: Any, gold: Any) -> Any:
    """Returns the greatest |prediction − gold| / (1 + |gold|) along the last axis."""
    truth = np.atleast_1d(np.asarray(gold, float))
    return (abs(np.asarray(prediction, float) - truth) / (1 + abs(truth))).max(axis=-1)


def read_string(reply: str, known: Sequence[str]) -> str:
    """Returns the string that the reply gives as its answer. Raises Unreadable.

    `known` holds the gold answers of a sample of questions, including this one. A reply that equals
    one of them, alone or after a marker such as "Answer:", is taken as written. If there are few of
    them, they are also searched for as choices within a sentence.
    """
    choices = sorted(set(known), key=lambda choice: (-len(choice), choice))
    marked = after_answer_mark(reply)
    # The reader rewrites Markdown and LaTeX, which a gold such as `a*b_c` must be spared.
    as_written = re.split(r"(?i)\banswer ?(?::|=|is\b:?)", reply)[-1].strip()
    passages = [reply.strip(), as_written, *([marked.strip()] if marked else [])]
    for passage in [*passages, *(passage.strip(_DECORATION) for passage in passages)]:
        if passage in choices:
            return passage
    if len(choices) > _MOST_CHOICES:
        answer = passages[-1].strip(_DECORATION)
        if answer and "\n" not in answer and (marked or " " not in answer):
            return answer
        raise Unreadable
    spellings = Counter(choice.lower() for choice in choices)
    patterns = {
        # The choice `A` is not the article, and two choices may differ in nothing but case.
        choice: f"(?i:{re.escape(choice)})"
        if len(choice) > 1 and spellings[choice.lower()] == 1
        else re.escape(choice)
        for choice in choices
    }
    if (chosen := final_choice(reply, patterns)) is None:
        raise Unreadable
    return chosen


def best_constant(golds: Sequence[Gold]) -> Gold:
    """Returns the gold that, given as the answer to all these questions, is most often correct."""

    def count_correct(answer: Gold) -> int:
        if isinstance(answer, str):
            return golds.count(answer)
        return int((relative_error(answer, by_size[np.size(answer)]) <= _USUAL_TOLERANCE).sum())

    numeric = [np.atleast_1d(np.asarray(g, float)) for g in golds if not isinstance(g, str)]
    by_size = {
        size: np.array([gold for gold in numeric if gold.size == size])
        for size in {gold.size for gold in numeric}
    }
    return max(golds, key=count_correct)
