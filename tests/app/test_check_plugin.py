"""`worldlab check-plugin` passes sound plugins, and says what to change in flawed ones."""

import runpy
import textwrap

import pytest
import torch
from typer.testing import CliRunner

from app.cli import cli
from evaluation.registry import plugin_kinds
from tests.app.test_plugins import games  # noqa: F401 (it forgets the plugins after each test)
from tests.test_docs import ROOT, blocks
from workers.conformance import plugin_files

HEADER = "import random\nimport numpy as np\nimport worldlab\nCALLS = []\n"
BASES = {
    "game": """
class Base(worldlab.TokenWorld):
    def vocabulary(self): return ("1", "2", "3")
    def start(self): return 12
    def step(self, state, token): return state - token - 1 if token < state else None
""",
    "questions": """
class Base(worldlab.QuestionWorld):
    def question(self, rng, split):
        number = 2 * int(rng.integers(500)) + (split == "train")
        return f"What is twice {number}?", 2 * number
""",
    "physics": """
class Base(worldlab.TrajectoryWorld):
    def start(self, rng): return rng.uniform(-1, 1, 2)
    def step(self, state): return state[0] + state[1], state[1]
    def observe(self, state): return state[0]
""",
    "diagnostic": """
class Base(worldlab.Diagnostic):
    better = {"mass": "higher"}
    def score(self, world, model, rng):
        [row] = model.next_token_probabilities([[]])
        return worldlab.Item({"mass": np.minimum(row, world.probabilities(world.start())).sum()})
""",
    "model": """
import torch
class Base(worldlab.Model):
    def load(self, world):
        names = list(world.vocabulary())
        return worldlab.wrap(self.network(len(names)), names, start_token=0)
    def network(self, size): return torch.nn.Embedding(size, size)
""",
}
NETWORK = """
from torch import nn
class Network(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(size, 4), nn.LSTM(4, size, batch_first=True)
    def forward(self, ids): return self.lstm(self.embed(ids))[0]
"""
FLAWS = {
    "a call of sys.exit": (
        "game",
        "def state_name(self, state): raise SystemExit(0)",
        "SystemExit: 0 (plugin.py, line",
    ),
    "a random step": (
        "game",
        "def step(self, state, token): return state - random.randint(1, 2) if state > 1 else None",
        "step is not deterministic: step(",
    ),
    "a step that slips once in 500 calls": (
        "game",
        "def step(self, state, token):\n"
        "    CALLS.append(token)\n"
        "    return super().step(state, token) if len(CALLS) % 500 else 5",
        "write a random event as a token",
    ),
    "a random start": ("game", "def start(self): return random.randint(5, 9)", "start() is not"),
    "a list as the first state": ("game", "def start(self): return [12]", "cannot be hashed"),
    "a list as a later state": (
        "game",
        "def step(self, state, token): return [1] if state == 3 else max(state - 1, 3)",
        "step(3, ",
    ),
    "a state without equality": ("game", "def start(self): return object()", "frozen dataclasses"),
    "no legal first token": ("game", "def start(self): return 0", "no legal first token"),
    "a token twice": ("game", "def vocabulary(self): return ('1', '1')", "has '1' twice"),
    "a wrong shortcut": ("game", "def legal(self, state): return [0, 1, 2]", "in rising order"),
    "play after the end": ("game", "def end_token(self): return 0", "follows the end token"),
    "an oracle that plays illegal tokens": (
        "game",
        "def probabilities(self, state): return np.ones(3) / 3",
        "The oracle would not score perfectly",
    ),
    "an exception": (
        "game",
        "def step(self, state, token): return 1 // 0",
        "ZeroDivisionError: ",
    ),
    "a parameter without a default": ("game", "stones: int", "`stones` has no value"),
    "test questions in train": (
        "questions",
        "def question(self, rng, split): return super().question(rng, 'train')",
        "Test questions are also in `train`",
    ),
    "a shifted split in train": (
        "questions",
        "shifts = ('odd',)\n"
        "def question(self, rng, split):\n"
        "    return super().question(rng, split.replace('odd', 'train'))",
        "of `odd` are among",
    ),
    "a question that ignores rng": (
        "questions",
        "def question(self, rng, split): return f'Repeat {(n := random.random())}', n",
        "Draw all randomness from `rng`",
    ),
    "a gold that cannot be read": (
        "questions",
        "def question(self, rng, split): return f'{split} {rng.random()}', '<think>yes'",
        "The oracle does not score perfectly",
    ),
    "a grader that rejects the gold": (
        "questions",
        "def grade(self, question, text, tolerance): return super().grade(question, '-1', 0)",
        "The oracle does not score perfectly",
    ),
    "one prompt with two golds": (
        "questions",
        "def question(self, rng, split): return f'Guess, {split}', int(rng.integers(9))",
        "No model can score perfectly",
    ),
    "a noisy step": (
        "physics",
        "def step(self, state): return state + random.random()",
        "step(state) is not deterministic",
    ),
    "one trajectory": ("physics", "def start(self, rng): return 1, 2", "are those of `train`"),
    "a state that blows up": (
        "physics",
        "def step(self, state): return state + np.inf",
        "must return finite numbers",
    ),
    "an oracle with the wrong law": (
        "physics",
        "def next_observations(self, states, observations): return observations",
        "The oracle does not score perfectly",
    ),
    "a random score": (
        "diagnostic",
        "def score(self, world, model, rng): return worldlab.Item({'mass': random.random()})",
        "score is not deterministic",
    ),
    "a bare number": (
        "diagnostic",
        "def score(self, world, model, rng): return 1",
        "return worldlab.Item(",
    ),
    "the wrong direction": (
        "diagnostic",
        "better = {'mass': 'lower'}",
        "The oracle does not score best",
    ),
    "a module that is not wrapped": (
        "model",
        "def load(self, world): return self.network(3)",
        "must return what worldlab.wrap returns",
    ),
    "logits of the wrong size": (
        "model",
        "def network(self, size): return torch.nn.Embedding(size, size + 5)",
        "vocabulary",
    ),
    "other weights at every load": (
        "model",
        "def network(self, size):\n"
        "    torch.manual_seed(len(CALLS.append(0) or CALLS))\n"
        "    return super().network(size)",
        "load is not deterministic",
    ),
}


