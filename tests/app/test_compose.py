"""The Compose file: checked by Compose itself, and its commands run as plain processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from benchmarks.processes import WORLDLAB, Processes
from benchmarks.servers import free_port, wait_for
from store.database import Database
from store.settings import Settings
from tests.fixtures.labs import spec

ROOT = Path(__file__).parents[2]
PASSWORDS = {"POSTGRES_PASSWORD": "first", "REDIS_PASSWORD": "second"}


@pytest.fixture
def configure(tmp_path):
    options = (["docker", "compose"], ["docker-compose"])
    found = [c for c in options if shutil.which(c[0])]
    found = [
        c for c in found if not subprocess.run([*c, "version"], capture_output=True).returncode
    ]
    if not found:
        pytest.skip("Docker Compose is not installed")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)  # away from any .env
    command = [*found[0], "--profile", "gpu", "config"]
    basics = {name: os.environ.get(name, "") for name in ("PATH", "HOME")}
    return lambda given: subprocess.run(command, env=basics | given, capture_output=True, text=True)


def test_the_file_is_valid_closed_and_has_no_default_password(configure):
    for name, value in PASSWORDS.items():
        refused = configure({name: value})
        assert refused.returncode and "set it in .env" in refused.stderr
    services = yaml.safe_load(configure(PASSWORDS).stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["web"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "migrate"
    ]
    assert [name for name, service in services.items() if "profiles" in service] == ["gpu-worker"]
    shared = services["worker"]["environment"]
    assert services["gpu-worker"]["environment"] == shared | {"WORLDLAB_DEVICE": "cuda"}
    assert "\nUSER worldlab\n" in (ROOT / "Dockerfile").read_text()


def test_its_commands_make_a_working_lab(configure, postgres, redis_url, s3_url, tmp_path):
    """Each has a home of its own, as on separate hosts, so they share only the three URLs."""
    services, port = yaml.safe_load(configure(PASSWORDS).stdout)["services"], str(free_port())
    urls = {"database_url": postgres(), "broker_url": redis_url, "storage_url": s3_url}
    lab = Processes(Database(Settings(home=tmp_path / "home", **urls)))
    given = {name: value for name, value in services["web"]["environment"].items() if value}
    lab.environment = given | lab.environment

    def start(name, command=None):
        program, *arguments = command or services[name]["command"]
        arguments = [a.replace("0.0.0.0", "127.0.0.1").replace("8000", port) for a in arguments]
        program = WORLDLAB if program == "worldlab" else [sys.executable]
        return lab.start(*arguments, command=program, home=tmp_path / name)

    def is_healthy(name):
        return start(name, services[name]["healthcheck"]["test"][1:]).wait() == 0

    try:
        assert start("migrate").wait() == 0 and not is_healthy("worker")
        token = start("web", ["worldlab", "token", "create", "team"]).stdout.read().strip()
        for name in ("web", "worker", "demo-worker"):
            start(name)
        wait_for(lambda: is_healthy("web"))
        wait_for(lambda: is_healthy("worker"))
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}/api/v1", timeout=60)
        assert client.get("/runs").status_code == 401
        client.headers["Authorization"] = f"Bearer {token}"
        upload = client.post("/uploads", files={"file": b"0 0 a\n0"}).json()["id"]
        runs = [
            spec("law_module"),
            {"world": {"kind": "automaton", "file": upload}, "model": "oracle"},
        ]
        ids = [client.post("/runs", json=each).json()["id"] for each in runs]
        wait_for(lambda: all(client.get(f"/runs/{i}").json()["status"] == "succeeded" for i in ids))
        [name] = client.get(f"/runs/{ids[0]}").json()["files"]
        assert b".safetensors" in client.get(f"/runs/{ids[0]}/files/{name}.zip").content
    finally:
        lab.kill()
