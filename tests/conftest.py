import gc
import os

gc.set_threshold(10_000)  # as the `worldlab` command does
os.environ["HF_HUB_OFFLINE"] = "1"  # before huggingface_hub reads it
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from more
for variable in [name for name in os.environ if name.startswith("WORLDLAB_")]:
    del os.environ[variable]

import pytest  # noqa: E402

from evaluation import registry  # noqa: E402
from evaluation.plugins import loading  # noqa: E402

pytest_plugins = [
    f"tests.fixtures.{name}"
    for name in ("servers", "labs", "models", "shared", "endpoints", "pool")
]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test instead of skipping it.")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The slowest file goes first, so that no process is left to work through it alone."""
    items.sort(key=lambda item: item.path.name != "test_faults.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"No skips are allowed: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Loading a model collects garbage, which would otherwise scan all of torch every time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _forget_plugins(monkeypatch):
    """The kinds that a test registers must not reach the tests that happen to follow it."""
    for group, members in registry.KINDS.items():
        monkeypatch.setitem(registry.KINDS, group, dict(members))
    monkeypatch.setattr(loading, "_attempted", set())
    yield
    loading.FAILURES.clear()
    registry.STAND_INS.clear()


@pytest.fixture(autouse=True)
def _away_from_dot_env(tmp_path, monkeypatch):
    """A developer's own .env must not point a test at a real lab."""
    monkeypatch.chdir(tmp_path)
