from contextlib import suppress
from unittest import SkipTest

import pytest
import requests
import schemathesis
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from hypothesis.internal.conjecture import providers
from schemathesis.generation import GenerationMode
from typer.testing import CliRunner

from app import rates
from app.cli import cli
from store.runs import launching
from tests.fixtures.labs import launch, spec, work

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("depth", [25, 100_000])
def test_deep_nesting_names_the_limit(depth, client):
    body = '{"world": ' + "[" * depth + "]" * depth + "}"
    response = client.post("/api/v1/runs", content=body, headers=JSON)
    assert response.is_client_error and "limit of 20 levels" in response.text


def test_yaml_aliases_cannot_make_a_huge_spec(tmp_path):
    lines = ["a0: &a0 [x]", *(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 15))]
    (tmp_path / "spec.yaml").write_text("\n".join(lines))
    result = CliRunner().invoke(cli, ["run", "spec.yaml"], env={"WORLDLAB_HOME": str(tmp_path)})
    assert "limit of 500,000" in result.stderr


@pytest.mark.parametrize(
    ("values", "limit"),
    [(spec(n=10**6), "10000"), (spec(method={"kind": "lora", "steps": 10**9}), "1000000")],
)
def test_items_and_steps_are_limited(values, limit, client):
    response = client.post("/api/v1/runs", json=values)
    assert response.status_code == 422 and limit in response.text


def test_a_full_queue_takes_no_part_of_a_study(client, monkeypatch):
    monkeypatch.setattr(launching, "MAX_QUEUED", 2)
    grid = {"world": "point_mass", "models": ["oracle"], "seeds": [0, 1, 2]}
    response = client.post("/api/v1/studies", json={"name": "Many", "grid": grid})
    assert response.status_code == 429 and "At most 2 runs" in response.text
    assert client.get("/api/v1/runs").json()["runs"] == []


def test_simulations_are_limited(client, monkeypatch):
    monkeypatch.setattr(rates, "SIMULATIONS", rates.Rate("simulations", 2))
    body = {"id": "a", "mass": 1, "position": [0], "velocity": [1], "force": [0]}
    scene = {"dt": 0.1, "steps": 1, "objects": [body]}
    assert [client.post("/api/v1/simulate", json=scene).status_code for _ in "abc"] == [
        200,
        200,
        429,
    ]


def test_generated_requests_find_no_server_error(client, sqlite_database, monkeypatch):
    # Hypothesis also draws constants from imported modules, which depend on the earlier tests.
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    torch.set_flush_denormal(False)  # which an earlier test's model set, and hypothesis refuses
    run_id = launch(sqlite_database)
    work(sqlite_database)
    schema = schemathesis.openapi.from_dict(client.get("/api/v1/openapi.json").json())
    statuses = set()
    for result in schema.get_all_operations():
        for mode in GenerationMode:

            @seed(0)
            @settings(
                max_examples=12, deadline=None, database=None, phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )  # fmt: skip
            @given(result.ok().as_strategy(generation_mode=mode))
            def call(case):
                if (
                    "run_id" in (case.path_parameters or {})
                    and case.method != "DELETE"
                    and len(str(case.path_parameters)) % 2
                ):
                    case.path_parameters["run_id"] = run_id
                sent = case.as_transport_kwargs(base_url="http://localhost")
                response = send(client, sent)
                statuses.add(response.status_code)
                assert response.status_code < 500, sent

            # An operation may have no input that could be wrong.
            with suppress(Unsatisfiable, SkipTest):
                call()
    assert {200, 201, 404, 422} <= statuses


def send(client, sent):
    """schemathesis words a request for the requests library."""
    request = requests.Request(**sent).prepare()
    headers = {name: value.encode("latin-1") for name, value in request.headers.items()}
    return client.request(request.method, request.url, content=request.body, headers=headers)
