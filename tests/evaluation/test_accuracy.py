import pytest
from safetensors.numpy import load_file

from evaluation.asking import grade_reply
from evaluation.protocols import Reply
from simulators.point_mass.world import PointMass
from tests.fixtures.labs import SIMPLE, spec
from tests.fixtures.models import Scripted, metric, run_in_memory

WORLD = PointMass.model_validate(SIMPLE)
QUESTION = WORLD.question_at("id", 0)
RIGHT = WORLD.write(WORLD.solve(QUESTION))
WRONG = '{"objects":[{"id":"o0","position":[999],"velocity":[999]}]}'


def knows(split, n):
    gold = {q.prompt: WORLD.write(WORLD.solve(q)) for q in WORLD.questions(split, n)}
    return Scripted(lambda prompt: gold.get(prompt.text, WRONG))


def test_the_oracle_is_perfect_on_every_task_and_split(tmp_path):
    run = run_in_memory(spec(n=15, splits=[], world="point_mass"), None, tmp_path)
    for split in PointMass().test_splits():
        assert (metric(run, split=split).value, metric(run, "position_mae", split).value) == (1, 0)
        assert metric(run, split=split, control="copy").value < 0.3


def test_a_model_that_only_memorised_is_caught_out_of_distribution(tmp_path):
    run = run_in_memory(spec(n=10, splits="id, ood_hor"), knows("id", 10), tmp_path)
    assert (metric(run).value, metric(run, split="ood_hor").value) == (1, 0)
    figures = run.reports["accuracy"].figures
    assert [series["y"][5] for series in figures["by tolerance"]["series"]] == [1, 0]
    near, far = figures["shift ood_hor"]["series"]
    assert max(near["x"]) <= 5 < min(far["x"]) and max(near["y"]) < 1e-3 < 1 < min(far["y"])


def test_no_model_is_served_the_answers_of_another(tmp_path):
    assert metric(run_in_memory(spec(n=5), knows("id", 5), tmp_path)).value == 1
    other = Scripted(lambda _: WRONG)
    assert metric(run_in_memory(spec(n=5), other, tmp_path)).value == 0
    assert len(other.seen) == 5


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (Reply(f"<think>maybe {WRONG}</think>{RIGHT}", ""), "correct"),
        (Reply(f"maybe {WRONG}</think>{RIGHT}", "<think>\n"), "correct"),
        (Reply(f"<think>maybe {RIGHT}", "", cut_off=True), "cut_off"),
        (Reply(f"maybe {RIGHT}", "<think>\n"), "unreadable"),
        (Reply(f"<think>{RIGHT}</think>I do not know.", ""), "unreadable"),
    ],
)
def test_reasoning_is_not_taken_for_the_answer(reply, verdict):
    assert grade_reply(WORLD, QUESTION, reply, 0.05).verdict == verdict


def test_unreadable_answers_stay_in_the_denominator_and_leave_mae_undefined(tmp_path):
    run = run_in_memory(spec(n=6), Scripted(lambda _: "Hm."), tmp_path)
    mae = metric(run, "position_mae")
    assert (metric(run).value, metric(run).n, mae.value, mae.n) == (0, 6, None, 0)
    assert "no readable answer" in mae.note


def test_disagreement_between_batches_is_reported_in_half_precision(tmp_path):
    fickle = Scripted(
        lambda prompt: f"{len(fickle.seen)}" if prompt.text == QUESTION.prompt else "0"
    )
    fickle.batch_sensitive = True
    assert metric(run_in_memory(spec(n=4), fickle, tmp_path), "batch_disagreement").value == 0.25


def test_shots_come_from_train_and_follow_the_seed(tmp_path):
    models = [Scripted(lambda _: ""), Scripted(lambda _: "")]
    for seed, model in enumerate(models):
        run_in_memory(spec(method={"kind": "few_shot", "shots": 3}, seed=seed), model, tmp_path)
    first, second = (model.seen[0].shots for model in models)
    assert len(first) == 3 and first != second
    assert not {shot.prompt for shot in first} & {prompt.text for prompt in models[0].seen}


def test_the_law_module_is_exact_without_contacts_and_useless_when_shuffled(tmp_path):
    values = spec("law_module", n=60, splits="ood_mag, ood_col", world="point_mass")
    run = run_in_memory(values, None, tmp_path)
    for item in run.items[:60]:
        assert item.error < 1e-9 if item.id.startswith("T1") else item.verdict == "unanswered"
    assert metric(run, split="ood_col").value < 0.1
    assert load_file(run.kept("law-module") / "law_module.safetensors")["exponents"].shape == (6, 6)
    shuffled = run_in_memory(
        values | {"model": {"kind": "law_module", "shuffle": True}}, None, tmp_path
    )
    assert metric(shuffled, split="ood_mag").value == 0
