import threading
import time

import pytest

from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.endpoint import Endpoint
from evaluation.protocols import Example, Prompt
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from store.settings import Settings
from tests.fixtures.endpoints import KEY, completion
from tests.fixtures.labs import SIMPLE, launch, spec, stored, stored_items, work
from workers import runner
from workers.endpoint import EndpointModel

MODEL = {"kind": "endpoint", "name": "Mock"}
WORLD = PointMass.model_validate(SIMPLE)
GOLD = {q.prompt: WORLD.write(WORLD.solve(q)) for q in WORLD.questions("id", 20)}


def knows(request):
    return completion(GOLD[request["messages"][-1]["content"]])


def ask(mock, folder, *prompts, **settings):
    model = EndpointModel(Endpoint(name="mock"), mock.settings(**settings), MemoryWorkspace(folder))
    return model.generate(prompts or [Prompt("?", 5)])


def test_point_masses_are_answered_with_bounded_concurrency(mock, sqlite_database):
    company = threading.Barrier(4, timeout=20)
    mock.reply = lambda request: (company.wait(), time.sleep(0.02), knows(request))[-1]
    run_id = launch(sqlite_database, model=MODEL, method={"kind": "few_shot", "shots": 1}, n=12)
    work(sqlite_database)
    run, items = stored(sqlite_database, run_id), stored_items(sqlite_database, run_id)
    assert [item.verdict for item in items] == ["correct"] * 12 and mock.most_busy == 4
    counts = [run.provenance[name] for name in ("requests", "prompt_tokens", "completion_tokens")]
    assert counts == [12, 120, 36] and items[0].data["completion_tokens"] == 3
    first = mock.requests[0]
    assert [turn["role"] for turn in first["messages"]] == ["user", "assistant", "user"]
    assert (first["key"], first["temperature"]) == (f"Bearer {KEY}", 0)


def test_cut_off_and_empty_replies_stay_in_the_denominator(mock, sqlite_database):
    replies = [completion("{", "length"), completion(None), completion(" ")]
    mock.reply = lambda _: replies.pop()
    run_id = launch(sqlite_database, model=MODEL, n=3)
    work(sqlite_database)
    verdicts = sorted(item.verdict for item in stored_items(sqlite_database, run_id))
    assert verdicts == ["cut_off", "unanswered", "unanswered"]


def test_retry_after_is_heeded_and_retries_end(mock, tmp_path):
    replies = [completion("yes"), (429, {"Retry-After": "1"}, {})]
    mock.reply = lambda _: replies.pop()
    assert ask(mock, tmp_path)[0].text == "yes"
    assert mock.requests[1]["at"] - mock.requests[0]["at"] >= 1
    mock.reply = lambda _: (503, {"retry-after-ms": "1"}, {"error": "overloaded"})
    with pytest.raises(UserError, match=r"status 503: .*overloaded"):
        ask(mock, tmp_path, retries=2)
    assert len(mock.requests) == 2 + 3


@pytest.mark.parametrize("kind", ["text/html", "application/json"])
def test_a_server_of_another_kind_is_named_as_such(kind, mock, tmp_path):
    mock.reply = lambda _: (200, {"Content-Type": kind}, b"<html>")
    with pytest.raises(UserError, match="sent something that is no completion"):
        ask(mock, tmp_path)


def test_a_failed_run_resumes_without_paying_twice(mock, client, sqlite_database):
    def runs_dry(request):
        return (
            knows(request) if len(mock.requests) <= 7 else (402, {}, {"error": f"{KEY} is spent"})
        )

    mock.reply = runs_dry
    sqlite_database.settings.endpoints["mock"] = mock.settings(concurrency=1)
    run_id = launch(sqlite_database, model=MODEL, n=12)
    work(sqlite_database)
    assert "status 402: *** is spent" in stored(sqlite_database, run_id).error
    mock.reply = knows
    client.post(f"/api/v1/runs/{run_id}/retry")
    work(sqlite_database)
    assert len(stored_items(sqlite_database, run_id)) == 12 == len(mock.requests) - 1


