"""Kinds from outside the source tree: how they load, run and pool, and what outlives them."""

import io
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from fastapi.testclient import TestClient

import worldlab
from app.web import create_app
from evaluation import registry
from evaluation.lineage import Lineage
from evaluation.plugins import loading
from evaluation.plugins.world_keys import world_key
from evaluation.specs import BY_KEY, RunSpec
from simulators.kinds import Ability, UserError, combined_abilities
from store.runs import roster
from store.runs.lifecycle import Device
from tests.fixtures.labs import stored, work

GAMES = """
from typing import Literal

import worldlab
from evaluation.kinds import PlainModelKind
from evaluation.models.controls import Baseline
from evaluation.results import MetricInfo
from simulators.kinds import Ability


@worldlab.register
class Nim(worldlab.TokenWorld):
    kind: Literal["nim"] = "nim"
    stones: int = 12
    takes: list[int] = [1, 2, 3]
    players: Literal[2, 3] = 2

    def vocabulary(self):
        return [str(take) for take in self.takes]

    def start(self):
        return self.stones

    def step(self, state, token):
        return state - self.takes[token] if self.takes[token] <= state else None


@worldlab.register
class Guesser(PlainModelKind):
    offers = frozenset({Ability.NEXT_TOKEN})
    broken: bool = False

    def label(self):
        return "Blind guesser"

    def build(self, world, seed, workspace):
        assert not self.broken, "no weights"
        return Baseline(name="uniform").build(world, seed, workspace)


@worldlab.register
class LastStone(worldlab.Diagnostic):
    title = "The last stone"
    better = {"accuracy": "higher"}
    serves = "readable"

    def score(self, world, model, rng):
        [row] = model.next_token_probabilities([[0] * (world.stones - 1)])
        return worldlab.Item({"accuracy": row[0]}, "One stone is left.")


LastStone.measures = {"accuracy": MetricInfo("Mass on the only move", share=True, best="high")}
"""
DIAGNOSTICS = [{"kind": "next_token", "n": 20}, {"kind": "last_stone", "n": 12}]
RUN = {"world": "nim", "model": "guesser", "diagnostics": DIAGNOSTICS}


def unload():
    for members in registry.KINDS.values():
        for key in [key for key in members if "/" in key]:
            del members[key]


