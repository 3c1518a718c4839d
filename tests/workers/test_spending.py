import json
import time

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from app.cli import cli
from app.costs import cost_notes
from app.pages.launching.preview import preview_of
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.endpoint import Endpoint
from evaluation.protocols import Prompt
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store.runs.spending import money
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import launch, spec, stored, stored_items, work
from workers.endpoint import EndpointModel
from workers.rehearsal import expected_usage

# A reply of the mock costs 3, and may cost up to 5.
PRICES = {"input_price": 0, "output_price": 1e6}
MODEL = {"kind": "endpoint", "name": "mock", "max_new_tokens": 5}


def priced(mock, folder, limit=None, **settings):
    kind = Endpoint(**MODEL, spend_limit=limit)
    return EndpointModel(kind, mock.settings(**PRICES | settings), MemoryWorkspace(folder))


def test_a_run_stops_within_its_limit_and_continues_without_paying_twice(
    mock, client, sqlite_database, monkeypatch
):
    database = sqlite_database
    database.settings.endpoints["mock"] = mock.settings(**PRICES, concurrency=8)
    mock.reply = lambda _: time.sleep(0.02) or completion("1")
    run_id = launch(database, model=MODEL | {"spend_limit": 16}, n=12)
    launched = stored(database, run_id)
    work(database)
    run = stored(database, run_id)
    assert "stopped at its spending limit of 16.00 USD" in run.error
    assert run.provenance["spent"] == 12 == 3 * len(mock.requests)
    assert 'id="continue"' in client.get(f"/runs/{run_id}").text

    for typed, reason in [("16", "must be above 16.00 USD"), ("$20", "without a currency"),
                          ("nan", "must be above"), ("inf", "must be above")]:  # fmt: skip
        assert reason in client.post(f"/runs/{run_id}/retry", data={"spend_limit": typed}).text
    client.post(f"/runs/{run_id}/retry", data={"spend_limit": "20,5"})
    work(database)
    assert stored(database, run_id).provenance["spent"] == 18
    client.post(f"/api/v1/runs/{run_id}/retry?spend_limit=26")
    work(database)
    client.post(f"/api/v1/runs/{run_id}/retry")  # keeps the latest limit
    work(database)
    assert "limit of 26.00 USD. It has spent 24.00 USD" in stored(database, run_id).error

    server = {"url": mock.settings().url, "model": "mock"} | PRICES
    monkeypatch.setenv("WORLDLAB_HOME", str(database.settings.home))
    monkeypatch.setenv("WORLDLAB_ENDPOINTS", json.dumps({"mock": server}))
    result = CliRunner().invoke(cli, ["continue", run_id, "--spend-limit", "100", "--json"])
    assert result.exit_code == 0 and json.loads(result.stdout)["provenance"]["spent"] == 36
    assert len(mock.requests) == 12 == len(stored_items(database, run_id))
    run, unlimited = stored(database, run_id), stored(database, launch(database, model=MODEL, n=12))
    assert (run.spec, run.configuration_key) == (launched.spec, unlimited.configuration_key)
    assert "36.00 USD</strong> of a limit of 100.00 USD" in client.get(f"/runs/{run_id}").text


def test_failures_that_report_usage_are_charged_and_limited(mock, tmp_path, monkeypatch):
    monkeypatch.setattr("workers.endpoint._FIRST_WAIT_SECONDS", 0)
    billed = 500, {"retry-after-ms": "1"}, {"usage": {"prompt_tokens": 10, "completion_tokens": 2}}
    replies = [completion("1"), completion("", "error"), billed, (429, billed[1], {})]
    mock.reply, model = lambda _: replies.pop(), priced(mock, tmp_path, input_price=1e5)
    model.generate([Prompt("?", 5)])
    assert model.provenance()["spent"] == pytest.approx(4 + 4 + 3)
    mock.reply, model = lambda _: billed, priced(mock, tmp_path, limit=8)
    with pytest.raises(UserError, match="spending limit"):
        model.generate([Prompt("?", 5)])
    assert model.provenance()["spent"] == 4 and len(mock.requests) == 4 + 2


def test_a_reply_without_usage_is_charged_the_most_that_it_could_cost(mock, tmp_path):
    mock.reply = lambda _: (200, {}, completion("1")[2] | {"usage": None})
    model = priced(mock, tmp_path, spend_limit=12)
    with pytest.raises(UserError, match=r"spending limit of 12\.00"):
        model.generate([Prompt(str(n), 5) for n in range(9)])
    assert (model.provenance()["spent"], model.provenance()["requests_without_usage"]) == (10, 2)


