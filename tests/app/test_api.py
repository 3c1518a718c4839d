import io
import json
import zipfile

import pytest

from tests.fixtures.labs import SIMPLE, spec, work
from tests.simulators.test_engine import CASES


def strict(response):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(response.text, parse_constant=refuse)


def finished(client, database, values):
    response = client.post("/api/v1/runs", json=values)
    assert (response.status_code, response.json()["status"]) == (201, "queued")
    work(database)
    return strict(client.get(f"/api/v1/runs/{response.json()['id']}"))


def test_a_run_and_its_items_keep_the_contract(client, sqlite_database):
    run = finished(client, sqlite_database, spec(n=7))
    assert (run["status"], run["attempt"], run["error"]) == ("succeeded", 1, None)
    assert (run["progress"]["done"], run["progress"]["total"]) == (7, 7)
    assert run["metrics"][0] == {
        "diagnostic": "accuracy", "name": "accuracy", "split": "id", "labels": {}, "value": 1,
        "low": pytest.approx(0.6457, abs=1e-4), "high": 1, "n": 7, "note": None,
    }  # fmt: skip
    items, path = [], f"/api/v1/runs/{run['id']}/items?limit=3"
    while path:
        page = strict(client.get(path))
        items, path = items + page["items"], page["next"]
    assert len({item["id"] for item in items}) == len(items) == 7
    assert json.loads(items[0]["output"]) == items[0]["gold"]
    assert {"diagnostic", "split", "labels", "prompt", "verdict", "score", "data"} < items[0].keys()
    assert client.post("/api/v1/runs", json=run["spec"]).json()["spec"] == run["spec"]


def test_cancel_and_retry(client):
    path = f"/api/v1/runs/{client.post('/api/v1/runs', json=spec()).json()['id']}"
    assert client.post(f"{path}/retry").status_code == 409
    statuses = [
        client.post(f"{path}/{verb}").json()["status"] for verb in ("cancel", "cancel", "retry")
    ]
    assert statuses == ["cancelled", "cancelled", "queued"]
    assert client.post("/api/v1/runs/none/cancel").status_code == 404


def test_the_adapter_downloads_and_nonsense_answers_break_no_page(
    with_models, client, sqlite_database
):
    run = finished(
        client, sqlite_database, spec(with_models, {"kind": "lora", "steps": 1, "dev_items": 1})
    )
    mae = next(metric for metric in run["metrics"] if metric["name"] == "position_mae")
    assert mae["value"] is None and mae["note"] in client.get("/").text
    for path in ("/runs", f"/runs/{run['id']}", f"/runs/{run['id']}/items/1"):
        assert client.get(path).status_code == 200
    archive = zipfile.ZipFile(
        io.BytesIO(client.get(f"/api/v1/runs/{run['id']}/files/adapter.zip").content)
    )
    assert archive.namelist() == ["adapter_config.json", "adapter_model.safetensors"]


@pytest.mark.parametrize(
    ("values", "detail"),
    [
        (
            spec(method={"kind": "lora", "steps": 0}),
            "method.steps: should be greater than or equal to 1",
        ),
        (spec(method={"kind": "lora", "step": 5}), "method.step: no such parameter"),
        (spec(method="tune"), "method.kind: must be one of 'zero_shot'"),
        (spec(n=float("nan")), "diagnostics.0.n: should be a finite number"),
        (spec(world=SIMPLE | {"steps": [4, 2]}), "world.steps: the lowest value comes first"),
        (spec({"kind": "hf"}), "model.name: required"),
        (spec({"kind": "run", "id": "gone"}), "model.id: no run"),
        (spec({"kind": "outputs", "file": "../worldlab.db"}), "model.file: no upload has this id"),
        (spec(**{"\ud800": 1}), ""),
    ],
)
def test_a_bad_spec_is_refused_by_field(values, detail, client):
    response = client.post(
        "/api/v1/runs", content=json.dumps(values), headers={"Content-Type": "application/json"}
    )
    assert response.status_code == 422 and strict(response)["detail"].startswith(detail)
    assert client.get("/api/v1/runs").json()["runs"] == []


def test_simulate_gives_every_frame(client):
    frames = client.post("/api/v1/simulate", json=CASES[1]["scene"]).json()["frames"]
    assert frames == [
        {"position": [[x]], "velocity": [[v]]} for x, v in ((0, 1), (0.5, 2), (1.5, 3))
    ]
    assert (
        client.post("/api/v1/simulate", json=CASES[1]["scene"] | {"dt": 0})
        .json()["detail"]
        .startswith("dt:")
    )


def test_the_catalog_names_every_need_of_next_token_among_the_offers(client):
    catalog = client.get("/api/v1/catalog").json()
    worlds, models, diagnostics = (
        {kind["kind"]: kind for kind in catalog[group]}
        for group in ("worlds", "models", "diagnostics")
    )
    for model in ("scratch", "hf", "oracle", "baseline"):
        offered = {*worlds["automaton"]["offers"], *models[model]["offers"]}
        assert set(diagnostics["next_token"]["needs"]) <= offered


def test_the_catalog_and_the_schema_describe_the_kinds(client):
    lora = next(
        kind for kind in client.get("/api/v1/catalog").json()["methods"] if kind["kind"] == "lora"
    )
    assert lora["schema"]["properties"]["rank"]["default"] == 16
    assert "Lora" in client.get("/api/v1/openapi.json").json()["components"]["schemas"]


def test_a_downloaded_split_can_be_answered_elsewhere_and_scored(client, sqlite_database):
    download = client.get("/api/v1/splits/id.jsonl", params={"world": json.dumps(SIMPLE), "n": 8})
    records = [json.loads(line) for line in download.text.splitlines()]
    lines = [json.dumps({"id": record["id"], "output": record["answer"]}) for record in records]

    def scored_by(lines):
        upload = client.post("/api/v1/uploads", files={"file": "\n".join(lines).encode()}).json()
        return spec({"kind": "outputs", "file": upload["id"]})

    run = finished(client, sqlite_database, scored_by(lines[:2] + lines[3:]))
    items = client.get(f"/api/v1/runs/{run['id']}/items").json()["items"]
    assert [item["verdict"] for item in items] == ["correct", "correct", "unanswered", "correct"]
    refusal = client.post(
        "/api/v1/runs", json=scored_by([lines[0], '{"id": "T1_x", "output": ""}'])
    )
    assert refusal.json()["detail"].startswith("model.file: line 2 has the id T1_x")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "lab.example"},
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
    ],
)
def test_other_sites_cannot_drive_the_lab(headers, client):
    assert client.post("/api/v1/runs", json=spec(), headers=headers).status_code == 403


def test_an_oversized_request_names_the_limit(client):
    response = client.post("/api/v1/runs", json=spec(padding="x" * 2**20))
    assert response.status_code == 413 and "1 MB" in response.text
