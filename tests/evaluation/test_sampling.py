"""Prompts in specs, and several samples for each item, from worked examples to the pages."""

from dataclasses import replace
from itertools import combinations, cycle

import pytest
from pydantic import ValidationError

from app.comparing import comparable_groups
from evaluation import statistics
from evaluation.analysis.configurations import setting_text
from evaluation.analysis.pooling import at_tolerance
from evaluation.asking import PromptedAnswerer
from evaluation.diagnostics.questions.sample_scores import majority, pass_at_k
from evaluation.diagnostics.questions.sampling import SampledAccuracy
from evaluation.kinds import Subject
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.endpoint import Endpoint
from evaluation.models.hf import HuggingFace
from evaluation.protocols import Example, Prompt, Sampling
from evaluation.specs import Grid, RunSpec
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from tests.app.test_pages import page
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import SIMPLE, launch, stored, stored_items, work
from tests.fixtures.models import Scripted, metric, run_in_memory
from workers.endpoint import EndpointModel

WORLD = PointMass.model_validate(SIMPLE)
QUESTIONS = WORLD.questions("id", 4)
LOCAL = {"kind": "hf", "name": "a/b"}
# For each item, its samples' relative errors. None is an unreadable reply.
ERRORS = [(0, 0, 0, 0), (0.3, 0.3, 0, None), (None, None, 0, 0.3), (0.3, 0.9, 0.9, None)]


def reply_with_error(question, error):
    if error is None:
        return "I do not know."
    [body] = WORLD.solve(question)["objects"]
    position = [x + error * (1 + abs(x)) for x in body["position"]]
    return WORLD.write({"objects": [body | {"position": position}]}, exact=True)


def scripted_replies():
    return {
        question.prompt: cycle([reply_with_error(question, error) for error in errors])
        for question, errors in zip(QUESTIONS, ERRORS, strict=True)
    }


def sampling(**settings):
    return [{"kind": "sampling", "n": 4, "splits": "id", "samples": 4} | settings]


def test_pass_at_k_is_the_share_of_subsets_with_a_correct_sample():
    for correct in range(7):
        for k in range(1, 7):
            passes = [min(subset) < correct for subset in combinations(range(6), k)]
            assert pass_at_k(6, correct, k) == pytest.approx(sum(passes) / len(passes))


@pytest.mark.parametrize(
    ("answers", "digits", "voters"),
    [
        (["a", "b", "b", None, None, None], 6, [1, 2]),
        (["b", "a", "a", "b"], 6, [0, 3]),
        ([None, None], 6, []),
        ([5, 0.1 + 0.2, 0.3], 6, [1, 2]),
        ([3.16, 3.14, 3.1], 2, [1, 2]),
        ([3.16, 3.14, 3.1], 3, [0]),
        ([{"x": [1, 2]}, {"x": [1, -0.0], "id": "a"}, {"id": "a", "x": [1.0, 0]}], 6, [1, 2]),
    ],
)
def test_the_vote(answers, digits, voters):
    assert majority(answers, digits) == voters


def test_the_metrics_of_a_worked_example_at_two_tolerances(tmp_path):
    replies = scripted_replies()
    model = Scripted(lambda prompt: next(replies[prompt.text]))
    run = run_in_memory(
        {"world": SIMPLE, "model": LOCAL, "diagnostics": sampling()}, model, tmp_path
    )
    expected = {  # The items have 4, 1, 1 and 0 correct samples, or 4, 3, 2 and 1 within 0.5.
        "mean_accuracy": (6 / 16, 10 / 16),
        "pass_at_2": ((1 + 1 / 2 + 1 / 2) / 4, (1 + 1 + 5 / 6 + 1 / 2) / 4),
        "pass_at_4": (3 / 4, 1),
        "majority_vote": (2 / 4, 3 / 4),
    }
    for name, values in expected.items():
        strict, loose = metric(run, name), at_tolerance(metric(run, name), 0.5)
        assert (strict.value, loose.value) == pytest.approx(values) and strict.n == loose.n == 4
        assert at_tolerance(strict, 0.05) == strict
        assert metric(run, name, control="oracle").value == 1
    trimmed = replace(metric(run, "mean_accuracy"), errors=None)
    assert at_tolerance(trimmed, 0.5, kept=(3, 4)).value is None


def test_repeating_a_reply_does_not_narrow_the_interval(tmp_path):
    replies = {q.prompt: reply_with_error(q, n % 2) for n, q in enumerate(QUESTIONS)}
    spec = {"world": SIMPLE, "model": LOCAL, "diagnostics": sampling(samples=20)}
    run = run_in_memory(spec, Scripted(lambda prompt: replies[prompt.text]), tmp_path)
    mean = metric(run, "mean_accuracy")
    assert (mean.low, mean.high) == pytest.approx(statistics.wilson(0.5, 4))


def test_a_sample_has_its_own_seed_whatever_else_is_asked():
    def seeds(samples, indices, seed=0):
        model, units = Scripted(lambda _: ""), [f"/id/{index}" for index in indices]
        subject = Subject(model, PromptedAnswerer(model, WORLD))
        list(SampledAccuracy(samples=samples).measure(WORLD, subject, units, seed))
        return [prompt.sampling.seed for prompt in model.seen]

    whole = seeds(3, [0, 1, 2])
    assert len({*whole, *seeds(3, [0, 1, 2], seed=1)}) == 18
    assert seeds(3, [2]) == whole[6:] and seeds(2, [1]) == whole[3:5]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"prompt_template": "{Question}"}, "exactly once, not 0"),
        ({"prompt_template": "{question} {question}"}, "exactly once, not 2"),
        ({"prompt_template": "{{question}}"}, "single braces"),
        ({"system_prompt": "{question}"}, "only in prompt_template"),
        ({"system_prompt": "x", "tokens": "native"}, "only to a model that reads text"),
    ],
)
def test_bad_prompts_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        HuggingFace(name="a", **values)


