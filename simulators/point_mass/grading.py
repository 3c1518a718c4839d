"""Scores a reply against the gold, and names the mistake where it is a familiar one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.tasks import STATE, Given, as_array
from simulators.point_mass.units import IN_SI
from simulators.reading import as_number, json_values, last_number
from simulators.worlds import CORRECT, Grade, Json

# Finite, yet far enough from overflow that errors can be squared and summed.
_LARGEST_ANSWER = 1e100


class _Unscorable(Exception):
    """Holds the verdict of a reply that cannot be compared with the gold."""


def grade(given: Given, text: str, tolerance: float) -> Grade:
    gold = tasks.solve(given)
    try:
        prediction = read_answer(text, gold)
    except _Unscorable as reason:
        return Grade(str(reason))
    error = relative_error(prediction, gold)
    measures = {}
    if given.task == "T1":
        misses = np.abs(as_array(prediction) - as_array(gold)).mean(axis=(0, 2))
        measures = {f"{name}_mae": float(miss) for name, miss in zip(STATE, misses, strict=True)}
    if error <= tolerance:
        return Grade(CORRECT, error, prediction, measures)
    matches = (name for name, wrong in _mistakes(given, gold)
               if relative_error(prediction, wrong) <= tolerance)  # fmt: skip
    return Grade(next(matches, "other"), error, prediction, measures)


def relative_error(prediction: Json, gold: Json) -> float:
    truth = as_array(gold)
    return float((np.abs(as_array(prediction) - truth) / (1 + np.abs(truth))).max())


def read_answer(text: str, gold: Json) -> Json:
    """The reply in the shape of `gold`, from which nothing but that shape is taken."""
    values = list(json_values(text))
    keyed = [
        value
        for value in values
        if isinstance(value, dict) and value.keys() & {"objects", "value", *STATE}
    ]
    if "objects" in gold:
        if not values:
            raise _Unscorable("unreadable")
        return {"objects": _read_objects((keyed or values)[0], gold["objects"])}
    size = len(gold["value"])
    if values:
        found = (keyed or values)[0]
        return {
            "value": _read_vector(found.get("value") if isinstance(found, dict) else found, size)
        }
    # Digits inside broken JSON, or one number where a vector is due, would be a guess.
    number = None if size > 1 or "{" in text or "[" in text else last_number(text)
    if number is None:
        raise _Unscorable("unreadable")
    return {"value": _read_vector(number, size)}


def _read_objects(found: Any, expected: list[Json]) -> list[Json]:
    bodies = found.get("objects", [found]) if isinstance(found, dict) else found
    if not isinstance(bodies, list) or not all(isinstance(body, dict) for body in bodies):
        raise _Unscorable("wrong_shape")
    by_id = {str(body.get("id", f"o{index}")): body for index, body in enumerate(bodies)}
    if len(bodies) != len(expected) or by_id.keys() != {body["id"] for body in expected}:
        raise _Unscorable("wrong_shape")
    return [
        {"id": body["id"]}
        | {name: _read_vector(by_id[body["id"]].get(name), len(body[name])) for name in STATE}
        for body in expected
    ]


def _read_vector(found: Any, size: int) -> list[float]:
    components = found if isinstance(found, list) else [found]
    if found is None or len(components) != size:
        raise _Unscorable("wrong_shape")
    numbers = [
        number
        for number in map(as_number, components)
        if number is not None and abs(number) <= _LARGEST_ANSWER
    ]
    if len(numbers) != size:
        raise _Unscorable("unreadable")
    return numbers


def _mistakes(given: Given, gold: Json) -> Iterator[tuple[str, Json]]:
    """The answers that familiar mistakes would give, in the order in which they are tried."""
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
    """The item as read by someone who takes every printed number for an SI value."""

    def misread(bodies: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            body.model_copy(
                update={name: np.divide(getattr(body, name), IN_SI[units[name]]) for name in units}
            )
            for body, units in zip(bodies, given.units, strict=False)
        )

    scene = given.scene.model_copy(update={"objects": misread(given.scene.objects), "walls": None})
    return given.model_copy(update={"scene": scene, "after": misread(given.after)})
