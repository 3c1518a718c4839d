import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import torch
import yaml
from sqlalchemy import event

from benchmarks.processes import WORLDLAB
from evaluation.asking import RuleAnswerer
from store.runs import lifecycle
from tests.fixtures.labs import launch, spec, stored, stored_items, work
from workers import runner
from workers.broker import Broker
from workers.models.hf import language_model
from workers.reconciler import Reconciler

LORA = {"kind": "lora", "steps": 3, "batch_size": 2, "dev_items": 2, "learning_rate": 0.05}


def outputs(database, run_id):
    return [item.output for item in stored_items(database, run_id)]


def test_waking_twice_executes_once_and_a_cancelled_run_stays_cancelled(with_models, database):
    run_id = launch(database, model=with_models, method=LORA, n=20)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [database] * 2))
    cancelled = launch(database)
    with database.write() as session:
        lifecycle.cancel(session, cancelled)
    work(database)
    run = stored(database, run_id)
    assert (run.status, run.attempt, len(stored_items(database, run_id))) == ("succeeded", 1, 20)
    assert [path.name for path in (database.settings.home / "runs" / run_id).iterdir()] == [
        run.files["adapter"]
    ]
    assert (stored(database, cancelled).status, stored(database, cancelled).attempt) == (
        "cancelled",
        0,
    )
    assert {"revision", "versions", "device", "precision", "chosen_step"} <= run.provenance.keys()


def test_the_loaded_model_carries_nothing_from_run_to_run(with_models, sqlite_database):
    database = sqlite_database
    before, tuned = (launch(database, model=with_models, method=m) for m in ("zero_shot", LORA))
    after, again = (launch(database, model=m) for m in (with_models, {"kind": "run", "id": tuned}))
    shorter = launch(database, model=with_models | {"max_new_tokens": 2})
    work(database)
    assert outputs(database, before) == outputs(database, after) != outputs(database, tuned)
    assert outputs(database, again) == outputs(database, tuned)
    assert outputs(database, shorter) != outputs(database, before)


def test_each_failure_says_what_to_do_and_the_worker_goes_on(
    with_models, sqlite_database, monkeypatch
):
    def overflow(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(language_model, "decode_packed", overflow)
    database = sqlite_database
    expected = {
        launch(database, model=with_models): "Out of memory. Try a smaller model",
        launch(
            database, model=with_models, method={"kind": "few_shot", "shots": 50}
        ): "fewer shots",
        launch(
            database,
            model=with_models | {"precision": "float16"},
            method=LORA | {"learning_rate": 1e6},
        ): "NaN",
        launch(database, model=with_models, method=LORA | {"targets": "query"}): "it has down_proj",
    }
    last = launch(database)
    work(database)
    for run_id, advice in expected.items():
        assert (
            stored(database, run_id).status == "failed" and advice in stored(database, run_id).error
        )
    assert stored(database, last).status == "succeeded"


class NoSuchModel(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("answers", "advice"), [(True, "Check its spelling"), (False, "could not be reached")]
)
def test_a_wrong_name_is_told_from_an_unreachable_hub(answers, advice, processes, tmp_path):
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec({"kind": "hf", "name": "no/model"})))
    with HTTPServer(("127.0.0.1", 0), NoSuchModel) as hub, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        port = hub.server_port if answers else deaf.getsockname()[1]
        environment = {k: v for k, v in processes.environment.items() if not k.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "*",
        }
        done = subprocess.run(
            [*WORLDLAB, "run", "spec.yaml", "--json"],
            env=environment,
            capture_output=True,
            text=True,
        )
        hub.shutdown()
    assert done.returncode == 1 and advice in done.stdout


def test_a_cancel_stops_a_working_run_and_keeps_its_items(database, monkeypatch):
    run_id, answer = launch(database, n=5000), RuleAnswerer.answer

    def cancel_meanwhile(self, questions):
        with database.write() as session:
            lifecycle.cancel(session, run_id)
        threading.Event().wait(0.05)
        return answer(self, questions)

    with monkeypatch.context() as patched:
        patched.setattr(RuleAnswerer, "batch_size", 1)
        patched.setattr(RuleAnswerer, "answer", cancel_meanwhile)
        work(database)
    run = stored(database, run_id)
    assert run.status == "cancelled" and 0 < run.done == len(stored_items(database, run_id)) < 1000


def test_the_reconciler_sends_only_the_messages_that_are_missing(stack):
    database = stack.database
    broker = Broker(
        database.settings.model_copy(
            update={"broker_url": stack.environment.get("WORLDLAB_BROKER_URL")}
        )
    )
    for seed in range(10):
        launch(database, seed=seed)
    for _ in range(5):
        Reconciler(database, broker, ("worker", "runs", lifecycle.Device("cpu", 1))).reconcile()
    assert broker.wake("runs", 3) == 2


def test_leases_that_ran_out_during_a_long_write_get_time_to_renew(sqlite_database, monkeypatch):
    run_id, lease = launch(sqlite_database), sqlite_database.settings.lease_seconds
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("workers.reconciler.time", clock)
    reconciler = Reconciler(sqlite_database, Broker(sqlite_database.settings))
    reconciler.reconcile()
    with sqlite_database.write() as session:
        lifecycle.claim(session, "worker", lease=-1)

    def wait_a_lease(*_):
        clock.now += lease

    event.listen(sqlite_database.engine, "begin", wait_a_lease)
    reconciler.reconcile()
    event.remove(sqlite_database.engine, "begin", wait_a_lease)
    assert stored(sqlite_database, run_id).status == "running"
    wait_a_lease()
    reconciler.reconcile()
    assert stored(sqlite_database, run_id).status == "queued"


def test_a_secret_is_blanked_before_a_long_error_is_cut(sqlite_database, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "s3cr" * 10)
    said = runner.explain(ValueError("x" * 480 + secret), sqlite_database.settings)
    assert "s3cr" not in said and "x***" in said