def test_a_shutdown_keeps_the_replies_that_are_on_their_way(mock, sqlite_database):
    shutdown = threading.Event()
    mock.reply = lambda request: (shutdown.set(), time.sleep(0.6), knows(request))[-1]
    run_id = launch(sqlite_database, model=MODEL, n=20)
    runner.drain(sqlite_database, "test", shutdown)
    assert stored(sqlite_database, run_id).status == "queued" and len(mock.requests) < 20
    mock.reply = knows
    work(sqlite_database)
    assert len(stored_items(sqlite_database, run_id)) == 20 == len(mock.requests)


@pytest.mark.parametrize(("own", "operators"), [(5, 100), (100, 5)])
def test_the_cap_on_requests_holds_across_attempts(own, operators, mock, client, sqlite_database):
    sqlite_database.settings.endpoints["mock"] = mock.settings(max_requests=operators)
    run_id = launch(sqlite_database, model=MODEL | {"max_requests": own}, n=9)
    for _ in range(2):
        work(sqlite_database)
        assert "limit of 5 requests" in stored(sqlite_database, run_id).error
        client.post(f"/api/v1/runs/{run_id}/retry")
    assert len(mock.requests) == 5


def test_the_operator_shapes_requests_and_no_other_key_is_sent(mock, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    settings = {"api": "completions", "api_key": "", "token_limit_field": "max_completion_tokens"}
    settings["options"] = {"temperature": None, "top_k": 3}
    ask(mock, tmp_path, Prompt("c", 9, (Example("a", "b"),)), **settings)
    [request] = mock.requests
    assert request | {"at": 0} == {
        "model": "mock", "prompt": "a\nb\n\nc\n", "max_completion_tokens": 9, "top_k": 3,
        "stop": ["\n\n", "\nQuestion:"], "path": "/v1/completions", "key": "Bearer none", "at": 0,
    }  # fmt: skip


def test_only_the_operator_names_servers(mock, client, monkeypatch):
    for model, cause in [
        (MODEL | {"name": "other"}, "model.name: this lab has no endpoint 'other'"),
        (MODEL | {"url": mock.settings().url}, "model.url"),
    ]:
        assert cause in client.post("/api/v1/runs", json=spec(model)).json()["detail"]
    monkeypatch.setenv("WORLDLAB_ENDPOINTS", '{"A": {"url": "http://localhost/v1", "model": "m"}}')
    monkeypatch.setenv("WORLDLAB_ENDPOINTS__B__URL", "http://localhost/v1")
    monkeypatch.setenv("WORLDLAB_ENDPOINTS__B__MODEL", "n")
    assert {name: own.model for name, own in Settings().endpoints.items()} == {"a": "m", "b": "n"}


def test_an_error_waits_for_the_replies_that_are_paid_for(mock, tmp_path, monkeypatch):
    monkeypatch.setattr("workers.endpoint._SECONDS_TO_FINISH", 0)
    company, workspace = threading.Barrier(4, timeout=20), MemoryWorkspace(tmp_path)

    def one_fails(_):
        if company.wait():
            return time.sleep(0.8) or completion("late")
        return 200, {}, {"error": {"message": "Rate limit exceeded"}}

    mock.reply = one_fails
    model = EndpointModel(Endpoint(name="mock"), mock.settings(retries=0), workspace)
    with pytest.raises(UserError, match="Rate limit exceeded"):
        model.generate([Prompt(str(n), 5) for n in range(9)])
    assert (len(mock.requests), model.provenance()["requests"]) == (4, 3)


def test_a_reply_in_parts_gives_its_text(mock, tmp_path):
    parts = [{"type": "thinking", "thinking": "2?"}, {"type": "text", "text": "1"}]
    mock.reply = lambda _: completion(parts)
    assert ask(mock, tmp_path)[0].text == "1"


FAILURES = [
    ({"error": {"message": "Provider is down"}}, "Provider is down"),
    ({"choices": []}, "no choices"),
    ({"choices": None, "message": "Out of credit"}, "Out of credit"),
    ({"choices": [{"error": {"message": "Upstream"}, "message": {"content": "1"}}]}, "Upstream"),
    ({"choices": [{"message": None}]}, "neither text nor"),
    (completion("The force is 1", "error")[2], "finish_reason error"),
    (completion("", "content_filter")[2], "content_filter"),
]


@pytest.mark.parametrize(("body", "message"), FAILURES)
def test_a_failure_with_status_200_is_retried_and_never_stored(
    body, message, mock, tmp_path, monkeypatch
):
    monkeypatch.setattr("workers.endpoint._FIRST_WAIT_SECONDS", 0)
    replies = [completion("yes"), *[(200, {}, body)] * 3]
    mock.reply, workspace = lambda _: replies.pop(), MemoryWorkspace(tmp_path)
    model = EndpointModel(Endpoint(name="mock"), mock.settings(retries=1), workspace)
    with pytest.raises(UserError, match=message):
        model.generate([Prompt("?", 5)])
    assert len(mock.requests) == 2 and not workspace.finished_units("endpoint replies")
    assert model.generate([Prompt("?", 5)])[0].text == "yes"


def test_a_lasting_failure_fails_the_run_and_scores_nothing(mock, sqlite_database):
    sqlite_database.settings.endpoints["mock"] = mock.settings(retries=0)
    mock.reply = lambda _: completion("", "error")
    run_id = launch(sqlite_database, model=MODEL, n=2)
    work(sqlite_database)
    run = stored(sqlite_database, run_id)
    assert run.status == "failed" and "finish_reason error" in run.error
    assert not stored_items(sqlite_database, run_id)


def test_an_empty_reply_that_version_0_1_stored_is_asked_again(mock, tmp_path):
    workspace, prompts = MemoryWorkspace(tmp_path), [Prompt("a", 5), Prompt("b", 5)]
    settings = mock.settings(concurrency=1)
    EndpointModel(Endpoint(name="mock"), settings, workspace).generate(prompts)
    for reply, text in zip(workspace.units["endpoint replies"].values(), ("", "7"), strict=True):
        del reply["finish_reason"]
        reply["text"] = text
    replies = EndpointModel(Endpoint(name="mock"), settings, workspace).generate(prompts)
    assert [reply.text for reply in replies] == ["ANSWER: 1", "7"] and len(mock.requests) == 3


@pytest.mark.parametrize(
    ("text", "reason", "cut_off"),
    [(None, "length", True), (None, "stop", True), ("<think>1", "stop", True),
     ("1", "MAX_TOKENS", True), ("1", None, True), ("1", "stop", False)],
)  # fmt: skip
def test_a_reply_that_used_every_token_without_ending_is_cut_off(
    text, reason, cut_off, mock, tmp_path
):
    mock.reply = lambda _: completion(text, reason)
    assert ask(mock, tmp_path, Prompt("?", 3))[0].cut_off == cut_off


@pytest.mark.parametrize("heeds_stop", [True, False])
@pytest.mark.parametrize("text", [" 7\n\n8", "7\nQuestion: 8", "\n\n7\n\n8"])
def test_a_base_model_stops_where_a_local_one_would(text, heeds_stop, mock, tmp_path):
    def serve(request):
        stops = [text.find(stop) for stop in request.get("stop", ()) if stop in text]
        return (
            completion(text[: min(stops)]) if stops and heeds_stop else completion(text, "length")
        )

    mock.reply = serve
    [reply] = ask(mock, tmp_path, api="completions")
    assert (reply.text.strip(), reply.cut_off) == ("7", False)
