"""The diagnostic that tells errors of physics from errors of arithmetic."""

from dataclasses import replace

import pytest

from evaluation.lineage import Lineage
from evaluation.specs import RunSpec
from simulators.kinds import Ability, UserError
from simulators.point_mass.world import PointMass
from tests.fixtures.custom_worlds import Sums
from tests.fixtures.labs import SIMPLE
from tests.fixtures.models import Scripted, metric, run_in_memory

WORLD = PointMass.model_validate(SIMPLE)
SHARES = ("physics_accuracy", "arithmetic_accuracy", "arithmetic_fails_too", "only_physics_fails")


def values(splits="id", **more):
    diagnostic = {"kind": "arithmetic", "n": 10, "splits": splits}
    return {"world": WORLD, "model": "oracle", "diagnostics": diagnostic} | more


def knowing(physics, arithmetic):
    """A model that answers the items with these indices, in each wording."""
    questions = WORLD.questions("id", 10)
    known = [questions[i] for i in physics] + [
        WORLD.as_arithmetic(questions[i]) for i in arithmetic
    ]
    answers = {question.prompt: WORLD.write(WORLD.solve(question)) for question in known}
    return Scripted(lambda prompt: answers.get(prompt.text, "I do not know."))


@pytest.mark.parametrize(
    ("physics", "arithmetic", "shares"),
    [
        ((), range(10), [0, 1, 0, 1]),
        (range(10), (), [1, 0, None, None]),
        ((), (), [0, 0, 1, 0]),
        (range(6), (0, 1, 9), [0.6, 0.3, 0.75, 0.25]),
    ],
)
def test_planted_flaws_are_told_apart(physics, arithmetic, shares, tmp_path):
    run = run_in_memory(values(), knowing(physics, arithmetic), tmp_path)
    assert [metric(run, name).value for name in SHARES] == shares
    only_physics = [i for i, item in enumerate(run.items) if item.verdict == "only_physics_fails"]
    assert only_physics == sorted(set(arithmetic) - set(physics))
    assert metric(run, "arithmetic_accuracy").note is None


def test_the_oracle_is_perfect_and_a_control_equals_the_model_that_it_names(tmp_path):
    world = PointMass(law="altered")
    run = run_in_memory(values("id, ood_hor", world=world), None, tmp_path)
    for split in ("id", "ood_hor"):
        assert [metric(run, name, split).value for name in SHARES] == [1, 1, None, None]
    coast = run_in_memory(values(world=world, model="baseline"), None, tmp_path)
    for name in SHARES:
        assert replace(metric(run, name, control="coast"), labels={}) == metric(coast, name)


def test_collisions_have_no_arithmetic_form(tmp_path):
    run = run_in_memory(values("ood_col"), None, tmp_path)
    assert "no question has" in metric(run, "arithmetic_accuracy", "ood_col").note
    assert not run.items


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_model_that_saw_only_the_physics_wording_is_marked(share, tmp_path, monkeypatch):
    world = WORLD.model_copy(update={"arithmetic_share": share})
    earlier = RunSpec.model_validate(values(world=world, method="lora"))
    monkeypatch.setattr(type(earlier.method), "restore", lambda _, model, files: model)
    trained = run_in_memory(values(), knowing((), ()), tmp_path, [(earlier, None)])
    prompted = run_in_memory(values(world=world, method="few_shot"), knowing((), ()), tmp_path)
    for run in (trained, prompted):
        assert bool(metric(run, "arithmetic_fails_too").note) == (not share)
        caption = run.reports["arithmetic"].figures["errors"]["caption"]
        assert ("physics wording only" in caption) == (not share) and "10 of 10" in caption


def test_any_question_world_can_offer_it(tmp_path):
    class Worded(Sums):
        def as_arithmetic(self, question):
            return replace(question, prompt=question.prompt.split(" for ")[1].replace("and", "+"))

    assert Ability.ARITHMETIC in Worded.offers - Sums.offers
    adds = Scripted(lambda p: ("+" in p.text and str(sum(map(float, p.text.split("+"))))) or "-1")
    run = run_in_memory(values(world=Worded()), adds, tmp_path)
    assert metric(run, "only_physics_fails").value == 1


@pytest.mark.parametrize(
    ("kinds", "reason"),
    [
        ({"world": "weights"}, "as bare arithmetic"),
        ({"model": {"kind": "hf", "name": "any"}, "method": "stepwise"}, "a harness or a tool"),
        ({"model": {"kind": "outputs", "file": "any"}}, "no answers to the arithmetic"),
    ],
)
def test_it_is_refused_where_it_would_mean_nothing(kinds, reason):
    with pytest.raises(UserError, match=reason):
        Lineage([RunSpec.model_validate(values(**kinds))]).check()
