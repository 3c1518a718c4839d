import pytest

from evaluation.registry import KINDS, STAND_INS


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The library's lab is that of `sqlite_database`, and the kinds that a test adds go with it."""
    monkeypatch.setenv("WORLDLAB_HOME", str(tmp_path / "home"))
    before = {group: dict(members) for group, members in KINDS.items()}
    yield tmp_path / "home"
    KINDS.update(before)
    STAND_INS.clear()