def test_swept_prompts_keep_their_commas_and_have_their_own_keys():
    sweep = {"model.system_prompt": [None, " ", "a, b\r\nc\n", "a, b\nc", "1,000"]}
    runs = Grid(world=SIMPLE, models=[LOCAL], sweep=sweep).runs()
    assert [run.model.system_prompt for run in runs] == [None, "a, b\nc", "1,000"]
    assert len({Lineage([run]).configuration_key() for run in runs}) == 3
    assert "system_prompt" not in runs[0].model.keyed_values()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"world": "lattice"}, "model.system_prompt: .* tokens, not questions"),
        ({"world": "lattice", "diagnostics": "probe"}, "model.system_prompt: "),
        ({"world": "seating", "diagnostics": "next_token"}, "model.system_prompt: "),
        ({"method": "stepwise", "diagnostics": "sampling"}, "diagnostics.0.kind: .* be sampled"),
        ({"method": "linear_head", "diagnostics": "sampling"}, "diagnostics.0.kind: .* be sampled"),
    ],
)
def test_what_cannot_apply_is_refused_at_launch(values, message):
    base = {"world": "point_mass", "model": LOCAL | {"system_prompt": "x"}}
    with pytest.raises(UserError, match=message):
        Lineage([RunSpec.model_validate(base | values)]).check()


def test_long_prompts_are_shortened_and_stay_distinct():
    texts = [setting_text("model.system_prompt", "a" * 99 + c + "z" * 99) for c in "xy"]
    assert texts[0] != texts[1] and len(texts[0]) < 80


def test_an_endpoint_is_sent_the_prompts_and_the_sampling(mock, tmp_path):
    def request(**settings):
        spec = Endpoint(name="mock", system_prompt="S", prompt_template="<{question}>")
        model = EndpointModel(spec, mock.settings(**settings), MemoryWorkspace(tmp_path))
        model.generate([Prompt("c", 9, (Example("a", "b"),), sampling=Sampling(0.5, 0.9, 7))])
        return mock.requests[-1]

    mock.reply = lambda _: completion("x")
    sent = request()
    assert [sent[name] for name in ("temperature", "top_p", "seed")] == [0.5, 0.9, 7]
    turns = [(turn["role"], turn["content"]) for turn in sent["messages"]]
    assert turns == [("system", "S"), ("user", "<a>"), ("assistant", "b"), ("user", "<c>")]
    assert request(api="completions")["prompt"] == "S\n\n<a>\nb\n\n<c>\n"
    for name in ("temperature", "seed"):
        with pytest.raises(UserError, match=f"override `{name}`"):
            request(options={name: None})


def test_sampled_runs_with_two_prompts_are_shown_compared_and_scored_again(
    mock, client, sqlite_database, monkeypatch
):
    replies = scripted_replies()
    mock.reply = lambda request: completion(next(replies[request["messages"][-1]["content"]]))
    models = [
        {"kind": "endpoint", "name": "mock", "system_prompt": p} for p in (None, "Be\n<brief>")
    ]
    first, second = (launch(sqlite_database, model=m, diagnostics=sampling()) for m in models)
    work(sqlite_database)
    assert len(mock.requests) == 32
    table = page(client.get("/?metric=mean_accuracy&tolerance=0.5")).text
    assert table.count("62.5") >= 2 and "system prompt “Be ↵ <brief>”" in table
    item = page(client.get(f"/runs/{second}/items/2?tolerance=0.5"))
    assert item.select_one("pre").text.startswith("system: Be\n<brief>\n\nuser: ")
    assert [badge.text.strip() for badge in item.select("#samples .badge")].count("correct") == 3
    with sqlite_database.read() as session:
        runs = [stored(sqlite_database, run_id) for run_id in (first, second)]
        [group], _ = comparable_groups(session, *runs)
    assert group.is_paired and [item.score for item in group.second] == [1, 0.25, 0.25, 0]

    monkeypatch.setattr(SampledAccuracy, "scorer_version", 2)
    again = client.post(f"/api/v1/runs/{second}/rescore").json()["id"]
    work(sqlite_database)
    before, after = ([i.data for i in stored_items(sqlite_database, r)] for r in (second, again))
    assert before == after and len(mock.requests) == 32


def test_the_vote_does_not_decide_the_ranking_of_the_mean(mock, client, sqlite_database):
    """One run wins every vote and the other none, but a quarter of the samples of both is right."""
    errors = {"a": (0, None, None, None), "b": (0, 1, 1, 1)}
    replies = {
        (name, question.prompt): cycle([reply_with_error(question, e) for e in errors[name]])
        for name in errors
        for question in WORLD.questions("id", 6)
    }
    mock.reply = lambda sent: completion(
        next(replies[tuple(m["content"] for m in sent["messages"])])
    )
    for name in errors:
        model = {"kind": "endpoint", "name": "mock", "system_prompt": name}
        launch(sqlite_database, model=model, diagnostics=sampling(n=6))
    work(sqlite_database)
    assert "significantly better" in client.get("/?metric=majority_vote").text
    assert "are tied" in client.get("/?metric=mean_accuracy").text
