"""The three laws of the point-mass world, and its wording as bare arithmetic."""

import json
import re

import numpy as np
import pytest

from evaluation.forecast import Forecast
from evaluation.lineage import Lineage
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.scene import Scene
from simulators.point_mass.tasks import Given
from simulators.point_mass.world import PointMass, pose
from tests.fixtures.models import Scripted, metric, run_in_memory

STATED, HIDDEN, ALTERED = (PointMass(law=law) for law in ("stated", "hidden", "altered"))
SI = {"mass": "kg", "position": "m", "velocity": "m/s", "force": "N"}
BODY = {"id": "o0", "mass": 2, "position": [1], "velocity": [2], "force": [60]}
SCENE = Scene(dt=0.1, steps=2, objects=[BODY])
"""With a = 60/2² it ends at x = 1.55, v = 5. By Newton's law it would end at x = 1.7, v = 8."""
ONE = {"kind": "point_mass", "preset": "simple", "objects": 1}


def altered(task="T1", asks="state", scene=SCENE, **more):
    units = [SI] * len(scene.objects)
    return pose(Given(task=task, asks=asks, scene=scene, units=units, law="altered", **more), "id")


def state(position, velocity):
    return json.dumps({"objects": [{"id": "o0", "position": [position], "velocity": [velocity]}]})


def calculate(prompt):
    """Answers an arithmetic prompt by reading its text, with no code of the product's."""
    h, n = map(float, re.search(r"h = ([\d.]+), n = (\d+)", prompt).groups())
    rows = {}
    for name, line in re.findall(r"^(o\d): (.*)", prompt, re.MULTILINE):
        rows[name] = {}
        for letter, digits, sign, factor in re.findall(
            r"(\w) = (\(.*?\)|[-\d.]+)([*/]?)([\d.]*)", line
        ):
            numbers = np.array(re.findall(r"[-\d.]+", digits), float)
            rows[name][letter] = numbers * float(factor or 1) ** (-1 if sign == "/" else 1)
    power = 2 if "p*p" in prompt else 1
    if asked := re.search(r"for the row (o\d)", prompt):
        row = rows[asked[1]]
        return {"value": (row["p"] ** power * (row["u"] - row["r"]) / (n * h)).tolist()}
    for row in rows.values():
        for _ in range(int(n)):
            row["q"] = row["q"] + row["r"] * h
            row["r"] = row["r"] + row["s"] / row["p"] ** power * h
    if "p*r*r/2" in prompt:
        return {"value": [sum((row["p"] * row["r"] ** 2).sum() / 2 for row in rows.values())]}
    if "sum of p*r" in prompt:
        return {"value": sum(row["p"] * row["r"] for row in rows.values()).tolist()}
    return {"rows": [{"id": k, "q": list(r["q"]), "r": list(r["r"])} for k, r in rows.items()]}


def test_the_laws_share_their_scenes_and_differ_in_their_prompts():
    assert len({world.fingerprint() for world in (STATED, HIDDEN, ALTERED)}) == 3
    for split in (*STATED.test_splits(), "train"):
        for stated, hidden, other in zip(
            *(world.questions(split, 4) for world in (STATED, HIDDEN, ALTERED)), strict=True
        ):
            assert stated.id == HIDDEN.scene_key(hidden) == ALTERED.scene_key(other) != other.id
            assert stated.given | {"law": "altered"} == other.given and "law" not in stated.given
            assert HIDDEN.solve(hidden) == STATED.solve(stated)
            assert "F/" not in hidden.prompt and "positions update first" in hidden.prompt
            assert "F/(m*m)" in other.prompt


def test_everything_that_computes_motion_follows_the_altered_law():
    question = altered()
    assert ALTERED.numbers(ALTERED.solve(question)) == pytest.approx([1.55, 5])
    assert ALTERED.solve(altered("T2", "momentum"))["value"] == pytest.approx([10])
    assert ALTERED.solve(altered("T2", "kinetic energy"))["value"] == pytest.approx([25])
    after = [BODY | {"position": [1.55], "velocity": [5], "force": [0]}]
    inverse = altered("T3", "o0", SCENE.without_forces(), after=after)
    assert ALTERED.solve(inverse)["value"] == pytest.approx([60])
    for posed in (question, inverse):
        assert ALTERED.sketch(posed.given, None)["series"][0]["y"] == pytest.approx([1, 1.2, 1.55])
        assert ALTERED.grade(posed, ALTERED.worked_answer(posed), 1e-9).verdict == "correct"
    assert "a=+60.0/2.00^2=+15.0" in ALTERED.worked_answer(question)
    assert ALTERED.run_call(ALTERED.call_arguments(question)) == ALTERED.solve(question)
    derived = ALTERED.quantities(question).derived
    assert (derived["acceleration"], derived["final velocity"]) == pytest.approx((15, 5))
    assert ALTERED.numbers(ALTERED.guess("coast", question)) == pytest.approx([1.4, 2])
    usual, weaker = (
        PointMass(mass=2, law=law).trajectories("id", 2).states[..., 4:]
        for law in ("stated", "altered")
    )
    np.testing.assert_allclose(usual, 2 * weaker)


