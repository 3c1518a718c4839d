import math
from functools import cache

import numpy as np
import pytest

from evaluation.diagnostics.sequences.top_k import TokenBounds
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models import token_text
from evaluation.models.endpoint import Endpoint
from evaluation.models.trackers import Tracker
from evaluation.specs import RunSpec
from simulators.automata.lattice import Lattice
from simulators.kinds import UserError
from store.runs import planning
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import launch, stored, work
from tests.fixtures.models import metric, run_in_memory
from workers.endpoint_tokens import TopTokensModel

WORLD = Lattice(states=3, length=4)
TOKENS = WORLD.vocabulary()
NEXT_TOKEN = {"kind": "next_token", "n": 6}
TRIALS = {"kind": "myhill_nerode", "n": 4, "depth": 2, "compression_suffixes": 6}
SHARES = ("compression_precision", "distinction_precision", "distinction_recall")


def listing(request, pieces, sampled=None):
    """A response in the format of the request's API, with the k likeliest of these pieces."""
    is_chat = "messages" in request
    ranked = sorted(pieces, key=pieces.get, reverse=True)
    top = ranked[: request["top_logprobs" if is_chat else "logprobs"]]
    if sampled:  # vLLM's chat API lists the sampled piece in place of the k-th
        top = [sampled, *top[:-1]]
    values = {piece: math.log(pieces[piece]) if pieces[piece] else -9999.0 for piece in top}
    status, headers, body = completion(top[0], "length")
    entries = [{"token": piece, "logprob": value} for piece, value in values.items()]
    body["choices"][0]["logprobs"] = (
        {"content": [entries[0] | {"top_logprobs": entries}]}
        if is_chat
        else {"tokens": [top[0]], "token_logprobs": [values[top[0]]], "top_logprobs": [values]}
    )
    return status, headers, body


def oracle(prefix):
    states = WORLD.path(prefix) if WORLD.allows(WORLD.start(), prefix) else None
    return WORLD.probabilities(states[-1]) if states else np.ones(3) / 3


def serving(probabilities, *, splits_space=False, others=()):
    """Serves a model of the world's tokens, through a tokenizer with one or two pieces for each."""

    def reply(request):
        text = request.get("prompt") or request["messages"][-1]["content"]
        prefix = tuple(map(TOKENS.index, text.partition("Sequence:")[2].split()))
        if splits_space and not text.endswith(" "):
            return listing(request, {" ": 1.0})
        space = " " * ("prompt" in request and not splits_space)
        row = probabilities(prefix) * (1 - sum(others))
        pieces = {space + token: p for token, p in zip(TOKENS, row, strict=True)}
        return listing(request, pieces | {f"other{n}": p for n, p in enumerate(others)})

    return reply


def endpoint_model(mock, folder, k=3, api="completions"):
    spec, server = Endpoint(name="mock", top_logprobs=k), mock.settings(api=api, retries=0)
    return TopTokensModel(spec, server, MemoryWorkspace(folder))


def measured(model, folder, diagnostics=(NEXT_TOKEN, TRIALS)):
    values = {"world": WORLD, "model": "oracle", "diagnostics": diagnostics}
    return run_in_memory(values, model, folder)


@pytest.fixture(autouse=True)
def one_tls_context(monkeypatch):
    """Each batch of requests opens a client, and loading its certificates would take longest."""
    import httpx2._transports.default as transports

    create = transports.create_ssl_context
    context = cache(create)
    monkeypatch.setattr(transports, "create_ssl_context", context)


@pytest.mark.parametrize(
    ("api", "splits_space"), [("completions", False), ("completions", True), ("chat", False)]
)
def test_the_oracle_scores_perfectly_through_a_server(api, splits_space, mock, tmp_path):
    mock.reply = serving(oracle, splits_space=splits_space)
    result = measured(endpoint_model(mock, tmp_path, api=api), tmp_path)
    assert [metric(result, name).value for name in ("legal", *SHARES)] == [1] * 4
    assert metric(result, "loss").value == pytest.approx(
        metric(result, "loss", control="oracle").value
    )
    undecided = [m for r in result.reports.values() for m in r.metrics if m.name[:5] == "top_k"]
    assert [m.value for m in undecided if not m.labels] == [0, 0, 0]
    assert {(r["temperature"], r["max_tokens"]) for r in mock.requests} == {(1, 1)}


