"""Tables, items and whole studies as files."""

import csv
import io
import json
import shutil
import zipfile

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import update

from app.web import create_app
from simulators.kinds import UserError
from store.archives import backups, bundles
from store.database import Database
from store.migrating import migrate
from store.settings import Settings
from store.tables import Metric
from tests.app.test_automata import DOT, PRETRAIN, TINY
from tests.app.test_comparing import WORLD
from tests.app.test_latex import unwrapped
from tests.fixtures.labs import launch, spec, stored, work

NAME = r"=1+1|_x_ 5% \input{a}"


def rows(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def test_tables_and_items_keep_text_as_text(client, sqlite_database):
    outputs = [
        "=HYPERLINK(1)",
        "-1+2",
        '@a,"b"\nc',
        WORLD.write(WORLD.solve(WORLD.question_at("id", 3))),
    ]
    lines = (
        json.dumps({"id": q.id, "output": o})
        for q, o in zip(WORLD.questions("id", 4), outputs, strict=True)
    )
    file = client.post("/api/v1/uploads", files={"file": "\n".join(lines).encode()}).json()["id"]
    run_id = launch(sqlite_database, model={"kind": "outputs", "file": file, "name": NAME})
    work(sqlite_database)
    items = rows(client.get(f"/api/v1/runs/{run_id}/items.csv"))
    assert [item["output"] for item in items] == [*(f"'{o}" for o in outputs[:3]), outputs[3]]
    first = rows(client.get("/api/v1/table.csv"))[0]
    assert (first["model"], first["value"], first["n"]) == (f"Outputs: {NAME}", "0.25", "4")
    line = client.get("/api/v1/table.md").text.splitlines()[2]
    assert line.startswith(
        r"| Outputs: =1+1\|\_x\_ 5% \\input{a} | Zero-shot | 25% (4.6–69.9%; n = 4) |"
    )
    assert (
        r"\textbar{}\_x\_ 5\% \textbackslash{}input\{a\} & Zero-shot & 25\% (4.6--69.9\%"
        in unwrapped(client.get("/api/v1/table.tex").text)
    )


@pytest.fixture
def other_lab(database, tmp_path):
    """On SQLite and on Postgres, with a storage of its own."""
    settings = database.settings.model_copy(update={"home": tmp_path / "other"})
    opened = Database(Settings(home=settings.home, database_url=settings.database_url))
    migrate(opened)
    yield TestClient(create_app(opened), "http://localhost"), opened
    opened.engine.dispose()


def small_study(client, database):
    world = {"kind": "automaton", "length": 6}
    world["file"] = client.post("/api/v1/uploads", files={"file": DOT}).json()["id"]
    first = {"world": world, "model": TINY, "method": PRETRAIN, "label": "first"}
    first["diagnostics"] = [{"kind": "length", "n": 6}]
    second = {
        "world": world,
        "model": {"kind": "run", "id": "first"},
        "diagnostics": first["diagnostics"],
    }
    study = client.post("/api/v1/studies", json={"name": "Moved", "runs": [first, second]}).json()[
        "id"
    ]
    assert client.get(f"/api/v1/studies/{study}/bundle.zip").status_code == 409
    work(database)
    return study, client.get(f"/api/v1/studies/{study}/bundle.zip").content


def test_a_study_moves_whole_and_can_be_built_on(client, sqlite_database, other_lab):
    (study, bundle), (other, its_database) = small_study(client, sqlite_database), other_lab
    before = client.get(f"/api/v1/studies/{study}").json()
    after = other.post("/api/v1/bundles", files={"file": bundle}).json()
    assert after["imported"] and not before["imported"] and after["name"] == "Moved"
    for old, new in zip(before["runs"], after["runs"], strict=True):
        assert {key for key in old if old[key] != new[key]} <= {
            "id",
            "study_id",
            "imported",
            "spec",
        }
        items = [
            lab.get(f"/api/v1/runs/{r['id']}/items").json()
            for lab, r in ((client, old), (other, new))
        ]
        assert items[0] == items[1] and len(items[0]["items"]) == 6
        shown = other.get(f"/runs/{new['id']}").text
        assert "imported" in shown and "Excess cross-entropy against length" in shown
    again = other.post("/api/v1/runs", json=after["runs"][1]["spec"]).json()["id"]
    work(its_database)
    assert other.get(f"/api/v1/runs/{again}").json()["metrics"] == before["runs"][1]["metrics"]


def rewritten(bundle, change):
    source, copy = zipfile.ZipFile(io.BytesIO(bundle)), io.BytesIO()
    files = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (files | change(files)).items():
            archive.writestr(name, data)
    return copy.getvalue()


def test_an_unfit_bundle_changes_nothing(client, sqlite_database):
    _, bundle = small_study(client, sqlite_database)

    def records(old, new):
        return rewritten(
            bundle, lambda own: {"records.jsonl": own["records.jsonl"].replace(old, new)}
        )

    def state():
        files = sorted(p for p in sqlite_database.settings.home.rglob("*") if ".db" not in p.name)
        return (
            files,
            client.get("/api/v1/runs.jsonl").text,
            client.get("/runs").text.count("<option"),
        )

    before, manifest = state(), "worldlab-bundle.json"
    for data, cause in [
        (bundle[:-30], "damaged"),
        (bundle[:200] + bytes(20) + bundle[220:], "damaged"),
        (
            rewritten(bundle, lambda own: {"records.jsonl": own["records.jsonl"].split(b"\n")[0]}),
            "damaged",
        ),
        (records(b'"id":"walk-2"', b'"id":"walk-1"'), "damaged"),
        (records(b'"kept":{"weights"', b'"kept":{"../weights"'), "damaged"),
        (records(b'"status":"succeeded"', b'"status":"queued"'), "damaged"),
        (
            rewritten(bundle, lambda own: {name: b"x" for name in own if "uploads" in name}),
            "damaged",
        ),
        (rewritten(bundle, lambda _: {"../beside": b"x"}), "leaves the bundle"),
        (rewritten(bundle, lambda _: {"large": bytes(60 * 2**20)}), "times its size"),
        (rewritten(bundle, lambda _: {manifest: b'{"format": 2}'}), "a newer Worldlab"),
    ]:
        response = client.post("/api/v1/bundles", files={"file": data})
        assert response.status_code == 422 and cause in response.json()["detail"]
        assert state() == before


def test_a_trimmed_bundle_gives_no_figure_that_its_items_cannot(client, sqlite_database):
    earlier = launch(sqlite_database, world="lattice", diagnostics={"kind": "next_token", "n": 2})
    runs = [spec(n=8), spec(model={"kind": "run", "id": earlier})]
    runs[1] |= {"world": "lattice", "diagnostics": {"kind": "next_token", "n": 2}}
    study = client.post("/api/v1/studies", json={"name": "x", "runs": runs}).json()["id"]
    work(sqlite_database)
    bundles.write(sqlite_database, study, file := io.BytesIO(), items=3)
    copy = client.post("/api/v1/bundles", files={"file": file.getvalue()}).json()
    assert len(copy["runs"]) == 2  # the earlier run comes along, but is no member

    def first(**query):
        query |= {"world": stored(sqlite_database, copy["runs"][0]["id"]).world_key}
        line = rows(client.get("/api/v1/table.csv", params=query))[0]
        return line["value"], line["tolerance"], line["caveat"]

    assert first(study=copy["id"]) == ("1.0", "0.05", "imported")
    assert first(study=copy["id"], tolerance=0.1) == ("1.0", "0.1", "imported")
    with sqlite_database.write() as session:  # as in a bundle of Worldlab 0.1
        session.execute(update(Metric).filter_by(run_id=copy["runs"][0]["id"]).values(errors=None))
    assert first(study=copy["id"], tolerance=0.1) == ("", "0.1", "imported")
    assert first(tolerance=0.1) == ("1.0", "0.1", "")


def test_lost_weights_are_named(client, sqlite_database, tmp_path, caplog):
    study, _ = small_study(client, sqlite_database)
    shutil.rmtree(sqlite_database.settings.home / "runs")
    address = f"/api/v1/studies/{study}/bundle.zip"
    assert "has lost the weights" in client.get(address).json()["detail"]
    assert client.get(address, params={"weights": False}).status_code == 200
    with pytest.raises(UserError, match="lacks the weights"):
        backups.back_up(sqlite_database, tmp_path / "backup.zip")
    backups.back_up(sqlite_database, tmp_path / "backup.zip", allow_missing=True)
    assert "lacks the weights" in caplog.text
