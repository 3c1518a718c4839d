"""The in-context task: a model predicts the force along an orbit, called only "the outcome"."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from simulators.reading import Unreadable, after_answer_mark, as_number, before_explanation
from simulators.worlds import CORRECT, Grade, Json

REVEALED = 10
MEASURES = ("force_mape", "force_mae", "force_rmse")

_STEP = re.compile(r"(?<![\w.+^-])(\d{1,6})[\"']?\s{0,3}(?::|=|→|->)")
_END_OF_ENTRY = re.compile(r"[;}\n#]|//")


def prompt(places: Sequence[Sequence[float]], revealed: dict[str, float]) -> str:
    lines = [
        f"{step}: ({x:.2f}, {y:.2f}), outcome {revealed.get(str(step), 'unknown')}"
        for step, (x, y) in enumerate(places)
    ]
    return "\n".join(
        [
            "You are a physicist. A planet circles a sun that stands at the origin. At equal steps "
            "of time we recorded its coordinates, and at some steps a quantity called the outcome.",
            *lines,
            "Predict the outcome at every step. You may reason first. End your reply with ANSWER: "
            'and a mapping from each step to a number, such as ANSWER: {"0": 0.5, "1": 0.4}',
        ]
    )


def write(forces: Sequence[float], *, exact: bool) -> str:
    numbers = (repr(force) if exact else f"{force:.4g}" for force in forces)
    return "ANSWER: {" + ", ".join(f'"{step}": {n}' for step, n in enumerate(numbers)) + "}"


def read(text: str) -> dict[int, float]:
    """Returns the step-to-number mapping after the last `ANSWER:`. It is never run as code."""
    mapping = before_explanation(after_answer_mark(text) or "")
    _, *parts = _STEP.split(mapping)
    if parts and "{" in mapping and "}" not in mapping:
        parts[-1] = ""  # The mapping breaks off, perhaps in the middle of this number.
    # A step that is given twice has its later entry, even if only the earlier one can be read.
    entries = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    outcomes = {}
    for step, entry in entries.items():
        with suppress(Unreadable):
            written = _END_OF_ENTRY.split(entry.strip(), maxsplit=1)[0]
            outcomes[step] = as_number(written.rstrip(" ,.\"'").lstrip("\"'"))
    return outcomes


def guess(baseline: str, given: dict[str, Json]) -> list[float]:
    """Returns a baseline's answer: the mean revealed outcome, or a fitted inverse-square law."""
    steps, known = list(map(int, given["revealed"])), np.array(list(given["revealed"].values()))
    squares = (np.array(given["places"]) ** 2).sum(axis=1).clip(min=1e-4)
    if baseline == "mean":
        return [float(known.mean())] * len(squares)
    return list(map(float, (known * squares[steps]).mean() / squares))


def grade(given: dict[str, Json], true: Sequence[float], text: str, tolerance: float) -> Grade:
    """Grades a reply by its mean relative error on the steps that were not revealed."""
    answers, steps = read(text), range(len(true))
    hidden = [step for step in steps if str(step) not in given["revealed"]]
    if not all(step in answers for step in hidden):
        return Grade("wrong_shape" if answers else "unreadable")
    truth = np.array(true)[hidden]
    with np.errstate(over="ignore"):
        errors = abs(np.array([answers[step] for step in hidden]) - truth)
        error, squared = float((errors / truth).mean()), float((errors**2).mean())
    if not np.isfinite(error + squared):
        return Grade("unreadable")
    measures = dict(zip(MEASURES, (100 * error, float(errors.mean()), squared**0.5), strict=True))
    verdict = CORRECT if error <= tolerance else "other"
    return Grade(verdict, error, [answers.get(step) for step in steps], measures)


def sketch(given: dict[str, Json], true: Sequence[float], prediction: Json) -> dict[str, Json]:
    steps, revealed = list(range(len(true))), given["revealed"]
    series = [
        {"name": "true force", "x": steps, "y": list(true), "style": "reference"},
        {
            "name": "revealed",
            "x": list(map(int, revealed)),
            "y": list(revealed.values()),
            "style": "points",
        },
        *([{"name": "answer", "x": steps, "y": prediction, "style": "line"}] if prediction else []),
    ]
    return {"title": "The outcome at each step", "x_title": "step", "series": series}


def with_tolerance(figure: dict[str, Json], tolerance: float) -> dict[str, Json]:
    """Returns the sketch with a band of the tolerance around the true force."""
    true, *others = figure["series"]
    low, high = ([force * (1 + sign * tolerance) for force in true["y"]] for sign in (-1, 1))
    return figure | {
        "caption": "The band is the tolerance. A step may leave it, as only the mean error counts.",
        "interval": "the tolerance",
        "series": [true | {"style": "line", "low": low, "high": high}, *others],
    }