def test_a_collision_under_the_altered_law_uses_the_mass_itself():
    ball = {"radius": 0.5, "force": [0]}
    first = ball | {"id": "o0", "mass": 3, "position": [0], "velocity": [4]}
    second = ball | {"id": "o1", "mass": 1, "position": [2], "velocity": [0]}
    gold = ALTERED.solve(altered(scene=Scene(dt=0.5, steps=1, objects=[first, second])))
    assert [body["velocity"] for body in gold["objects"]] == [[2], [6]]


def test_an_answer_by_newtons_law_has_its_own_verdict_and_control(tmp_path):
    replies = {state(1.55, 5): "correct", state(1.7, 8): "newton_law", state(9, 9): "other"}
    assert {reply: ALTERED.grade(altered(), reply, 0.05).verdict for reply in replies} == replies
    world, usual = PointMass(**ONE, law="altered"), PointMass(**ONE)
    pairs = zip(world.questions("id", 20), usual.questions("id", 20), strict=True)
    habit = {question.prompt: usual.write(usual.solve(twin)) for question, twin in pairs}
    values = {"world": world, "model": "oracle"}
    values["diagnostics"] = {"kind": "accuracy", "n": 20, "splits": "id"}
    run = run_in_memory(values, Scripted(lambda prompt: habit[prompt.text]), tmp_path)
    assert {item.verdict for item in run.items} == {"correct", "newton_law"}
    assert metric(run).value == metric(run, control="usual_law").value < 0.7
    assert metric(run, control="oracle").value == 1


@pytest.mark.parametrize(
    "kinds",
    [{"model": "law_module"}, {"model": {"kind": "hf", "name": "any"}, "method": "stepwise"}],
)
def test_what_is_built_on_newtons_law_is_refused_under_another(kinds):
    Lineage([RunSpec.model_validate({"world": HIDDEN} | kinds)]).check()
    with pytest.raises(UserError, match="built on a = F/m"):
        Lineage([RunSpec.model_validate({"world": ALTERED} | kinds)]).check()


def test_the_demo_words_its_scene_by_the_runs_law():
    forecast = Forecast(model="oracle", scene=SCENE)
    oracle = forecast.model.build(HIDDEN, 0, None)
    assert "positions update first" in forecast.ask(oracle, HIDDEN)[0]["prompt"]
    with pytest.raises(UserError, match="`law` is altered"):
        forecast.ask(oracle, ALTERED)


@pytest.mark.parametrize("world", [HIDDEN, ALTERED])
def test_the_arithmetic_prompt_asks_for_the_same_numbers_without_physics(world):
    asked = set()
    for question in world.questions("id", 80):
        if not (twin := world.as_arithmetic(question)):
            assert tasks.trajectory(Given(**question.given)).contacts
            continue
        assert not re.search(
            r"(?i)ball|euler|mass|position|velocity|force|energy|momentum|kg|m/s|\bSI\b",
            twin.prompt,
        )
        answer = calculate(twin.prompt)
        np.testing.assert_allclose(world.numbers(answer), world.numbers(world.solve(question)))
        assert world.grade(twin, json.dumps(answer), 1e-9).verdict == "correct"
        assert world.grade(twin, world.worked_answer(twin), 0.05).error is not None
        assert world.scene_key(twin) == world.scene_key(question)
        asked.add(twin.given["asks"])
    assert asked == {"state", "momentum", "kinetic energy", "o0", "o1"}


def test_arithmetic_share_rewords_only_train():
    plain, mixed = PointMass(**ONE), PointMass(**ONE, arithmetic_share=0.5)
    for split in ("id", "dev", "ood_hor"):
        assert mixed.questions(split, 5) == plain.questions(split, 5)
    pairs = list(zip(plain.questions("train", 60), mixed.questions("train", 60), strict=True))
    assert all(second in (first, plain.as_arithmetic(first)) for first, second in pairs)
    assert 20 < sum(first != second for first, second in pairs) < 40
