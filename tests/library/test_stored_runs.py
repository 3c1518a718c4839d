import csv
import io
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import worldlab
from app.web import create_app
from evaluation.registry import KINDS
from store import queries, tokens
from tests.fixtures.labs import spec, stored, work
from tests.fixtures.library import (
    LENGTH,
    LSTM,
    NEXT_TOKEN,
    NIM,
    PRETRAIN,
    TOMITA,
    TRAINING_RUN,
    cell,
    diagnostic_that,
    records,
)
from tests.library.test_evaluate import EVEN_ONES
from tests.test_docs import ROOT, blocks

ON_TOKENS = {"world": TOMITA, "model": "oracle", "diagnostics": NEXT_TOKEN}


def contents(client, database, run_id):
    run = client.get(f"/api/v1/runs/{run_id}").json()
    del run["provenance"]["training_seconds"]
    kept = {name: run[name] for name in ("status", "spec", "metrics", "provenance", "files")}
    with database.read() as session:
        figures = {figure.name: figure.data for figure in queries.figures(session, run_id)}
    row, items = stored(database, run_id), client.get(f"/api/v1/runs/{run_id}/items.jsonl").text
    derived = row.configuration_key, row.world_key, row.score, row.model_size, row.total
    return kept | {"figures": figures, "items": items, "derived": derived}


def test_a_saved_run_is_the_run_that_the_queue_would_have_stored(client, sqlite_database):
    queued = client.post("/api/v1/runs", json=TRAINING_RUN).json()["id"]
    work(sqlite_database)
    result = worldlab.evaluate(**TRAINING_RUN)
    saved = result.save(" <b>Mine</b> ")
    assert contents(client, sqlite_database, saved) == contents(client, sqlite_database, queued)
    study = stored(sqlite_database, saved).study_id
    for path in (f"/runs/{saved}", f"/runs/{saved}/report", f"/studies/{study}", "/runs"):
        response = client.get(path)
        assert response.status_code == 200 and "<b>Mine" not in response.text
    assert client.get(f"/compare?run={saved}&run={queued}").status_code == 200

    bundle = client.get(f"/api/v1/studies/{study}/bundle.zip").content
    [copy] = client.post("/api/v1/bundles", files={"file": bundle}).json()["runs"]
    again = worldlab.evaluate({"kind": "run", "id": copy["id"]}, TOMITA, NEXT_TOKEN)
    assert again.metric("loss") == result.metric("loss", diagnostic="next_token")
    assert stored(sqlite_database, again.save("Again")).parent_id == copy["id"]


