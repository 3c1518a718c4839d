"""Stepwise and selective, with stand-ins whose answers are known."""

import re

import numpy as np
import pytest

from evaluation.kinds import Subject
from evaluation.methods import calling
from evaluation.methods.selective import Calling, Selective
from evaluation.methods.step_notations import NOTATIONS
from evaluation.methods.stepwise import Harness, Stepwise
from simulators.extras import Track
from simulators.point_mass.world import PointMass
from tests.fixtures.labs import spec
from tests.fixtures.models import Scripted, metric, run_in_memory

worked_step, COLUMNS = NOTATIONS["plain"].worked_step, NOTATIONS["columns"]
WORLD = PointMass(preset="simple")
VALUES = spec(n=60, splits=[], world=WORLD)


def calculator(*, force=1):
    def reply(prompt):
        read = {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", prompt.text)}
        return worked_step(Track(read["m"], force * read["F"], read["x"], read["v"], read["dt"], 1))

    return Scripted(reply)


def test_a_worked_step_by_hand():
    step = worked_step(Track(mass=1.19, force=12.3, position=-0.16, velocity=-7.7, dt=0.1, steps=1))
    assert step == "+12.3/1.19=+10.3 v=-(7.70-1.03=6.67) x=-(0.77+0.16=0.93)"


def test_exact_steps_through_the_harness_reach_the_truth_except_in_collisions(tmp_path):
    run = run_in_memory(VALUES, Harness(calculator(), WORLD), tmp_path)
    scores = {split: metric(run, split=split).value for split in WORLD.test_splits()}
    assert scores["id"] == scores["ood_obj"] == 1 and scores["ood_col"] < 0.1
    assert min(scores["ood_mag"], scores["ood_hor"]) > 0.8  # the rest is lost to two decimals


def test_a_step_in_columns_by_hand():
    track = Track(mass=1.19, force=-12.3, position=-0.16, velocity=7.7, dt=0.1, steps=1)
    assert COLUMNS.query(track) == "dt0.1 x04899 v00770 F-12.30 m1.190"
    assert COLUMNS.worked_step(track) == "a-10.30 d96989 v96660 x01600"
    assert COLUMNS.read("a-10.30 d96989 v96660 x04899", 0.1) == (-0.16, 6.669)
    assert COLUMNS.read("a-10.30 d96989 v9666 x04899", 0.1) is None
    # log 1230 = 3.09, log(10 / 1.19) = 0.92, and 10^4.01 = 10,233.
    step = NOTATIONS["logarithms"].worked_step(track)
    assert step == "l309 903 092 290   s104 a-10.20 d97989 v97660 x01600"
    assert " a+00.00 d00000 " in NOTATIONS["logarithms"].worked_step(Track(0.6, 0, 1, 1, 0.1, 1))


@pytest.mark.parametrize("working", ["columns", "logarithms"])
@pytest.mark.parametrize("dt", [0.1, 0.5])
def test_exact_steps_in_columns_reach_the_truth(dt, working, tmp_path):
    notation = NOTATIONS[working]

    def reply(prompt):
        dt, x, v, force, mass = re.findall(r"[-+.\d]+", prompt.text)
        state = notation.read(f"v{v} x{x}", float(dt))
        return notation.worked_step(Track(float(mass), float(force), *state, float(dt), 1))

    world, splits = PointMass(preset="simple", objects=1, dt=dt), ["dev", "dev_ood_mag"]
    harness = Harness(Scripted(reply), world, notation)
    run = run_in_memory(spec(n=40, splits=splits, world=world), harness, tmp_path)
    assert min(metric(run, split=split).value for split in splits) >= 0.95


def test_the_harness_does_none_of_the_dynamics(tmp_path):
    run = run_in_memory(VALUES, Harness(calculator(force=0), WORLD), tmp_path)
    assert metric(run).value == pytest.approx(metric(run, control="coast").value, abs=0.04)
    mute = run_in_memory(VALUES, Harness(Scripted(lambda _: "v=1"), WORLD), tmp_path)
    assert {item.verdict for item in mute.items} == {"unreadable"}


def test_lessons_are_worded_as_the_harness_asks():
    for training_example in Stepwise().training_examples(
        Subject(None, None), WORLD, WORLD.questions("train", 50)
    ):
        assert (
            calculator().reply(type("Prompt", (), {"text": training_example.prompt}))
            == training_example.answer
        )


class Caller(Scripted):
    """Right unaided on one object only, and knows it."""

    def __init__(self, garble=lambda call: call):
        questions = {q.prompt: q for q in WORLD.questions("id", 60)}

        def reply(prompt):
            question = questions[prompt.text]
            if prompt.opening == "<sim>":
                return f"<sim> {garble(WORLD.call_arguments(question))}"
            return "{}" if "o1:" in prompt.text else WORLD.write(WORLD.solve(question))

        super().__init__(reply)

    def opening_probabilities(self, prompts):
        return [0.9 if "o1:" in prompt.text else 0.1 for prompt in prompts]

    train = loss = save_trained = with_trained = NotImplemented


def test_good_selection_beats_random_calling_by_the_worked_amount(tmp_path):
    run = run_in_memory(spec(n=60, world=WORLD), Calling(Caller(), WORLD, 0.5), tmp_path)
    rate = metric(run, "call_rate").value
    scores = [metric(run, calls=policy).value for policy in ("never", "random", "always")]
    assert metric(run).value == 1 and 0.3 < rate < 0.7
    assert scores == pytest.approx([1 - rate, 1 - rate + rate**2, 1])
    gain = metric(run, "selection_gain")
    assert gain.value == pytest.approx(rate * (1 - rate)) and gain.low > 0


@pytest.mark.parametrize(
    ("garble", "verdicts"),
    [
        (lambda call: re.sub(r"steps \d", "steps 0", call), "copied_input"),
        (lambda _: "help", "bad_call"),
    ],
)
def test_the_simulator_runs_the_models_arguments_and_never_the_true_scene(
    garble, verdicts, tmp_path
):
    run = run_in_memory(spec(n=20, world=WORLD), Calling(Caller(garble), WORLD, -1), tmp_path)
    assert {item.verdict for item in run.items} - {"correct"} == {verdicts}
    assert metric(run).value < 0.2


def test_calls_are_taught_exactly_where_the_model_is_wrong():
    training_examples = Selective().training_examples(
        Subject(Caller(), None), WORLD, WORLD.questions("id", 30)
    )
    assert all(
        training_example.answer.startswith("<sim>") == ("o1:" in training_example.prompt)
        for training_example in training_examples
    )


def test_the_longest_free_calls_are_left_open_if_shorter_ones_teach_the_end():
    questions, model = WORLD.questions("id", 30), Caller()
    single = [question for question in questions if "o1:" not in question.prompt]
    model.reply = lambda _: "{}"
    for method, taught in ((Selective(), questions), (Selective(cost=0), single)):
        assert all(
            each.ends for each in method.training_examples(Subject(model, None), WORLD, taught)
        )
    training_examples = Selective(cost=0).training_examples(Subject(model, None), WORLD, questions)
    assert [each.ends for each in training_examples] == [
        "o1:" not in each.prompt for each in training_examples
    ]


def test_the_sweep_never_splits_a_tie():
    probabilities, without, with_call = np.array([[0.9, 0.5, 0.5, 0.1], [0, 0, 1, 1], [1, 1, 1, 0]])
    thresholds, rates, accuracies = calling.sweep(probabilities, without, with_call)
    assert (
        rates.tolist()
        == [(probabilities > each).mean() for each in thresholds]
        == [0, 0.25, 0.75, 1]
    )
    assert accuracies.tolist() == [0.5, 0.75, 1, 0.75]


def test_a_call_after_closed_reasoning_is_run(tmp_path):
    caller = Caller()
    reply = caller.reply
    caller.reply = lambda prompt: f"\n</think>\n\n{reply(prompt)}"
    run = run_in_memory(spec(n=5, world=WORLD), Calling(caller, WORLD, -1), tmp_path)
    assert metric(run).value == 1
