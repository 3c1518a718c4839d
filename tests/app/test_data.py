"""`worldlab data`, the API's splits and the launch page give the data that the lab itself uses."""

import json
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

from app import split_lines
from app.cli import cli
from app.pool import lanes, split_jobs
from app.pool.lanes import SCENES, SPLITS
from evaluation.kinds import Subject
from evaluation.methods.pretrain import Pretrain
from evaluation.registry import KINDS
from simulators.automata.lattice import Lattice
from simulators.kinds import UserError
from simulators.orbits.world import Orbits
from simulators.taxi.routes import read_routes
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from simulators.worlds import SequenceWorld
from tests.app.test_launch_form import form, parsed
from tests.fixtures.custom_worlds import Pendulum, Sums
from tests.fixtures.labs import work
from tests.fixtures.token_worlds import Lamps, Nim
from tests.simulators.test_taxi import EDGES, NODES

WORLDS = [kind() for kind in KINDS["worlds"].values()] + [Nim(), Pendulum(), Sums()]
SEQUENCE_WORLDS = [world for world in WORLDS if isinstance(world, SequenceWorld)]
SEQUENCE_WORLDS += [Orbits(planets=(1, 3), length=33)]


def records(world, split, count, form="sequences"):
    return [json.loads(line) for line in split_lines.lines(world, split, count, form)]


def data(*arguments):
    return CliRunner().invoke(cli, ["data", *arguments], env={"WORLDLAB_HOME": "absent"})


def download(client, world, split, n, **more):
    query = {"world": json.dumps(world), "n": n} | more
    return client.get(f"/api/v1/splits/{split}.jsonl", params=query)


def metrics(client, database, spec):
    run = client.post("/api/v1/runs", json=spec).raise_for_status().json()
    work(database)
    stored = client.get(f"/api/v1/runs/{run['id']}").json()["metrics"]
    return {metric["name"]: metric for metric in stored if not metric["labels"]}


def upload(client, text):
    return client.post("/api/v1/uploads", files={"file": text}).json()["id"]


@pytest.mark.parametrize("world", SEQUENCE_WORLDS, ids=lambda world: world.kind)
def test_the_lines_are_what_pretraining_reads(world):
    read = Pretrain(samples=6, dev_items=3).fresh_sequences(Subject(None, None), world, 0)
    for split, sequences in zip(("train", "dev"), read, strict=True):
        for line, sequence in zip(records(world, split, len(sequences)), sequences, strict=True):
            assert np.array_equal(line.get("ids") or line["observations"], sequence)
            if "ids" in line:
                assert line["tokens"] == [world.vocabulary()[token] for token in sequence]
    assert records(world, "train", 3) != records(world, "id", 3)


@pytest.mark.parametrize(
    "world", [world for world in WORLDS if isinstance(world, TokenWorld)], ids=lambda w: w.kind
)
def test_each_token_has_the_name_of_the_state_after_it(world):
    pairs = {
        pair
        for line in records(world, "id", 10)
        for pair in zip(line["states"], world.path(line["ids"])[1:], strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({state for _, state in pairs})


def test_a_line_of_nim_can_be_checked_by_hand():
    [line] = records(Nim(), "train", 1)
    taken = np.cumsum([int(token) for token in line["tokens"]])
    assert line["states"] == [str(12 - stones) for stones in taken] and taken[-1] == 12


def test_a_longer_split_holds_the_walks_that_are_tested():
    walks = Lamps().long_sequences(4)
    for split, length in (("ood_2x", 64), ("ood_4x", 128)):
        assert [tuple(line["ids"]) for line in records(Lamps(), split, 4)] == [
            walk[:length] for walk in walks
        ]
    with pytest.raises(UserError, match="no sequences in 'ood_2x'; choose from id, dev, train"):
        records(Nim(), "ood_2x", 4)


@pytest.mark.parametrize("world", [Pendulum(), Orbits(planets=(2, 3))], ids=["pendulum", "orbits"])
def test_the_test_trajectories_come_with_their_states(world):
    tested, lines = world.trajectories("id", 3), records(world, "id", 3)
    assert np.array_equal([line["observations"] for line in lines], tested.observed)
    assert np.array_equal([line["states"] for line in lines], tested.states)


def test_the_states_of_several_planets_are_their_positions_around_the_star():
    for line in records(Orbits(planets=(1, 3), length=36), "train", 8):
        states = np.reshape(line["states"], (len(line["states"]), -1, 6))
        bodies = np.reshape(line["observations"], (len(states), -1, 4))[..., :2]
        assert states[..., :2] == pytest.approx(bodies[:, :-1] - bodies[:, -1:])


@pytest.mark.parametrize("world", SEQUENCE_WORLDS, ids=lambda world: world.kind)
def test_the_first_lines_come_before_the_rest_are_drawn(world):
    first = json.loads(next(split_lines.lines(world, "train", 10**12, "sequences")))
    [alone] = records(world, "train", 1)
    # Kepler's equation is iterated until a whole block converges, which moves the last digits.
    key = "ids" if "ids" in alone else "observations"
    assert np.array(first[key]) == pytest.approx(np.array(alone[key]), abs=1e-9)


def test_the_command_and_the_api_give_the_same_lines(client, tmp_path):
    (tmp_path / "specs").mkdir()
    for name, content in {"edges.csv": EDGES, "nodes.csv": NODES}.items():
        (tmp_path / "specs" / name).write_text(content)
    (tmp_path / "specs/run.yaml").write_text(
        "world: {kind: taxi, edges: edges.csv, nodes: nodes.csv}\nmodel: oracle"
    )
    uploaded = {"kind": "taxi", "edges": upload(client, EDGES), "nodes": upload(client, NODES)}
    printed = data("specs/run.yaml", "-n", "5").stdout
    assert printed == download(client, uploaded, "train", 5).text and printed.count("\n") == 5
    for name in ("questions", "sequences"):
        printed = data("lever", "--split", "id", "-n", "2", "--form", name).stdout
        assert printed == download(client, "lever", "id", 2, form=name).text
        assert ('"prompt"' in printed) == (name == "questions")
    assert list(json.loads(data("lever", "-n", "1").stdout)) == [
        *("id", "split", "prompt", "answer", "gold", "given")
    ]
    assert not (tmp_path / "absent").exists()


def test_a_split_that_runs_out_ends_early(client):
    result = data("taxi", "--split", "id", "-n", "5000")
    assert f"only {result.stdout.count(chr(10))} lines" in result.stderr and not result.exit_code
    assert download(client, "taxi", "id", 5000).text == result.stdout


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("chess", "world.kind: must be one of"),
        ("lattice --split test", "split: this world has no sequences in 'test'"),
        ("lattice --form questions", "form: Lattice has only sequences"),
        ("weights --form sequences", "has only questions"),
        ("point_mass --split ood_mag --form sequences", "choose from id, dev, train"),
    ],
)
def test_what_a_world_lacks_is_refused(arguments, reason):
    result = data(*arguments.split())
    assert result.exit_code == 2 and reason in result.stderr and not result.stdout