def test_a_save_that_fails_leaves_nothing(sqlite_database, home, monkeypatch):
    result = worldlab.evaluate(**TRAINING_RUN | {"diagnostics": NEXT_TOKEN})
    for name in ("", "x" * 81, None):
        with pytest.raises(ValueError, match=r"^name: "):
            result.save(name)
    monkeypatch.setattr("store.runs.recording.set_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        result.save("Mine")
    assert worldlab.results().empty and list(home.glob("runs/*")) == []
    with sqlite_database.read() as session:
        assert not queries.studies(session)


def test_a_saved_run_keeps_its_file_and_outlives_its_plugin(client, sqlite_database):
    Path("even.dot").write_text(EVEN_ONES)
    world = {"kind": "automaton", "file": "even.dot", "length": 6}
    result = worldlab.evaluate("oracle", world, NEXT_TOKEN)
    saved = client.get(f"/api/v1/runs/{result.save('File')}").json()
    assert client.post("/api/v1/runs", json=saved["spec"]).status_code == 201

    run_id = worldlab.evaluate("oracle", cell(NIM)["Nim"], [NEXT_TOKEN, diagnostic_that(int)]).save(
        "Nim"
    )
    del KINDS["worlds"]["cell/nim"], KINDS["diagnostics"]["cell/acting"]
    assert "which this lab lacks" in client.get(f"/runs/{run_id}").text
    assert client.get(f"/runs/{run_id}/report").status_code == 200
    assert {"loss", "draw"} <= set(worldlab.results("Nim").metric)


def test_run_stores_what_evaluate_gives(sqlite_database):
    values = ON_TOKENS | {"diagnostics": [NEXT_TOKEN, LENGTH]}
    ran, evaluated = worldlab.run(values), worldlab.evaluate(**values)
    assert ran.metrics.equals(evaluated.metrics) and ran.items.equals(evaluated.items)
    assert dict(ran.figures) == dict(evaluated.figures) and str(ran.card) == str(evaluated.card)
    assert stored(sqlite_database, ran.save("Mine")).status == "succeeded"

    Path("specs").mkdir()
    Path("specs/even.dot").write_text(EVEN_ONES)
    Path("specs/study.yaml").write_text(
        "name: Even\ngrid: {world: {kind: automaton, file: even.dot}, models: [oracle],\n"
        "  diagnostics: {kind: next_token, n: 10}, seeds: [0, 1]}"
    )
    first, _ = worldlab.run(Path("specs/study.yaml"))
    by_object = worldlab.run(ON_TOKENS | {"world": worldlab.world("specs/study.yaml")})
    assert first.metric("loss") == by_object.metric("loss")


def test_a_failed_run_raises_its_own_error_once_the_study_has_ended(client, caplog):
    failing = ON_TOKENS | {"diagnostics": diagnostic_that(lambda: 1 / 0)}
    with pytest.raises(ZeroDivisionError, match="1 of 2 runs did not succeed"):
        worldlab.run({"name": "Study", "runs": [failing, ON_TOKENS]})
    second, first = client.get("/api/v1/runs").json()["runs"]
    assert (first["status"], second["status"]) == ("failed", "succeeded")
    assert "ZeroDivisionError" in first["error"] and not caplog.records


def test_results_are_the_dashboards_from_a_local_and_a_remote_lab(sqlite_database, monkeypatch):
    grid = {"world": TOMITA, "models": [LSTM], "diagnostics": NEXT_TOKEN, "seeds": [0, 1]}
    grid["methods"] = [PRETRAIN, PRETRAIN | {"learning_rate": 0.05}]
    seeds = worldlab.run({"name": "=Sweep", "grid": grid})
    worldlab.run(spec())
    local = worldlab.results("=Sweep")
    is_loss = (local.metric == "loss") & (local.role == "model") & (local.labels == {})
    [row] = records(local[is_loss & (local["method.learning_rate"] == 0.05)])
    assert row["value"] == pytest.approx(np.mean([r.metric("loss").value for r in seeds[1::2]]))
    assert sorted(row["seeds"]) == ["0", "1"] and "oracle" in set(local["labels.control"])

    with sqlite_database.write() as session:
        token = tokens.create(session, "ada")
    sqlite_database.settings.require_sign_in = True
    remote = TestClient(create_app(sqlite_database), "http://localhost", follow_redirects=False)
    monkeypatch.setattr("httpx2.get", lambda url, timeout, **options: remote.get(url, **options))
    for study in ("=Sweep", None):
        assert worldlab.results(study, "http://localhost/", token).equals(worldlab.results(study))
    assert len(worldlab.results()) > len(local)

    study_id = stored(sqlite_database, row["runs"][0]).study_id
    headers = {"Authorization": f"Bearer {token}"}
    table = remote.get(f"/api/v1/studies/{study_id}/table.csv", headers=headers).text
    exported = [line["value"] for line in csv.DictReader(io.StringIO(table))]
    assert [float(v) if v else None for v in exported] == [r["value"] for r in records(local)]
    for arguments, message in [
        (("Swep",), "study: .*'=Sweep'"),
        (("Swep", "http://localhost", token), "study: .*'=Sweep'"),
        ((None, "http://localhost"), "token: .* asks for one"),
        ((None, "http://localhost", "wrong"), "token: .* does not accept"),
        ((None, "http://localhost/elsewhere", token), "url: "),
        ((None, "localhost:8000"), "url: give"),
        ((None, None, token), "token: .* url"),
    ]:
        with pytest.raises(ValueError, match=f"^{message}"):
            worldlab.results(*arguments)


@pytest.mark.parametrize("architecture", ["lstm", "transformer", "mamba"])
def test_a_loaded_network_has_the_loss_that_its_run_reported(architecture, sqlite_database):
    import torch

    model = LSTM | {"architecture": architecture}
    result = worldlab.evaluate(model, TOMITA, NEXT_TOKEN, method=PRETRAIN)
    network, world = worldlab.load_model(result.save("Mine")), worldlab.world(TOMITA)
    start, losses, calls = len(world.vocabulary()), [], []
    network.layers[-1].register_forward_hook(lambda *_: calls.append(1))
    for sequence in world.sequences("id", 10):
        logits = network(torch.tensor([[start, *sequence[:-1]]]))[0]
        assert logits.shape[1] == start + 1
        losses += (-logits.log_softmax(-1)[range(len(sequence)), sequence]).tolist()
    assert np.mean(losses) == pytest.approx(result.metric("loss").value, abs=1e-5)
    assert len(calls) == 10 and not network.training


def test_a_loaded_language_model_has_its_adapter(with_models, sqlite_database, home):
    import peft
    import torch
    import transformers

    lora = {"kind": "lora", "steps": 2, "batch_size": 2, "dev_items": 2, "learning_rate": 0.05}
    transformers.logging.enable_progress_bar()
    run_id = worldlab.run(spec(with_models, lora, n=1)).save("Tuned")
    loaded, ids = worldlab.load_model(run_id), torch.tensor([[5, 6, 7]])
    assert transformers.logging.is_progress_bar_enabled()
    base = transformers.AutoModelForCausalLM.from_pretrained(home / "models/llama")
    assert not torch.allclose(loaded(ids).logits, base(ids).logits, atol=1e-4)
    [adapter] = home.glob(f"runs/{run_id}/adapter-*")
    expected = peft.PeftModel.from_pretrained(base, adapter)
    assert torch.allclose(loaded(ids).logits, expected(ids).logits, atol=1e-5)


def test_a_loaded_network_of_trajectories_predicts_from_the_past_alone(sqlite_database):
    import torch

    orbits = {"kind": "orbits", "preset": "inner", "length": 32}
    result = worldlab.evaluate(LSTM, orbits, {"kind": "next_position", "n": 10}, method=PRETRAIN)
    network = worldlab.load_model(result.save("Orbits"))
    observed = torch.tensor(worldlab.world(orbits).trajectories("id", 2).observed)
    predicted = network(observed)
    assert predicted.shape == (*observed.shape[:2], 2)
    assert torch.allclose(network(observed[1:, :5]), predicted[1:, :5], atol=1e-5)


def test_only_a_run_that_trained_has_a_network(sqlite_database):
    for run_id, message in [(worldlab.run(spec()).save("Oracle"), "trained no"), ("x", "no run")]:
        with pytest.raises(ValueError, match=f"^run_id: .*{message}"):
            worldlab.load_model(run_id)


def test_a_wrapped_module_is_pooled_only_with_the_same_weights(client, sqlite_database):
    import torch

    network = torch.nn.Sequential(torch.nn.Embedding(4, 8), torch.nn.Linear(8, 4))
    model = worldlab.wrap(network, [*worldlab.world(TOMITA).vocabulary(), None], start_token=3)
    ids = [worldlab.evaluate(model, TOMITA, NEXT_TOKEN, seed=s).save("Mine") for s in (0, 1)]
    torch.nn.init.zeros_(network[1].weight)  # its owner goes on training it
    ids.append(worldlab.evaluate(model, TOMITA, NEXT_TOKEN, seed=2).save("Mine"))
    table = worldlab.results("Mine")
    losses = table[(table.metric == "loss") & (table.role == "model") & (table.labels == {})]
    assert list(map(set, losses.runs)) == [set(ids[:2]), {ids[2]}] and set(losses.model) == {"Mine"}

    assert "cannot be run again" in client.get(f"/runs/{ids[0]}").text
    stored_spec = client.get(f"/api/v1/runs/{ids[0]}").json()["spec"]
    assert client.post("/api/v1/runs", json=stored_spec).status_code == 422
    with pytest.raises(ValueError, match=r"^model: .*worldlab\.evaluate"):
        worldlab.run(ON_TOKENS | {"model": model})
    with pytest.raises(ValueError, match=r"^run_id: .*wrapped"):
        worldlab.load_model(ids[0])


def test_the_examples_of_the_librarys_page_run(sqlite_database):
    names = {}
    for block in blocks(ROOT / "docs/library.md", "python"):
        smaller = block.replace('"steps": 100', '"steps": 2, "samples": 16, "dev_items": 4')
        smaller = smaller.replace('["next_token", "length"]', str([NEXT_TOKEN, LENGTH]))
        exec(smaller.replace('"tomita_3"', '"tomita_3", "length": 8'), names)
    assert list(names["losses"].value) == [names["loss"].value]
    again = worldlab.evaluate(names["wrapped"], names["world"], NEXT_TOKEN).metric("loss")
    assert again.value == pytest.approx(names["loss"].value, abs=1e-5)
