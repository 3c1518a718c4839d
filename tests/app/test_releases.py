"""What each release stored still opens, whole. Its files are never made anew."""

import json
import zipfile
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from app import examples
from app.web import create_app
from store.archives import backups
from store.database import Database
from store.migrating import migrate
from store.settings import Settings
from tests.app.test_pages import page
from tests.fixtures.labs import work

RELEASES = sorted((Path(__file__).parent.parent / "data" / "releases").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def as_released(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return {key: as_released(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


def check(database, release, study=None):
    """`results.json` holds what that release's API gave for the study."""
    client = TestClient(create_app(database), "http://localhost")
    with zipfile.ZipFile(release / "results.zip") as archive:
        then = json.loads(archive.read("results.json"))
    runs = client.get(f"/api/v1/studies/{study or then['id']}").json()["runs"]
    for run, old in zip(runs, then["runs"], strict=True):
        run["items"] = client.get(f"/api/v1/runs/{run['id']}/items?limit=1000").json()["items"]
        assert as_released(run, old) == old
        for path in ("", "/report", *["/items/1"] * bool(run["items"])):
            assert client.get(f"/runs/{run['id']}{path}").status_code == 200
    trained = next(run for run in runs if "weights" in run["files"])
    if release.name == "0.1.0":
        card = page(client.get(f"/runs/{trained['id']}/report"))
        assert card.select_one("#uses_state .badge").text == "not run"
    spec = trained["spec"] | {"model": {"kind": "run", "id": trained["id"]}, "method": "zero_shot"}
    again = client.post("/api/v1/runs", json=spec).json()["id"]
    work(database)
    metrics = client.get(f"/api/v1/runs/{again}").json()["metrics"], trained["metrics"]
    now, before = (
        {(m["name"], m["split"], json.dumps(m["labels"])): m["value"] for m in of_run}
        for of_run in metrics
    )
    assert len(before) == len(trained["metrics"])
    if release.name == "0.1.0":  # its ties went to the first token; see docs/corrections.md
        before["legal", "id", '{"control": "uniform"}'] = 13 / 15
    assert as_released(now, before) == pytest.approx(before, rel=1e-4)


@each_release
def test_its_home_folder_opens(release, tmp_path):
    with zipfile.ZipFile(release / "home.zip") as archive:
        archive.extractall(tmp_path / "home")
    migrate(database := Database(Settings(home=tmp_path / "home")))
    check(database, release)


@each_release
def test_its_backup_is_restored(release, database):
    backups.restore(database, release / "backup.zip")
    check(database, release)


@each_release
def test_its_bundle_is_imported(release, client, sqlite_database):
    study = client.post("/api/v1/bundles", files={"file": (release / "bundle.zip").read_bytes()})
    check(sqlite_database, release, study.json()["id"])


def test_an_empty_lab_loads_the_examples_once(client):
    assert sum(path.stat().st_size for path in examples.FOLDER.glob("*.zip")) < 3e6
    address = page(client.get("/")).select_one("#examples").find_parent("form")["action"]
    client.post(address)
    studies = page(client.post(address)).select(".studies h3 a")
    assert (
        len(studies) == len(examples.STUDIES)
        and not client.get("/api/v1/runs?status=failed").json()["runs"]
    )
    pages = [page(client.get(link["href"])) for link in studies]
    assert any("atlas" in f["data-figure"] for shown in pages for f in shown.select("lab-figure"))
    for shown in pages:
        card = page(client.get(shown.select_one("a[href$='/report']")["href"]))
        assert len(card.select(".card-check")) == 7
        assert page(client.get(shown.select_one(".group a")["href"])).select(".value")
