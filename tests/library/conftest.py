import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The library's lab is that of `sqlite_database`."""
    monkeypatch.setenv("WORLDLAB_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
