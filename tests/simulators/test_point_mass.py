import json
import re
from collections import Counter
from random import Random

import numpy as np
import pytest

from simulators.kinds import UserError, digest
from simulators.point_mass import grading
from simulators.point_mass.engine import simulate
from simulators.point_mass.scene import Scene
from simulators.point_mass.tasks import Given
from simulators.point_mass.world import PointMass

FULL, ONE = PointMass(), PointMass(preset="simple", objects=1)
FACTORS = {
    "kg": 1,
    "g": 1e-3,
    "m": 1,
    "cm": 0.01,
    "m/s": 1,
    "cm/s": 0.01,
    "km/h": 1 / 3.6,
    "N": 1,
    "kN": 1e3,
}


def item(task="T1", asks="state", velocity_unit="m/s"):
    """One step from x = 1, v = 2 under a = 30, which ends at x = 1.2, v = 5."""
    body = {"id": "o0", "mass": 2, "position": [1], "velocity": [2], "force": [60]}
    units = {"mass": "kg", "position": "m", "velocity": velocity_unit, "force": "N"}
    return Given(task=task, asks=asks, units=[units], scene=Scene(dt=0.1, steps=1, objects=[body]))


def state(position, velocity):
    return json.dumps({"objects": [{"id": "o0", "position": position, "velocity": velocity}]})


def test_gold_follows_from_the_prompt_as_printed():
    """Reads the prompt's text with no code of the product's, and applies the closed form."""
    tasks = Counter()
    for question in FULL.questions("id", 300):
        if "Walls" in question.prompt:
            continue
        dt, k = map(float, re.search(r"dt is (\S+) s. Steps: (\d+)", question.prompt).groups())
        rows = [
            {
                name: np.array(re.findall(r"[-\d.]+", numbers), float) * FACTORS[unit]
                for name, numbers, unit in re.findall(r"(\w+) (\(.*?\)|[-\d.]+) ([\w/]+)", line)
            }
            for line in re.findall(r"^o\d: .*", question.prompt, re.MULTILINE)
        ]
        if asked := re.search(r"force on o(\d)", question.prompt):
            before, after = rows[int(asked[1]) :: len(rows) // 2]
            expected = before["mass"] * (after["velocity"] - before["velocity"]) / (k * dt)
        else:
            m, x, v, f = (np.array([row[name] for row in rows]) for name in rows[0])
            x, v = x + k * dt * v + f / m * dt**2 * k * (k - 1) / 2, v + f / m * k * dt
            expected = np.stack((x, v), axis=1)
            if "total momentum" in question.prompt:
                expected = (m * v).sum(axis=0)
            elif "total kinetic" in question.prompt:
                expected = (m * v**2).sum() / 2
        np.testing.assert_allclose(
            FULL.numbers(FULL.solve(question)), np.ravel(expected), atol=1e-8
        )
        tasks[question.id[:2]] += 1
    assert tasks["T1"] / tasks.total() == pytest.approx(0.64, abs=0.08)
    assert min(tasks["T2"], tasks["T3"]) > 30


@pytest.mark.parametrize("split", FULL.test_splits())
def test_each_split_moves_one_axis(split):
    scenes = [Scene.model_validate(q.given["scene"]) for q in FULL.questions(split, 30)]
    for scene in scenes:
        assert (10 <= scene.steps <= 30) if split == "ood_hor" else scene.steps <= 5
        assert (3 <= len(scene.objects) <= 5) if split == "ood_obj" else len(scene.objects) <= 2
    largest = max(abs(x) for scene in scenes for body in scene.objects for x in body.position)
    assert (largest > 100) if split == "ood_mag" else largest <= 10
    collided = {
        q_sizes["ood_col"] > 0 for q_sizes in map(FULL.shift_sizes, FULL.questions(split, 30))
    }
    assert collided == {split == "ood_col"}


def test_items_are_pinned_to_the_version_and_splits_share_no_scene():
    # If this digest changes, so must PointMass.version: stored results would no longer compare.
    assert (
        digest([q.id for s in FULL.test_splits() for q in FULL.questions(s, 5)])
        == "3d32d06b9792a74c"
    )
    seen = [
        {json.dumps(q.given["scene"]) for q in ONE.questions(s, 200)}
        for s in ("train", "dev", "id")
    ]
    assert len(set.union(*seen)) == 600


def test_coast_scores_as_the_spec_says():
    errors = [
        ONE.grade(q, ONE.write(ONE.guess("coast", q)), 0).error
        for q in ONE.questions("train", 1000)
    ]
    shares = [np.mean(np.array(errors) <= tolerance) for tolerance in (0.01, 0.05, 0.1)]
    assert shares == pytest.approx([0.04, 0.18, 0.34], abs=0.04)


def test_spelling_does_not_make_another_world():
    spelled = PointMass(
        tasks="t1", dimensions="1", dt="0.1", wall_share="0%", units="CM/S", objects="1-1"
    )
    assert spelled.fingerprint() == ONE.fingerprint() != PointMass(preset="simple").fingerprint()


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (state([1.2], [5]), "correct"),
        (f"Sure:\n```json\n{state([1.25], [5.2])}\n```", "correct"),
        (f"{state([9], [9])} No, rather {state([1.2], [5])}", "correct"),
        (state([1], [2]), "copied_input"),
        (state([1.2], [2]), "ignored_force"),
        (state([1.2], [500]), "unit_slip"),
        (state([21], [203]), "unit_slip"),
        (state([1.2], [-5]), "other"),
        (state([1, 250], [5]), "wrong_shape"),
        ('{"objects": []}', "wrong_shape"),
        (state([1.2], [5]).replace("5]", "1e999]"), "unreadable"),
        (state([1.2], [True]), "unreadable"),
        ("It moves to the right.", "unreadable"),
    ],
)
def test_verdicts(text, verdict):
    assert grading.grade(item(velocity_unit="cm/s"), text, 0.05).verdict == verdict


