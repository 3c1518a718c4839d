"""A backup or a bundle of a working lab is whole, or it fails."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from app.cli import cli
from evaluation.specs import StudySpec
from simulators.kinds import UserError
from store import shares, uploads
from store.archives import backups, bundles
from store.files import LISTING, RunFiles
from store.runs import housekeeping, launching, lifecycle
from store.storage import Storage
from store.tables import FAILED, RUNNING, SUCCEEDED, Run
from tests.fixtures.labs import launch, spec, stored
from tests.store.test_data import new_lab

FIRST_RELEASE = Path(__file__).parent.parent / "data" / "releases" / "0.1.0" / "backup.zip"
FILES = ("first.bin", "second.bin")


def keep(database, run_id, name, status):
    """Does what a worker does: writes a folder, names it alone, then removes the run's others."""
    files = RunFiles(database.settings, run_id, {})
    with files.new_folder(name, 1) as folder:
        for file in FILES:
            (folder / file).write_text(f"{folder.name}/{file}")
    files.names = {name: folder.name}
    with database.write() as session:
        session.execute(update(Run).filter_by(id=run_id).values(files=files.names, status=status))
    files.remove_unused_folders(1)
    return run_id


def finished(database):
    return keep(database, launch(database), "weights", SUCCEEDED)


def training(database):
    return keep(database, launch(database), "checkpoint", RUNNING)


def before_each_copy(monkeypatch, action):
    copy = Storage.copy

    def interrupted(storage, key, target):
        action(key)
        copy(storage, key, target)

    monkeypatch.setattr(Storage, "copy", interrupted)


def backed_up_and_restored(database, tmp_path):
    """Returns the names of each restored run's folders, having checked every file in them."""
    backups.back_up(database, tmp_path / "lab.zip")
    backups.restore(restored := new_lab(tmp_path / "restored"), tmp_path / "lab.zip")
    with restored.read() as session:
        runs = session.scalars(select(Run)).all()
    for run in runs:
        for path in run.files.values():
            folder = restored.settings.home / "runs" / run.id / path
            contents = {file.name: file.read_text() for file in folder.iterdir()}
            assert len(contents.pop(LISTING).splitlines()) == len(FILES)
            assert contents == {file: f"{path}/{file}" for file in FILES}
    return {run.id: list(run.files) for run in runs}


def test_runs_finish_and_are_deleted_during_a_backup(database, tmp_path, monkeypatch):
    early, deleted, working = finished(database), finished(database), training(database)
    late = []

    def work_on(key):
        if key.endswith("second.bin") and early in key:
            late.extend([finished(database), finished(database)])
        elif key.endswith("second.bin") and (deleted in key or (late and late[0] in key)):
            housekeeping.delete_run(database, key.split("/")[1])
        elif key.endswith("second.bin") and "checkpoint" in key:
            keep(database, working, "weights", SUCCEEDED)

    before_each_copy(monkeypatch, work_on)
    restored = backed_up_and_restored(database, tmp_path)
    assert restored == {run_id: ["weights"] for run_id in (early, working, late[1])}


def test_a_folder_that_is_half_deleted_is_not_taken_for_whole(database, tmp_path, monkeypatch):
    working, names = training(database), Storage.names

    def names_during_removal(storage, key):
        if "checkpoint" not in key:
            return names(storage, key)
        with database.write() as session:
            session.execute(update(Run).values(files={}))
        (storage.local_path(key) / FILES[0]).unlink()
        return names(storage, key)

    monkeypatch.setattr(Storage, "names", names_during_removal)
    assert backed_up_and_restored(database, tmp_path) == {working: []}


def test_a_lab_that_never_rests_is_backed_up(database, tmp_path, monkeypatch, caplog):
    """Every copied file sees a run finish, the oldest go, and the checkpoint replaced."""
    steady, working, runs = finished(database), training(database), [finished(database)]

    def work_on(key):
        keep(database, working, "checkpoint", RUNNING)
        if "checkpoint" not in key and key.endswith("second.bin"):
            runs.append(finished(database))
            housekeeping.delete_run(database, runs.pop(0))

    before_each_copy(monkeypatch, work_on)
    restored = backed_up_and_restored(database, tmp_path)
    assert restored == {steady: ["weights"], working: []}
    assert f"The checkpoint of run {working} could not be copied" in caplog.text


def test_a_study_deleted_after_the_snapshot_is_left_out_whole(database, tmp_path, monkeypatch):
    steady, late = finished(database), []

    def work_on(key):
        if not late:
            study = StudySpec.model_validate({"name": "Late", "runs": [spec()]})
            late.extend(launching.launch(database, study))
            keep(database, late[0].id, "weights", SUCCEEDED)
            with database.write() as session:
                lifecycle.log(session, late[0].id, "Succeeded")
                shares.create(session, study_id=late[0].study_id)
        elif late[0].id in key:
            housekeeping.delete_run(database, late[0].id)

    before_each_copy(monkeypatch, work_on)
    assert backed_up_and_restored(database, tmp_path) == {steady: ["weights"]}
    with zipfile.ZipFile(tmp_path / "lab.zip") as archive:
        rows = json.loads(archive.read("worldlab-backup.json"))["rows"]
    assert {table for table, count in rows.items() if count} == {"runs"}


def test_a_steady_checkpoint_is_saved(sqlite_database, tmp_path):
    working = training(sqlite_database)
    assert backed_up_and_restored(sqlite_database, tmp_path) == {working: ["checkpoint"]}


