"""Words an item as bare arithmetic: the same numbers and operations, with no physics."""

import numpy as np

from simulators.point_mass.scene import Body
from simulators.point_mass.tasks import Given, trajectory
from simulators.point_mass.units import Printed

_LETTERS = {"mass": "p", "position": "q", "velocity": "r", "force": "s"}


def is_possible(given: Given) -> bool:
    """Returns whether the answer follows from the update rule alone, without any bounce."""
    return given.task == "T3" or not trajectory(given).contacts


def prompt(given: Given) -> str:
    """Returns the prompt, whose lines and numbers are in the order of the physics prompt's."""
    scene, is_altered = given.scene, given.law == "altered"

    def vector(name: str) -> str:
        return f"[{name}]" if scene.dimensions == 1 else f"[{name}1,{name}2]"

    divisor = "(p*p)" if is_altered else "p"
    rule = f"For each row, repeat n times: q += r*h, then r += s/{divisor}*h. Give the final"
    if given.task == "T1":
        request = f"{rule} q and r"
        shape = f'{{"rows":[{{"id":"o0","q":{vector("q")},"r":{vector("r")}}}]}}'
    elif given.asks == "momentum":
        request, shape = f"{rule} sum of p*r over the rows", f'{{"value":{vector("y")}}}'
    elif given.task == "T2":
        request, shape = f"{rule} sum of p*r*r/2 over all rows and entries", '{"value":[y]}'
    else:
        request = f"Give {'p*p' if is_altered else 'p'}*(u - r)/(n*h) for the row {given.asks}"
        shape = f'{{"value":{vector("y")}}}'
    pairs = " Pairs are computed entry by entry." * (scene.dimensions > 1)
    lines = [f"{request}, as JSON only: {shape}", f"h = {scene.dt:g}, n = {scene.steps}.{pairs}"]
    return "\n".join([*lines, *(_row(given, index) for index in range(len(scene.objects)))])


def _row(given: Given, index: int) -> str:
    def term(letter: str, body: Body, name: str) -> str:
        printed = Printed.from_si(np.atleast_1d(getattr(body, name)), given.units[index][name])
        return f"{letter} = {printed.as_arithmetic()}"

    body = given.scene.objects[index]
    names = ("mass", "velocity") if given.task == "T3" else tuple(_LETTERS)
    terms = [term(_LETTERS[name], body, name) for name in names]
    terms += [term("u", given.after[index], "velocity")] if given.task == "T3" else []
    return f"{body.id}: {', '.join(terms)}"