def test_a_model_that_knows_only_the_last_move_is_caught(mock, tmp_path):
    def after(last):
        return np.array([0.6, 0.4, 0] if last == 1 else [0, 0.4, 0.6])

    mock.reply = serving(lambda prefix: after(prefix[-1] if prefix else 0))
    result = measured(endpoint_model(mock, tmp_path), tmp_path)
    assert metric(result, "legal").value < 1 and metric(result, SHARES[0]).value < 1
    assert metric(result, "distinction_recall").value < 1
    plain = measured(Tracker(0, lambda _, token: token, after), tmp_path)
    for name in ("legal", *SHARES):
        assert metric(result, name).value == pytest.approx(metric(plain, name).value)


def test_a_served_model_agrees_with_the_same_model_run_locally(mock, open_model, tmp_path):
    import torch

    local = open_model()
    tokenizer, network = local.base.tokenizer, open_model(fast=False).base.network
    texts = [tokenizer.decode([piece]) for piece in range(len(tokenizer))]

    def reply(request):
        with torch.inference_mode():
            logits = network(torch.tensor([tokenizer(request["prompt"])["input_ids"]])).logits
        row = logits[0, -1].double().softmax(-1).tolist()
        return listing(request, dict(zip(texts, row, strict=False)))

    mock.reply, sequences = reply, WORLD.sequences("id", 1)
    prefixes = [sequences[0][:end] for end in range(3)]
    expected = local.as_sequence_model(TOKENS).follow(prefixes).probabilities
    whole = endpoint_model(mock, tmp_path, k=len(texts)).token_bounds(WORLD, prefixes)
    assert np.array([b.listed_shares() for b in whole]) == pytest.approx(expected, rel=1e-3)
    cut = endpoint_model(mock, tmp_path, k=len(texts) // 2).token_bounds(WORLD, prefixes)
    for bounds, row in zip(cut, expected, strict=True):
        lowest, highest = bounds.normalised()
        assert (lowest <= row * 1.001).all() and (row <= highest * 1.001).all()


def test_what_the_cut_off_hides_is_undefined_and_not_failed(mock, tmp_path):
    mock.reply = serving(oracle, others=(0.3, 0.25, 0.2))
    result = measured(endpoint_model(mock, tmp_path), tmp_path)
    for name in ("legal", "loss", "perplexity", *SHARES):
        assert metric(result, name).value is None and "the top" in metric(result, name).note
    assert {item.verdict for item in result.items} == {"undecided"}
    cases = [metric(result, "legal", **{"cut-off": f"at {c}"}).value for c in ("worst", "best")]
    assert cases == [0, 1] and metric(result, "top_k_unlisted").value == 1


def test_one_unlisted_true_token_leaves_only_a_lower_bound_on_the_loss(mock, tmp_path):
    mock.reply = serving(lambda _: np.array([0.2, 0.7, 0.1]))
    result = measured(endpoint_model(mock, tmp_path, k=2), tmp_path, [NEXT_TOKEN])
    true_tokens = np.concatenate(WORLD.sequences("id", NEXT_TOKEN["n"]))
    assert metric(result, "legal").value == 1 and metric(result, "loss").value is None
    assert metric(result, "top_k_unlisted").value == pytest.approx((true_tokens == 2).mean())
    truth = -np.log([0.2, 0.7, 0.1])[true_tokens].mean()
    assert 0 < metric(result, "loss", **{"cut-off": "at best"}).value <= truth


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_the_bounds_hold_the_truth_whichever_piece_is_sampled(api, mock, tmp_path):
    random, truths = np.random.default_rng(0), {}

    def reply(request):
        row = truths[request.get("prompt") or request["messages"][0]["content"].split("\n\n")[1]]
        pieces = dict(zip([f" {token}" for token in TOKENS] + list("abcd"), row, strict=True))
        return listing(request, pieces, sampled=min(pieces, key=pieces.get))

    prefixes = [(1,) * length for length in range(40)]
    for prefix in prefixes:
        truths[token_text.opening(TOKENS) + " stay" * len(prefix)] = random.dirichlet([0.4] * 7)
    mock.reply = reply
    bounds = endpoint_model(mock, tmp_path, k=4, api=api).token_bounds(WORLD, prefixes)
    for known, row in zip(bounds, truths.values(), strict=True):
        lowest, highest = known.normalised()
        shares = row[:3] / row[:3].sum()
        assert (lowest <= shares + 1e-9).all() and (shares <= highest + 1e-9).all()


def test_a_worked_example_of_bounds():
    bounds = TokenBounds(np.array([0.6, 0.2, 0, 0]), np.array([0.6, 0.2, 0.1, 0.1]), slack=0.15)
    lowest, highest = bounds.normalised()
    assert lowest == pytest.approx([0.6 / 0.95, 0.2 / 0.95, 0, 0])
    assert highest == pytest.approx([0.75, 0.25, 1 / 9, 1 / 9])


@pytest.mark.parametrize(
    ("declared", "model", "world", "reason"),
    [
        (20, {"top_logprobs": 2}, WORLD, "has 3 legal tokens, which a list of 2 cannot hold"),
        (5, {"top_logprobs": 6}, WORLD, "returns at most 5 log-probabilities"),
        (0, {"top_logprobs": 6}, WORLD, "returns no log-probabilities"),
        (5, {}, WORLD, "model.top_logprobs: set it, to at most 5"),
        (0, {}, WORLD, "needs a model that predicts a world's tokens"),
        (5, {"top_logprobs": 5, "system_prompt": "Hello"}, WORLD, "model.system_prompt"),
        (20, {"top_logprobs": 20}, "taxi", "cannot tell the token"),
    ],
)
def test_a_meaningless_test_is_refused_at_launch(declared, model, world, reason, mock, client):
    settings = client.app.state.lab.settings
    settings.endpoints["mock"] = mock.settings(top_logprobs=declared)
    model = {"kind": "endpoint", "name": "mock"} | model
    with pytest.raises(UserError, match=reason):
        planning.plan(settings, RunSpec(world=world, model=model, diagnostics=[TRIALS]), {})


def test_a_queued_run_explains_the_cut_off_or_fails_plainly(mock, client, sqlite_database):
    sqlite_database.settings.endpoints["mock"] = mock.settings(top_logprobs=5, concurrency=1)
    model = {"kind": "endpoint", "name": "mock", "top_logprobs": 5}
    run_id = launch(sqlite_database, world=WORLD, model=model, diagnostics=[NEXT_TOKEN])
    work(sqlite_database)
    assert "returns no log-probabilities" in stored(sqlite_database, run_id).error
    assert len(mock.requests) == 1
    mock.reply = serving(oracle)
    client.post(f"/api/v1/runs/{run_id}/retry")
    work(sqlite_database)
    page = client.get(f"/runs/{run_id}").text
    assert stored(sqlite_database, run_id).status == "succeeded"
    assert "only its 5 likeliest" in page and "Left undecided by the top-k cut-off" in page


def test_a_report_card_fails_no_check_that_the_cut_off_leaves_open(mock, client, sqlite_database):
    sqlite_database.settings.endpoints["mock"] = mock.settings(top_logprobs=3)
    mock.reply = serving(oracle, others=(0.3, 0.25, 0.2))
    model = {"kind": "endpoint", "name": "mock", "top_logprobs": 3}
    run_id = launch(sqlite_database, world=WORLD, model=model, diagnostics=[NEXT_TOKEN, TRIALS])
    work(sqlite_database)
    card = client.get(f"/api/v1/runs/{run_id}/report").json()
    assert not {check["verdict"] for check in card["rungs"]} & {"pass", "fail"}
    assert "the top-k cut-off leaves it open" in client.get(f"/runs/{run_id}").text
