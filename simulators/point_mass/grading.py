"""Scores a reply against the gold, and names the mistake where it is a familiar one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.tasks import STATE, Given, as_array
from simulators.point_mass.units import IN_SI, UNITS
from simulators.reading import Asked, Unreadable, WrongShape, as_vector, final_json, final_numbers
from simulators.worlds import CORRECT, Grade, Json

VERDICT_MEANINGS = {
    "copied_input": "The answer is near the starting values, as if no time had passed.",
    "unit_slip": "The answer is near what leaving the units unconverted would give.",
    "ignored_force": "The answer is near what ignoring the force would give.",
    "newton_law": "The answer follows Newton's law, and not this world's altered law.",
}

_STATE_UNITS = {name: UNITS[name][0] for name in STATE}
# For each quantity that T2 and T3 ask for: its SI unit, and the names that replies give it.
_SCALARS = {
    "force": ("N", {"force", "f"}),
    "momentum": ("kg m/s", {"momentum", "p"}),
    "kinetic energy": ("J", {"energy", "e", "ke", "k"}),
}
_NAMES = frozenset(
    {"dt", "t", "time", "step", "steps", "mass", "m", "radius", "r", "position", "dx", "velocity"}
    | {"speed", "v", "dv", "δv", "δt", "acceleration", "a", "objects", "id"}
    | {"confidence", "decimal", "significant"}
).union(*(names for _, names in _SCALARS.values()))


def grade(given: Given, text: str, tolerance: float) -> Grade:
    gold = tasks.solve(given)
    first, *others = (body.id for body in given.scene.objects)
    asked = ("force", given.asks) if given.task == "T3" else (given.asks, "" if others else first)
    try:
        prediction = (
            _read_arithmetic(text, gold) if given.arithmetic else read_answer(text, gold, *asked)
        )
    except Unreadable as reason:
        return Grade(reason.verdict)
    error = relative_error(prediction, gold)
    measures = {}
    if given.task == "T1":
        errors = np.abs(as_array(prediction) - as_array(gold)).mean(axis=(0, 2))
        measures = {f"{name}_mae": float(mae) for name, mae in zip(STATE, errors, strict=True)}
    if error <= tolerance:
        return Grade(CORRECT, error, prediction, measures)
    matches = (name for name, wrong in _mistakes(given, gold)
               if relative_error(prediction, wrong) <= tolerance)  # fmt: skip
    return Grade(next(matches, "other"), error, prediction, measures)


def relative_error(prediction: Json, gold: Json) -> float:
    truth = as_array(gold)
    return float((np.abs(as_array(prediction) - truth) / (1 + np.abs(truth))).max())


def read_answer(text: str, gold: Json, quantity: str = "force", subject: str = "") -> Json:
    """Returns the reply's answer in the shape of `gold`, whose values are not used.

    `subject` is the id of the object whose quantity is asked for, or empty for a total.
    """
    if "objects" in gold:
        answer = final_json(text, ["objects", *STATE], list(_STATE_UNITS.values()))
        return _read_state(answer, gold, list(_STATE_UNITS.values()))
    si_unit, names = _SCALARS[quantity]
    asked = Asked(len(gold["value"]), si_unit, _NAMES - names, subject, frozenset(names))
    return {"value": final_numbers(text, asked)}


def _read_arithmetic(text: str, gold: Json) -> Json:
    if "value" in gold:
        return {"value": final_numbers(text, Asked(len(gold["value"]), "", frozenset("hn")))}
    return _read_state(final_json(text, tasks.state_keys(gold)), gold, ["", ""])


def _read_state(answer: Any, gold: Json, si_units: list[str]) -> Json:
    listed, *names = tasks.state_keys(gold)
    expected = gold[listed]
    bodies = answer.get(listed, [answer]) if isinstance(answer, dict) else answer
    if not isinstance(bodies, list) or not all(isinstance(body, dict) for body in bodies):
        raise WrongShape
    by_id = {str(body.get("id", f"o{index}")): body for index, body in enumerate(bodies)}
    if len(bodies) != len(expected) or by_id.keys() != {body["id"] for body in expected}:
        raise WrongShape
    states = [
        {"id": body["id"]}
        | {
            name: as_vector(by_id[body["id"]].get(name), len(body[name]), si_unit)
            for name, si_unit in zip(names, si_units, strict=True)
        }
        for body in expected
    ]
    return {listed: states}


def _mistakes(given: Given, gold: Json) -> Iterator[tuple[str, Json]]:
    """Yields the answers that common mistakes would give, in the order in which to try them."""
    if given.arithmetic:  # these are mistakes of physics
        return
    if given.law == "altered":
        yield "newton_law", tasks.by_newton(given)
    if given.task != "T3":
        yield "copied_input", tasks.guess("copy", given)
    if any(IN_SI[unit] != 1 for units in given.units for unit in units.values()):
        unconverted = _without_conversion(given)
        if given.task != "T3":
            yield "copied_input", tasks.guess("copy", unconverted)
        with suppress(UserError):  # read that way, the scene may have too many contacts
            yield "unit_slip", tasks.solve(unconverted)
        if given.task == "T1":
            in_prompt_units = [
                {name: np.divide(body[name], IN_SI[units[name]]) for name in STATE}
                for body, units in zip(gold["objects"], given.units, strict=True)
            ]
            yield "unit_slip", {"objects": in_prompt_units}
    yield "ignored_force", tasks.guess("coast", given)


def _without_conversion(given: Given) -> Given:
    """Returns the item as it would be if every printed number were taken to be in SI units."""

    def misread(bodies: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            body.model_copy(
                update={name: np.divide(getattr(body, name), IN_SI[units[name]]) for name in units}
            )
            for body, units in zip(bodies, given.units, strict=False)
        )

    scene = given.scene.model_copy(update={"objects": misread(given.scene.objects), "walls": None})
    return given.model_copy(update={"scene": scene, "after": misread(given.after)})
