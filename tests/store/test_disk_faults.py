"""A damaged database, a full disk and a network file system each say what happened."""

import errno
import os
import pickle
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, text
from typer.testing import CliRunner

from app.cli import cli
from app.web import create_app
from simulators.kinds import UserError
from store import faults, storage
from store.archives import backups
from store.database import OUTAGES, Database
from store.settings import Settings
from store.tables import RUNS_QUEUE
from tests.fixtures.labs import launch, spec, stored, work
from workers import workspace
from workers.broker import Broker, BrokerFull


def command(database, *arguments):
    return CliRunner().invoke(cli, arguments, env={"WORLDLAB_HOME": str(database.settings.home)})


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def overwrite(path, start):
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * (len(data) - start))


@pytest.mark.parametrize("start", [0, 4096], ids=["header", "pages"])
def test_a_damaged_database_says_so_and_is_left_as_it_is(start, sqlite_database, client):
    launch(sqlite_database)
    sqlite_database.engine.dispose()
    overwrite(path := sqlite_database.settings.home / "worldlab.db", start)
    before = path.read_bytes()
    for arguments in (["migrate"], ["backup", "lab.zip"], ["health"]):
        result = command(sqlite_database, *arguments)
        assert (result.exit_code, result.output) == (2, f"Error: {faults.DATABASE_DAMAGED}\n")
    page, answer = client.get("/runs"), client.get("/api/v1/runs")
    assert page.status_code == 503 and "database is damaged" in page.text
    assert "<code>worldlab restore FILE</code>" in page.text
    assert (answer.status_code, answer.json()) == (503, {"detail": faults.DATABASE_DAMAGED})
    guarded = TestClient(create_app(sqlite_database, exposed=True))
    assert "is damaged" in guarded.get("/", headers={"Authorization": "Bearer any"}).text
    with pytest.raises(OUTAGES) as raised:
        work(sqlite_database)
    assert str(pickle.loads(pickle.dumps(raised.value))) == faults.DATABASE_DAMAGED
    assert path.read_bytes() == before and not Path("lab.zip").exists()


def test_an_emptied_database_file_does_not_cost_its_log(tmp_path):
    (tmp_path / "worldlab.db").touch()
    (tmp_path / "worldlab.db-wal").write_bytes(b"committed pages")
    with pytest.raises(UserError, match="database is damaged"):
        Database(Settings(home=tmp_path))


def forbid_growth(connection, *_):
    connection.execute("PRAGMA max_page_count = 1")  # which SQLite raises to the present size


def test_a_full_database_refuses_a_launch_and_a_worker_waits(
    sqlite_database, client, monkeypatch, caplog
):
    def free_space(_):
        if event.contains(sqlite_database.engine, "checkout", forbid_growth):
            event.remove(sqlite_database.engine, "checkout", forbid_growth)
            sqlite_database.engine.dispose()

    run_id = launch(sqlite_database, n=30)
    event.listen(sqlite_database.engine, "checkout", forbid_growth)
    study = {"name": "Too much", "runs": [spec(seed=seed) for seed in range(30)]}
    answer = client.post("/api/v1/studies", json=study)
    assert (answer.status_code, answer.json()) == (503, {"detail": faults.DATABASE_FULL})
    assert [run["id"] for run in client.get("/api/v1/runs").json()["runs"]] == [run_id]

    clock = SimpleNamespace(sleep=free_space, monotonic=workspace.time.monotonic)
    monkeypatch.setattr(workspace, "time", clock)
    work(sqlite_database)
    assert faults.DATABASE_FULL in caplog.text
    assert stored(sqlite_database, run_id).status == "succeeded"
    assert len(client.get(f"/api/v1/runs/{run_id}/items").json()["items"]) == 30


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_the_faults_of_postgres_are_named(database):
    cases = {"disk_full": faults.DATABASE_FULL, "data_corrupted": faults.DATABASE_DAMAGED}
    for condition, sentence in cases.items():
        with pytest.raises(OUTAGES) as raised, database.write() as session:
            session.execute(text(f"DO $$ BEGIN RAISE {condition}; END $$"))
        assert faults.explain(raised.value) == sentence


