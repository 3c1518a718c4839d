"""Storage, backups, migrations, archiving and deleting."""

import ast
import json
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from app.web import create_app
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store import migrating, shares, tokens, uploads
from store.archives import backups
from store.database import Database
from store.runs import launching, lifecycle
from store.settings import Settings
from store.storage import Storage
from tests.fixtures.labs import launch, spec, stored, work

LSTM = {"kind": "scratch", "architecture": "lstm", "size": "tiny"}
TESTED = {"diagnostics": {"kind": "next_token", "n": 5}}


def new_lab(folder, **settings):
    database = Database(Settings(home=folder, **settings))
    migrating.migrate(database)
    return database


def trained(database):
    world = {"kind": "automaton", "file": uploads.save(database.settings, b"0 1 a\n1 0 b\n0")}
    method = {"kind": "pretrain", "steps": 2, "samples": 20, "dev_items": 2}
    run_id = launch(database, world=world, model=LSTM, method=method, **TESTED)
    work(database)
    return run_id, world


def everything(database, run_id):
    client = TestClient(create_app(database), "http://localhost")
    weights = client.get(f"/api/v1/runs/{run_id}/files/weights.zip").raise_for_status()
    (database.settings.home / "w.zip").write_bytes(weights.content)
    with zipfile.ZipFile(database.settings.home / "w.zip") as archive:
        tensors = archive.read("model.safetensors")
    paths = (f"/api/v1/runs/{run_id}", f"/api/v1/runs/{run_id}/items.jsonl")
    return tensors, [client.get(path).raise_for_status().text for path in paths]


def test_a_lab_moves_from_sqlite_and_a_folder_to_postgres_and_s3(
    sqlite_database, postgres, s3_url, tmp_path
):
    run_id, world = trained(sqlite_database)
    working = launch(sqlite_database)
    with sqlite_database.write() as session:
        lifecycle.claim(session, "gone", 1000)
        token, link = tokens.create(session, "team"), shares.create(session, run_id=run_id).token
    assert backups.back_up(sqlite_database, tmp_path / "lab.zip") == 2
    moved = new_lab(tmp_path / "new", database_url=postgres(), storage_url=s3_url)
    assert backups.restore(moved, tmp_path / "lab.zip") == 2

    assert everything(moved, run_id) == everything(sqlite_database, run_id)
    with moved.read() as session:
        assert tokens.owners(session, [tokens.hashed(token)]) and shares.unrevoked(session, [link])
    again = launch(moved, world=world, model={"kind": "run", "id": run_id}, **TESTED)
    work(moved)
    assert [stored(moved, each).status for each in (working, again)] == ["succeeded"] * 2
    assert not (tmp_path / "new" / "runs").exists()
    with pytest.raises(UserError, match="Restore into an empty one"):
        backups.restore(moved, tmp_path / "lab.zip")

    fresh, _ = trained(moved)
    backups.back_up(moved, tmp_path / "back.zip")
    back = new_lab(tmp_path / "back")
    backups.restore(back, tmp_path / "back.zip")
    assert everything(back, fresh) == everything(moved, fresh)
    assert len(Storage(moved.settings).names(f"runs/{fresh}")) == 1


@pytest.mark.parametrize("damage", ["cut", "rows", "path", "newer"])
def test_a_damaged_backup_changes_nothing(damage, sqlite_database, tmp_path):
    trained(sqlite_database)
    backups.back_up(sqlite_database, path := tmp_path / "lab.zip")
    with pytest.raises(UserError, match="File exists"):
        backups.back_up(sqlite_database, path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(parts["worldlab-backup.json"])
    manifest |= {"path": {"files": ["runs/../../x"]}, "newer": {"revision": "9999"}}.get(damage, {})
    parts |= {"worldlab-backup.json": json.dumps(manifest), "runs/../../x": ""}
    parts |= {"tables/items.jsonl": ""} if damage == "rows" else {}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    path.write_bytes(path.read_bytes()[: -50 if damage == "cut" else None])
    empty = new_lab(tmp_path / "new")
    with pytest.raises(UserError, match="newer" if damage == "newer" else "damaged"):
        backups.restore(empty, path)
    with empty.read() as session:
        assert not session.scalar(text("SELECT count(*) FROM runs"))
    assert not (tmp_path / "new" / "runs").exists()


@pytest.fixture
def older(tmp_path):
    """A lab at the first schema, with one study."""
    database = Database(Settings(home=tmp_path / "older"))
    with migrating.schema_lock(database) as connection:
        migrating.upgrade(connection, "0001")
        connection.execute(text("INSERT INTO studies VALUES ('s', 'Kept', '', 0, 0)"))
    return database


def test_no_migration_imports_code_that_may_change():
    paths = list((Path(__file__).parents[2] / "migrations" / "versions").glob("*.py"))
    assert len(paths) == len(migrating.revisions())
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) else []
        packages = {name.partition(".")[0] for name in names}
        assert packages <= {"alembic", "sqlalchemy", *sys.stdlib_module_names}


def test_sqlite_is_copied_before_it_is_migrated(older):
    for _ in range(2):
        migrating.migrate(older)
    [copy] = (older.settings.home / "backups").iterdir()
    with closing(sqlite3.connect(copy)) as before:
        found = before.execute("SELECT name, version_num FROM studies, alembic_version").fetchall()
    assert found == [("Kept", "0001")]


def test_a_backup_of_an_older_schema_is_migrated_as_it_is_restored(older, database, tmp_path):
    backups.back_up(older, tmp_path / "old.zip")
    backups.restore(database, tmp_path / "old.zip")
    with database.read() as session:
        assert session.scalar(text("SELECT name FROM studies")) == "Kept"
    assert launching.launch(database, RunSpec.model_validate(spec()))


def test_runs_are_archived_and_deleted_but_not_from_under_another(database):
    client = TestClient(create_app(database), "http://localhost")
    parent, world = trained(database)
    child = launch(database, world=world, model={"kind": "run", "id": parent}, **TESTED)
    assert "Cancel it first" in client.delete(f"/api/v1/runs/{child}").text
    work(database)
    refused = client.delete(f"/api/v1/runs/{parent}")
    assert refused.status_code == 409 and f"Run {child} builds on" in refused.text

    def listed(query=""):
        return [
            json.loads(line)["id"] for line in client.get(f"/api/v1/runs.jsonl{query}").iter_lines()
        ]

    assert client.post(f"/api/v1/runs/{child}/archive").json()["archived"]
    assert (listed(), listed("?archived=true")) == ([parent], [child])
    assert child not in client.get("/").text + client.get("/runs").text
    client.post(f"/runs/{child}/archive", data={"archived": "false"})
    assert listed() == [parent, child]
    assert [client.delete(f"/api/v1/runs/{each}").status_code for each in (child, parent)] == [
        204
    ] * 2
    assert Storage(database.settings).names("runs") == []
    with database.read() as session:
        assert not session.scalar(text("SELECT count(*) FROM items"))
