"""A study that runs as shards, and is merged, equals the study that one lab runs."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from app.cli import cli
from app.clusters.folder import Folder
from benchmarks.fault_gate import Gate
from benchmarks.servers import wait_for
from evaluation.kinds import Checkpoint
from evaluation.specs import RunSpec, StudySpec
from simulators.kinds import UserError
from store import database as databases
from store.archives import bundles
from store.runs import launching, planning, sharding
from store.settings import Settings
from store.tables import LogLine, Run, Study
from tests.fixtures.labs import spec, work
from workers import subjects
from workers.models.hf import sources

LEVERS = {
    "name": "Levers",
    "grid": {
        "world": "lever",
        "models": [{"kind": "classical", "name": name} for name in ("naive_mle", "structure_mle")],
        "methods": [{"kind": "fit", "samples": 10}],
        "diagnostics": [{"kind": "tv_distance", "n": 20}],
        "seeds": [0, 1, 2],
    },
}


def training(steps, **more):
    return {
        "world": {"kind": "automaton", "name": "tomita_3"},
        "model": {"kind": "scratch", "size": "tiny", "architecture": "rnn"},
        "method": {"kind": "pretrain", "steps": steps, "samples": 20, "dev_items": 2}
        | {"batch_size": 2},
        "diagnostics": [{"kind": "next_token", "n": 3}],
    } | more


def child(parent, **more):
    return training(1, model={"kind": "run", "id": parent}, method="zero_shot", **more)


@pytest.fixture
def worldlab(tmp_path):
    (tmp_path / ".env").write_text(f"WORLDLAB_HOME={tmp_path / 'home'}\n")
    return lambda *arguments: CliRunner().invoke(cli, arguments, catch_exceptions=False)


@pytest.fixture
def shard(worldlab):
    def run(study, share, out="results"):
        Path("study.json").write_text(json.dumps(study))
        return worldlab("run", "study.json", "--shard", share, "--out", out)

    return run


def runs_of(database, study_id):
    with database.read() as session:
        return session.scalars(select(Run).filter_by(study_id=study_id).order_by(Run.number)).all()


def table(client, study_id):
    rows = list(
        csv.DictReader(io.StringIO(client.get(f"/api/v1/studies/{study_id}/table.csv").text))
    )
    for row in rows:
        row["runs"] = len(row["runs"].split())
        row["caveat"] = row["caveat"].removesuffix("imported").removesuffix("; ")
    return rows


def test_merged_shards_equal_an_unsharded_study(shard, worldlab, client, sqlite_database):
    assert [shard(LEVERS, f"{number}/4").exit_code for number in (4, 2)] == [0, 0]
    first = worldlab("import", "results")
    assert "Missing shards, of 4: 1,3\n" in first.stderr
    assert [shard(LEVERS, f"{number}/4", "other machine").exit_code for number in (1, 3)] == [0, 0]
    later, again = worldlab("import", "other machine"), worldlab("import", "results")
    assert first.stdout == later.stdout == again.stdout and "Every shard" in later.stderr
    assert again.stderr.startswith("Runs added: 0.\nEvery")

    plain = launching.launch(sqlite_database, StudySpec.model_validate(LEVERS))
    work(sqlite_database)
    merged = first.stdout.strip()
    assert [run.spec for run in runs_of(sqlite_database, merged)] == [run.spec for run in plain]
    assert table(client, merged) == table(client, plain[0].study_id) != []

    assert worldlab("export", merged, "whole.zip").exit_code == 0
    assert len({merged, *(worldlab("import", "whole.zip").stdout.strip() for _ in "ab")}) == 3


def test_a_shard_that_is_run_again_replaces_its_failed_runs(shard, database, monkeypatch):
    study = {
        "name": "S",
        "runs": [training(2, label="a"), child("a", label="b"), child("b"), spec()],
    }
    execute, started = subjects.load_and_run, []

    def fail_second(*arguments):
        started.append(arguments[1])
        if len(started) == 2:
            raise RuntimeError("The node is unwell.")
        execute(*arguments)

    def import_bundle(path):
        with Path(path).open("rb") as file:
            return bundles.add(database, file)

    monkeypatch.setattr(subjects, "load_and_run", fail_second)
    failed = shard(study, "1/2")
    assert failed.exit_code == 1 and "unwell" in failed.stdout
    assert shard(study, "2/2").exit_code == 0
    shutil.copy("results/shard-1-of-2.zip", "old.zip")
    study_id = import_bundle("results/shard-2-of-2.zip").study_id
    [local] = launching.launch(
        database,
        RunSpec.model_validate(spec({"kind": "run", "id": runs_of(database, study_id)[0].id})),
    )
    import_bundle("old.zip")
    before = runs_of(database, study_id)
    assert [run.status for run in before] == ["succeeded", "failed", "cancelled", "succeeded"]
    assert import_bundle("old.zip").added == 0

    assert [shard(study, "1/2").exit_code for _ in "ab"] == [0, 0] and len(started) == 5
    assert import_bundle("results/shard-1-of-2.zip").replaced == [run.id for run in before[1:3]]
    assert import_bundle("old.zip").added == 0
    after = runs_of(database, study_id)
    assert {run.status for run in after} == {"succeeded"} and after[0].id == before[0].id
    assert [run.parent_id for run in after] == [None, after[0].id, after[1].id, None]
    assert [(run.id, run.number > after[-1].number) for run in runs_of(database, None)] == [
        (local.id, True)
    ]


def test_shares_are_balanced_and_keep_families_whole(tmp_path):
    runs = [training(steps, seed=seed) for seed in range(4) for steps in (1, 1, 1000, 1)]
    study = StudySpec(name="S", runs=[training(1, label="a"), *runs, child("a")])
    plans = [planning.plan(Settings(home=tmp_path), study, {}) for _ in "ab"]
    assert sharding.study_key(plans[0], 3) == sharding.study_key(plans[1], 3)
    for count in (1, 2, 4, 7, 20):
        shares = sharding.split(plans[0], count)
        assert shares == sharding.split(plans[1], count)
        assert sorted(position for share in shares for position in share) == list(range(18))
        assert any({0, 17} <= set(share) for share in shares)
        sizes = [len(share) for share in shares if share]
        assert max(sizes) - min(sizes) <= 1 and all(shares[: len(sizes)])
    for count in (2, 4):
        slow = [len({3, 7, 11, 15} & set(share)) for share in sharding.split(plans[0], count)]
        assert slow == [4 // count] * count


def test_what_a_shard_refuses(shard, worldlab, tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "_file_system", lambda _: "nfs")
    study = {"name": "S", "runs": [spec()]}
    assert shard(study, "1/2").exit_code == 0 and "has no runs" in shard(study, "2/2").stdout
    with Folder(Path("results")).locked(1, 2):
        refusals = {"another process": shard(study, "1/2")}
    refusals |= {
        "in 2 shards, not 3": shard(study, "1/3"),
        "has changed since": shard({"name": "S", "runs": [spec(seed=1)]}, "1/2"),
        "numbered from 1": shard(study, "0/2"),
        "as in 3/16": shard(study, "/2"),
        "single run": shard(spec(), "1/2"),
        ".env": shard(study, "1/2", ".env"),
        "--out: name": worldlab("run", "study.json", "--shard", "1/2"),
    }
    for message, result in refusals.items():
        assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "home").exists()


def test_what_an_import_refuses(shard, worldlab, sqlite_database):
    study = {"name": "S", "runs": [spec(), spec(seed=1)]}
    assert "no shard has ended" in worldlab("import", ".").stderr
    shard(study, "1/3"), shard(study | {"name": "T"}, "2/3", "other")
    shutil.copy("other/shard-2-of-3.zip", "results")
    assert "different studies" in worldlab("import", "results").stderr
    Path("results/shard-2-of-3.zip").write_bytes(b"half a copy")
    result = worldlab("import", "results")
    assert result.exit_code == 2 and "shard-2-of-3.zip: it is damaged" in result.stderr
    assert "Missing shards, of 3: 2\n" in result.stderr
    with sqlite_database.read() as session:
        assert session.scalars(select(Study.name)).all() == ["S"]


def test_weights_that_no_lab_would_import_stay_in_the_folder(shard, worldlab, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BYTES", 30_000)
    result = shard({"name": "S", "runs": [training(1)]}, "1/1")
    assert result.exit_code == 0 and "leaves out the weights" in result.stderr
    assert list(Path("results/work").glob("*/runs/*/weights*/*.safetensors"))
    assert "Runs added: 1." in worldlab("import", "results").stderr


def test_the_manual_shows_the_example_script():
    root = Path(__file__).parents[2]
    script = (root / "examples/job_array.sh").read_text()
    assert script in (root / "docs/how-to/run-on-a-cluster.md").read_text()


def test_shards_load_the_revision_that_was_downloaded(shard, worldlab, monkeypatch):
    asked = []

    def fetch(name, revision, _, convert_pickles=False):
        asked.append(revision)
        if len(asked) == 3:
            raise UserError("There is no need to load it.")
        return sources.Source(name, Path("nowhere"), revision or f"commit-{len(asked)}", True)

    monkeypatch.setattr(sources, "fetch", fetch)
    study = {"name": "S", "runs": [spec({"kind": "hf", "name": "a/b"})]}
    Path("study.json").write_text(json.dumps(study))
    for _ in "ab":
        assert worldlab("download", "study.json", "--out", "results").stdout == "a/b commit-1\n"
    shard(study, "1/1")
    assert asked == [None, "commit-1", "commit-1"]
    assert Folder(Path("results")).pinned(Checkpoint("a/b", "other")) is None


def test_a_stopped_and_killed_shard_resumes_to_the_same_weights(
    shard, worldlab, sqlite_database, monkeypatch, tmp_path
):
    study = {"name": "S", "runs": [spec(), training(30)]}
    assert shard(study, "1/1", "undisturbed").exit_code == 0
    monkeypatch.setenv("WORLDLAB_LEASE_SECONDS", "3600")

    gate = Gate(tmp_path / "gate")

    def interrupt(stop, step):
        gate.close_at(step)
        command = [sys.executable, "-m", "worldlab", "run", "study.json", "--shard", "1/1"]
        with monkeypatch.context() as patch:
            patch.setenv("WORLDLAB_CHECKPOINT_SECONDS", "0.02")
            patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
            process = subprocess.Popen(
                [*command, "--out", "results"], env=os.environ | gate.environment
            )
        try:
            wait_for(lambda: gate.is_reached() or process.poll() is not None)
            process.send_signal(stop)
            assert not list(Path("results/work").glob("*/*-shm"))
            return process.wait(60)
        finally:
            process.kill()

    assert interrupt(signal.SIGKILL, 10) == -signal.SIGKILL
    assert interrupt(signal.SIGTERM, 20) == 3 and not list(Path("results").glob("*.zip"))
    assert shard(study, "1/1").exit_code == 0

    def weights(folder):
        with zipfile.ZipFile(f"{folder}/shard-1-of-1.zip") as archive:
            return [archive.read(n) for n in archive.namelist() if n.endswith(".safetensors")]

    assert weights("results") == weights("undisturbed") != []
    runs = runs_of(sqlite_database, worldlab("import", "results").stdout.strip())
    assert [run.attempt for run in runs] == [1, 3]
    with sqlite_database.read() as session:
        log = session.scalars(select(LogLine.message)).all()
    assert sum(line.startswith("Resuming after step") for line in log) == 2
    assert "earlier execution of them: 2" in worldlab("import", "undisturbed").stderr
