import json
import re
from itertools import pairwise

import pytest

from evaluation.methods.scratchpad import Scratchpad
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass

WORLDS = [
    {"objects": 1},
    {"law": "altered", "arithmetic_share": 0.5},
    {"units": ["cm", "cm/s", "g"], "objects": 1, "steps": [1, 9]},
]
STATE = re.compile(r"^(\d\d) (\d\d) (\d{7}) (\d{7}) (\d{7})[MDC]$", re.MULTILINE)


def number(register):
    value, size = int(register[::-1]), 10 ** len(register)
    return value - size * (value >= 0.85 * size if len(register) == 2 else value >= size / 2)


@pytest.mark.parametrize("settings", WORLDS, ids=str)
def test_the_working_reaches_the_gold_in_valid_json_in_every_unit(settings):
    world, units, correct = PointMass(preset="simple", **settings), set(), 0
    for question in world.questions("train", 150):
        text = world.columns(question).text
        # Logarithms of two places put a quotient off by up to 2%, and cut digits by a little more.
        assert world.grade(question, text, 0.15).verdict == "correct"
        correct += world.grade(question, text, 0.05).verdict == "correct"
        assert json.loads(text.splitlines()[-1])
        assert text.index("{") <= world.columns_length(question)
        units.add(text[18])
    assert units == set("MDC") and correct >= 146


def test_each_line_follows_from_the_last_and_the_count_ends_the_working():
    world, borrows = PointMass(preset="simple", objects=1), 0
    for question in world.questions("train", 200):
        working = world.columns(question)
        lines = [list(map(number, line)) for line in STATE.findall(working.text)]
        assert len(lines) == question.given["scene"]["steps"] + 1
        for (tick, count, x, v, kick), following in pairwise(lines):
            assert count > 0 and following == [tick, count + tick, x + v // 10, v + kick, kick]
            borrows += count % 10 + tick < 0
        assert lines[-1][1] <= 0
        # Only a count that was chosen at random goes without a loss.
        unscored = [start for start, _ in working.unscored if start > working.text.index("\n")]
        assert bool(unscored) <= (lines[0][0] not in (-1, -10))
    assert borrows > 20


@pytest.mark.parametrize("settings", WORLDS[::2], ids=str)
def test_the_digits_that_are_read_are_those_of_the_prompt(settings):
    world = PointMass(preset="simple", **settings)
    names = {"k": "Steps:", "m": "mass", "x": "position", "v": "velocity", "F": "force"}
    for question in world.questions("train", 150):
        text, unscored = world.columns(question)
        fields = list(re.finditer(r"([kmxvF])(?:9:..)?(\d):(\d+)", text))
        assert [field[1] for field in fields] == list(names)
        for label, decimals, digits in (
            field.groups() for field in fields if field.start(3) not in dict(unscored)
        ):
            printed = re.search(rf"{names[label]} -?(\d+)\.?(\d*)", question.prompt)
            wanted = printed[1] + printed[2].ljust(9, "0")[: int(decimals)]
            assert int(digits[::-1]) == int(wanted)


def test_a_world_that_columns_cannot_describe_is_refused():
    with pytest.raises(UserError, match=r"working: .*tasks: T1, dimensions: 1, dt: 0.1"):
        Scratchpad(working="columns").check(PointMass(), [])
    world = PointMass(preset="simple", position=1e5)
    with pytest.raises(UserError, match="columns hold positions and velocities below 5,000"):
        list(map(world.columns, world.questions("train", 5)))
