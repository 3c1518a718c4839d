"""What each release stored still opens, whole. Its files are never made anew."""

import json
import zipfile

import pytest
from sqlalchemy import select

from app import examples
from evaluation.kinds import STEP
from store.archives import backups
from store.database import Database
from store.migrating import migrate
from store.runs import scores
from store.settings import Settings
from store.tables import Run
from tests.app.test_pages import page
from tests.fixtures.labs import work
from tests.fixtures.release import RELEASES

each_release = pytest.mark.parametrize(
    "release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name
)


def as_released(now, then):
    """Later releases may add keys."""
    if isinstance(then, dict):
        return {key: as_released(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


def check(client, database, release, study=None):
    """`results.json` holds what that release's API gave for the study."""
    with zipfile.ZipFile(release / "results.zip") as archive:
        then = json.loads(archive.read("results.json"))
    address = f"/studies/{study or then['id']}"
    now = client.get(f"/api/v1{address}").json() | {"id": then["id"]}
    for run in now["runs"]:
        run["items"] = client.get(f"/api/v1/runs/{run['id']}/items?limit=1000").json()["items"]
        for path in ("", "/report", *["/items/1"] * bool(run["items"])):
            assert client.get(f"/runs/{run['id']}{path}").status_code == 200
    assert as_released(now, then) == then
    shown = page(client.get(address)).text
    assert all(view["title"] in shown for view in then.get("views", ()))
    check_scores(database)
    trained = [run for run in now["runs"] if "weights" in run["files"]]
    assert trained
    for run in trained:
        check_weights(client, database, release, run)


def check_scores(database):
    """Migrations fill in the runs' scores as today's code would."""
    query = select(Run.id, Run.score, Run.score_group).order_by(Run.number)
    with database.write() as session:
        stored = session.execute(query).all()
        scores.refresh(session.connection())
        assert session.execute(query).all() == stored and any(row.score for row in stored)


def check_weights(client, database, release, trained):
    """The stored network gives the same figures when it is tested again."""
    if release.name == "0.1.0":
        card = page(client.get(f"/runs/{trained['id']}/report"))
        assert card.select_one("#uses_state .badge").text == "not run"
    spec = trained["spec"] | {"model": {"kind": "run", "id": trained["id"]}, "method": "zero_shot"}
    again = client.post("/api/v1/runs", json=spec).json()["id"]
    work(database)
    final = [metric for metric in trained["metrics"] if STEP not in metric["labels"]]
    now, before = (
        {
            (m["diagnostic"], m["name"], m["split"], json.dumps(m["labels"])): m["value"]
            for m in of_run
        }
        for of_run in (client.get(f"/api/v1/runs/{again}").json()["metrics"], final)
    )
    assert len(before) == len(final)
    if release.name == "0.1.0":  # its ties went to the first token; see docs/corrections.md
        before["next_token", "legal", "id", '{"control": "uniform"}'] = 13 / 15
    for key, value in before.items():
        assert now[key] == (value if value is None else pytest.approx(value, rel=1e-4, abs=1e-6)), (
            key
        )


@each_release
def test_its_home_folder_opens(release, tmp_path, client_of):
    with zipfile.ZipFile(release / "home.zip") as archive:
        archive.extractall(tmp_path / "home")
    migrate(database := Database(Settings(home=tmp_path / "home")))
    check(client_of(database), database, release)


@each_release
def test_its_backup_is_restored(release, database, client_of):
    backups.restore(database, release / "backup.zip")
    check(client_of(database), database, release)


@each_release
def test_its_bundle_is_imported(release, client, sqlite_database):
    study = client.post("/api/v1/bundles", files={"file": (release / "bundle.zip").read_bytes()})
    check(client, sqlite_database, release, study.json()["id"])


def test_an_empty_lab_loads_the_examples_once(client):
    sizes = [path.stat().st_size for path in examples.FOLDER.glob("*.zip")]
    assert sum(sizes) < 3.5e6
    address = page(client.get("/")).select_one("#examples").find_parent("form")["action"]
    for _ in range(2):
        assert client.post(address, follow_redirects=False).headers["location"] == "/"
    studies = page(client.get("/studies")).select(".studies h3 a")
    assert (
        len(studies) == len(sizes) and not client.get("/api/v1/runs?status=failed").json()["runs"]
    )
    pages = [page(client.get(link["href"])) for link in studies]
    assert any("atlas" in f["data-figure"] for shown in pages for f in shown.select("lab-figure"))
    for shown in pages:
        card = page(client.get(shown.select_one("a[href$='/report']")["href"]))
        assert len(card.select(".card-check")) == 7
        assert page(client.get(shown.select_one(".group a")["href"])).select(".value")