@pytest.fixture(autouse=True)
def games(tmp_path, monkeypatch):
    """The plugin's file, which is not yet loaded. Whatever a test loads is forgotten after it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "games.py").write_text(GAMES)
    yield tmp_path / "games.py"
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def load(file, source=GAMES):
    file.write_text(source)
    sys.modules.pop(file.stem, None)
    loading.import_plugin(str(file))


def page(response, status=200):
    assert response.status_code == status, response.text
    return BeautifulSoup(response.text, "html.parser")


def text(response, selector="main", status=200):
    return " ".join(page(response, status).select_one(selector).text.split())


def launched(client, path="runs", **values):
    response = client.post(f"/api/v1/{path}", json=values)
    assert response.status_code == 201, response.text
    return response.json()


def test_new_kinds_go_from_the_form_through_the_queue_to_the_card(games, sqlite_database):
    sqlite_database.settings.plugins = [str(games)]
    client = TestClient(create_app(sqlite_database), "http://localhost")
    typed = {
        "world": "games/nim",
        "model.0": "games/guesser",
        "ticks": "",
        "method.zero_shot": "on",
    }
    typed |= {"world.games/nim.stones": "9", "world.games/nim.takes": "1, 2"}
    typed |= {"world.games/nim.players": "3", "diagnostic.games/last_stone": "on"}
    form = page(client.post("/launch", data=typed))
    assert [option.text for option in form.select("#world [selected], .heading [selected]")] == [
        "Nim",
        "Guesser",
    ]
    assert "The last stone" in form.select_one("#diagnostics").text and "None" not in form.text
    assert "games/nim" in text(client.post("/launch/preview", data=typed), "#yaml")
    assert client.get("/api/v1/catalog").json()["worlds"][-1]["kind"] == "games/nim"
    schema = client.get("/api/v1/openapi.json").json()["components"]["schemas"]["RunSpec"]
    assert "games/guesser" in schema["properties"]["model"]["discriminator"]["mapping"]

    run_id = client.post("/launch", data=typed | {"action": "launch"}).url.path.split("/")[2]
    work(sqlite_database)
    run = client.get(f"/api/v1/runs/{run_id}").json()
    world = {"kind": "games/nim", "stones": 9, "takes": [1, 2], "players": 3}
    assert (run["status"], run["spec"]["world"]) == ("succeeded", world)
    assert len(run["provenance"]["plugin_sources"]["games/nim"]) == 16
    rungs = client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"]
    [check] = (rung for rung in rungs if rung["name"] == "readable")
    assert (check["verdict"], check["metric"]["value"], check["oracle"]) == ("fail", 0.5, 1)
    assert "Mass on the only move 50%" in text(client.get(f"/runs/{run_id}/report"))


def test_a_plugins_metric_is_compared_in_its_own_unit(games, client, sqlite_database):
    load(games, GAMES.replace('"accuracy": row[0]', '"accuracy": 30 * row[0]'))
    ids = [launched(client, **RUN | {"model": model})["id"] for model in ("guesser", "oracle")]
    work(sqlite_database)
    rows = page(client.get("/compare", params={"run": ids})).select("#paired tbody tr")
    [row] = [row for row in rows if "The last stone" in row.th.text]
    assert row.select_one(".value").text == "+20" and "not in points" in row.text


def test_runs_open_alike_without_their_plugin(games, client, sqlite_database):
    load(games)
    grid = {"world": "nim", "models": ["guesser", "oracle"], "diagnostics": DIAGNOSTICS}
    study = launched(client, "studies", name="Nim", grid=grid | {"seeds": [0, 1]})
    work(sqlite_database)
    first, second = (run["id"] for run in study["runs"][:2])
    share = page(client.post(f"/studies/{study['id']}/share")).select_one("input[readonly]")[
        "value"
    ]
    views = {
        f"/runs/{first}": "#metrics",
        f"/runs/{first}?diagnostic=games/last_stone": "#items",
        f"/runs/{first}/items/21": "main",
        f"/compare?run={first}&run={second}": "table",
        "/runs": "table",
        "/?metric=accuracy": "table",
        f"/studies/{study['id']}": "table",
        f"{share.rstrip('/')}/runs/{first}": "#metrics",
    }

    def verdicts(run_id):
        rungs = client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"]
        return {rung["name"]: (rung["verdict"], rung["metric"]) for rung in rungs if rung["metric"]}

    def shown():
        pages = {path: text(client.get(path), selector) for path, selector in views.items()}
        table = client.get(f"/api/v1/studies/{study['id']}/table.csv").text
        return pages, table, verdicts(first)

    before = shown()
    assert "Mass on the only move 33.3%" in before[0][f"/runs/{first}"]
    assert set(before[2]) == {"predicts", "readable"}
    unload()
    for path in ("/runs", "/?metric=accuracy"):  # each page recalls the titles that it needs
        registry.STAND_INS.clear()
        assert text(client.get(path), views[path]) == before[0][path]
    for after, expected in zip(shown(), before, strict=True):
        assert after == expected
    assert client.get(f"/api/v1/runs/{first}/report.html").status_code == 200
    assert "games/nim" in text(client.get(f"/runs/{first}"), "#read-only")
    for refused in (
        client.get(f"/launch?clone={first}"),
        client.post(f"/runs/{first}/report"),
        client.post("/cells", data={"row": first, "column": second}),
        client.post(
            "/api/v1/runs", json={"world": "lattice", "model": {"kind": "run", "id": first}}
        ),
    ):
        assert refused.status_code == 422 and "games/nim, which this lab lacks" in refused.text

    bundle = client.get(f"/api/v1/studies/{study['id']}/bundle.zip").content
    load(games, GAMES.replace("return self.stones", "raise SystemError('executed')"))
    imported = client.post("/api/v1/bundles", files={"file": io.BytesIO(bundle)}).json()["runs"][0]
    unload()
    copy, original = stored(sqlite_database, imported["id"]), stored(sqlite_database, first)
    for column in ("spec", "world_key", "configuration_key", "world_label", "model_label"):
        assert getattr(copy, column) == getattr(original, column)
    assert verdicts(copy.id) == before[2]


def test_a_comment_splits_no_runs_and_a_changed_rule_does(games):
    def keys(source):
        load(games, source)
        spec = RunSpec(world="nim", model="oracle")
        return {world_key(spec.world), Lineage([spec]).configuration_key()}

    original = keys(GAMES)
    assert keys("# Nim, as children play it.\n" + GAMES) == original
    for old, new in (
        ("<= state else", "< state else"),
        ("stones: int = 12", "stones: int = 13"),
        ("stones: int = 12", "version = 2\n    stones: int = 12"),
    ):
        assert keys(GAMES.replace(old, new)).isdisjoint(original)


def test_a_queued_run_is_not_executed_under_changed_rules(games, client, sqlite_database):
    load(games)
    run_id = launched(client, **RUN)["id"]
    load(games, GAMES.replace("<= state else", "< state else"))
    work(sqlite_database)
    assert "items have changed since the launch" in stored(sqlite_database, run_id).error


def test_a_worker_without_the_plugin_leaves_its_runs_queued(games, database):
    client = TestClient(create_app(database), "http://localhost")

    def report():
        with database.write() as session:
            roster.report(session, "plain", "runs", Device("cpu", 8), 60)
        with database.read() as session:
            return roster.wakeups_needed(session)

    load(games)
    waiting = launched(client, **RUN)["id"]
    other = launched(client, world="lattice", model="oracle", diagnostics=DIAGNOSTICS[:1])["id"]
    unload()
    work(database)
    assert [stored(database, run).status for run in (waiting, other)] == ["queued", "succeeded"]
    assert report() == 0
    assert "a worker that has games/guesser and games/last_stone" in text(client.get("/workers"))
    load(games)
    assert report() == 1
    work(database)
    assert stored(database, waiting).status == "succeeded"


def test_an_error_in_a_plugin_fails_only_its_run(games, client, sqlite_database):
    load(games)
    broken = launched(client, **RUN | {"model": {"kind": "guesser", "broken": True}})["id"]
    sound = launched(client, **RUN)["id"]
    work(sqlite_database)
    line = GAMES[: GAMES.index("assert not")].count("\n") + 1
    expected = f"AssertionError at games.py, line {line}, in build: no weights"
    assert expected in text(client.get(f"/runs/{broken}"), "[role=alert]")
    assert stored(sqlite_database, sound).status == "succeeded"


def test_the_pool_loads_plugins_and_names_their_faults(games, real_pool, monkeypatch):
    from app.pool.lanes import LAUNCHES

    load(games, GAMES.replace("return self.stones", "return 144 // self.stones"))
    monkeypatch.setenv("WORLDLAB_PLUGINS", str(games))
    nim = registry.find("worlds", "nim")
    assert real_pool.run(LAUNCHES, world_key, nim()) == world_key(nim())
    with pytest.raises(UserError, match=r"ZeroDivisionError at games\.py, line \d+, in start"):
        real_pool.run(LAUNCHES, world_key, nim(stones=0))


def test_a_plugin_that_exits_ends_neither_a_worker_nor_the_pool(
    games, client, sqlite_database, real_pool, monkeypatch
):
    from app.pool.lanes import LAUNCHES

    monkeypatch.setenv("WORLDLAB_PLUGINS", str(games))
    exits = GAMES.replace("assert not self.broken,", "self.broken and sys.exit(3),")
    load(
        games,
        "import sys" + exits.replace("return self.stones", "return self.stones or sys.exit()"),
    )
    broken = launched(client, **RUN | {"model": {"kind": "guesser", "broken": True}})["id"]
    sound = launched(client, **RUN)["id"]
    work(sqlite_database)
    assert "SystemExit at games.py, line" in text(client.get(f"/runs/{broken}"), "[role=alert]")
    assert stored(sqlite_database, sound).status == "succeeded"
    with pytest.raises(UserError, match=r"SystemExit at games\.py, line \d+, in start"):
        real_pool.run(LAUNCHES, world_key, registry.find("worlds", "nim")(stones=0))


def test_plugins_that_fail_are_reported_and_the_others_load(games, client, tmp_path, capsys):
    (tmp_path / "half.py").write_text(GAMES + "print('hello')\nraise SystemExit('stop')\n")
    (tmp_path / "random.py").write_text(GAMES)
    (tmp_path / "shipped.py").write_text(GAMES)
    (tmp_path / "shipped-1.dist-info").mkdir()
    (tmp_path / "shipped-1.dist-info" / "METADATA").write_text("Name: shipped\nVersion: 1\n")
    (tmp_path / "shipped-1.dist-info" / "entry_points.txt").write_text("[worldlab]\nnim = shipped")
    sys.path.append(str(tmp_path))
    paths = [str(tmp_path / name) for name in ("half.py", "absent.py", "random.py")]
    loading.load_plugins([*paths, "no_such_module", "games"])

    worlds = [key for key in registry.KINDS["worlds"] if "/" in key]
    assert worlds == ["shipped/nim", "random/nim", "games/nim"]
    assert hasattr(sys.modules["random"], "shuffle") and not capsys.readouterr().out
    half, absent, unknown = (p.text for p in page(client.get("/workers")).select(".plugin-failure"))
    assert f"SystemExit: stop (half.py, line {GAMES.count(chr(10)) + 2})" in half
    assert "there is no file" in absent and "No module named 'no_such_module'" in unknown
    with pytest.raises(ValueError, match="could mean shipped/nim or random/nim or games/nim"):
        RunSpec(world="nim", model="oracle")


def test_a_built_in_kind_never_displaces_a_plugin(games):
    load(games, GAMES.replace('"nim"', '"lattice"'))

    def meant(name, context=None):
        return RunSpec.model_validate(
            {"world": name, "model": "oracle"}, context=context
        ).world.kind

    assert meant("Lattice") == meant("games/lattice") == "games/lattice"
    assert meant("worldlab/lattice") == meant("lattice", BY_KEY) == "lattice"
    assert registry.metric_info("accuracy", "accuracy").by_tolerance
    assert not registry.metric_info("accuracy", "games/last_stone").by_tolerance


def test_a_notebook_cell_can_be_run_twice():
    lengths = []
    for source in (GAMES, GAMES.replace("return self.stones", "return 1")):
        exec(source, {"__name__": "cells"})
        world = RunSpec(world="nim", model="oracle").world
        lengths.append(max(map(len, world.sequences("id", 20))))
    assert lengths[0] > 3 and lengths[1] == 1


def test_register_says_what_is_wrong_with_a_class():
    class Half(worldlab.TokenWorld):
        def start(self):
            return 0

    with pytest.raises(TypeError, match="Half must define step, vocabulary"):
        worldlab.register(Half)
    with pytest.raises(TypeError, match="takes a subclass"):
        worldlab.register(dict)


def test_a_kind_can_declare_an_ability(games, monkeypatch):
    monkeypatch.setattr("simulators.kinds._RULES", [])
    heap = Ability.declare("heap", "a heap of stones")
    game = Ability.declare("game", "a game")
    game.follows_from(heap, Ability.AUTOMATON)
    assert game in combined_abilities(frozenset({heap}), frozenset({Ability.AUTOMATON}))
    assert game not in combined_abilities(frozenset({heap})) and game.name == "GAME"
    load(games)
    monkeypatch.setattr(registry.find("diagnostics", "last_stone"), "needs", frozenset({game}))
    with pytest.raises(UserError, match="The last stone needs a game"):
        Lineage([RunSpec(world="nim", model="oracle", diagnostics="last_stone")]).check()


def test_a_world_that_is_added_to_the_union_is_built_in():
    guide = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    names = {"__name__": "simulators.brackets"}
    exec(guide.partition("```python")[2].partition("```")[0], names)
    source = Path(registry.__file__).read_text().replace("AnyWorld = ", "AnyWorld = Brackets | ")
    exec(source, names)
    assert names["KINDS"]["worlds"]["brackets"](depth=3).keyed_values() == {
        "kind": "brackets",
        "depth": 3,
    }


def test_importing_worldlab_imports_nothing_else():
    code = "import sys, worldlab; sys.exit(bool({'torch', 'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