def test_a_request_that_timed_out_is_charged(mock, tmp_path):
    mock.reply = lambda _: time.sleep(1) or completion("1")
    mock.handle_error = lambda *_: None
    model = priced(mock, tmp_path, retries=0, timeout_seconds=0.4)
    with pytest.raises(UserError, match="did not reply"):
        model.generate([Prompt("?", 5)])
    assert model.provenance()["spent"] == 5


def test_a_stop_between_the_two_requests_of_a_base_model_keeps_the_first(mock, tmp_path):
    mock.reply = lambda request: completion("" if "stop" in request else "7")
    workspace, server = MemoryWorkspace(tmp_path), mock.settings(**PRICES, api="completions")
    with pytest.raises(UserError, match="spending limit"):
        EndpointModel(Endpoint(**MODEL, spend_limit=6), server, workspace).generate([Prompt("", 5)])
    [reply] = EndpointModel(Endpoint(**MODEL), server, workspace).generate([Prompt("", 5)])
    assert (reply.text, len(mock.requests), workspace.facts["spent"]) == ("7", 2, 6)


def test_a_limit_needs_prices_and_stays_within_the_operators(mock, client, sqlite_database):
    limited = spec(MODEL | {"spend_limit": 9})
    assert "model.spend_limit: this endpoint has no prices" in (
        client.post("/api/v1/runs", json=limited).text
    )
    sqlite_database.settings.endpoints["mock"] = mock.settings(**PRICES, spend_limit=8)
    assert "at most 8 USD" in client.post("/api/v1/runs", json=limited).text
    for settings in ({"spend_limit": 1}, {"input_price": 1}):
        with pytest.raises(ValidationError, match="output_price"):
            mock.settings(**settings)


def test_the_estimate_counts_what_a_run_sends_and_sends_nothing(mock, sqlite_database):
    settings, server = sqlite_database.settings, mock.settings(**PRICES)
    plain, few_shot = (
        RunSpec.model_validate(spec(MODEL | {"spend_limit": 50}, method, n=20))
        for method in ("zero_shot", {"kind": "few_shot", "shots": 3})
    )
    assert cost_notes(settings, [plain], {}) == []
    settings.endpoints["mock"] = server
    [note] = cost_notes(settings, [plain, plain, few_shot], {})
    assert "60 requests, and 300.00 USD in all" in note and "150.00 USD, so a run may stop" in note
    short, long = (expected_usage(Lineage([run]), run.world, server) for run in (plain, few_shot))
    assert long.prompt_tokens > 3.5 * short.prompt_tokens > 0 and not mock.requests

    model = MODEL | {"top_logprobs": 5}
    run = RunSpec(world={"kind": "lattice", "length": 6}, model=model, diagnostics="myhill_nerode")
    usage = expected_usage(Lineage([run]), run.world, server)
    assert usage.requests == usage.reply_tokens > 200


def test_the_form_and_a_dry_run_show_the_estimate(mock, sqlite_database, tmp_path, monkeypatch):
    sqlite_database.settings.endpoints["mock"] = mock.settings(**PRICES)
    typed = {f"model.0.endpoint.{name}": str(MODEL[name]) for name in ("name", "max_new_tokens")}
    typed |= {"world": "point_mass", "model.0": "endpoint", "diagnostic.accuracy.n": "8"}
    typed |= {"diagnostic.accuracy": "on", "diagnostic.accuracy.splits": "id"}
    assert "8 requests, and 40.00 USD in all" in preview_of(sqlite_database.settings, typed, {})

    server = {"url": mock.settings().url, "model": "mock"} | PRICES
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    monkeypatch.setenv("WORLDLAB_ENDPOINTS", json.dumps({"mock": server}))
    runs = [spec(MODEL, n=8, label="first"), spec({"kind": "run", "id": "first"}, n=2)]
    (tmp_path / "study.json").write_text(json.dumps({"name": "Paid", "runs": runs}))
    result = CliRunner().invoke(cli, ["run", str(tmp_path / "study.json"), "--dry-run"])
    assert "10 requests, and 50.00 USD in all" in result.stdout and not mock.requests


def test_small_amounts_keep_their_digits():
    amounts = [money(amount, "EUR") for amount in (0, 0.5, 0.00012345, 1234.567)]
    assert amounts == ["0.00 EUR", "0.50 EUR", "0.000123 EUR", "1,234.57 EUR"]