def test_a_full_storage_refuses_an_upload(client, sqlite_database, monkeypatch):
    monkeypatch.setattr(storage, "sync", no_space)
    answer = client.post("/api/v1/uploads", files={"file": b"0 0 a\n0"})
    assert (answer.status_code, answer.json()) == (503, {"detail": faults.STORAGE_FULL})
    assert not list((sqlite_database.settings.home / "uploads").iterdir())


def test_a_full_temporary_folder_refuses_a_large_upload(client, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", no_space)
    answer = client.post("/api/v1/uploads", files={"file": bytes(2**21)})
    assert (answer.status_code, answer.json()) == (503, {"detail": faults.DISK_FULL})


def test_a_run_that_meets_a_full_disk_says_so(sqlite_database, monkeypatch):
    monkeypatch.setattr("workers.subjects.root_model", no_space)
    run_id = launch(sqlite_database)
    work(sqlite_database)
    assert stored(sqlite_database, run_id).error == faults.DISK_FULL


def test_a_backup_onto_a_full_disk_leaves_no_file(sqlite_database, monkeypatch):
    monkeypatch.setattr(backups, "sync", no_space)
    result = command(sqlite_database, "backup", "lab.zip")
    assert result.exit_code == 2 and "lab.zip: its disk is full" in result.output
    assert not Path("lab.zip").exists()


@pytest.mark.parametrize("start", [0, 4096, None], ids=["header", "pages", "emptied"])
def test_a_damaged_embedded_broker_is_made_anew(start, sqlite_database, caplog):
    broker, path = Broker(sqlite_database.settings), sqlite_database.settings.home / "broker.db"
    broker.declare()
    with closing(sqlite3.connect(path)) as other, other:  # so that no cached page is trusted
        other.execute("PRAGMA user_version = 1")
    os.truncate(path, 0) if start is None else overwrite(path, start)
    assert [broker.wake(RUNS_QUEUE, 2) for _ in range(2)] == [2, 0]
    assert "was damaged and is made anew" in caplog.text


def test_pages_say_that_the_broker_is_full_for_as_long_as_it_is(client, monkeypatch):
    reconciler = client.app.state.lab.reconciler
    with monkeypatch.context() as full:
        full.setattr(Broker, "_top_up", no_space)
        with pytest.raises(BrokerFull):
            reconciler.reconcile()
    assert faults.BROKER_FULL in client.get("/workers").text
    reconciler.reconcile()
    assert faults.BROKER_FULL not in client.get("/workers").text


def test_sqlite_on_a_network_file_system_is_refused_but_for_one_machine(tmp_path, monkeypatch):
    shared, host = tmp_path.resolve() / "shared", socket.gethostname()
    types = [("/", "ext4"), (shared, "autofs"), (shared, "nfs4"), (shared / "local", "xfs")]
    mounts = [SimpleNamespace(mountpoint=str(path), fstype=kind) for path, kind in types]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    shared.mkdir()
    (tmp_path / "link").symlink_to(shared)
    for settings in ({"home": shared / "lab"}, {"database_url": "sqlite:///link/lab.db"}):
        with pytest.raises(UserError, match=f"network file system .nfs4.*_SQLITE_HOST={host}"):
            Database(Settings(**{"home": tmp_path} | settings))
    with pytest.raises(UserError, match="only elsewhere may open"):
        Database(Settings(home=shared / "lab", sqlite_host="elsewhere"))
    assert not list(shared.rglob("*.db*"))

    assert Database(Settings(home=shared / "lab", sqlite_host=host)).is_sqlite
    for home in (shared / "local" / "lab", tmp_path / "shared-not"):
        assert Database(Settings(home=home)).is_sqlite
    assert not Database(Settings(home=shared, database_url="postgresql:///lab")).is_sqlite