def test_a_storage_that_goes_away_fails_the_backup(database, tmp_path, monkeypatch):
    runs, folder = [finished(database) for _ in range(8)], database.settings.home / "runs"
    before_each_copy(monkeypatch, lambda key: runs[1] in key and folder.rename(tmp_path / "away"))
    with pytest.raises(UserError, match=f"lacks the weights of run {runs[1]}, .* and 2 more"):
        backups.back_up(database, tmp_path / "lab.zip")
    assert not (tmp_path / "lab.zip").exists()


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_text("cut")])
def test_one_file_that_is_lost_or_cut_short_fails_the_backup(harm, sqlite_database, tmp_path):
    run_id = finished(sqlite_database)
    [file] = (sqlite_database.settings.home / "runs").glob(f"*/*/{FILES[1]}")
    harm(file)
    with pytest.raises(UserError, match=f"'{FILES[1]}' in the weights of run {run_id}"):
        backups.back_up(sqlite_database, tmp_path / "lab.zip")
    assert not list(tmp_path.glob("lab.zip*"))


def test_files_that_the_system_leaves_in_a_folder_are_passed_over(sqlite_database, tmp_path):
    run_id = finished(sqlite_database)
    [folder] = (sqlite_database.settings.home / "runs" / run_id).iterdir()
    for name in (".DS_Store", "._first.bin", ".nfs000001"):
        (folder / name).write_text("not the run's")
    assert backed_up_and_restored(sqlite_database, tmp_path) == {run_id: ["weights"]}


def test_a_backup_gets_its_name_only_once_it_is_whole(sqlite_database, tmp_path, monkeypatch):
    finished(sqlite_database)
    path, existed = tmp_path / "lab.zip", set()
    before_each_copy(monkeypatch, lambda _: existed.add(path.exists()))
    backups.back_up(sqlite_database, path)
    assert existed == {False} and list(tmp_path.glob("lab.zip*")) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(UserError, match="File exists"):
        backups.back_up(sqlite_database, path)


def test_what_is_left_of_a_lab_is_saved_and_restored_on_request(sqlite_database, tmp_path, caplog):
    def command(home, *arguments):
        return CliRunner().invoke(cli, arguments, env={"WORLDLAB_HOME": str(home)})

    home, upload = (
        sqlite_database.settings.home,
        uploads.save(sqlite_database.settings, b"0 0 a\n0"),
    )
    launch(sqlite_database, world={"kind": "automaton", "file": upload}, diagnostics="next_token")
    lost, whole = finished(sqlite_database), finished(sqlite_database)
    shutil.rmtree(home / "runs" / lost)
    (home / "uploads" / upload).unlink()
    for folder, verb in ((home, "backup"), (tmp_path / "new", "restore")):
        refused = command(folder, verb, "lab.zip")
        assert refused.exit_code == 2 and "--allow-missing" in refused.output
        assert f"lacks the upload {upload}, the weights of run {lost}." in refused.output
        caplog.clear()
        assert "3 runs" in command(folder, verb, "lab.zip", "--allow-missing").output
        assert f"lacks the weights of run {lost}" in caplog.text
    assert [path.name for path in (tmp_path / "new" / "runs").iterdir()] == [whole]


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_first_release_backup_without_its_weights(is_listed, sqlite_database, tmp_path):
    """That release left what it could not copy out of the manifest, and reported success."""
    with zipfile.ZipFile(FIRST_RELEASE) as source, zipfile.ZipFile("old.zip", "w") as archive:
        manifest = json.loads(source.read("worldlab-backup.json"))
        manifest["files"] = [key for key in manifest["files"] if is_listed or "/weights" not in key]
        archive.writestr("worldlab-backup.json", json.dumps(manifest))
        for name in source.namelist():
            if "/weights" not in name and name != "worldlab-backup.json":
                archive.writestr(name, source.read(name))
    reason = "damaged" if is_listed else "lacks the weights of run mf78a5760d9"
    with pytest.raises(UserError, match=reason):
        backups.restore(sqlite_database, Path("old.zip"))
    assert not stored(sqlite_database, "mf78a5760d9")
    assert not (sqlite_database.settings.home / "uploads").exists()
    if not is_listed:
        backups.restore(sqlite_database, Path("old.zip"), allow_missing=True)
        assert stored(sqlite_database, "mf78a5760d9").status == SUCCEEDED


@pytest.mark.parametrize("last_packed", FILES)
def test_a_download_notices_that_its_run_is_deleted(
    last_packed, client, sqlite_database, monkeypatch
):
    run_id, write = finished(sqlite_database), zipfile.ZipFile.write

    def write_then_delete(archive, path, name):
        write(archive, path, name)
        if name == last_packed:
            housekeeping.delete_run(sqlite_database, run_id)

    monkeypatch.setattr(zipfile.ZipFile, "write", write_then_delete)
    assert client.get(f"/api/v1/runs/{run_id}/files/weights.zip").status_code == 404
    assert not stored(sqlite_database, run_id)


@pytest.mark.parametrize("change", ["delete", "retry"])
@pytest.mark.parametrize("weights", [True, False])
def test_an_export_notices_a_run_that_changes(change, weights, database, monkeypatch):
    study = StudySpec.model_validate({"name": "Two", "runs": [spec(seed=0), spec(seed=1)]})
    first, second = launching.launch(database, study)
    for run in (first, second):
        keep(database, run.id, "weights", FAILED)

    def change_the_second(session, run, items):
        if run.id == first.id and change == "delete":
            housekeeping.delete_run(database, second.id)
        elif run.id == first.id:
            with database.write() as writer:
                lifecycle.retry(writer, second.id)
        return []

    monkeypatch.setattr(bundles, "_results", change_the_second)
    with pytest.raises(UserError, match=f"Run {second.id} was deleted or retried during"):
        bundles.write(database, first.study_id, io.BytesIO(), weights=weights)