def test_error_and_mae_by_a_worked_example():
    grade = grading.grade(item(), state([1.42], [4.7]), 0.05)
    assert grade.error == pytest.approx(0.22 / 2.2)
    assert grade.measures == pytest.approx({"position_mae": 0.22, "velocity_mae": 0.3})


@pytest.mark.parametrize(
    ("text", "correct"), [("4.5", False), ("-14.5", False), ("-4.50", True), ("-45e-1", True)]
)
def test_numbers_are_compared_as_numbers(text, correct):
    gold = {"value": [-4.5]}
    assert (grading.relative_error(grading.read_answer(text, gold), gold) <= 0.05) == correct


def test_a_comma_in_a_vector_separates_components():
    assert grading.read_answer("[1,250]", {"value": [0, 0]}) == {"value": [1, 250]}
    assert grading.grade(item("T2", "momentum"), "[1,250]", 0.05).verdict == "wrong_shape"


def test_damaged_answers_never_raise():
    random = Random(0)
    for question in FULL.questions("id", 40):
        for _ in range(25):
            text = list(FULL.write(FULL.solve(question)))
            for _ in range(random.randint(1, 4)):
                text[random.randrange(len(text))] = random.choice(
                    [*'[]{}",:-e9 ', "", "null", "\0", "NaN"]
                )
            grade = FULL.grade(question, "".join(text), 0.05)
            assert grade.error is None or np.isfinite(grade.error)


@pytest.mark.parametrize("split", ["id", "ood_obj", "ood_col"])
def test_right_calls_and_worked_answers_reach_the_gold(split):
    for question in FULL.questions(split, 40):
        assert FULL.grade(question, FULL.worked_answer(question), 0.1).verdict == "correct"
        if arguments := FULL.call_arguments(question):
            assert FULL.run_call(arguments) == FULL.solve(question)


def test_a_call_simulates_what_it_says():
    line = "o0: mass 2000 g, position 0 m, velocity 3.6 km/h, force 4 N"
    assert FULL.numbers(
        FULL.run_call(f"state, radius 0, dt 0.5, steps 2.\n{line}")
    ) == pytest.approx([1.5, 3])
    for broken in (
        "",
        line,
        f"state, radius 0, dt 0.5, steps 99999\n{line}",
        f"state, radius 0, dt 0, steps 2\n{line}",
    ):
        with pytest.raises(UserError):
            FULL.run_call(broken)


def test_the_sketch_draws_the_truth_and_the_prediction():
    question = ONE.question_at("id", 0)
    truth, predicted = ONE.sketch(question.given, json.loads(state([7], [0])))["series"]
    assert truth["y"] == simulate(Scene(**question.given["scene"])).positions.ravel().tolist()
    assert (predicted["x"], predicted["y"]) == (truth["x"][-1:], [7])