def check(tmp_path, source):
    (tmp_path / "plugin.py").write_text(source)
    return CliRunner().invoke(cli, ["check-plugin", "plugin.py"], catch_exceptions=False)


def plugin(base, body="pass"):
    subclass = f"@worldlab.register\nclass Mine(Base):\n{textwrap.indent(body, '    ')}\n"
    return HEADER + BASES[base] + subclass


@pytest.fixture
def one_process(monkeypatch):
    """Starting a second process takes a second, so only one test does."""
    monkeypatch.setattr(
        plugin_files, "_keys_in_another_process", lambda _: plugin_files.world_keys()
    )


@pytest.mark.parametrize("base", BASES)
def test_the_plugin_passes_before_a_flaw_is_planted(base, tmp_path, one_process):
    result = check(tmp_path, plugin(base))
    assert (result.exit_code, result.stdout) == (0, "ok      plugin/mine\n")


@pytest.mark.parametrize(("base", "body", "advice"), FLAWS.values(), ids=FLAWS)
def test_a_planted_flaw_is_caught(base, body, advice, tmp_path):
    result = check(tmp_path, plugin(base, body))
    assert result.exit_code == 1 and result.stdout.startswith("FAILED  plugin/mine\n")
    assert advice in result.stdout


def test_a_world_that_differs_between_processes_is_caught(tmp_path):
    source = plugin("game", "def vocabulary(self): return list(set('abcdefghijkl'))")
    source += "@worldlab.register\nclass Sound(Base): pass\n"
    result = check(tmp_path, source)
    assert result.exit_code == 1 and "another process draws other items" in result.stdout
    assert result.stdout.endswith("ok      plugin/sound\n")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("import worldlab\nimport absent", "No module named 'absent' (plugin.py, line 2)"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        (HEADER + BASES["game"], "registers nothing. Put @worldlab.register"),
        (HEADER + "@worldlab.register\nclass A(worldlab.TokenWorld): pass", "must define start"),
    ],
)
def test_a_file_that_gives_no_kind_fails(source, advice, tmp_path):
    result = check(tmp_path, source)
    assert result.exit_code == 1 and advice in result.stdout


def test_every_plugin_in_the_manual_passes(tmp_path, one_process):
    (tmp_path / "my_project.py").write_text(NETWORK)
    (tmp_path / "checkpoints").mkdir()
    network = runpy.run_path("my_project.py")["Network"](4)
    torch.save(network.state_dict(), tmp_path / "checkpoints" / "epoch-10.pt")
    result = check(tmp_path, "\n".join(blocks(ROOT / "docs" / "plugins.md", "python")))
    assert result.exit_code == 0 and "Note" not in result.stdout, result.stdout
    assert len(result.stdout.splitlines()) == len(plugin_kinds()) == 6
