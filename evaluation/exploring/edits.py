"""Names the edits that a user can make, and says what one does to the later predictions."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.exploring.steps import MAX_EDIT_CHARACTERS
from evaluation.exploring.truth import first_labels, state_title
from evaluation.protocols import Array
from simulators.token_worlds import State
from simulators.worlds import Json

_FIRST_DELAYS, _LAST_DELAYS = 4, 4
_SAME = 1e-6


class Target(NamedTuple):
    """A state to which the model can be set."""

    state: State
    title: str
    square: int | None = None
    """On a board, the one square that differs from the true state."""


def named_targets(editor: StateEditor, state: State) -> dict[str, Target]:
    """Returns the targets by the names under which a URL holds them."""
    world, named = editor.world, []
    for target in editor.targets(state):
        if world.is_board:
            square, labels = editor.changed_part(state, target), first_labels(world, target)
            name = _square_name(square, len(labels))
            named.append((name, Target(target, f"Flip {name}", square), labels[square]))
        else:
            name = state_title(world, target)
            named.append((name, Target(target, name), ""))
    counts, targets = Counter(name for name, *_ in named), {}
    for number, (name, target, label) in enumerate(named, 1):
        if counts[name] > 1 and world.is_board:  # a square that can take several other labels
            name = f"{name}={label}"
            target = target._replace(title=f"Set {name}")
        elif counts[name] > 1:
            name, target = f"#{number}", target._replace(title=f"{name} (#{number})")
        targets[name if 0 < len(name) <= MAX_EDIT_CHARACTERS else f"#{number}"] = target
    # Shorter names first puts numbers in their order: q2 comes before q10.
    return dict(sorted(targets.items(), key=lambda item: (len(item[1].title), item[1].title)))


def _square_name(square: int, squares: int) -> str:
    side = math.isqrt(squares)
    if side**2 != squares or side > 26:
        return f"part {square + 1}"
    return f"{chr(ord('a') + square % side)}{square // side + 1}"


def listed_delays(last: int) -> list[int]:
    """Returns the first and the last few of the delays up to `last`."""
    return [d for d in range(last + 1) if d < _FIRST_DELAYS or d > last - _LAST_DELAYS]


def effect(
    before: Array, after: Array, truths: Sequence[Array], least_difference: float = _SAME
) -> dict[str, Json]:
    """Says how far an edit moved a prediction, and to which truth the prediction is now closer.

    `truths` holds the true distribution and, if the tokens are legal from there, the edited one.
    They agree unless they lie more than `least_difference` apart.
    """
    if len(truths) == 1:
        verdict, tone = "no edited truth", ""
    elif _distance(*truths) <= least_difference:
        verdict, tone = "both truths agree", ""
    elif abs(lead := _lead(after, truths)) < _SAME:
        verdict, tone = "neither", ""
    elif lead < 0:
        verdict, tone = "the true state", "inconclusive"
    elif _lead(before, truths) >= _SAME:
        verdict, tone = "the edited state, even unedited", ""
    else:
        verdict, tone = "the edited state", "running"
    return {"moved": _distance(before, after), "verdict": verdict, "tone": tone}


def _lead(predicted: Array, truths: Sequence[Array]) -> float:
    """Returns how much closer the prediction is to the edited truth than to the true one."""
    return _distance(predicted, truths[0]) - _distance(predicted, truths[1])


def _distance(first: Array, second: Array) -> float:
    """Returns the total variation distance."""
    return float(np.abs(first - second).sum() / 2)
