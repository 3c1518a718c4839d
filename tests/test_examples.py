"""The programs in examples/ run, at a smaller size."""

import ast
import json
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import worldlab
from evaluation.registry import KINDS, plugin_kinds
from store.settings import Settings
from tests.app.test_plugins import games  # noqa: F401 (it forgets the plugins after each test)
from workers.conformance.kinds import findings

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALLER = {
    r"(STEPS = |\"steps\": )\d+": r"\g<1>3",
    r"(TESTS = |\bn=)\d+": r"\g<1>10",
    r"SEEDS = \d+": "SEEDS = 1",
    r"20_000|(?<=\"samples\": )5000": "50",
    r"\(10, 30, 100, 300, 1000\)": "(10, 1000)",
    r', "taxi", "othello"': ",",
}
DIAGNOSTICS = ("length", "next_token", "probe", "next_position", "tv_distance")
"""The report cards are made without the others, which sample or fine-tune."""


@pytest.fixture
def run(sqlite_database, monkeypatch):
    """Returns a function that runs an example as the main module, and returns its variables."""
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    monkeypatch.setenv("WORLDLAB_MODEL_FOLDERS", "")  # so that an example's own value is undone
    diagnostics = {key: KINDS["diagnostics"][key] for key in DIAGNOSTICS}
    monkeypatch.setitem(KINDS, "diagnostics", diagnostics)
    for key in ("length", "next_token", "probe"):
        settings = {"n": 10} | ({"samples": 20, "dev_items": 10} if key == "probe" else {})
        monkeypatch.setattr(diagnostics[key], "card_settings", settings)

    def run(name, *arguments):
        source = (EXAMPLES / name).read_text()
        if name.endswith(".ipynb"):
            cells = [cell for cell in json.loads(source)["cells"] if cell["cell_type"] == "code"]
            source = "\n".join("".join(cell["source"]) for cell in cells)
        for pattern, replacement in SMALLER.items():
            source = re.sub(pattern, replacement, source)
        main = ModuleType("__main__")
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "__main__", main)
            patch.setattr(sys, "argv", [name, *arguments])
            exec(compile(source, name, "exec"), vars(main))
        for kind in plugin_kinds():
            assert findings(kind(), Settings()) == []
        return main

    return run


def test_the_examples_import_nothing_internal():
    for file in EXAMPLES.glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        ours = [name for name in modules if (EXAMPLES.parent / name.split(".")[0]).is_dir()]
        assert ours == ["worldlab"]


def test_own_network(run):
    result = run("own_network.ipynb").result
    assert "Predicts well" in result.card._repr_html_()
    assert "My GRU" in set(worldlab.results("My GRU").model)


def test_own_vocabulary(run):
    example = run("own_vocabulary.py")
    assert example.loss.value == pytest.approx(example.by_hand, abs=1e-4)


def test_new_game(run, capsys):
    game = run("new_game.py").TicTacToe()
    assert game.path((0, 3, 1, 4, 2))[-1] == "xxxoo...." and not game.legal("xxxoo....")
    assert "Predicts well" in capsys.readouterr().out
    assert len((EXAMPLES / "new_game.py").read_text().splitlines()) < 30


def test_new_physics(run):
    result = run("new_physics.py").result
    assert result.metric("position_error", control="oracle").value == 0


def test_new_diagnostic(run):
    example = run("new_diagnostic.py")
    assert example.oracle.value == 1 and example.strict.value <= example.top.value


def test_paper_figure_is_the_same_from_a_remote_lab(run, client, monkeypatch):
    local = run("paper_figure.py")
    assert len(local.figure.data) == 3 and Path("figure.html").exists()
    monkeypatch.setattr("httpx2.get", lambda url, timeout, **options: client.get(url, **options))
    assert run("paper_figure.py", "http://localhost").figure.to_json() == local.figure.to_json()
