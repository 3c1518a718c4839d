"""What the lab derives for a world whose author wrote only `question`."""

from collections import Counter

import pytest
from pydantic import ValidationError

from evaluation.asking import solved_examples
from evaluation.lineage import Lineage
from evaluation.models.controls import Baseline
from evaluation.protocols import Prompt
from evaluation.specs import RunSpec
from simulators import answers
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from tests.fixtures.custom_worlds import Sums
from tests.fixtures.models import Scripted, metric, run_in_memory

ACCURACY = [{"kind": "accuracy", "n": 40}]


def returning(value, **members):
    return type(
        "Fixed", (Sums,), {"question": lambda *_: value, "__module__": __name__, **members}
    )()


@pytest.mark.parametrize("gold", ["number", "list", "word", "text"])
def test_the_oracle_and_the_training_text_are_right_and_the_constant_is_not(gold, tmp_path):
    world = Sums(gold=gold)
    run = run_in_memory(
        {"world": world, "model": "oracle", "diagnostics": ACCURACY}, None, tmp_path
    )
    for split in ("id", "larger"):
        assert (
            metric(run, split=split).value == metric(run, split=split, control="oracle").value == 1
        )
        assert metric(run, split=split, control="constant").value < 0.7
    assert bool(metric(run).errors) == world.has_tolerance() == (gold in ("number", "list"))
    questions = world.questions("train", 20)
    for question, example in zip(questions, solved_examples(world, questions), strict=True):
        assert world.grade(question, example.answer, 1e-4).verdict == "correct"
        assert len(example.answer) < world.answer_length(question)
    Lineage([RunSpec(world=world, model=Baseline(name="Constant"))]).check()


def test_a_model_sees_the_prompt_and_nothing_that_depends_on_the_gold(tmp_path):
    def reply(prompt):
        first, second = prompt.text.rstrip(".").split(" for ")[1].split(" and ")
        return (
            f"{first} + {second} is {int(first) + int(second)}. Answer: {int(first) + int(second)}"
        )

    world, model = Sums(), Scripted(reply)
    run = run_in_memory(
        {"world": world, "model": "oracle", "diagnostics": ACCURACY}, model, tmp_path
    )
    assert metric(run).value == 1
    first, second = world.questions("id", 2)
    assert model.seen[0] == Prompt(first.prompt, world.answer_length(second)) and not first.given


def test_the_constant_is_fitted_on_train_alone():
    class Shifted(Sums):
        def question(self, rng, split):
            return f"Item {rng.random()}", 5 if split != "train" else rng.choice([100, 101, 7])

    assert Shifted().guess("constant", Shifted().question_at("id", 0)) in (100, 101)
    world = Sums(gold="word")
    golds = Counter(map(world.solve, world.questions("train", 256)))
    assert world.guess("constant", None) == golds.most_common(1)[0][0]
    assert answers.best_constant([[1, 2], 3, [1, 2], "a"]) == [1, 2]


@pytest.mark.parametrize(
    ("gold", "reply", "verdict"),
    [
        (99, "The answer is **104**.", "correct"),
        (99, "105", "other"),
        (99, "99 or 50", "unreadable"),
        (1500, r"\boxed{1,500}", "correct"),
        ([1, 2], "So we get [1.0, 2.0]", "correct"),
        ([1, 2], "[1, 2, 3]", "wrong_shape"),
        ("New York", "It must be new york.", "correct"),
        ("New York", "It is not New York.", "unreadable"),
    ],
)
def test_replies_are_read_and_graded(gold, reply, verdict):
    world = returning(("Well?", gold))
    assert world.grade(world.question_at("id", 0), reply, 0.05).verdict == verdict


def test_a_reply_is_converted_to_the_unit_of_the_gold():
    world = returning(("How far?", 2.5), unit="m")
    assert world.grade(world.question_at("id", 0), "250 cm", 0).verdict == "correct"


def test_strings_are_told_apart():
    assert answers.read_string("I take a guess: B", ["A", "B"]) == "B"
    assert answers.read_string("Answer: ab.", ["AB", "ab"]) == "ab"
    many = [f"a*{number}_b*" + "c" for number in range(50)]
    assert answers.read_string(f"Let me see.\nAnswer: {many[3]}", many) == many[3]
    assert answers.read_string("Answer: other", many) == "other"
    for reply, known in [("odd or even", ["odd", "even"]), ("I cannot tell you", many)]:
        with pytest.raises(answers.Unreadable):
            answers.read_string(reply, known)


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("Well?", "as a pair"),
        ((3, "Well?"), "the prompt must be a string"),
        (("Well?", None), "a number, a flat list"),
        (("Well?", [[1, 2]]), "a number, a flat list"),
        (("Well?", []), "a number, a flat list"),
        (("Well?", True), "with a bool"),
        (("Well?", float("nan")), "must be finite"),
        (("Well?", " "), "an empty string"),
    ],
)
def test_a_bad_return_names_the_method(value, fault):
    with pytest.raises(UserError, match=rf"Fixed\.question\(rng, 'id'\) returned .*{fault}"):
        returning(value).question_at("id", 0)


@pytest.mark.parametrize("shifts", ["larger", ("train",), ("Far out",)])
def test_bad_shifts_are_refused(shifts):
    with pytest.raises(ValidationError, match=r"Fixed\.shifts must be a sequence of names"):
        returning(("Well?", 1), shifts=shifts)


def test_the_dev_version_of_a_shift_is_shifted_and_avoids_the_test_items():
    class Few(Sums):
        def question(self, rng, split):
            number = int(rng.integers(1000, 2000) if split == "larger" else rng.integers(1000))
            return f"Repeat {number}.", number

    world = Few()
    dev = world.questions("dev_larger", 50)
    assert all(world.solve(q) >= 1000 and q.prompt == f"Repeat {world.solve(q)}." for q in dev)
    assert not {q.prompt for q in dev} & {q.prompt for q in world.questions("larger", 1000)}
    assert world.test_splits() == ("id", "larger")
    with pytest.raises(UserError, match="leave none for dev_larger"):
        returning(("Well?", 1)).question_at("dev_larger", 0)
    assert not returning(None, question_at=lambda *_: None).dev_shifts()


def test_a_spec_can_test_the_dev_version_of_each_point_mass_shift(tmp_path):
    world = PointMass(preset="simple", objects=1)
    least = {"ood_mag": 20, "ood_hor": 10, "ood_obj": 3, "ood_col": 1}
    for split, shift in world.dev_shifts().items():
        dev = world.questions(split, 8)
        assert min(world.shift_sizes(question)[shift] for question in dev) >= least.pop(shift)
        assert not {q.id for q in dev} & {q.id for q in world.questions(shift, 8)}
    assert not least
    accuracy = {"kind": "accuracy", "n": 8, "splits": ["dev", "dev_ood_hor"]}
    spec = {"world": world, "model": "oracle", "diagnostics": [accuracy]}
    run = run_in_memory(spec, None, tmp_path)
    assert metric(run, split="dev_ood_hor").value == 1
    assert metric(run, split="dev_ood_hor", control="coast").value < 1
    assert world.split_title("dev_ood_hor") == "Longer horizons (dev)"
