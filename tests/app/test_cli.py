import json
import socket

import pytest
import yaml
from typer.testing import CliRunner

from app.cli import cli
from simulators.point_mass.world import PointMass
from store.runs import lifecycle
from tests.fixtures.labs import SIMPLE, launch, spec


@pytest.fixture
def worldlab(tmp_path):
    (tmp_path / ".env").write_text(f"WORLDLAB_HOME={tmp_path / 'home'}\n")
    return lambda *arguments: CliRunner().invoke(cli, arguments)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("spec.yaml", yaml.safe_dump(spec()).encode()),
        ("spec.yml", yaml.safe_dump(spec("Oracle"), line_break="\r\n").encode("utf-16")),
        ("spec.JSON", json.dumps(spec(), indent="\t").encode("utf-8-sig")),
    ],
    ids=["yaml", "windows", "json"],
)
def test_run_prints_only_the_finished_run(name, data, worldlab, tmp_path):
    (tmp_path / name).write_bytes(data)
    result = worldlab("run", name, "--json")
    assert result.exit_code == 0 and json.loads(result.stdout)["metrics"][0]["value"] == 1
    assert (tmp_path / "home" / "worldlab.db").exists()


def test_a_study_reads_files_beside_its_spec(worldlab, tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/answers.csv").write_text(
        f"id;output\n{PointMass(**SIMPLE).question_at('id', 0).id};no"
    )
    study = {
        "name": "Two",
        "runs": [spec(), spec({"kind": "outputs", "file": "answers.csv", "name": "[red]"})],
    }
    (tmp_path / "specs/study.yaml").write_text(yaml.safe_dump(study))
    result = worldlab("run", "specs/study.yaml")
    assert result.exit_code == 0 and "Outputs: [red] · Zero-shot: succeeded" in result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("world: point_mass\nmodel: [oracle", "spec.yaml, line 2"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("world: point_mass", "model: required"),
        ("!!python/object/apply:print [1]", "line 1: could not determine a constructor"),
        ("[" * 5000, "limit of 20 levels"),
        ("", "a spec needs keys"),
    ],
    ids=range(6),
)
def test_a_bad_spec_names_its_line_or_field(text, message, worldlab, tmp_path):
    (tmp_path / "spec.yaml").write_text(text)
    result = worldlab("run", "spec.yaml")
    assert result.exit_code == 2 and message in result.stderr


def test_the_server_names_a_busy_port(worldlab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "--port: cannot listen" in worldlab("up", "--port", str(taken.getsockname()[1])).stderr
        )


def test_run_takes_over_a_parent_whose_worker_died(
    worldlab, sqlite_database, tmp_path, monkeypatch
):
    parent = launch(sqlite_database)
    with sqlite_database.write() as session:
        lifecycle.claim(session, "dead", -1)
    monkeypatch.setenv("WORLDLAB_LEASE_SECONDS", "1")
    (tmp_path / "spec.json").write_text(json.dumps(spec({"kind": "run", "id": parent})))
    assert json.loads(worldlab("run", "spec.json", "--json").stdout)["status"] == "succeeded"


def test_a_forced_exit_still_reports_and_leaves_nothing_queued(with_models, processes, tmp_path):
    processes.environment["WORLDLAB_MEMORY_LIMIT_GB"] = "0.2"
    (tmp_path / "s.json").write_text(json.dumps({"name": "s", "runs": [spec(with_models), spec()]}))
    runs = json.loads(processes.start("run", "s.json", "--json").stdout.read())["runs"]
    assert [run["status"] for run in runs] == ["failed", "cancelled"]


def test_tokens_and_backups_from_the_command_line(worldlab, tmp_path):
    token = worldlab("token", "create", "team").stdout.strip()
    assert "has a token already" in worldlab("token", "create", "Team").stderr
    listed = worldlab("token", "list").stdout
    assert listed.startswith("team\t") and token not in listed
    assert worldlab("backup", "lab.zip").exit_code == 0
    assert "empty one" in worldlab("restore", "lab.zip").stderr
    assert worldlab("token", "revoke", "team").exit_code == 0
    assert "no token is named" in worldlab("token", "revoke", "team").stderr
    assert worldlab("restore", "lab.zip").exit_code == 0
    assert worldlab("token", "list").stdout == listed
