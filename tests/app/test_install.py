import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import httpx2
import pytest

from benchmarks.servers import wait_for
from tests.fixtures.labs import spec, stored

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_lab_works_in_a_folder_of_the_users_own_code(source, processes, tmp_path):
    copy = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "tests", "benchmarks")
    )
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=copy)
        [origin] = copy.glob("dist/*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            call("git", *arguments, cwd=copy)
        origin = f"git+{copy.as_uri()}"
    # The new environment borrows this one's libraries, but not its link to the checkout.
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(str(Path(httpx2.__file__).parents[1]))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(tmp_path / "env/bin/python", "-m", "pip", "install", *offline, origin)
    shutil.rmtree(copy)
    installed = {path.name.partition("-")[0] for path in packages.iterdir()}
    assert installed == {"worldlab", "libraries.pth"}
    assert (packages / "worldlab/py.typed").exists()

    for name in ("app", "evaluation", "workers", "store", "celeryconfig"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('this is the user\\'s own file')")
    _, address = processes.serve(command=[tmp_path / "env/bin/worldlab"])
    run_id = httpx2.post(f"{address}/api/v1/runs", json=spec()).json()["id"]
    wait_for(lambda: stored(processes.database, run_id).status == "succeeded")
    for path in ("/", "/static/demo/main.js", "/static/vendor/plotly.js", "/launch"):
        assert httpx2.get(address + path).status_code == 200
    ball = {"id": "a", "mass": 2, "position": [3], "velocity": [5], "force": [8]}
    body = {"scene": {"dt": 0.1, "steps": 1, "objects": [ball]}}
    [step] = httpx2.post(f"{address}/demo/shipped", json=body, timeout=120).json()["steps"]
    assert step["verdict"] == "correct"

    if source == "wheel":  # it imports torch, which is too slow to do twice
        research = tmp_path / "research"
        research.mkdir()
        for name in ("app", "evaluation", "simulators", "store", "workers"):
            (research / f"{name}.py").write_text("IS_THE_USERS = True")
        script = shutil.copy(ROOT / "tests/fixtures/library_script.py", research)
        environment = os.environ | {"WORLDLAB_HOME": str(processes.database.settings.home)}
        command = [tmp_path / "env/bin/python", script, address]
        subprocess.run(command, check=True, cwd=research, env=environment, timeout=600)