def test_a_plugin_streams_into_a_pipe_that_closes(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import worldlab\n"
        "@worldlab.register\n"
        "class Coin(worldlab.TokenWorld):\n"
        "    def vocabulary(self): return ('heads', 'tails')\n"
        "    def start(self): return print('a new game') or 0\n"
        "    def step(self, state, token): return token\n"
    )
    command = [sys.executable, "-m", "worldlab", "data", "coin", "-n", "1000000"]
    environment = os.environ | {"WORLDLAB_PLUGINS": "noisy.py"}
    with (
        (tmp_path / "errors").open("w") as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors) as child,
    ):
        assert len(json.loads(child.stdout.readline())["tokens"]) == 32
    assert child.returncode == 0
    assert set((tmp_path / "errors").read_text().splitlines()) == {"a new game"}


def test_a_download_draws_each_sequence_once_unless_its_place_is_lost(client, monkeypatch):
    whole, starts, blocks = download(client, "lattice", "train", 5).text, [], []
    draw, next_block = Lattice.sequence_blocks, split_jobs.next_block
    monkeypatch.setattr(split_jobs, "_BLOCK_SECONDS", 0)
    monkeypatch.setattr(Lattice, "sequence_blocks", lambda *a: starts.append(a) or draw(*a))
    assert download(client, "lattice", "train", 5).text == whole and len(starts) == 1

    wanted = split_jobs.Download(Lattice(), "train", 5, None)
    settings = client.app.state.lab.settings
    blocks += [next_block(settings, wanted, 0), next_block(settings, wanted, 1)]
    split_jobs._cursors.clear()
    while not blocks[-1].is_last:
        blocks.append(next_block(settings, wanted, blocks[-1].stop))
    assert "".join(block.text for block in blocks) == whole and not split_jobs._cursors


def test_downloads_keep_their_process_to_themselves(real_pool, monkeypatch):
    def start():
        process = Mock()
        process.run.return_value = process
        return process

    monkeypatch.setattr(lanes, "Process", start)
    first = real_pool.run(SPLITS, print)
    assert real_pool.run(SCENES, print) is not first is real_pool.run(SPLITS, print)
    first.is_worth_keeping.return_value = False
    assert real_pool.run(SPLITS, print) is not first and first.end.called


def test_the_launch_page_links_to_both_forms(client):
    values = form(client, {"world": "seating", "model.0": "oracle"})
    links = parsed(client.post("/launch/preview", data=values)).select("nav.chips a")
    assert [link.text for link in links] == ["id", "dev", "train", "id", "dev", "train (20,000)"]
    assert '"prompt"' in client.get(links[0]["href"]).text
    assert '"tokens"' in client.get(links[3]["href"]).text


@pytest.mark.parametrize("as_text", [False, True], ids=["as downloaded", "as text"])
def test_downloaded_routes_can_be_uploaded_again(as_text, client, sqlite_database):
    world = {"kind": "taxi", "size": 4}
    text = download(client, world, "train", 12).text
    if as_text:
        text = "\n".join(" ".join(json.loads(line)["tokens"]) for line in text.splitlines())
    model = {"kind": "outputs", "file": upload(client, text)}
    spec = {"world": world, "model": model, "diagnostics": ["routes"]}
    valid = metrics(client, sqlite_database, spec)["valid"]
    assert (valid["value"], valid["n"]) == (1, 12)


def test_a_route_file_of_json_names_a_line_without_tokens():
    with pytest.raises(UserError, match="line 3 is not a JSON object with a list of `tokens`"):
        read_routes(b'{"tokens": ["1", "2", "E", "end"]}\n\n{"ids": [9]}', Taxi().city)


@pytest.mark.parametrize("kind", ["point_mass", "lever", "seating", "orbits"])
def test_downloaded_answers_can_be_uploaded_again(kind, client, sqlite_database):
    lines = map(json.loads, download(client, kind, "train", 4).text.splitlines())
    text = "\n".join(json.dumps({"id": line["id"], "output": line["answer"]}) for line in lines)
    spec = {"world": kind, "model": {"kind": "outputs", "file": upload(client, text)}}
    spec["diagnostics"] = [{"kind": "accuracy", "n": 4, "splits": "train"}]
    assert metrics(client, sqlite_database, spec)["accuracy"]["value"] == 1
